"""Digests of job output, read as a stream so that its size does not matter."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from harness.process import Failure

BLOCK = 1 << 18


def parts(path: Path) -> list[Path]:
    """The data files of an output in name order, or the file itself."""
    if path.is_file():
        return [path]
    found = sorted(path.glob("part-*"))
    if not found:
        raise Failure(f"{path} has no part files")
    return found


def size(path: Path) -> int:
    return sum(part.stat().st_size for part in parts(path))


def blocks(path: Path) -> Iterator[bytes]:
    for part in parts(path):
        with part.open("rb") as file:
            while block := file.read(BLOCK):
                yield block


def line_batches(path: Path) -> Iterator[list[bytes]]:
    """Lines with their terminators."""
    for part in parts(path):
        with part.open("rb", buffering=BLOCK) as file:
            while batch := file.readlines(BLOCK):
                yield batch


def in_order(path: Path) -> str:
    """Equal for outputs whose concatenated parts are the same bytes."""
    digest = xxhash.xxh3_128()
    for block in blocks(path):
        digest.update(block)
    return f"{size(path)} bytes, hash {digest.hexdigest()}"


@dataclass(frozen=True)
class LineSum:
    """Equal for the same lines in any order."""

    lines: int = 0
    hash_sum: int = 0

    @staticmethod
    def of(batch: list[bytes]) -> LineSum:
        return LineSum(len(batch), sum(map(xxhash.xxh3_64_intdigest, batch)))

    def __add__(self, other: LineSum) -> LineSum:
        return LineSum(self.lines + other.lines, self.hash_sum + other.hash_sum)


def any_order(path: Path) -> LineSum:
    return sum(map(LineSum.of, line_batches(path)), LineSum())


def sorted_lines(path: Path) -> LineSum:
    """`any_order` of lines that must ascend. They may hold no byte that sorts before LF."""
    total = LineSum()
    previous = b""
    for batch in line_batches(path):
        if batch[0] < previous or batch != sorted(batch):
            raise Failure(f"the output is out of order after line {total.lines}")
        previous = batch[-1]
        total += LineSum.of(batch)
    return total


def require_same(digests: dict[str, object]) -> None:
    """Fails unless all the named digests are equal."""
    first, *others = digests.values()
    if any(other != first for other in others):
        listing = "".join(f"\n  {name}: {digest}" for name, digest in digests.items())
        raise Failure(f"the outputs disagree:{listing}")
