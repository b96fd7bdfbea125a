"""Streaming: what pipes, scripts, the key-field comparator and a process for each file cost."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import corpora, lines, outputs, process, report
from harness.cache import cached, scratch
from harness.cases import Plan
from harness.peers import CORES, gnu, hadoop
from harness.process import Argument, Failure
from harness.race import Job, Race, warm_up

CAT = ("-mapper", "cat", "-reducer", "cat", "-numReduceTasks", str(CORES))
FIELD_ORDER = ("-k2,2nr", "-k1,1r")
SMALL_FILES = 10_000
PYTHON = Path(sys.executable).resolve()

MAPPER = """\
import sys
for line in sys.stdin:
    for word in line.split():
        print(f"{word}\\t1")
"""
REDUCER = """\
import sys
current, total = None, 0
for line in sys.stdin:
    word, count = line.split("\\t")
    if word != current:
        if current is not None:
            print(f"{current}\\t{total}")
        current, total = word, 0
    total += int(count)
if current is not None:
    print(f"{current}\\t{total}")
"""


def cat(plan: Plan) -> Iterator[report.Row]:
    work = f"streaming cat, {report.amount(plan.size)}"
    race = Race(lines.random(plan.size), _sorted_parts)
    jobs: dict[str, Job] = {"ryarn": _job(plan, *CAT)}
    if "gnu" in plan.peers:
        jobs["GNU sort"] = gnu.sort
    race.run(jobs, plan.runs)
    if "hadoop" in plan.peers:
        with hadoop.on_yarn() as cluster:

            def on_yarn(source: Path, output: Path) -> None:
                paths = "-input", source, "-output", output
                cluster.streaming(*CAT, *paths, settings=hadoop.LARGE_JOB)

            warm_up(on_yarn, lines.random(100_000))
            race.run({"Hadoop on YARN": on_yarn}, plan.slow_runs)
    ours = race.medians.pop("ryarn")
    if not race.medians:
        yield report.Row(work, report.duration(ours))
    for peer, seconds in race.medians.items():
        yield report.speedup(work, ours, peer, seconds, at_least=3 if peer == "GNU sort" else 10)


def python_wordcount(plan: Plan) -> Iterator[report.Row]:
    source = corpora.prose(plan.size // 5)
    with scratch() as folder:
        (folder / "map.py").write_text(MAPPER)
        (folder / "reduce.py").write_text(REDUCER)
        _halve(source, folder / "text")
        _shell(f"{PYTHON} map.py <'{source}' | LC_ALL=C sort -T . -S 2G >pairs", folder)
        _halve(folder / "pairs", folder / "pairs")

        def alone(_: Path, output: Path) -> None:
            output.mkdir()
            halves = "for half in 0 1; do {} & done; wait"
            _shell(halves.format(f"{PYTHON} map.py <text-$half >/dev/null"), folder)
            _shell(halves.format(f"{PYTHON} reduce.py <pairs-$half >'{output}'/part-$half"), folder)

        flags = ["-files", f"{folder}/map.py,{folder}/reduce.py", "-numReduceTasks", str(CORES)]
        flags += ["-mapper", f"{PYTHON} map.py", "-reducer", f"{PYTHON} reduce.py"]
        race = Race(source, outputs.any_order)
        race.run({"ryarn": _job(plan, *flags), "alone": alone}, plan.runs)
    work = f"streaming word count in Python, {report.amount(plan.size // 5)}"
    yield report.cost(work, race.medians["ryarn"], "the scripts alone", race.medians["alone"], 1.2)


def key_fields(plan: Plan) -> Iterator[report.Row]:
    plain = "-Dstream.num.map.output.key.fields=2", *CAT
    comparator = (
        "-Dmapreduce.job.output.key.comparator.class=KeyFieldBasedComparator",
        f"-Dmapreduce.partition.keycomparator.options={' '.join(FIELD_ORDER)}",
    )

    def in_field_order(output: Path) -> outputs.LineSum:
        for part in outputs.parts(output):
            check = ["sort", "--check", "--stable", "--field-separator=\t", *FIELD_ORDER, str(part)]
            process.run(check, env={**os.environ, "LC_ALL": "C"})
        return outputs.any_order(output)

    source = lines.numbered(plan.size)
    baseline, race = Race(source, _sorted_parts), Race(source, in_field_order)
    for _ in range(plan.runs):
        baseline.run({"plain": _job(plan, *plain)}, 1)
        race.run({"fields": _job(plan, *comparator, *plain)}, 1)
    outputs.require_same(baseline.digests | race.digests)
    work = f"streaming cat by `{' '.join(FIELD_ORDER)}`, {report.amount(plan.size)}"
    yield report.cost(work, race.medians["fields"], "by bytes", baseline.medians["plain"], 1.5)


def small_files(plan: Plan) -> Iterator[report.Row]:
    """Each file holds its own name, and each mapper prints the name that its environment has."""
    count = round(SMALL_FILES * plan.scale)

    def make(folder: Path) -> None:
        folder.mkdir()
        for number in range(count):
            (folder / f"part-{number}").write_text(f"part-{number}\tpart-{number}\n")

    def xargs(source: Path, output: Path) -> None:
        _shell(f"ls -U | xargs -P{CORES} -n1 cat >>'{output}'", source)

    mapper = """sh -c 'read name rest; printf "%s\\t%s\\n" $name ${map_input_file##*/}'"""
    jobs: dict[str, Job] = {
        "one reducer": _job(plan, "-mapper", mapper),
        "map-only": _job(plan, "-mapper", mapper, "-reducer", "NONE"),
    }
    race = Race(cached(f"data/one-line-files-{count}", make), outputs.any_order)
    race.run({**jobs, "xargs": xargs}, plan.runs)
    for name in jobs:
        work = f"streaming, {count:,} one-line files, {name}"
        yield report.cost(work, race.medians[name], "xargs", race.medians["xargs"], at_most=3)


def _job(plan: Plan, *flags: Argument) -> Job:
    run = partial(plan.ryarn.mr, "streaming", *flags)
    return lambda source, output: run("-input", source, "-output", output)


def _shell(script: str, folder: Path) -> None:
    """In the locale of a container, and with no Python settings of the user's."""
    process.run(["sh", "-ec", script], cwd=folder, env={"PATH": os.defpath, "LANG": "C.UTF-8"})


def _halve(source: Path, stem: Path) -> None:
    """Cuts between two lines that differ."""
    text = source.read_bytes()
    start = text.index(b"\n", len(text) // 2) + 1
    end = text.index(b"\n", start) + 1
    line = text[start:end]
    while text.startswith(line, end):
        end += len(line)
    Path(f"{stem}-0").write_bytes(text[:end])
    Path(f"{stem}-1").write_bytes(text[end:])


def _sorted_parts(output: Path) -> outputs.LineSum:
    """`any_order` of parts that must each ascend, without the tab that follows a key alone."""
    total = outputs.LineSum()
    for part in outputs.parts(output):
        previous = b""
        for batch in outputs.line_batches(part):
            if batch[0] < previous or batch != sorted(batch):
                raise Failure(f"{part.name} is out of order")
            previous = batch[-1]
            total += outputs.LineSum.of([line.replace(b"\t\n", b"\n") for line in batch])
    return total
