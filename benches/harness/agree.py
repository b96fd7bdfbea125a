"""Checks that ryarn gives the same answers as DuckDB, GNU sort, Spark and Hadoop.

Peers are installed into $RYARN_BENCH_CACHE, by default ~/.cache/ryarn-bench. A peer that cannot be
installed or run fails its checks.
"""

import argparse
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from harness import corpora, lines, outputs, ryarn, samples
from harness.cache import scratch
from harness.peers import duck, gnu, hadoop, spark
from harness.process import Failure
from harness.race import Job

Sample = Callable[[], Path]
Check = Callable[[], None]

LARGE_BYTES = 20_000_000
ROWS = 10_000
PATTERN = "[a-c][a-j0-3]+"


class Checks:
    """Starts each peer when a check first needs it, and leaves stopping it to `stack`."""

    def __init__(self, ours: ryarn.Ryarn, stack: ExitStack) -> None:
        self.ours = ours
        self.stack = stack

    @cached_property
    def spark_session(self) -> spark.Spark:
        return self.stack.enter_context(spark.session())

    @cached_property
    def local_hadoop(self) -> hadoop.Hadoop:
        return self.stack.enter_context(hadoop.local_runner())

    def short(self) -> dict[str, Check]:
        return {
            "sort text, DuckDB": partial(self.sort, duck.sort, samples.text),
            "sort text, GNU sort": partial(self.sort, gnu.sort, samples.text),
            "sort raw bytes, GNU sort": partial(self.sort, gnu.sort, samples.raw_bytes),
            "sort text, Spark": partial(self.sort, self.spark_sort, samples.text),
            "wordcount text, DuckDB": partial(self.wordcount, duck.wordcount, samples.text),
            "wordcount text, Spark": partial(self.wordcount, self.spark_wordcount, samples.text),
            "wordcount text, Hadoop": partial(self.wordcount, self.hadoop_wordcount, samples.text),
            "grep text, Hadoop": partial(self.grep, PATTERN, samples.text),
            "teragen, Hadoop": partial(self.teragen, ROWS),
            "terasort, Hadoop": self.terasort,
            "teravalidate, Hadoop": self.teravalidate,
        }

    def long(self) -> dict[str, Check]:
        checks: dict[str, Check] = {}
        encodings: dict[str, Sample] = {
            "CRLF": samples.crlf,
            "lone CR": samples.lone_cr,
            "mixed line ends": samples.mixed_line_ends,
            "BOM": samples.bom,
            "gzip": samples.gzip_members,
            "bzip2": samples.bzip2_streams,
        }
        for name, sample in encodings.items():
            checks |= {
                f"wordcount {name}, Hadoop": partial(self.wordcount, self.hadoop_wordcount, sample),
                # Unlike a count of words, a count of whole lines shows where each line ends.
                f"grep {name}, Hadoop": partial(self.grep, r"[^\n]*[a-c]+[^\n]*", sample),
                f"sort {name}, Spark": partial(self.sort, self.spark_sort, sample),
            }
        for data in lines.random, lines.common_prefix, lines.duplicates, lines.presorted:
            sample = partial(data, LARGE_BYTES)
            checks[f"sort {data.__name__} lines, DuckDB"] = partial(self.sort, duck.sort, sample)
        for corpus in corpora.linux_source, corpora.prose:
            sample = partial(corpus, LARGE_BYTES)
            for peer, job in ("DuckDB", duck.wordcount), ("Hadoop", self.hadoop_wordcount):
                name = f"wordcount {corpus.__name__}, {peer}"
                checks[name] = partial(self.wordcount, job, sample)
        return checks | {
            "teragen of an odd count, Hadoop": partial(self.teragen, 1_000_003),
            "teravalidate of a fault, Hadoop": self.teravalidate_fault,
            "terasort, Hadoop on YARN": self.terasort_on_yarn,
        }

    def spark_sort(self, source: Path, output: Path) -> None:
        self.spark_session.sort(source, output)

    def spark_wordcount(self, source: Path, output: Path) -> None:
        self.spark_session.wordcount(source, output)

    def hadoop_wordcount(self, source: Path, output: Path) -> None:
        self.local_hadoop.example("wordcount", source, output)

    def sort(self, peer: Job, sample: Sample) -> None:
        _compare(self.ours.sort, peer, sample(), outputs.in_order)

    def wordcount(self, peer: Job, sample: Sample) -> None:
        _compare(self.ours.wordcount, peer, sample(), outputs.any_order)

    def grep(self, pattern: str, sample: Sample) -> None:
        def peer(source: Path, output: Path) -> None:
            self.local_hadoop.example("grep", source, output, pattern)

        _compare(partial(self.ours.mr, "grep", pattern), peer, sample(), _ranked_matches)

    def teragen(self, rows: int) -> None:
        with scratch() as folder:
            self.ours.mr("teragen", str(rows), folder / "ryarn")
            self.local_hadoop.example("teragen", str(rows), folder / "peer")
            outputs.require_same({side.name: outputs.in_order(side) for side in folder.iterdir()})

    @cached_property
    def records(self) -> Path:
        """Unsorted records, made by Hadoop."""
        output = self.stack.enter_context(scratch()) / "records"
        self.local_hadoop.example("teragen", str(ROWS), output, settings={"mapreduce.job.maps": 2})
        return output

    def terasort(self) -> None:
        peer = partial(self.local_hadoop.example, "terasort")
        _compare(self.ours.terasort, peer, self.records, outputs.in_order)

    def terasort_on_yarn(self) -> None:
        with hadoop.on_yarn() as cluster:
            peer = partial(cluster.example, "terasort", settings=hadoop.LARGE_JOB)
            _compare(self.ours.terasort, peer, self.records, outputs.in_order)

    def teravalidate(self) -> None:
        with scratch() as folder:
            self.ours.mr("terasort", "--reducers", "3", self.records, folder / "sorted")
            peer = partial(self.local_hadoop.example, "teravalidate")
            _compare(partial(self.ours.mr, "teravalidate"), peer, folder / "sorted", _contents)

    def teravalidate_fault(self) -> None:
        """Hadoop reports a fault in its output, ryarn by failing."""
        with scratch() as folder:
            self.local_hadoop.example("teravalidate", self.records, folder / "peer")
            if b"error\t" not in _contents(folder / "peer"):
                raise Failure("Hadoop found no fault in unsorted records")
            job = self.ours.mr("teravalidate", self.records, folder / "ryarn", check=False)
            if job.status == 0:
                raise Failure("ryarn found no fault in unsorted records")


def _compare(ours: Job, peer: Job, source: Path, digest: Callable[[Path], object]) -> None:
    with scratch() as folder:
        ours(source, folder / "ryarn")
        peer(source, folder / "peer")
        if outputs.size(folder / "peer") == 0:
            raise Failure("the peer's output is empty, which proves nothing")
        outputs.require_same({side: digest(folder / side) for side in ("ryarn", "peer")})


def _contents(output: Path) -> bytes:
    return b"".join(outputs.blocks(output))


def _ranked_matches(output: Path) -> object:
    """Hadoop's grep orders by count and leaves ties in no set order."""
    counts = [line.split(b"\t")[0] for batch in outputs.line_batches(output) for line in batch]
    return outputs.any_order(output), f"order of counts {hash(tuple(counts))}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/agree", description=__doc__)
    parser.add_argument("--full", action="store_true", help="add encodings and larger inputs")
    parser.add_argument("--ryarn", type=Path, metavar="PATH", help="default: a release build")
    args = parser.parse_args()

    failed = 0
    with ExitStack() as stack:
        checks = Checks(ryarn.locate(args.ryarn), stack)
        chosen = checks.short() | (checks.long() if args.full else {})
        for name, check in chosen.items():
            try:
                check()
            except Exception as error:
                failed += 1
                reason = error if isinstance(error, Failure) else traceback.format_exc()
                print(f"FAILED  {name}: {reason}", flush=True)
            else:
                print(f"ok      {name}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
