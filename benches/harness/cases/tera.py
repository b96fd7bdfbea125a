"""TeraSort: against `sort`, against Hadoop, and across two nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import lines, outputs, report
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import hadoop
from harness.process import Failure
from harness.race import Job, Race, warm_up
from harness.ryarn import Ryarn, counter

RECORD_BYTES = 100
WARM_UP_ROWS = 1000


def one_node(plan: Plan) -> Iterator[report.Row]:
    work = f"terasort, {report.amount(plan.size)}"
    sort = Race(lines.random(plan.size), outputs.size)
    with _records(plan, plan.size // RECORD_BYTES) as source:
        race = Race(source, outputs.in_order)
        # The two are close, so they take turns, and more of them.
        for _ in range(3 * plan.runs):
            race.run({"ryarn": plan.ryarn.terasort}, 1)
            sort.run({"sort": plan.ryarn.sort}, 1)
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
        jobs: dict[str, Job] = {
            "one node": one.terasort,
            "two nodes": partial(_across_nodes, two, compress=False),
            "compressed": partial(_across_nodes, two, compress=True),
        }
        warm_up(one.terasort, few)
        warm_up(two.terasort, few)
        race = Race(source, outputs.in_order)
        race.run(jobs, plan.runs)
    work = f"terasort, {report.amount(plan.size)}, two nodes"
    yield report.cost(
        work, race.medians["two nodes"], "one node", race.medians["one node"], at_most=1.5
    )
    yield report.speedup(
        f"{work}, shuffle compressed",
        race.medians["compressed"],
        "not compressed",
        race.medians["two nodes"],
        at_least=None,
    )


def _across_nodes(client: Ryarn, source: Path, output: Path, compress: bool) -> None:
    job = client.mr("terasort", f"-Dmapreduce.map.output.compress={compress}", source, output)
    if counter(job, "Bytes fetched from other nodes") == 0:
        raise Failure("terasort on two nodes fetched nothing over the network")


@contextmanager
def _records(plan: Plan, rows: int) -> Iterator[Path]:
    with scratch() as folder:
        plan.ryarn.mr("teragen", str(rows), folder / "records")
        yield folder / "records"
