"""Unmodified Java applications and Spark on ryarn, beside Hadoop's own YARN."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import applications, process, report
from harness.applications import Submitter
from harness.cases import Plan
from harness.process import Daemon
from harness.report import Row, Target

CONTAINERS = 200
TIMED_STARTS = 10
START_LIMIT = 0.25
MEMORY_FACTOR = 10
PEER = "Hadoop YARN"
SPARK_JOB = Path(applications.__file__).with_name("first_result.py")
# What holds the daemons' namespace, and is no part of them.
SCAFFOLDING = {"unshare", "bash", "cat"}


def java(plan: Plan) -> Iterator[Row]:
    count = max(1, round(CONTAINERS * plan.scale))

    def seconds(submitter: Submitter) -> float:
        start = time.perf_counter()
        submitter.fleet(count, count, "true")
        return time.perf_counter() - start

    applications.compiled(applications.FLEET)
    yield from _beside_hadoop(plan, f"a Java application, {count} short containers", seconds, 2)


def spark(plan: Plan) -> Iterator[Row]:
    settings = {"spark.yarn.archive": applications.spark_archive().as_uri()}

    def seconds(submitter: Submitter) -> float:
        start = time.time()
        return float(submitter.run(*submitter.spark_submit(settings, SPARK_JOB)).stdout) - start

    yield from _beside_hadoop(plan, "Spark, from submit to first result", seconds, 1)


def cached_start(plan: Plan) -> Iterator[Row]:
    """From a master's call to its container's command. The first container fills the cache."""
    with applications.on_ryarn(plan.ryarn) as (submitter, _):
        delays = submitter.folder / "delays"
        command = f"sh -c 'echo $(($(date +%s%3N) - STARTED_AT)) >> {delays}'"
        submitter.fleet(1 + TIMED_STARTS, 1, command, f"jars={applications.spark_archive()}")
        seconds = statistics.median(map(int, delays.read_text().split()[1:])) / 1000
    target = Target(f"at most {report.duration(START_LIMIT)}", seconds <= START_LIMIT)
    yield Row("starting a container, Spark's jars cached", report.duration(seconds), target=target)


def _beside_hadoop(
    plan: Plan, work: str, seconds: Callable[[Submitter], float], at_least: float
) -> Iterator[Row]:
    def measure(submitter: Submitter, daemons: Daemon) -> tuple[float, int]:
        # The first run warms the daemons and their caches.
        times = [seconds(submitter) for _ in range(1 + plan.slow_runs)][1:]
        return statistics.median(times), _memory(daemons)

    with applications.on_ryarn(plan.ryarn) as cluster:
        ours, our_bytes = measure(*cluster)
    if "hadoop" not in plan.peers:
        yield Row(work, report.duration(ours))
        return
    with applications.on_hadoop() as cluster:
        theirs, their_bytes = measure(*cluster)
    yield report.speedup(work, ours, PEER, theirs, at_least)
    ratio = their_bytes / our_bytes
    yield Row(
        "the daemons' memory after that",
        report.amount(our_bytes),
        f"{PEER}: {report.amount(their_bytes)}",
        f"1/{ratio:.0f}",
        Target(f"at most 1/{MEMORY_FACTOR}", ratio >= MEMORY_FACTOR),
    )


def _memory(daemons: Daemon) -> int:
    """Once the containers are gone. A page that several processes share counts once."""
    found: list[int] = []

    def is_idle() -> bool:
        try:
            members = process.family(daemons.process.pid)
            own = [it for it in members if (it / "comm").read_text().strip() not in SCAFFOLDING]
            if any(b"\0CONTAINER_ID=" in (it / "environ").read_bytes() for it in own):
                return False
            found[:] = [_proportional_bytes(member) for member in own]
        except OSError:
            return False
        return True

    daemons.wait_until(is_idle)
    return sum(found)


def _proportional_bytes(member: Path) -> int:
    return int((member / "smaps_rollup").read_text().partition("\nPss:")[2].split()[0]) * 1024
