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
    is_deterministic: bool = True

    def arguments(self, source: Path, output: Path) -> list[str | Path]:
        if self.command[0] == "streaming":
            return [
                *self.command,
                "-input",
                source,
                "-output",
                output,
                "-numReduceTasks",
                str(self.reduces),
            ]
        return [*self.command, source, output, f"--reducers={self.reduces}"]

    def digests(self, output: Path) -> dict[str, str]:
        """Each file of an output, with the hash of its bytes; or else the hash of all its lines."""
        files = {file.name: file.read_bytes() for file in output.iterdir()}
        if not self.is_deterministic:
            lines = sorted(line for content in files.values() for line in content.splitlines())
            files = dict.fromkeys(files, b"") | {"its sorted lines": b"\n".join(lines)}
        return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


WORKLOADS = {
    "sort": Workload(("sort",)),
    "wordcount": Workload(("wordcount",)),
    "map-only": Workload(("wordcount",), reduces=0),
    "chain": Workload(("grep", "[a-f][0-9a-f]+"), jobs=2),
    # Each attempt of a map gives its lines other keys, and so other reducers.
    "scatter": Workload(
        ("streaming", "-mapper", "sh -c 'shuf | cat -n'", "-reducer", "cut -f2"),
        is_deterministic=False,
    ),
}


def write_input(path: Path) -> None:
    rng = random.Random(0)
    words = [rng.randbytes(rng.randint(2, 6)).hex() for _ in range(VOCABULARY)]
    with path.open("w") as file:
        for _ in range(MAPS * LINES_PER_MAP):
            print(*rng.choices(words, k=WORDS_PER_LINE), file=file)
