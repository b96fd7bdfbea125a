"""Timing contestants in turn on one input."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness import outputs, report
from harness.cache import scratch

Job = Callable[[Path, Path], object]
"""Reads the first path and creates the second."""


@dataclass
class Race:
    """Median times on `source`. Each contestant's first output must have the same `digest`."""

    source: Path
    digest: Callable[[Path], object]
    times: dict[str, list[float]] = field(default_factory=dict)
    medians: dict[str, float] = field(default_factory=dict)
    digests: dict[str, object] = field(default_factory=dict)

    def run(self, jobs: Mapping[str, Job], runs: int) -> None:
        """Interleaves the jobs' runs, so that a slow spell of the machine falls on all of them."""
        for _ in range(runs):
            for name, job in jobs.items():
                with scratch() as folder:
                    seconds = timed(job, self.source, folder / "out")
                    self.times.setdefault(name, []).append(seconds)
                    if name not in self.digests:
                        self.digests[name] = self.digest(folder / "out")
                        outputs.require_same(self.digests)
        for name in jobs:
            times = self.times[name]
            print(f"  {name}: {', '.join(map(report.duration, times[-runs:]))}", file=sys.stderr)
            self.medians[name] = statistics.median(times)


def timed(job: Job, source: Path, output: Path) -> float:
    settle(source)
    start = time.perf_counter()
    job(source, output)
    return time.perf_counter() - start


def settle(source: Path) -> None:
    """Reads the input into the page cache, and flushes what earlier runs wrote or deleted."""
    for file in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
        for _ in outputs.blocks(file):
            pass
    os.sync()


def warm_up(job: Job, source: Path) -> None:
    with scratch() as folder:
        job(source, folder / "out")
