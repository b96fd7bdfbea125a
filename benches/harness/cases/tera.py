"""TeraSort: against `sort`, against Hadoop, and across two nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import lines, outputs, report
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import hadoop
from harness.race import Race, warm_up

RECORD_BYTES = 100
WARM_UP_ROWS = 1000


def one_node(plan: Plan) -> Iterator[report.Row]:
    work = f"terasort, {report.amount(plan.size)}"
    sort = Race(lines.random(plan.size), outputs.size)
    with _records(plan, plan.size // RECORD_BYTES) as source:
        race = Race(source, outputs.in_order)
        race.run({"ryarn": plan.ryarn.terasort}, plan.runs)
        sort.run({"sort": plan.ryarn.sort}, plan.runs)
        ours = race.medians["ryarn"]
        yield report.cost(work, ours, "ryarn's sort", sort.medians["sort"], at_most=1)

        if "hadoop" in plan.peers:
            with hadoop.on_yarn() as cluster, _records(plan, WARM_UP_ROWS) as few:
                terasort = partial(cluster.example, "terasort", settings=hadoop.LARGE_JOB)
                warm_up(terasort, few)
                race.run({"Hadoop": terasort}, plan.slow_runs)
            yield report.speedup(work, ours, "Hadoop on YARN", race.medians["Hadoop"], at_least=15)


def two_nodes(plan: Plan) -> Iterator[report.Row]:
    with (
        _records(plan, plan.size // RECORD_BYTES) as source,
        _records(plan, WARM_UP_ROWS) as few,
        plan.ryarn.cluster(nodes=1) as one,
        plan.ryarn.cluster(nodes=2) as two,
    ):
        jobs = {"one node": one.terasort, "two nodes": two.terasort}
        for job in jobs.values():
            warm_up(job, few)
        race = Race(source, outputs.in_order)
        race.run(jobs, plan.runs)
    work = f"terasort, {report.amount(plan.size)}, two nodes"
    yield report.cost(
        work, race.medians["two nodes"], "one node", race.medians["one node"], at_most=1.5
    )


@contextmanager
def _records(plan: Plan, rows: int) -> Iterator[Path]:
    with scratch() as folder:
        plan.ryarn.mr("teragen", str(rows), folder / "records")
        yield folder / "records"
