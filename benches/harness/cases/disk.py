"""The floor under every job that writes a gigabyte: the disk's own time to take it."""

import mmap
import os
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from harness import report
from harness.cache import scratch
from harness.cases import Plan

HUGE_PAGE = 2 << 20


def write_and_sync(plan: Plan) -> Iterator[report.Row]:
    times = []
    for _ in range(plan.runs):
        with scratch() as folder:
            os.sync()
            times.append(_write(folder / "file", plan.size))
    work = f"the disk alone: write and sync {report.amount(plan.size)}"
    yield report.Row(work, report.duration(statistics.median(times)))


def _write(path: Path, size: int) -> float:
    """Straight from one huge page, which is the quickest way that we know."""
    with mmap.mmap(-1, HUGE_PAGE, flags=mmap.MAP_PRIVATE) as block:
        block.madvise(mmap.MADV_HUGEPAGE)
        block.write(random.Random(0).randbytes(HUGE_PAGE))
        start = time.perf_counter()
        file = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT)
        for _ in range(0, size, HUGE_PAGE):
            os.write(file, block)
        os.fdatasync(file)
        os.close(file)
        return time.perf_counter() - start
