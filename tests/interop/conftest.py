"""The options and fixtures that all cases share."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

import proxies
from harness.peers import hdfs as hdfs_peer
from harness.peers import minio as minio_peer
from harness.peers.hadoop import SHORT_LIVED_JVM
from harness.peers.hdfs import Hdfs
from harness.peers.minio import Minio
from harness.ryarn import Ryarn, locate
from stores import Bucket, Folder, Store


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


@pytest.fixture(scope="session")
def cluster(ryarn: Ryarn) -> Iterator[Ryarn]:
    """A client of a real cluster with one node."""
    with ryarn.cluster(1) as client:
        yield client


@pytest.fixture(scope="session")
def minio() -> Iterator[Minio]:
    """A real S3 server. `minio.env` leads to it, and `minio.mc` is its own client."""
    with minio_peer.start() as server:
        yield server


@pytest.fixture(scope="session")
def hdfs() -> Iterator[Hdfs]:
    """A real HDFS. `hdfs.env` makes it the default file system; `hdfs.fs` is Hadoop's client."""
    with hdfs_peer.start(*SHORT_LIVED_JVM) as server:
        yield server


@pytest.fixture
def bucket(minio: Minio) -> Iterator[Bucket]:
    with proxies.http(minio.port) as proxy:
        yield Bucket(minio, proxy)


@pytest.fixture
def folder(hdfs: Hdfs, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Folder]:
    with proxies.hadoop_rpc(hdfs.ports[0]) as proxy:
        yield Folder(hdfs, proxy, tmp_path_factory.mktemp("site"))


@pytest.fixture(params=["bucket", "folder"], ids=["s3", "hdfs"])
def store(request: pytest.FixtureRequest) -> Store:
    """Runs a case once on each kind of storage."""
    chosen: Store = request.getfixturevalue(request.param)
    return chosen
