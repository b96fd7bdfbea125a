"""GNU sort."""

import os
from pathlib import Path

from harness import process
from harness.peers import CORES


def sort(source: Path, output: Path) -> None:
    options = [f"--parallel={CORES}", "--buffer-size=4G", f"--temporary-directory={output.parent}"]
    process.run(["sort", *options, "--output", output, source], env={**os.environ, "LC_ALL": "C"})
