"""Seeded data sets of 100-byte lines, for sorting.

A line is 99 characters from `0` to `o` and an LF, so every peer reads it the same way.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.cache import cached

Rows = NDArray[np.uint8]

WIDTH = 100
BATCH_ROWS = 100_000
COMMON_PREFIX = b"/var/lib/warehouse/events/region=europe/year=2024/month=06/x"
DISTINCT_LINES = 10_000


def random(size: int, seed: int = 0) -> Path:
    return _generated("random", size, seed, _random_rows)


def common_prefix(size: int) -> Path:
    def rows(rng: np.random.Generator, count: int) -> Rows:
        batch = _random_rows(rng, count)
        batch[:, : len(COMMON_PREFIX)] = np.frombuffer(COMMON_PREFIX, np.uint8)
        return batch

    return _generated("prefix", size, 0, rows)


def duplicates(size: int, distinct: int = DISTINCT_LINES) -> Path:
    """Uniform draws from `distinct` different lines."""
    pool = _random_rows(np.random.default_rng(distinct), distinct)
    return _generated(
        f"{distinct}-distinct", size, 0, lambda rng, count: pool[rng.integers(distinct, size=count)]
    )


def numbered(size: int) -> Path:
    """Three fields between tabs: ten characters, a number such as `-0412.75`, and the rest."""

    def rows(rng: np.random.Generator, count: int) -> Rows:
        batch = _random_rows(rng, count)
        batch[:, 11:19] = rng.integers(ord("0"), ord("9") + 1, (count, 8), np.uint8)
        batch[batch[:, 11] >= ord("7"), 11] = ord("-")
        batch[:, [10, 16, 19]] = np.frombuffer(b"\t.\t", np.uint8)
        return batch

    return _generated("numbered", size, 0, rows)


def presorted(size: int) -> Path:
    def make(path: Path) -> None:
        rows = np.fromfile(random(size), f"S{WIDTH}")
        rows.sort()
        rows.tofile(path)

    return cached(f"data/sorted-{size}.txt", make)


def one_long_line(length: int) -> Path:
    """A random line of `length` bytes between two runs of 1,000 ordinary ones."""

    def make(path: Path) -> None:
        rng = np.random.default_rng(length)
        batches = _random_rows(rng, 1000), _random_rows(rng, 1, length), _random_rows(rng, 1000)
        path.write_bytes(b"".join(batch.tobytes() for batch in batches))

    return cached(f"data/long-line-{length}.txt", make)


def of_width(size: int, width: int) -> Path:
    """Random lines of another length than the usual."""

    def make(path: Path) -> None:
        rng, batch = np.random.default_rng(width), BATCH_ROWS * WIDTH // width
        with path.open("wb") as file:
            for done in range(0, size // width, batch):
                file.write(_random_rows(rng, min(batch, size // width - done), width).data)

    return cached(f"data/width-{width}-{size}.txt", make)


def _random_rows(rng: np.random.Generator, count: int, width: int = WIDTH) -> Rows:
    noise = np.frombuffer(rng.bytes(count * width), np.uint8).reshape(count, width)
    rows: Rows = noise & np.uint8(63)
    rows += ord("0")
    rows[:, -1] = ord("\n")
    return rows


def _generated(
    name: str, size: int, seed: int, rows: Callable[[np.random.Generator, int], Rows]
) -> Path:
    def make(path: Path) -> None:
        rng = np.random.default_rng(seed)
        total = size // WIDTH
        with path.open("wb") as file:
            for done in range(0, total, BATCH_ROWS):
                file.write(rows(rng, min(BATCH_ROWS, total - done)).data)

    return cached(f"data/{name}-{size}-seed{seed}.txt", make)
