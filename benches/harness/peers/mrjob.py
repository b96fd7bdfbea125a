"""mrjob from PyPI, unmodified, in a virtual environment of its own."""

import sys
from collections.abc import Mapping
from pathlib import Path

from harness import process
from harness.cache import cached
from harness.process import Argument, Finished

VERSION = "0.7.4"
# It imports `pipes` and `distutils`, which Python no longer has.
REMOVED_MODULES = ("standard-pipes==3.13.0", "setuptools==84.2.1")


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
        pip = folder / "bin" / "python", "-m", "pip"
        process.run([*pip, "install", f"mrjob=={VERSION}", *REMOVED_MODULES])

    return cached(f"mrjob-{VERSION}", install)
