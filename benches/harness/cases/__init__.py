"""The benchmark's cases. Each takes a `Plan` and yields rows of the report."""

from dataclasses import dataclass

from harness.ryarn import Ryarn

GIGABYTE = 10**9


@dataclass(frozen=True)
class Plan:
    ryarn: Ryarn
    peers: frozenset[str]
    runs: int
    scale: float

    @property
    def size(self) -> int:
        """The bytes that stand for 1 GB at this scale: whole 100-byte records."""
        return round(GIGABYTE * self.scale / 100) * 100

    @property
    def slow_runs(self) -> int:
        """For Hadoop and Spark."""
        return max(1, self.runs // 3)
