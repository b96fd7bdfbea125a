"""The jobs that run under faults, and their input."""

import hashlib
import random
from dataclasses import dataclass
from pathlib import Path

MAPS = 18
REDUCES = 5
LINES_PER_MAP = 15_000
WORDS_PER_LINE = 10
VOCABULARY = 30_000


@dataclass(frozen=True)
class Workload:
    command: tuple[str, ...]
    reduces: int = REDUCES
    jobs: int = 1

    def arguments(self, source: Path, output: Path) -> list[str | Path]:
        return [*self.command, source, output, f"--reducers={self.reduces}"]


WORKLOADS = {
    "sort": Workload(("sort",)),
    "wordcount": Workload(("wordcount",)),
    "map-only": Workload(("wordcount",), reduces=0),
    "chain": Workload(("grep", "[a-f][0-9a-f]+"), jobs=2),
}


def write_input(path: Path) -> None:
    rng = random.Random(0)
    words = [rng.randbytes(rng.randint(2, 6)).hex() for _ in range(VOCABULARY)]
    with path.open("w") as file:
        for _ in range(MAPS * LINES_PER_MAP):
            print(*rng.choices(words, k=WORDS_PER_LINE), file=file)


def digests(output: Path) -> dict[str, str]:
    """Each file of an output, with the hash of its bytes."""
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in output.iterdir()}
