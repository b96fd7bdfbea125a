"""A real HDFS on loopback: three data nodes and two NameNodes, in one JVM."""

import base64
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import xxhash

from harness import process
from harness.cache import cached, scratch
from harness.process import Argument, Failure

SOURCES = Path(__file__).parents[2] / "hdfs"
NAME_SERVICE = "peer"
# What the data nodes call themselves. Each is also an address that a ryarn node can have.
HOSTS = ("127.0.0.11", "127.0.0.12", "127.0.0.13")


@dataclass
class Hdfs:
    """`home` serves as HADOOP_CONF_DIR, whose default file system is this one."""

    home: Path
    jvm: subprocess.Popen[str]
    ports: list[int] = field(default_factory=list)
    turn: threading.Lock = field(default_factory=threading.Lock)

    @property
    def env(self) -> dict[str, str]:
        return {"HADOOP_CONF_DIR": str(self.home)}

    def fs(self, *words: Argument) -> bytes:
        """Runs Hadoop's own `hadoop fs`, in the warm JVM, and returns its stdout."""
        with self.turn:
            assert self.jvm.stdin
            print(*words, sep="\t", file=self.jvm.stdin, flush=True)
            status, _, output = self.answer().partition(" ")
        if status != "0":
            raise Failure(f"{words} ended with status {status}:\n{self._log()}")
        return base64.b64decode(output)

    def fail_over(self) -> None:
        """Stops the active NameNode and promotes the other, whose port then comes first."""
        self.fs("failover")
        self.ports.reverse()

    @contextmanager
    def without_data_node(self, number: int) -> Iterator[None]:
        self.fs("stop-data-node", str(number))
        try:
            yield
        finally:
            self.fs("start-data-node")

    def answer(self) -> str:
        assert self.jvm.stdout
        if not (line := self.jvm.stdout.readline()):
            raise Failure(f"HDFS has ended:\n{self._log()}")
        return line

    def _log(self) -> str:
        return (self.home / "hdfs.log").read_text(errors="replace")[-3000:]


@contextmanager
def start(*jvm_options: str) -> Iterator[Hdfs]:
    with scratch() as home, (home / "hdfs.log").open("w") as log:
        # With a hosts file of its own, the JVM asks no name server.
        (home / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", f"-Djdk.net.hosts.file={home / 'hosts'}"]
        java += ["-Djava.net.preferIPv4Stack=true", f"-Djava.io.tmpdir={home}"]
        java += ["--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", f"{_jars()}/*"]
        argv = [*java, *jvm_options, str(SOURCES / "Cluster.java"), str(home / "data"), *HOSTS]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            argv, cwd=home, stdin=pipe, stdout=pipe, stderr=log, encoding="utf-8"
        ) as jvm:
            try:
                hdfs = Hdfs(home, jvm)
                hdfs.ports = [int(port) for port in hdfs.answer().split()]
                write_site(home, hdfs.ports)
                yield hdfs
            finally:
                jvm.kill()


def write_site(folder: Path, ports: list[int]) -> None:
    """Writes what a client needs to find the NameNodes at these ports."""
    addresses = {
        f"dfs.namenode.rpc-address.{NAME_SERVICE}.nn{number}": f"127.0.0.1:{port}"
        for number, port in enumerate(ports)
    }
    service = {
        "dfs.nameservices": NAME_SERVICE,
        f"dfs.ha.namenodes.{NAME_SERVICE}": ", ".join(key.rsplit(".")[-1] for key in addresses),
        f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
            "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        ),
    }
    _write(folder / "core-site.xml", {"fs.defaultFS": f"hdfs://{NAME_SERVICE}"})
    _write(folder / "hdfs-site.xml", service | addresses)


def _write(file: Path, settings: Mapping[str, str]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = value
    ElementTree.ElementTree(root).write(file)


def _jars() -> Path:
    pom = SOURCES / "pom.xml"

    def fetch(folder: Path) -> None:
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        process.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal])

    return cached(f"hdfs-{xxhash.xxh32_hexdigest(pom.read_bytes())}", fetch)
