"""mrjob from PyPI, unmodified, in a virtual environment of its own."""

import sys
from collections.abc import Mapping
from pathlib import Path

from harness import process
from harness.cache import cached
from harness.process import Argument, Finished

VERSION = "0.7.4"


def example(name: str) -> Path:
    """One of the jobs, or the data, that mrjob comes with."""
    return next(_environment().glob("lib/*/site-packages/mrjob/examples")) / name


def python() -> Path:
    return _environment() / "bin" / "python"


def run(job: Path, *args: Argument, env: Mapping[str, str], check: bool = True) -> Finished:
    return process.run([python(), job, "--no-conf", *args], env=env, check=check)


def _environment() -> Path:
    def install(folder: Path) -> None:
        process.run([sys.executable, "-m", "venv", folder])
        process.run([folder / "bin" / "python", "-m", "pip", "install", f"mrjob=={VERSION}"])

    return cached(f"mrjob-{VERSION}", install)
