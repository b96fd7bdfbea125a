"""What the suite and a run tell each other."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from injection import Landed
from job import Job

OUTCOME_FILE = "outcome.pickle"
FETCHED = "Bytes fetched from other nodes"

Digests = dict[str, dict[str, str]]
"""By workload, the hash of each file of its output."""


@dataclass(frozen=True)
class Order:
    ryarn: Path
    source: Path
    seed: int
    always_keep_logs: bool
    expected: Digests | None
    """None asks for every workload with no fault, to learn these."""

    def keeps_logs(self, outcome: Outcome) -> bool:
        return self.always_keep_logs or outcome.failure is not None


@dataclass
class Outcome:
    failure: str | None = None
    digests: Digests = field(default_factory=dict)
    landed: list[Landed] = field(default_factory=list)
    work: Counter[str] = field(default_factory=Counter)

    def add_work(self, workload: str, job: Job) -> None:
        self.work[f"{workload} jobs"] += 1
        self.work[FETCHED] += job.counter(FETCHED)
        self.work["Jobs that saw a new master"] += "takes over" in job.said()
        for end in "Failed", "Killed":
            for kind in "map", "reduce":
                self.work[f"{end} {kind} tasks"] += job.counter(f"{end} {kind} tasks")
