"""A cluster whose daemons are processes of their own, which a case may kill and start again."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import process
from harness.process import Argument, Daemon
from harness.ryarn import Ryarn

MANAGER = "resourcemanager"


@dataclass
class Daemons:
    client: Ryarn
    folder: Path
    stack: ExitStack
    running: dict[str, Daemon] = field(default_factory=dict)

    def start(self, name: str) -> None:
        role = MANAGER if name == MANAGER else "nodemanager"
        argv: list[Argument] = [self.client.executable, role, "--config", f"{name}.toml"]
        log = self.folder / f"{name}.log"
        self.running[name] = self.stack.enter_context(process.daemon(argv, log))
        self.running[name].wait_until(lambda: b" is up" in log.read_bytes())

    def kill(self, name: str) -> None:
        daemon = self.running.pop(name).process
        daemon.kill()
        daemon.wait()

    def output(self, *args: Argument) -> str:
        return process.run([self.client.executable, *args], env=self.client.environment()).stdout

    def json(self, *args: Argument) -> Any:
        return json.loads(self.output(*args, "--json"))


@contextmanager
def start(
    ryarn: Ryarn, folder: Path, nodes: int, queues: str = "", **settings: object
) -> Iterator[Daemons]:
    """Containers end with their NodeManager."""
    client = ryarn.init(folder, nodes, restart_grace="0s", **settings)
    if queues:
        (folder / "queues.toml").write_text(queues)
    with ExitStack() as stack:
        daemons = Daemons(client, folder, stack)
        for name in MANAGER, *(f"node-{number + 1}" for number in range(nodes)):
            daemons.start(name)
        yield daemons
