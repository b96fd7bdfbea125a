"""The table of results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    text: str
    met: bool


@dataclass(frozen=True)
class Row:
    work: str
    ryarn: str
    against: str = ""
    ratio: str = ""
    target: Target | None = None


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def amount(size: float) -> str:
    return f"{size / 1e9:.3g} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def speedup(work: str, ours: float, peer: str, theirs: float, at_least: float | None) -> Row:
    """How many times as fast as a peer ryarn is."""
    ratio = theirs / ours
    target = None if at_least is None else Target(f"at least {at_least:g}x", ratio >= at_least)
    return Row(work, duration(ours), f"{peer}: {duration(theirs)}", f"{ratio:.2f}x as fast", target)


def cost(work: str, ours: float, baseline: str, theirs: float, at_most: float | None) -> Row:
    """How many times a baseline's time ryarn takes."""
    ratio = ours / theirs
    target = None if at_most is None else Target(f"at most {at_most:g}x", ratio <= at_most)
    against = f"{baseline}: {duration(theirs)}"
    return Row(work, duration(ours), against, f"{ratio:.2f}x the time", target)


def markdown(rows: Iterable[Row]) -> str:
    table = [["Work", "ryarn", "Against", "Ratio", "Target", "Result"]]
    for row in rows:
        verdict = ["", ""]
        if row.target:
            verdict = [row.target.text, "met" if row.target.met else "**missed**"]
        table.append([row.work, row.ryarn, row.against, row.ratio, *verdict])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(str.ljust, cells, widths, strict=True)) + " |"

    return "\n".join(map(line, table))
