"""A ResourceManager and three NodeManagers, each on a host of its own."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from signal import Signals
from typing import Any

import clocks
from hosts import Host, make_bridge

NODES = ("node-1", "node-2", "node-3")
MANAGER = "manager"
NODE_EXPIRY_SECONDS = 2
SETTLE_SECONDS = 45


class Failure(Exception):
    """ryarn broke a promise."""


def wait_until_none(complaint: Callable[[], str | None]) -> None:
    """Looks again and again until there is nothing to complain of."""
    started = time.monotonic()
    while text := complaint():
        waited = time.monotonic() - started
        if waited > SETTLE_SECONDS:
            raise Failure(f"after {SETTLE_SECONDS} s, {text}")
        time.sleep(0.05 + waited / 5)


class Daemon:
    def __init__(self, ryarn: Path, command: str, config: Path, host: Host, log: Path) -> None:
        self.command = command
        self.host = host
        self._argv = host.inside(ryarn, command, "--config", config)
        self._log = log
        self._start()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._argv, stdout=log, stderr=log)
        self.must_run = True

    def end(self, signal: Signals) -> None:
        self.must_run = False
        self._process.send_signal(signal)

    def restart(self) -> None:
        self._process.kill()
        self._process.wait()
        self._start()

    def has_given_up(self) -> bool:
        return self.must_run and self._process.poll() is not None


class Cluster:
    """Starts at once, and keeps its configuration and the daemons' logs in `folder`."""

    def __init__(self, ryarn: Path, folder: Path) -> None:
        self._ryarn = ryarn
        self._configs = folder / "config"
        mount_point = folder / "disk"
        mount_point.mkdir()
        make_bridge()
        self.hosts = {
            name: Host(name, number, mount_point)
            for number, name in enumerate((MANAGER, *NODES), start=1)
        }
        clocks.install(list(self.hosts.values()), folder)
        init: list[str | Path] = [ryarn, "init", self._configs, f"--nodes={len(NODES)}"]
        subprocess.run(
            [*init, "--host", self.hosts[MANAGER].address], capture_output=True, check=True
        )

        self.daemons: dict[str, Daemon] = {}
        for name, host in self.hosts.items():
            settings: dict[str, object] = {"state_dir": str(mount_point), "host": host.address}
            if name == MANAGER:
                command, config = "resourcemanager", self._configs / "resourcemanager.toml"
                settings |= {"node_expiry": f"{NODE_EXPIRY_SECONDS}s"}
            else:
                command, config = "nodemanager", self._configs / f"{name}.toml"
                settings |= {"memory": "1g", "vcores": 1}
            _configure(config, settings)
            self.daemons[name] = Daemon(ryarn, command, config, host, folder / f"{name}.log")

    def client(self, *arguments: str | Path) -> list[str | Path]:
        return [self._ryarn, "--config", self._configs / "client.toml", *arguments]

    def listing(self, what: str) -> list[dict[str, Any]]:
        """The nodes or applications. Empty while the ResourceManager does not answer."""
        self.require_daemons()
        listed = subprocess.run(self.client(what, "list", "--json"), capture_output=True)
        return json.loads(listed.stdout) if listed.returncode == 0 else []

    def unready_nodes(self) -> str | None:
        """Complains unless every node is in service, with nothing allocated."""
        nodes = self.listing("node")
        idle = [
            node
            for node in nodes
            if node["state"] == "RUNNING"
            and not node["running_containers"]
            and not any(node["allocated"].values())
        ]
        return None if len(idle) == len(NODES) else f"not all nodes are running and idle: {nodes}"

    def require_daemons(self) -> None:
        for name, daemon in self.daemons.items():
            if daemon.has_given_up():
                raise Failure(f"the daemon of {name} exited by itself")


def _configure(config: Path, settings: Mapping[str, object]) -> None:
    kept = re.sub(rf"(?m)^({'|'.join(settings)}) =.*\n", "", config.read_text())
    config.write_text(kept + "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
