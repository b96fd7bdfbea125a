"""What one slow attempt costs, and what speculation wastes when there is none."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from harness import corpora, lines, outputs, report
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import CORES
from harness.process import Argument, Failure, Finished
from harness.race import Race, settle, timed
from harness.report import Row, Target
from harness.ryarn import Ryarn, counter

TASKS = 16
NODES = 2
# Each task counts the words in this share of the plan's size.
TASK_SHARE = 4
SLOWDOWN = 20
BURST_SECONDS = 0.005
CLEAN_RUNS = 20
DUPLICATED_LIMIT = 0.02

ONE_SLOT_NODES = [
    f"-Dmapreduce.{kind}.cpu.vcores={max(1, CORES // NODES)}" for kind in ("map", "reduce")
]


def one_slow_attempt(plan: Plan) -> Iterator[Row]:
    with _equal_files(plan) as source, plan.ryarn.cluster(NODES) as client:
        clean = partial(_count_each_file, client)
        with scratch() as folder:
            task_seconds = timed(clean, source, folder / "out") * NODES / TASKS

        def slowed(nth: int, source: Path, output: Path) -> None:
            with _slowing(client, nth, task_seconds * SLOWDOWN):
                clean(source, output)

        # With tasks still waiting for its room, and with few or none.
        moments = {"early": partial(slowed, 2), "late": partial(slowed, TASKS // NODES - 1)}
        race = Race(source, outputs.in_order)
        race.run({"clean": clean, **moments}, plan.runs)
    for moment in moments:
        work = f"{TASKS} equal tasks, one {moment} attempt {SLOWDOWN}x slower"
        yield report.cost(work, race.medians[moment], "clean", race.medians["clean"], at_most=1.5)


def no_straggler(plan: Plan) -> Iterator[Row]:
    size = report.amount(plan.size)
    with _equal_files(plan) as equal, plan.ryarn.cluster(NODES) as client:
        cases = [
            (f"{TASKS} equal tasks", partial(_count_each_file, client), equal),
            (f"sort, {size}", partial(_run, client, "sort"), lines.random(plan.size)),
            (
                f"wordcount, {size}, Linux source",
                partial(_run, client, "wordcount"),
                corpora.linux_source(plan.size),
            ),
        ]
        for work, job, source in cases:
            settle(source)
            runs = []
            for _ in range(CLEAN_RUNS):
                with scratch() as folder:
                    runs.append(job(source, folder / "out"))
            yield _duplication(work, runs)


def _duplication(work: str, runs: list[Finished]) -> Row:
    def total(name: str) -> int:
        names = [name.format(kind) for kind in ("map", "reduce")]
        # A counter that stays at zero is not shown.
        return sum(counter(job, name) for job in runs for name in names if name in job.stderr)

    duplicated = total("Time spent by duplicated {} tasks (ms)")
    spent = total("Total time spent by all {} tasks (ms)")
    print(f"  {work}: {total('Killed {} tasks')} attempts killed", file=sys.stderr)
    return Row(
        f"{work}: task time duplicated in {len(runs)} runs",
        report.duration(duplicated / 1000),
        f"all task time: {report.duration(spent / 1000)}",
        f"{duplicated / spent:.2%}",
        Target(f"under {DUPLICATED_LIMIT:.0%}", duplicated / spent < DUPLICATED_LIMIT),
    )


def _run(client: Ryarn, job: str, *args: Argument) -> Finished:
    return client.mr(job, *ONE_SLOT_NODES, *args)


def _count_each_file(client: Ryarn, source: Path, output: Path) -> Finished:
    split = f"-Dmapred.max.split.size={outputs.size(source) // TASKS}"
    job = _run(client, "wordcount", split, "--reducers=1", source, output)
    if f" {TASKS} maps" not in job.stderr:
        raise Failure(f"expected {TASKS} maps, but ryarn said:\n{job.stderr}")
    return job


@contextmanager
def _equal_files(plan: Plan) -> Iterator[Path]:
    with scratch() as folder:
        for task in range(TASKS):
            (folder / f"part-{task:02}").hardlink_to(corpora.prose(plan.size // TASK_SHARE))
        yield folder


@contextmanager
def _slowing(client: Ryarn, nth: int, seconds: float) -> Iterator[None]:
    """From the start of the first node's `nth` map, stops its worker for most of the time."""
    assert client.config
    applications = client.config.parent / "state/node-1/apps"
    earlier = set(applications.glob("*/shared/*.index"))
    job_ended, began = threading.Event(), threading.Event()

    def slow_down() -> None:
        while len(set(applications.glob("*/shared/*.index")) - earlier) < nth - 1:
            if job_ended.wait(BURST_SECONDS):
                return
        deadline = time.monotonic() + seconds
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            worker = _worker_in(applications)
            began.set()
            while (resumed := time.monotonic()) < deadline and not job_ended.is_set():
                time.sleep(BURST_SECONDS)
                worker.suspend()
                job_ended.wait((time.monotonic() - resumed) * (SLOWDOWN - 1))
                worker.resume()

    thread = threading.Thread(target=slow_down)
    thread.start()
    try:
        yield
    finally:
        job_ended.set()
        thread.join()
    if not began.is_set():
        raise Failure(f"the first node did not run {nth} maps, so none was slowed")


def _worker_in(folder: Path) -> psutil.Process:
    """A handle, because the worker may be killed and its pid given to another process."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = (process / "cwd").readlink().is_relative_to(folder)
            if is_ours and b"mr-worker" in (process / "cmdline").read_bytes():
                return psutil.Process(int(process.name))
    raise ProcessLookupError
