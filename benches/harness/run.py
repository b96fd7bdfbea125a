"""Times ryarn against its peers, checks that their outputs agree, and prints a Markdown table.

Peers and data (16 GB at full scale) are kept in $RYARN_BENCH_CACHE, by default
~/.cache/ryarn-bench. The exit status is 1 if a case fails or outputs disagree; a missed target
only shows in the table.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import corpora, lines, report, ryarn
from harness.cases import (
    Plan,
    applications,
    commands,
    containers,
    crowds,
    daemon_load,
    disk,
    failover,
    idle,
    large_sort,
    latency,
    long_life,
    mrjob_steps,
    pages,
    remote,
    restart,
    scheduler,
    shapes,
    stragglers,
    streaming,
    tera,
    text,
)
from harness.peers import CORES
from harness.process import Failure

PEERS = ("duckdb", "gnu", "spark", "hadoop")

CASES: dict[str, Callable[[Plan], Iterator[report.Row]]] = {
    "disk": disk.write_and_sync,
    "sort-random": partial(text.sort, label="random", data=lines.random, peers=PEERS),
    "sort-prefix": partial(text.sort, label="common prefix", data=lines.common_prefix),
    "sort-duplicates": partial(text.sort, label="many duplicates", data=lines.duplicates),
    "sort-sorted": partial(text.sort, label="sorted input", data=lines.presorted),
    "wordcount-linux": partial(
        text.wordcount, label="Linux source", data=corpora.linux_source, peers=PEERS
    ),
    "wordcount-prose": partial(text.wordcount, label="English prose", data=corpora.prose),
    **shapes.CASES,
    "many-maps": crowds.many_maps,
    "many-jobs": crowds.many_jobs,
    "terasort": tera.one_node,
    "terasort-two-nodes": tera.two_nodes,
    "sort-s3": remote.on_s3,
    "sort-hdfs": remote.on_hdfs,
    "streaming-cat": streaming.cat,
    "streaming-python": streaming.python_wordcount,
    "streaming-key-fields": streaming.key_fields,
    "streaming-small-files": streaming.small_files,
    "one-line": latency.one_line,
    "mrjob": mrjob_steps.two_steps,
    "scheduler": scheduler.grant_rate,
    "daemon": daemon_load.grants,
    "flood": daemon_load.flood,
    "run-many": containers.many,
    "run-one": containers.one,
    "logs": commands.logs,
    "hadoop-fs": commands.file_system,
    "java-containers": applications.java,
    "spark-first-result": applications.spark,
    "spark-container-start": applications.cached_start,
    "straggler": stragglers.one_slow_attempt,
    "no-straggler": stragglers.no_straggler,
    "restart": restart.long_history,
    "pages": pages.load,
    "failover": failover.kills,
    "no-false-failover": failover.full_load,
    "long-life": long_life.growth,
    "idle": idle.daemons,
    "large-random": large_sort.random,
    "large-hot-key": large_sort.hot_key,
    "large-long-line": large_sort.long_line,
}


def main() -> int:
    args = _arguments()
    if args.list:
        print("\n".join(CASES))
        return 0
    plan = Plan(ryarn.locate(args.ryarn), args.peers, args.runs, args.scale)
    rows: list[report.Row] = []
    failed = []
    for name in args.cases or CASES:
        print(name, file=sys.stderr)
        try:
            rows.extend(CASES[name](plan))
        except Failure as failure:
            print(f"{name} failed: {failure}", file=sys.stderr)
            failed.append(name)
    print(f"Medians of {plan.runs} (Hadoop and Spark: {plan.slow_runs}) on {CORES} cores.\n")
    print(report.markdown(rows))
    if failed:
        print(f"\nFailed: {', '.join(failed)}")
    return 1 if failed else 0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--list", action="store_true", help="name the cases")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies the sizes")
    parser.add_argument(
        "--peers",
        type=_peers,
        default=frozenset(PEERS),
        metavar="A,B",
        help=f"some of {','.join(PEERS)}, or none; default: all",
    )
    parser.add_argument("--ryarn", type=Path, metavar="PATH", help="default: a release build")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))} (see --list)")
    if args.runs < 1 or args.scale < 0.001:
        parser.error("--runs must be at least 1, and --scale at least 0.001")
    return args


def _peers(text: str) -> frozenset[str]:
    names = frozenset(text.split(",")) - {"none"}
    if unknown := names - set(PEERS):
        raise argparse.ArgumentTypeError(f"no such peer: {', '.join(sorted(unknown))}")
    return names


if __name__ == "__main__":
    sys.exit(main())
