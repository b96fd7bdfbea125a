"""A job's command line while it runs, and how far its files show it to be."""

import re
import subprocess
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from cluster import NODES, Cluster


class Phase(IntEnum):
    START = 0
    MAP = 1
    REDUCE = 2
    COMMIT = 3


class Stage(NamedTuple):
    """Later stages compare as greater."""

    job: int
    """Counts from 1 along a chain; 0 before the first is submitted."""
    phase: Phase = Phase.START
    tasks: int = 0
    """How many of the phase's tasks have come to write a file."""


class Job:
    """Runs `ryarn mr ARGUMENTS`, which makes its output in `shared`."""

    def __init__(
        self, cluster: Cluster, arguments: Sequence[str | Path], shared: Path, log: Path
    ) -> None:
        self._disks = [cluster.hosts[name].disk for name in NODES]
        self._shared = shared
        self._log = log
        self.stage = Stage(0)
        with log.open("wb") as sink:
            self.client = subprocess.Popen(
                cluster.client("mr", *arguments), stdout=sink, stderr=sink
            )

    def is_running(self) -> bool:
        return self.client.poll() is None

    def said(self) -> str:
        return self._log.read_text(errors="replace")

    def counter(self, name: str) -> int:
        """Summed along a chain."""
        return sum(map(int, re.findall(rf"(?m)^\s*{re.escape(name)}=(\d+)$", self.said())))

    def advance(self) -> bool:
        """Brings `stage` up to date, and says whether it changed."""
        before = self.stage
        try:
            self.stage = max(before, self._look())
        except FileNotFoundError:
            return False
        return self.stage != before

    def _look(self) -> Stage:
        submitted = re.findall(r"Submitted \S+ as application_(\w+)", self.said())
        if not submitted:
            return Stage(0)
        job, number = len(submitted), submitted[-1]
        staged = [
            file.name
            for staging in (".ryarn-staging-*", ".ryarn-intermediate-*/.ryarn-staging-*")
            for file in self._shared.glob(f"{staging}/master-*/*")
        ]
        if "output" in staged:
            return Stage(job, Phase.COMMIT)
        published = [
            file.name
            for disk in self._disks
            for file in disk.glob(f"apps/application_{number}/shared/*.index")
        ]
        names = " ".join(staged + published)
        for phase, letter in (Phase.REDUCE, "r"), (Phase.MAP, "m"):
            if tasks := set(re.findall(rf"attempt_{number}_{letter}_(\d+)", names)):
                return Stage(job, phase, len(tasks))
        return Stage(job)
