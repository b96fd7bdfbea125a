"""`hadoop fs` beside coreutils, and `ryarn logs` beside a pipe."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from harness import corpora, hadoop_home, lines, process, report
from harness.cache import scratch
from harness.cases import Plan
from harness.process import Failure
from harness.race import settle

# Each of a container's logs holds 256 MiB.
LOG_SHARE = 4

FILE_WORK = {
    "-ls -R, the Linux tree": ("hadoop fs -ls -R file://$TREE", "ls -lR $TREE"),
    "-du -s, the Linux tree": ("hadoop fs -du -s file://$TREE", "du -sb $TREE"),
    "-put, the Linux tree": ("hadoop fs -put $TREE file://$PWD/copy", "cp -r $TREE copy"),
    "-put, one large file": ("hadoop fs -put $FILE file://$PWD/copy", "cp $FILE copy"),
    "-cat, one large file": ("hadoop fs -cat file://$FILE", "cat $FILE"),
}


def file_system(plan: Plan) -> Iterator[report.Row]:
    sources = {"TREE": corpora.linux_tree(min(1, plan.scale)), "FILE": lines.random(plan.size)}
    for source in sources.values():
        settle(source)
    with scratch() as folder:
        home = hadoop_home.write(plan.ryarn, folder / "home")
        env = {**home.env, **{name: str(path) for name, path in sources.items()}}
        for name, scripts in FILE_WORK.items():
            ours, theirs = _medians(scripts, env, plan.runs)
            peer = f"`{scripts[1].partition(' $')[0]}`"
            yield report.cost(f"hadoop fs {name}", ours, peer, theirs, at_most=None)


def logs(plan: Plan) -> Iterator[report.Row]:
    source = lines.random(plan.size // LOG_SHARE)
    with plan.ryarn.cluster(nodes=1) as client:
        env = {**client.environment(), "RYARN": str(client.executable), "FILE": str(source)}
        scripts = "$RYARN run -- cat $FILE", "cat $FILE | cat"
        ours, theirs = _medians(scripts, env, plan.runs, source)
        size = report.amount(plan.size // LOG_SHARE)
        yield report.cost(f"`ryarn run`, {size} of output", ours, "two pipes", theirs, at_most=None)
        env["APP"] = client.applications()[0]["id"]
        ours, theirs = _medians(("$RYARN logs $APP", "cat $FILE"), env, plan.runs, source)
        yield report.cost(f"`ryarn logs`, {size}", ours, "`cat`", theirs, at_most=None)


def _medians(
    scripts: tuple[str, str], env: dict[str, str], runs: int, printed: Path | None = None
) -> tuple[float, float]:
    """Each runs in an empty folder, and prints into a pipe: at least as much as `printed` holds."""

    def timed(script: str) -> float:
        with scratch() as folder:
            process.run(["sync"])
            started = time.perf_counter()
            argv = ["bash", "-o", "pipefail", "-ec", f"({script}) | wc -c"]
            count = int(process.run(argv, env=env, cwd=folder).stdout)
            if printed and count < printed.stat().st_size:
                raise Failure(f"`{script}` printed only {count} bytes")
            return time.perf_counter() - started

    ours, theirs = zip(*(map(timed, scripts) for _ in range(runs)), strict=True)
    return statistics.median(ours), statistics.median(theirs)
