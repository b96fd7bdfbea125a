"""What a container costs: `ryarn run` of `true`, beside `xargs`."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness import process, report
from harness.cache import scratch
from harness.cases import Plan
from harness.cases.latency import RUNS_FACTOR
from harness.peers import CORES

COPIES = 5000
SERIAL_RUNS = 25

Command = Callable[[], object]


def many(plan: Plan) -> Iterator[report.Row]:
    copies = max(1, round(COPIES * plan.scale))
    # Half of the node's cores each, so that two run at a time on any machine.
    options = "-n", str(copies), "--vcores", str(CORES / 2)
    with plan.ryarn.cluster(nodes=1) as client, _xargs(copies, at_once=2) as xargs:
        ours, theirs = _medians(lambda: client.run(*options, "true"), xargs, plan.runs)
    work = f"{copies} containers of `true`, two at a time"
    yield report.cost(work, ours, "`xargs -P2`", theirs, at_most=1.25)


def one(plan: Plan) -> Iterator[report.Row]:
    with plan.ryarn.cluster(nodes=1) as client, _xargs(SERIAL_RUNS, at_once=1) as xargs:
        client.run("true")
        ours, theirs = _medians(lambda: client.run("true"), xargs, plan.runs * RUNS_FACTOR)
    work = "`ryarn run -- true`, running cluster"
    yield report.cost(work, ours, f"{SERIAL_RUNS} x `true`", theirs, at_most=1)


@contextmanager
def _xargs(runs: int, at_once: int) -> Iterator[Command]:
    with scratch() as folder:
        arguments = folder / "arguments"
        arguments.write_text("x\n" * runs)
        options = "--max-args=1", f"--max-procs={at_once}"
        yield lambda: process.run(["xargs", "--arg-file", arguments, *options, "true"])


def _medians(ours: Command, theirs: Command, runs: int) -> tuple[float, float]:
    """Takes turns, so that a slow spell of the machine falls on both."""
    our_times, their_times = zip(
        *((_timed(ours), _timed(theirs)) for _ in range(runs)), strict=True
    )
    return statistics.median(our_times), statistics.median(their_times)


def _timed(command: Command) -> float:
    start = time.perf_counter()
    command()
    return time.perf_counter() - start
