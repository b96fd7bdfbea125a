"""A cluster with two ResourceManagers on etcd, set up as docs/failover.md says."""

import re
import shutil
import signal
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from harness import process
from harness.cache import scratch
from harness.peers.etcd import Etcd, free_ports
from harness.process import Argument, Daemon
from harness.ryarn import Ryarn, configure

MANAGERS = 0, 1

# Given a ResourceManager and a port on either side of it, the port that stands in for that.
Route = Callable[[int, int], int]


def read(file: Path) -> dict[str, object]:
    return tomllib.loads(file.read_text())


class Standbys:
    def __init__(self, ryarn: Ryarn, home: Path, stack: ExitStack, nodes: int) -> None:
        self.home, self._stack, self._nodes = home, stack, nodes
        self.client = replace(ryarn, config=home / "0/client.toml")
        self.env = self.client.environment()
        self.managers: dict[int, Daemon] = {}
        self.nodes: list[Daemon] = []
        self._logs: list[tuple[int, Path]] = []
        ryarn.command("init", home / "0", "--nodes", str(nodes))
        shutil.copytree(home / "0", home / "1")
        configure(self.config(1), {"web_listen": "127.0.0.1:0"})

    def config(self, manager: int) -> Path:
        return self.home / f"{manager}/resourcemanager.toml"

    def use(self, etcd: Etcd, route: Route = lambda _, port: port) -> None:
        ports = free_ports(2 * len(MANAGERS))
        addresses = ",".join(f"127.0.0.1:{route(it, ports[it])}" for it in MANAGERS)
        for_hadoop = [f"127.0.0.1:{port}" for port in ports[len(MANAGERS) :]]
        for manager in MANAGERS:
            settings = etcd.settings([route(manager, port) for port in etcd.ports])
            settings |= {"listen": f"127.0.0.1:{ports[manager]}", "resourcemanagers": addresses}
            settings |= {"hadoop_listen": for_hadoop[manager]}
            settings |= {"hadoop_addresses": ",".join(for_hadoop)}
            configure(self.config(manager), settings | {"file_area": str(self.home / "files")})
        configure(self.home / "0/client.toml", {"resourcemanager": addresses})
        for node in self.home.glob("0/node-*.toml"):
            configure(node, {"resourcemanager": addresses, "restart_grace": "0s"})

    def spawn(self, name: str, *args: Argument) -> Daemon:
        """Runs `ryarn` until the cluster ends, with its output in a file of this name."""
        argv = [self.client.executable, *args]
        return self._stack.enter_context(process.daemon(argv, self.home / f"{name}.log", self.env))

    def start_manager(self, manager: int) -> Daemon:
        name = f"resourcemanager-{manager}-{len(self._logs)}"
        daemon = self.spawn(name, "resourcemanager", "--config", self.config(manager))
        self._stack.callback(daemon.process.send_signal, signal.SIGCONT)
        self._logs.append((manager, daemon.log))
        self.managers[manager] = daemon
        daemon.wait_until(lambda: re.search("standing by|, in epoch", daemon.output()) is not None)
        return daemon

    def start_nodes(self) -> None:
        for number in range(1, self._nodes + 1):
            config = self.home / f"0/node-{number}.toml"
            self.nodes.append(self.spawn(f"node-{number}", "nodemanager", "--config", config))
            self.nodes[-1].wait_until(lambda: " is up" in self.nodes[-1].output())

    def start(self) -> None:
        for manager in MANAGERS:
            self.start_manager(manager)
        self.start_nodes()

    def term(self) -> tuple[int, int]:
        """The latest epoch that anyone has led in, and who did."""
        return max(
            (int(epoch), manager)
            for manager, log in self._logs
            for epoch in re.findall(r"leading, in epoch (\d+)", log.read_text())
        )


@contextmanager
def prepare(ryarn: Ryarn, nodes: int = 1) -> Iterator[Standbys]:
    """Nothing runs yet."""
    with scratch() as home, ExitStack() as stack:
        yield Standbys(ryarn, home, stack, nodes)


class Witness:
    """Two applications that show what a failover does to containers.

    One has a container that runs throughout. The other is granted one short container after
    another. Each container notes its start in a file.
    """

    def __init__(self, cluster: Standbys) -> None:
        self._cluster = cluster
        self._files = cluster.home / "steady", cluster.home / "short"
        self._stop = cluster.home / "stop"
        self._clients = (
            self._run(self._files[0], "until [ -e $1 ]; do sleep 0.2; done"),
            self._run(self._files[1], "sleep 0.1", "-n", "1000000", "--per-node=1"),
        )

    def _run(self, file: Path, script: str, *options: str) -> Daemon:
        shell = "sh", "-c", f"echo $RYARN_RANK $RYARN_CONTAINER_ID >> $0; {script}"
        run = "run", "--memory=64m", "--vcores=0.1", *options
        client = self._cluster.spawn(file.name, *run, *shell, file, self._stop)
        client.wait_until(file.exists)
        return client

    def epoch(self) -> int:
        """The latest in which a container was granted and started."""
        return max(map(int, re.findall(r"container_e(\d+)_", self._files[1].read_text())))

    def await_epoch_after(self, epoch: int) -> None:
        self._clients[1].wait_until(lambda: self.epoch() > epoch, pause=0.01)

    def finish(self) -> int:
        """Ends both, and says how many containers were lost: run again, or passed over."""
        self._stop.touch()
        steady, short = self._clients
        has_failed = steady.process.wait(process.START_SECONDS) != 0
        if has_failed or short.process.poll() is not None:
            raise process.Failure(f"a run has failed:\n{steady.output()}{short.output()}")
        short.process.terminate()
        short.process.wait(process.START_SECONDS)
        lost = 0
        for file in self._files:
            ranks = [int(line.split()[0]) for line in file.read_text().splitlines()]
            # Those that were just starting on other nodes may be missing.
            settled = range(max(ranks) - len(self._cluster.nodes))
            lost += len(ranks) - len(set(ranks)) + len(set(settled) - set(ranks))
        return lost
