"""Sorting lines and counting words, against DuckDB, GNU sort and Spark."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from harness import outputs, report
from harness.cases import Plan
from harness.peers import duck, gnu, spark
from harness.race import Job, Race, warm_up

DataSet = Callable[[int], Path]

SPEEDUP_TARGETS = {"DuckDB": 2}
WARM_UP_SHARE = 10


def sort(
    plan: Plan, label: str, data: DataSet, peers: Collection[str] = ("duckdb",)
) -> Iterator[report.Row]:
    chosen = plan.peers.intersection(peers)
    race = Race(data(plan.size), outputs.in_order)
    jobs: dict[str, Job] = {"ryarn": plan.ryarn.sort}
    if "duckdb" in chosen:
        jobs["DuckDB"] = duck.sort
    if "gnu" in chosen:
        jobs["GNU sort"] = gnu.sort
    race.run(jobs, plan.runs)
    if "spark" in chosen:
        with spark.session() as session:
            _run_warm_spark(plan, race, session.sort, data)
    yield from _rows(f"sort, {report.amount(plan.size)}, {label}", race)


def wordcount(
    plan: Plan, label: str, data: DataSet, peers: Collection[str] = ("duckdb",)
) -> Iterator[report.Row]:
    chosen = plan.peers.intersection(peers)
    race = Race(data(plan.size), outputs.any_order)
    jobs: dict[str, Job] = {"ryarn": plan.ryarn.wordcount}
    if "duckdb" in chosen:
        jobs["DuckDB"] = duck.wordcount
    race.run(jobs, plan.runs)
    if "spark" in chosen:
        with spark.session() as session:
            _run_warm_spark(plan, race, session.wordcount, data)
    yield from _rows(f"wordcount, {report.amount(plan.size)}, {label}", race)


def _run_warm_spark(plan: Plan, race: Race, job: Job, data: DataSet) -> None:
    warm_up(job, data(plan.size // WARM_UP_SHARE))
    race.run({"Spark": job}, plan.slow_runs)


def _rows(work: str, race: Race) -> Iterator[report.Row]:
    theirs = dict(race.medians)
    ours = theirs.pop("ryarn")
    if not theirs:
        yield report.Row(work, report.duration(ours))
    for peer, seconds in theirs.items():
        yield report.speedup(work, ours, peer, seconds, SPEEDUP_TARGETS.get(peer))
