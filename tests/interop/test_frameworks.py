"""The example master in Python, and `grpcurl`."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from harness import process
from harness.cache import cached
from harness.ryarn import CHECKOUT

GRPCIO = "1.86.1"
MASTER = CHECKOUT / "examples" / "master.py"


def install_grpcio(folder: Path) -> None:
    packages = [f"grpcio=={GRPCIO}", f"grpcio-tools=={GRPCIO}"]
    process.run([sys.executable, "-m", "pip", "install", "--target", folder, *packages])


def install_grpcurl(folder: Path) -> None:
    process.run(["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", "grpcurl"])


@pytest.fixture
def client(ryarn):
    with ryarn.cluster(nodes=2) as client:
        yield client


def test_a_master_in_python_needs_only_the_proto_files(client):
    config = client.config
    env = {"PYTHONPATH": str(cached(f"grpcio-{GRPCIO}", install_grpcio))}

    def master(count: int, script: str) -> process.Finished:
        argv = [sys.executable, MASTER, config, str(count), "sh", "-c", script]
        return process.run(argv, env=env, check=False)

    good = master(5, "echo $RYARN_CONTAINER_ID")
    assert good.status == 0 and len(set(good.stdout.split())) == 5, good
    bad = master(1, "echo oops >&2; exit 7")
    assert bad.status == 1 and "oops" in bad.stderr, bad
    listing = process.run([client.executable, "--config", config, "app", "list", "--json"])
    assert json.loads(listing.stdout)[0]["final_status"] == "SUCCEEDED"


def test_grpcurl_finds_health_and_reflection_on_both_daemons(client):
    config = client.config
    client.run("true")
    program = cached("grpcurl", install_grpcurl) / "bin" / "grpcurl"
    settings = tomllib.loads(config.read_text())

    def call(
        daemon: tuple[str, str], token: str | None, what: str, request: object = None
    ) -> process.Finished:
        address, role = daemon
        argv = [program, "-cacert", config.parent / "keys" / "ca.crt", "-authority", role]
        if token:
            argv += ["-H", f"authorization: Bearer {token}", "-H", "ryarn-protocol: 1"]
        if request:
            argv += ["-d", json.dumps(request)]
        return process.run([*argv, address, what], check=False)

    def answer(daemon: tuple[str, str], token: str, what: str, request: object = None) -> dict:
        finished = call(daemon, token, what, request)
        assert finished.status == 0, finished
        return json.loads(finished.stdout)

    manager, user = (settings["resourcemanager"], "resourcemanager.ryarn"), settings["token"]
    listing = answer(manager, user, "ryarn.v1.ClientService/ListApplications")
    application = listing["applications"][0]["id"]
    access = answer(manager, user, "ryarn.v1.ClientService/LocateLogs", application)["nodes"][0]
    node = "{host}:{port}".format(**access["node"]), f"{access['node']['name']}.node.ryarn"

    for daemon, token, service in (
        (manager, user, "ryarn.v1.MasterService"),
        (node, access["token"], "ryarn.v1.ContainerService"),
    ):
        assert service in call(daemon, token, "list").stdout.split()
        assert answer(daemon, token, "grpc.health.v1.Health/Check") == {"status": "SERVING"}
        anonymous = call(daemon, None, "list")
        assert anonymous.status != 0 and "no token" in anonymous.stderr, anonymous
