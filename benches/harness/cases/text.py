"""Sorting lines and counting words, against DuckDB, GNU sort and Spark."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from harness import outputs, report
from harness.cases import Plan
from harness.peers import duck, gnu, spark
from harness.race import Race, warm_up

DataSet = Callable[[int], Path]

SPEEDUP_TARGETS = {"DuckDB": 2}
WARM_UP_SHARE = 10


def sort(
    plan: Plan, label: str, data: DataSet, peers: Collection[str] = ("duckdb",)
) -> Iterator[report.Row]:
    race = Race(data(plan.size), outputs.in_order)
    _run(plan, race, "sort", data, peers)
    yield from _rows(f"sort, {report.amount(plan.size)}, {label}", race)


def wordcount(
    plan: Plan, label: str, data: DataSet, peers: Collection[str] = ("duckdb",)
) -> Iterator[report.Row]:
    race = Race(data(plan.size), outputs.any_order)
    _run(plan, race, "wordcount", data, set(peers) - {"gnu"})
    yield from _rows(f"wordcount, {report.amount(plan.size)}, {label}", race)


def _run(plan: Plan, race: Race, job: str, data: DataSet, peers: Collection[str]) -> None:
    """Each contestant has a function that is named after the job."""
    chosen = plan.peers.intersection(peers)
    contestants: dict[str, object] = {"ryarn": plan.ryarn}
    if "duckdb" in chosen:
        contestants["DuckDB"] = duck
    if "gnu" in chosen:
        contestants["GNU sort"] = gnu
    race.run({name: getattr(it, job) for name, it in contestants.items()}, plan.runs)
    if "spark" in chosen:
        with spark.session() as session:
            warm_up(getattr(session, job), data(plan.size // WARM_UP_SHARE))
            race.run({"Spark": getattr(session, job)}, plan.slow_runs)


def _rows(work: str, race: Race) -> Iterator[report.Row]:
    theirs = dict(race.medians)
    ours = theirs.pop("ryarn")
    if not theirs:
        yield report.Row(work, report.duration(ours))
    for peer, seconds in theirs.items():
        yield report.speedup(work, ours, peer, seconds, SPEEDUP_TARGETS.get(peer))
