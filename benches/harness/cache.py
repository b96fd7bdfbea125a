"""The folder outside the checkout that keeps peers, data sets and scratch files."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(os.environ["RYARN_BENCH_CACHE"])


@contextmanager
def scratch() -> Iterator[Path]:
    """Yields an empty folder on the cache's disk, and deletes it afterwards."""
    parent = ROOT / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Returns the file or folder `name`, which `make` creates if no earlier call completed it."""
    path = ROOT / name
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        with scratch() as folder:
            make(folder / path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            (folder / path.name).rename(path)
    return path
