"""Very many tasks in one job, and very many jobs at once."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import lines, outputs, report, samples
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import CORES, duck
from harness.process import Failure
from harness.race import Job, Race
from harness.ryarn import Ryarn, counter

MAPS = 100_000
REDUCERS = 1000
JOBS = 500


def many_maps(plan: Plan) -> Iterator[report.Row]:
    """A job with a tenth of the input, maps and reducers shows how the time grows."""

    def sort(share: float, source: Path, output: Path) -> None:
        maps, reducers = (max(1, round(count * plan.scale * share)) for count in (MAPS, REDUCERS))
        options = f"-Dmapreduce.job.maps={maps}", f"--reducers={reducers}"
        if (
            counter(plan.ryarn.mr("sort", *options, source, output), "Launched map tasks")
            < maps * 0.99
        ):
            raise Failure(f"the job had fewer than {maps} maps")

    small = Race(lines.random(plan.size // 10), outputs.in_order)
    small.run({"a tenth": partial(sort, 0.1)}, plan.runs)
    race = Race(lines.random(plan.size), outputs.in_order)
    jobs: dict[str, Job] = {"ryarn": partial(sort, 1)}
    race.run(jobs | ({"DuckDB": duck.sort} if "duckdb" in plan.peers else {}), plan.runs)

    tasks = f"{MAPS * plan.scale:,.0f} maps, {REDUCERS * plan.scale:,.0f} reducers"
    work, ours = f"sort, {report.amount(plan.size)}, {tasks}", race.medians["ryarn"]
    yield report.cost(work, ours, "a tenth of each", small.medians["a tenth"], at_most=10)
    if "duckdb" in plan.peers:
        yield report.speedup(work, ours, "DuckDB", race.medians["DuckDB"], at_least=1)


def many_jobs(plan: Plan) -> Iterator[report.Row]:
    count = max(1, round(JOBS * plan.scale))
    with plan.ryarn.cluster(nodes=1) as client:
        in_turn, at_once = (_word_counts(client, count, clients) for clients in (CORES, count))
    work = f"{count} one-line jobs at once"
    yield report.cost(work, at_once, f"{CORES} at a time", in_turn, at_most=1.5)


def _word_counts(client: Ryarn, count: int, clients: int) -> float:
    source = samples.one_line()
    with scratch() as folder, ThreadPoolExecutor(clients) as pool:
        results = [folder / str(number) for number in range(count)]
        started = time.perf_counter()
        list(pool.map(partial(client.wordcount, source), results))
        seconds = time.perf_counter() - started
        outputs.require_same({result.name: outputs.in_order(result) for result in results})
    return seconds
