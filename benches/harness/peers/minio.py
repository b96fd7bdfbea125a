"""A real S3 server on loopback: MinIO from conda-forge, with made-up keys."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from harness import process
from harness.cache import cached, scratch
from harness.process import Argument, Failure

PACKAGES = ("minio-server=2025.01.20.14.49.07", "minio-client=2025.08.13.08.35.41")
ACCESS_KEY = "made-up-access-key"
SECRET_KEY = "made-up-secret-key"


@dataclass(frozen=True)
class Minio:
    home: Path
    port: int

    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        """What takes a client of S3 to this server, and to no other."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_SESSION_TOKEN": "",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def mc(self, *words: Argument) -> str:
        """Runs MinIO's own client, to which the server is `s3/`, and returns its stdout."""
        env = {"MC_HOST_s3": f"http://{ACCESS_KEY}:{SECRET_KEY}@127.0.0.1:{self.port}"}
        mc: list[Argument] = [_programs() / "mc", "--quiet", "--config-dir", self.home / "mc"]
        return process.run([*mc, *words], env={**env, "PATH": "/usr/bin:/bin"}).stdout

    def unfinished_uploads(self) -> list[int]:
        """How many parts each has."""
        return [len(list(upload.glob("*/part.*.meta"))) for upload in self._uploads()]

    def expire_newest_upload(self) -> None:
        """Does what a bucket's rule for incomplete uploads would."""
        shutil.rmtree(max(self._uploads(), key=lambda upload: upload.stat().st_mtime))

    def _uploads(self) -> list[Path]:
        """From the disk, since the server's listing of uploads leaves some out."""
        multipart = self.home / "data/.minio.sys/multipart"
        return [file.parent for file in multipart.glob("*/*/xl.meta")]

    def is_ready(self) -> bool:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=5)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


@contextmanager
def start() -> Iterator[Minio]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    env = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with scratch() as home:
        argv: list[Argument] = [_programs() / "minio", "server", "--quiet"]
        argv += ["--address", f"127.0.0.1:{port}", home / "data"]
        with process.daemon(argv, home / "minio.log", {**env, "HOME": str(home)}) as server:
            minio = Minio(home, port)
            server.wait_until(minio.is_ready)
            yield minio


def _programs() -> Path:
    def install(folder: Path) -> None:
        if shutil.which("micromamba") is None:
            raise Failure("MinIO is installed with micromamba, which is not on the PATH")
        create = ["micromamba", "create", "--yes", "--quiet", "--no-deps"]
        process.run([*create, "--channel", "conda-forge", "--prefix", folder, *PACKAGES])

    return cached("minio", install) / "bin"
