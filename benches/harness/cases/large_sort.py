"""Sorting far more data than the tasks have memory."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness import lines, outputs, report
from harness.cache import scratch
from harness.cases import Plan
from harness.race import settle
from harness.report import Row, Target
from harness.ryarn import Ryarn, counter

TASK_MIB = 256
FILES = 10
HOT_FILES = 3
LONG_LINE = 50_000_000
CPU_GROWTH_LIMIT = 1.3
# The rest of a quiet machine's busy time is the kernel's, writing back and reclaiming pages.
LEAST_CPU_SHARE = 0.8


@dataclass(frozen=True)
class Usage:
    gigabytes: float
    seconds: float
    cpu: float
    machine_cpu: float
    peak_map: int
    peak_reduce: int


def random(plan: Plan) -> Iterator[Row]:
    return _against_one_file(plan, "random", _random_files(plan, FILES))


def hot_key(plan: Plan) -> Iterator[Row]:
    hot = [lines.duplicates(plan.size, distinct=1)] * HOT_FILES
    return _against_one_file(plan, "one hot key", _random_files(plan, FILES - HOT_FILES) + hot)


def long_line(plan: Plan) -> Iterator[Row]:
    files = [*_random_files(plan, FILES), lines.one_long_line(LONG_LINE)]
    return _against_one_file(plan, f"a {report.amount(LONG_LINE)} line", files)


def _random_files(plan: Plan, count: int) -> list[Path]:
    return [lines.random(plan.size, seed) for seed in range(count)]


def _against_one_file(plan: Plan, label: str, files: list[Path]) -> Iterator[Row]:
    small = _baseline(plan)
    large = _sort(plan.ryarn, files)
    work = f"sort, {report.amount(plan.size * FILES)}, {TASK_MIB} MiB tasks, {label}"

    yield Row(f"{work}: time", report.duration(large.seconds))
    yield report.cost(
        f"{work}: CPU per GB",
        large.cpu / large.gigabytes,
        report.amount(plan.size),
        small,
        CPU_GROWTH_LIMIT,
    )
    share = large.cpu / large.machine_cpu
    yield Row(
        f"{work}: CPU counted",
        report.duration(large.cpu),
        f"whole machine: {report.duration(large.machine_cpu)}",
        f"{share:.0%}",
        Target(f"at least {LEAST_CPU_SHARE:.0%}", share >= LEAST_CPU_SHARE),
    )
    yield Row(
        f"{work}: peak memory",
        f"map {large.peak_map >> 20} MiB, reduce {large.peak_reduce >> 20} MiB",
        target=Target(
            f"at most {TASK_MIB} MiB", max(large.peak_map, large.peak_reduce) <= TASK_MIB << 20
        ),
    )


@cache
def _baseline(plan: Plan) -> float:
    """Median CPU seconds per gigabyte on one file."""
    runs = [_sort(plan.ryarn, _random_files(plan, 1)) for _ in range(plan.runs)]
    return statistics.median(usage.cpu / usage.gigabytes for usage in runs)


def _sort(ryarn: Ryarn, files: list[Path]) -> Usage:
    limits = [f"mapreduce.{task}.memory.mb={TASK_MIB}" for task in ("map", "reduce")]
    expected = sum(map(_line_sum, files), outputs.LineSum())
    with scratch() as folder:
        source, output = folder / "in", folder / "out"
        source.mkdir()
        for number, file in enumerate(files):
            (source / f"part-{number:02}").hardlink_to(file)
        settle(source)

        start, cpu, machine_cpu = time.perf_counter(), _children_cpu(), _machine_cpu()
        job = ryarn.mr("sort", "-D", limits[0], "-D", limits[1], source, output)
        usage = Usage(
            gigabytes=outputs.size(source) / 1e9,
            seconds=time.perf_counter() - start,
            cpu=_children_cpu() - cpu,
            machine_cpu=_machine_cpu() - machine_cpu,
            peak_map=counter(job, "Peak Map Physical memory (bytes)"),
            peak_reduce=counter(job, "Peak Reduce Physical memory (bytes)"),
        )
        print(
            f"  {usage.gigabytes:.3g} GB: {usage.seconds:.2f} s, {usage.cpu:.2f} s of CPU",
            file=sys.stderr,
        )
        outputs.require_same({"input": expected, "output": outputs.sorted_lines(output)})
    return usage


_line_sum = cache(outputs.any_order)


def _children_cpu() -> float:
    """CPU seconds of the descendants that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _machine_cpu() -> float:
    """Busy seconds of the cores that this process may use."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    busy = 0
    for name, *ticks in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in cores:
            user, nice, system, _idle, _iowait, irq, softirq = map(int, ticks[:7])
            busy += user + nice + system + irq + softirq
    return busy / os.sysconf("SC_CLK_TCK")
