"""An empty place on S3 or HDFS, behind a proxy, which the server's own client fills and reads."""

import os
import signal
import subprocess
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import proxies
from harness import process
from harness.cache import scratch
from harness.peers import hdfs as hdfs_peer
from harness.peers.hdfs import Hdfs
from harness.peers.minio import Minio
from harness.process import Argument, Finished
from harness.ryarn import Ryarn

PATIENCE_SECONDS = 180


class Store(ABC):
    # What a path within the place is appended to.
    url: str
    env: dict[str, str]
    proxy: proxies.Proxy

    @abstractmethod
    def _upload(self, folder: Path) -> None: ...

    @abstractmethod
    def _download(self, folder: Path) -> None: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What is at the top, hidden folders too."""

    def unfinished_parts(self) -> int:
        return 0

    def put(self, files: Mapping[str, bytes]) -> None:
        with scratch() as folder:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            self._upload(folder)

    def files(self, below: str) -> dict[str, bytes]:
        with scratch() as folder:
            self._download(folder / "all")
            top = folder / "all" / below
            found = sorted(file for file in top.rglob("*") if file.is_file())
            return {str(file.relative_to(top)): file.read_bytes() for file in found}

    def _environment(self, ryarn: Ryarn) -> dict[str, str]:
        return ryarn.environment() | self.env

    def run(self, ryarn: Ryarn, *words: Argument, check: bool = True) -> Finished:
        return process.run([ryarn.executable, *words], env=self._environment(ryarn), check=check)

    @contextmanager
    def start(self, ryarn: Ryarn, *words: Argument) -> Iterator[subprocess.Popen[str]]:
        argv, env = [ryarn.executable, *words], self._environment(ryarn)
        with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True) as client:
            try:
                yield client
            finally:
                client.kill()


class Bucket(Store):
    def __init__(self, minio: Minio, proxy: proxies.Proxy) -> None:
        self.minio, self.proxy, self.name = minio, proxy, f"case-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}/"
        self.env = minio.env | {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{proxy.port}"}
        self._earlier_parts = sum(minio.unfinished_uploads())
        minio.mc("mb", f"s3/{self.name}")

    def _upload(self, folder: Path) -> None:
        self.minio.mc("cp", "--recursive", f"{folder}/", f"s3/{self.name}/")

    def _download(self, folder: Path) -> None:
        folder.mkdir()
        self.minio.mc("mirror", f"s3/{self.name}", folder)

    def names(self) -> list[str]:
        listing = self.minio.mc("ls", f"s3/{self.name}").splitlines()
        return sorted(line.split()[-1].rstrip("/") for line in listing)

    def unfinished_parts(self) -> int:
        return sum(self.minio.unfinished_uploads()) - self._earlier_parts


class Folder(Store):
    def __init__(self, hdfs: Hdfs, proxy: proxies.Proxy, site: Path) -> None:
        self.hdfs, self.proxy, self.path = hdfs, proxy, f"/case-{uuid.uuid4().hex}"
        self.url = f"hdfs://{self.path}/"
        self.env = {"HADOOP_CONF_DIR": str(site)}
        # What Hadoop's client is told when it writes.
        self.options: list[str] = []
        hdfs_peer.write_site(site, [proxy.port, hdfs.ports[1]])
        hdfs.fs("-mkdir", self.path)

    def _upload(self, folder: Path) -> None:
        self.hdfs.fs(*self.options, "-put", "-f", *folder.iterdir(), self.path)

    def _download(self, folder: Path) -> None:
        self.hdfs.fs("-get", self.path, folder)

    def names(self) -> list[str]:
        listing = self.hdfs.fs("-ls", "-C", self.path).decode().splitlines()
        return sorted(line.rsplit("/")[-1] for line in listing)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise process.Failure("the condition never came true")
        time.sleep(0.02)


def containers(ryarn: Ryarn, command: str) -> list[int]:
    """The processes that run `mr-master` or `mr-worker` within this cluster's own folder."""
    assert ryarn.config
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = (entry / "cwd").readlink().is_relative_to(ryarn.config.parent)
            if is_ours and (entry / "cmdline").read_bytes().split(b"\0")[1:2] == [command.encode()]:
                found.append(int(entry.name))
    return found


def kill(ryarn: Ryarn, command: str, how: signal.Signals = signal.SIGKILL) -> list[int]:
    victims = containers(ryarn, command)
    for victim in victims:
        with suppress(ProcessLookupError):
            os.kill(victim, how)
    return victims
