"""A two-step mrjob job on 1 KB, through Hadoop's commands and on mrjob's own local runner."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import hadoop_home, outputs, report
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import mrjob
from harness.race import Race, warm_up

INPUT_BYTES = 1000
# Times this short are noisy, and more of them cost little.
RUNS_FACTOR = 3


def two_steps(plan: Plan) -> Iterator[report.Row]:
    with scratch() as folder:
        source = folder / "poem.txt"
        poem = mrjob.example("docs-to-classify/to_thee_old_cause-whitman.txt").read_bytes()
        source.write_bytes((poem * 2)[:INPUT_BYTES])
        home = hadoop_home.write(plan.ryarn, folder / "home")

        def most_used_word(runner: str, source: Path, output: Path) -> None:
            job = mrjob.example("mr_most_used_word.py")
            # Otherwise the two runners may find different builds of Python.
            args = "-r", runner, "--python-bin", mrjob.python(), source
            # As on Hadoop, a key without a value has a tab after it.
            output.write_text(mrjob.run(job, *args, env=home.env).stdout.replace("\t\n", "\n"))

        jobs = {runner: partial(most_used_word, runner) for runner in ("hadoop", "local")}
        for job in jobs.values():
            warm_up(job, source)
        race = Race(source, outputs.in_order)
        race.run(jobs, plan.runs * RUNS_FACTOR)
    ours, theirs = race.medians["hadoop"], race.medians["local"]
    yield report.cost("two-step mrjob job, 1 KB, embedded", ours, "`-r local`", theirs, 1.5)
