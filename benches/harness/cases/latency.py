"""The time from submitting a one-line job to its exit."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import outputs, process, report, samples
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import hadoop
from harness.race import Race, timed, warm_up

TRUE_RUNS = 50
# Times this short are noisy, and more of them cost little.
RUNS_FACTOR = 7


def one_line(plan: Plan) -> Iterator[report.Row]:
    runs = plan.runs * RUNS_FACTOR
    race = Race(samples.one_line(), outputs.in_order)
    with plan.ryarn.cluster(nodes=1) as client:
        warm_up(client.wordcount, race.source)
        race.run({"running cluster": client.wordcount, "embedded": plan.ryarn.wordcount}, runs)
    baseline = _serial_trues(runs)
    for name, limit in ("running cluster", 1), ("embedded", 2):
        work = f"one-line wordcount, {name}"
        yield report.cost(work, race.medians[name], f"{TRUE_RUNS} x `true`", baseline, limit)

    if "hadoop" in plan.peers:
        with hadoop.on_yarn() as cluster:
            wordcount = partial(cluster.example, "wordcount", settings=hadoop.SMALL_JOB)
            warm_up(wordcount, race.source)
            race.run({"Hadoop": wordcount}, plan.slow_runs)
        ours, theirs = race.medians["running cluster"], race.medians["Hadoop"]
        work = "one-line wordcount, running cluster"
        yield report.speedup(work, ours, "Hadoop on YARN", theirs, at_least=None)


def _serial_trues(runs: int) -> float:
    def xargs(arguments: Path, _output: Path) -> None:
        process.run(["xargs", "--arg-file", arguments, "--max-args=1", "true"])

    with scratch() as folder:
        arguments = folder / "arguments"
        arguments.write_text("x\n" * TRUE_RUNS)
        return statistics.median(timed(xargs, arguments, folder / "out") for _ in range(runs))
