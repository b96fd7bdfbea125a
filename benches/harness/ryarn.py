"""The program under test, through its command line."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness import process
from harness.cache import ROOT, scratch
from harness.process import Argument, Daemon, Failure, Finished

CHECKOUT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Ryarn:
    """A client of the cluster that `config` names, or of an embedded one."""

    executable: Path
    config: Path | None = None

    def mr(self, *args: Argument, check: bool = True) -> Finished:
        """Runs a built-in job, whose last argument is its output folder."""
        finished = self._run("mr", *args, check=check)
        if finished.status == 0:
            if not (Path(args[-1]) / "_SUCCESS").exists():
                raise Failure(f"ryarn mr {args[0]} left no _SUCCESS")
            # The environment cannot hide /etc/ryarn, but a job's first line names its cluster.
            first_line = finished.stderr.partition("\n")[0]
            if self.config is None and "embedded" not in first_line.lower():
                raise Failure(f"expected the embedded cluster, but ryarn said: {first_line}")
        return finished

    def run(self, *args: Argument) -> Finished:
        return self._run("run", *args)

    def command(self, *args: Argument, check: bool = True) -> Finished:
        return self._run(*args, check=check)

    def applications(self) -> list[dict[str, Any]]:
        listing: list[dict[str, Any]] = json.loads(self._run("app", "list", "--json").stdout)
        return listing

    def example(self, name: str) -> Path:
        """A program of `examples/` that was built with this executable."""
        path = self.executable.parent / "examples" / name
        if not path.is_file():
            raise Failure(f"{path} does not exist; build it with `--example {name}`")
        return path

    def sort(self, source: Path, output: Path) -> None:
        self.mr("sort", source, output)

    def wordcount(self, source: Path, output: Path) -> None:
        self.mr("wordcount", source, output)

    def terasort(self, source: Path, output: Path) -> None:
        self.mr("terasort", source, output)

    @contextmanager
    def cluster(self, nodes: int, **settings: dict[str, object]) -> Iterator[Ryarn]:
        """Yields a client of a new cluster whose nodes share this machine.

        `resourcemanager=` and `node=` change keys in those daemons' files.
        """
        with self._new_cluster(nodes) as (folder, client):
            for kind, changes in settings.items():
                for file in folder.glob(f"{kind}*.toml"):
                    configure(file, changes)
            with self._daemon(folder, "up", folder) as up:
                up.wait_until(lambda: client._running_nodes() == nodes)
                yield client

    @contextmanager
    def resourcemanager(self, **settings: object) -> Iterator[tuple[Path, Ryarn, Daemon]]:
        """Yields a new cluster's folder, a client and the ResourceManager. No node runs."""
        with self._new_cluster(1) as (folder, client):
            config = folder / "resourcemanager.toml"
            configure(config, settings)
            with self._daemon(folder, "resourcemanager", "--config", config) as manager:
                manager.wait_until(lambda: client._running_nodes() is not None)
                yield folder, client, manager

    @contextmanager
    def separate_daemons(self, **settings: object) -> Iterator[tuple[Ryarn, Daemon, Daemon]]:
        """Yields a client, the ResourceManager and the NodeManager of a new one-node cluster."""
        with (
            self.resourcemanager(**settings) as (folder, client, manager),
            self._daemon(folder, "nodemanager", "--config", folder / "node-1.toml") as node,
        ):
            node.wait_until(lambda: client._running_nodes() == 1)
            yield client, manager, node

    def init(self, folder: Path, nodes: int, **settings: object) -> Ryarn:
        """Writes a new cluster whose nodes have these settings, and returns a client of it."""
        self._run("init", folder, "--nodes", str(nodes))
        for file in folder.glob("node-*.toml"):
            configure(file, settings)
        return replace(self, config=folder / "client.toml")

    @contextmanager
    def _new_cluster(self, nodes: int) -> Iterator[tuple[Path, Ryarn]]:
        with scratch() as parent:
            folder = parent / "cluster"
            yield folder, self.init(folder, nodes)

    @contextmanager
    def _daemon(self, folder: Path, command: str, *args: Argument) -> Iterator[Daemon]:
        log = folder.parent / f"ryarn-{command}.log"
        with process.daemon([self.executable, command, *args], log, self.environment()) as daemon:
            yield daemon

    def _running_nodes(self) -> int | None:
        """None while the ResourceManager does not answer."""
        listing = self._run("node", "list", "--json", check=False)
        if listing.status != 0:
            return None
        return sum(node["state"] == "RUNNING" for node in json.loads(listing.stdout))

    def _run(self, *args: Argument, check: bool = True) -> Finished:
        return process.run([self.executable, *args], env=self.environment(), check=check)

    def environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name != "RYARN_CONFIG"}
        env["XDG_CONFIG_HOME"] = str(ROOT / "no-config")
        if self.config:
            env["RYARN_CONFIG"] = str(self.config)
        return env


def configure(file: Path, settings: dict[str, object]) -> None:
    """Sets keys in a configuration file. `None` removes one."""
    kept = [line for line in file.read_text().splitlines() if line.split(" ")[0] not in settings]
    given = [f"{key} = {json.dumps(it)}" for key, it in settings.items() if it is not None]
    file.write_text("\n".join([*given, *kept, ""]))


def build(*target: str) -> Path:
    """A fresh release build of one program of this checkout."""
    print(f"building {target[-1]}", file=sys.stderr)
    command = ["cargo", "build", "--release", "--workspace", *target, "--message-format=json"]
    messages = map(json.loads, process.run(command, cwd=CHECKOUT).stdout.splitlines())
    return Path(next(built for message in messages if (built := message.get("executable"))))


def locate(path: Path | None) -> Ryarn:
    """The executable at `path`, or else a fresh release build of this checkout."""
    if path is None:
        path = build("--bin", "ryarn")
        for example in "join", "traffic":
            build("--example", example)
    if not path.is_file():
        raise SystemExit(f"{path} does not exist")
    return Ryarn(path.resolve())


def counter(job: Finished, name: str) -> int:
    found = re.search(rf"^\s*{re.escape(name)}=(\d+)$", job.stderr, re.MULTILINE)
    if found is None:
        raise Failure(f"ryarn printed no counter `{name}`")
    return int(found[1])
