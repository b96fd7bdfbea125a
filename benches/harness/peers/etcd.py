"""A real etcd on loopback: Debian's, unpacked into the cache so that no service is installed."""

import base64
import json
import random
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPSConnection
from pathlib import Path

from harness import process
from harness.cache import cached, scratch
from harness.process import Argument, Daemon, Finished


def free_ports(count: int) -> list[int]:
    """Below the ports that the kernel hands out, so that they stay free while a server is down."""
    with ExitStack() as held:
        ports: list[int] = []
        while len(ports) < count:
            port = random.randrange(10_000, 32_768)
            with suppress(OSError):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
        return ports


@dataclass
class Etcd:
    """It speaks only TLS, and only to those who show a certificate."""

    home: Path
    ports: list[int]
    peer_ports: list[int]
    stack: ExitStack
    members: dict[int, Daemon] = field(default_factory=dict)

    def settings(self, ports: list[int]) -> dict[str, object]:
        """For a ResourceManager that reaches the members at these ports."""
        return {
            "etcd": [_url("https", port) for port in ports],
            "etcd_ca_certificate": str(self.home / "ca.crt"),
            "etcd_certificate": str(self.home / "client.crt"),
            "etcd_private_key": str(self.home / "client.key"),
        }

    def ctl(self, *words: Argument, check: bool = True) -> Finished:
        """Runs etcd's own client."""
        urls = ",".join(_url("https", port) for port in self.ports)
        options = f"--endpoints={urls}", "--cacert=ca.crt", "--cert=client.crt", "--key=client.key"
        argv: list[Argument] = [_programs() / "etcdctl", *options, *words]
        return process.run(argv, env={}, cwd=self.home, check=check)

    def put_often(self, key: str, times: int) -> None:
        tls = ssl.create_default_context(cafile=self.home / "ca.crt")
        tls.load_cert_chain(self.home / "client.crt", self.home / "client.key")
        body = json.dumps({"key": base64.b64encode(key.encode()).decode()})
        with closing(HTTPSConnection("127.0.0.1", self.ports[0], context=tls)) as connection:
            for _ in range(times):
                connection.request("POST", "/v3/kv/put", body)
                connection.getresponse().read()

    def start(self) -> None:
        """Starts the members that do not run, and waits until they serve."""
        peers = [_url("http", port) for port in self.peer_ports]
        for index, port in enumerate(self.ports):
            if index in self.members and self.members[index].process.poll() is None:
                continue
            options = {
                "name": f"m{index}",
                "listen-client-urls": _url("https", port),
                "advertise-client-urls": _url("https", port),
                "listen-peer-urls": peers[index],
                "initial-advertise-peer-urls": peers[index],
                "initial-cluster": ",".join(f"m{at}={url}" for at, url in enumerate(peers)),
                "trusted-ca-file": "ca.crt",
                "cert-file": "server.crt",
                "key-file": "server.key",
                "client-cert-auth": "true",
            }
            argv = [str(_programs() / "etcd"), *(f"--{key}={it}" for key, it in options.items())]
            member = process.daemon(argv, self.home / f"etcd-{index}.log", {})
            self.members[index] = self.stack.enter_context(member)
        self.members[0].wait_until(lambda: self.ctl("endpoint", "health", check=False).status == 0)

    def kill(self) -> None:
        for member in self.members.values():
            member.process.kill()
            member.process.wait()


@contextmanager
def start(members: int = 1) -> Iterator[Etcd]:
    with scratch() as home, ExitStack() as stack:
        _certify(home)
        ports = free_ports(2 * members)
        etcd = Etcd(home, ports[:members], ports[members:], stack)
        try:
            etcd.start()
            yield etcd
        finally:
            # The last member would wait for the others before it stops.
            etcd.kill()


def _url(scheme: str, port: int) -> str:
    return f"{scheme}://127.0.0.1:{port}"


def _certify(home: Path) -> None:
    def issue(name: str, *more: str) -> None:
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"
        files = "-keyout", f"{name}.key", "-out", f"{name}.crt"
        process.run(["openssl", "req", "-x509", *key, *files, f"-subj=/CN={name}", *more], cwd=home)

    issue("ca", "-addext=keyUsage=keyCertSign")
    leaf = "-CA=ca.crt", "-CAkey=ca.key", "-addext=basicConstraints=CA:FALSE"
    issue("server", *leaf, "-addext=subjectAltName=IP:127.0.0.1")
    issue("client", *leaf)


def _programs() -> Path:
    def install(folder: Path) -> None:
        process.run(["apt-get", "download", "etcd-server", "etcd-client"], cwd=folder.parent)
        for package in folder.parent.glob("*.deb"):
            process.run(["dpkg-deb", "--extract", package, folder])

    return cached("etcd", install) / "usr/bin"
