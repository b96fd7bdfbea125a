"""Whether the daemons grow with the number of jobs that they have run."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness import process, report, samples
from harness.cache import scratch
from harness.cases import Plan
from harness.process import Daemon, Failure
from harness.report import Row, Target
from harness.ryarn import Ryarn

RETAINED = 1000
JOBS = 10_000
JOBS_AT_ONCE = 6
# The others are a container that writes a log, which costs a fraction of it.
WORD_COUNT_EVERY = 4
# Idle threads and supervisors end by then, so neither reading depends on the last moment's load.
SETTLE_SECONDS = 12
LIMIT_PERCENT = 5

UNITS: dict[str, Callable[[int], str]] = {
    "resident": report.amount,
    "open files": str,
    "disk": report.amount,
}


def growth(plan: Plan) -> Iterator[Row]:
    retained, jobs = (max(1, round(it * plan.scale)) for it in (RETAINED, JOBS))
    with plan.ryarn.separate_daemons(max_finished_applications=retained) as (client, manager, node):
        assert client.config
        state = client.config.with_name("state")
        readings = []
        for _ in range(2):
            _run_jobs(client, jobs)
            time.sleep(SETTLE_SECONDS)
            readings.append(
                {
                    "ResourceManager": _use(manager, state / "resourcemanager"),
                    "NodeManager": _use(node, state / "node-1"),
                }
            )
        if (listed := len(client.applications())) != retained:
            raise Failure(f"the ResourceManager has {listed} applications, not {retained}")
    for name in readings[0]:
        for kind, show in UNITS.items():
            before, after = (reading[name][kind] for reading in readings)
            percent = 100 * (after / before - 1)
            yield Row(
                f"{name}, {retained:,} jobs retained: {kind} after {2 * jobs:,} jobs",
                show(after),
                f"after {jobs:,}: {show(before)}",
                f"{percent:+.1f}%",
                Target(f"under {LIMIT_PERCENT}%", percent < LIMIT_PERCENT),
            )


def _run_jobs(client: Ryarn, count: int) -> None:
    source, started = samples.one_line(), time.perf_counter()

    def run(job: int) -> None:
        if job % WORD_COUNT_EVERY:
            client.run("--memory=64m", "--vcores=0.1", "echo", str(job))
        else:
            with scratch() as folder:
                client.wordcount(source, folder / "out")

    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        list(pool.map(run, range(count)))
    elapsed = report.duration(time.perf_counter() - started)
    print(f"  ran {count} jobs in {elapsed}", file=sys.stderr)


def _use(daemon: Daemon, state: Path) -> dict[str, int]:
    """With its helpers. Disk is the blocks of its state folder."""
    family = process.family(daemon.process.pid)
    blocks = 0
    for folder, _, files in os.walk(state):
        for name in [".", *files]:
            with suppress(FileNotFoundError):
                blocks += Path(folder, name).lstat().st_blocks
    return {
        "resident": sum(process.status(member, "VmRSS") for member in family) * 1024,
        "open files": sum(len(list(member.glob("fd/*"))) for member in family),
        "disk": blocks * 512,
    }
