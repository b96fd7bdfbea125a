"""Turns the command line into pytest's."""

import argparse
import sys
from pathlib import Path

import pytest

from harness import cache

HERE = Path(__file__).parent


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/interop/run", allow_abbrev=False)
    parser.add_argument("--full", action="store_true", help="add the long cases")
    parser.add_argument("--ryarn", metavar="PATH", help="the executable [default: a release build]")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a part of a case's file or name")
    options, for_pytest = parser.parse_known_intermixed_args()

    arguments = [str(HERE), "--verbose", "--tb=short", "--strict-markers", "-pno:cacheprovider"]
    arguments += ["--full"] if options.full else []
    arguments += [f"--ryarn={options.ryarn}"] if options.ryarn else []
    arguments += ["-k", " or ".join(options.names)] if options.names else []
    with cache.scratch() as scratch:
        return pytest.main([*arguments, f"--basetemp={scratch / 'cases'}", *for_pytest])


if __name__ == "__main__":
    sys.exit(main())
