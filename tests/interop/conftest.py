"""The options and fixtures that all cases share."""

import os
from pathlib import Path

import pytest

from harness.ryarn import Ryarn, locate


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true")
    parser.addoption("--ryarn", type=Path)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "full: a long case, which runs only with --full")
    # No case may find the user's own credentials, sites or cluster, or ask a metadata service.
    for name in list(os.environ):
        if name.startswith(("AWS_", "HADOOP_")) or name == "RYARN_CONFIG":
            del os.environ[name]
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.environ["AWS_CONFIG_FILE"] = os.devnull
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def ryarn(request: pytest.FixtureRequest) -> Ryarn:
    """A client of the embedded cluster. `ryarn.cluster(nodes)` starts a real one."""
    return locate(request.config.getoption("--ryarn"))


@pytest.fixture(scope="session")
def full(request: pytest.FixtureRequest) -> bool:
    return bool(request.config.getoption("--full"))
