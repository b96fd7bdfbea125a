"""Built-in and Rust jobs on input of many shapes, each against DuckDB."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import corpora, lines, outputs, report, tables
from harness.cases import Plan
from harness.peers import duck
from harness.race import Job, Race
from harness.ryarn import Ryarn

PATTERN = r"[a-z_]+_lock\w*"


@dataclass(frozen=True)
class Work:
    name: str
    """A built-in job, or a program in `examples/`."""
    peer: Job
    digest: Callable[[Path], object]
    arguments: Callable[[Path], list[str | Path]] = lambda source: [source]
    is_example: bool = False

    def on(self, client: Ryarn) -> Job:
        job: list[str | Path] = (
            ["exec", client.example(self.name)] if self.is_example else [self.name]
        )
        return lambda source, output: client.mr(*job, *self.arguments(source), output)


def _shop_tables(shop: Path) -> list[str | Path]:
    return [shop / "customers", shop / "orders", shop / "countries"]


SORT = Work("sort", duck.sort, outputs.in_order)
COUNT = Work("wordcount", duck.wordcount, outputs.any_order)
GREP = Work("grep", partial(duck.grep, PATTERN), outputs.in_order, lambda it: [PATTERN, it])
TRAFFIC = Work("traffic", duck.traffic, outputs.in_order, is_example=True)
JOIN = Work("join", duck.join, outputs.any_order, _shop_tables, is_example=True)


def _race(work: Work, label: str, data: Callable[[Plan], Path], plan: Plan) -> Iterator[report.Row]:
    race = Race(data(plan), work.digest)
    jobs: dict[str, Job] = {"ryarn": work.on(plan.ryarn)}
    if "duckdb" in plan.peers:
        jobs["DuckDB"] = work.peer
    race.run(jobs, plan.runs)
    name, ours = f"{work.name}, {report.amount(plan.size)}, {label}", race.medians["ryarn"]
    if "duckdb" in plan.peers:
        yield report.speedup(name, ours, "DuckDB", race.medians["DuckDB"], at_least=1)
    else:
        yield report.Row(name, report.duration(ours))


def _tree(plan: Plan) -> Path:
    return corpora.linux_tree(min(1, plan.scale))


def _source(plan: Plan) -> Path:
    return corpora.linux_source(plan.size)


def _gzipped(plan: Plan) -> Path:
    return corpora.compressed(_source(plan))


def _urls(plan: Plan) -> Path:
    return tables.urls(plan.size)


CASES = {
    "sort-files": partial(_race, SORT, "the Linux tree", _tree),
    "sort-gzip": partial(_race, SORT, "one gzip file", _gzipped),
    "sort-skewed": partial(_race, SORT, "skewed URLs", _urls),
    "sort-short": partial(_race, SORT, "12-byte lines", lambda it: lines.of_width(it.size, 12)),
    "sort-long": partial(_race, SORT, "100 kB lines", lambda it: lines.of_width(it.size, 10**5)),
    "wordcount-files": partial(_race, COUNT, "the Linux tree", _tree),
    "wordcount-gzip": partial(_race, COUNT, "one gzip file", _gzipped),
    "wordcount-skewed": partial(_race, COUNT, "skewed URLs", _urls),
    "grep": partial(_race, GREP, "Linux source", _source),
    "struct-keys": partial(_race, TRAFFIC, "struct keys", lambda it: tables.traffic(it.size)),
    "join": partial(_race, JOIN, "short rows", lambda it: tables.shop(it.size, 24)),
    "join-long": partial(_race, JOIN, "10 kB values", lambda it: tables.shop(it.size, 10**4)),
}
