"""Hadoop's REST API, through PyPI's `yarn-api-client`."""

import importlib
import json
import sys
import time
import tomllib
from pathlib import Path

import pytest

from harness import process
from harness.cache import cached

CLIENT = "yarn-api-client==1.0.3"
QUEUES = """
[[queue]]
name = "default"

[[queue]]
name = "lab"
guarantee = "40%"

[[queue]]
name = "lab.training"
guarantee = "30%"
"""


def install_client(folder: Path) -> None:
    process.run([sys.executable, "-m", "pip", "install", "--target", folder, CLIENT])


@pytest.fixture
def connect(monkeypatch):
    """Makes a `ResourceManager` for a cluster's pages, with the token in a client.toml."""
    monkeypatch.syspath_prepend(cached(CLIENT.replace("==", "-"), install_client))
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "*")
    library = importlib.import_module("yarn_api_client")

    def connect(client, config: str, **options):
        def bearer(request):
            request.headers["Authorization"] = f"Bearer {tomllib.loads(config)['token']}"
            return request

        origin = client.command("ui").stdout.partition("/cluster")[0]
        return library.ResourceManager([origin], auth=bearer, **options)

    return connect


def until(probe):
    deadline = time.monotonic() + process.START_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_yarn_api_client_looks_moves_and_kills(ryarn, connect):
    with ryarn.cluster(1) as client:
        (client.config.parent / "queues.toml").write_text(QUEUES)
        client.command("queue", "reload")
        yarn = connect(client, client.config.read_text())
        assert yarn.cluster_information().data["clusterInfo"]["haState"] == "ACTIVE"
        assert yarn.cluster_applications().data == {"apps": {}}

        client.run("--name", "first", "true")
        live = client.run("--detach", "--name", "second", "sleep", "600").stdout.strip()
        until(lambda: yarn.cluster_application(live).data["app"]["runningContainers"] == 2)

        def names(**filters) -> list[str]:
            found = yarn.cluster_applications(**filters).data["apps"]
            return [app["name"] for app in found.get("app", [])]

        second, first = yarn.cluster_applications().data["apps"]["app"]
        assert (first["state"], first["finalStatus"]) == ("FINISHED", "SUCCEEDED")
        assert (first["progress"], first["allocatedMB"]) == (100, -1)
        assert names(states=["RUNNING", "ACCEPTED"]) == names(limit=1) == ["second"]
        assert names(final_status="SUCCEEDED") == names(finished_time_begin=1) == ["first"]
        assert names(started_time_begin=second["startedTime"]) == ["second"]
        everything = {"user": first["user"], "queue": "root.default"}
        assert len(names(application_types=[first["applicationType"].lower()], **everything)) == 2
        assert names(user="nobody-here") == names(application_types=["SPARK"]) == []
        (counted,) = yarn.cluster_application_statistics(["RUNNING"]).data["appStatInfo"][
            "statItem"
        ]
        assert counted == {"state": "RUNNING", "type": "*", "count": 1}

        metrics = yarn.cluster_metrics().data["clusterMetrics"]
        assert [metrics[key] for key in ("appsRunning", "appsCompleted", "activeNodes")] == [
            1,
            1,
            1,
        ]
        (node,) = yarn.cluster_nodes(["RUNNING"]).data["nodes"]["node"]
        assert yarn.cluster_node(node["id"]).data["node"] == node
        assert node["usedMemoryMB"] == metrics["allocatedMB"] == second["allocatedMB"] > 0
        (attempt,) = yarn.cluster_application_attempts(live).data["appAttempts"]["appAttempt"]
        assert (attempt["id"], attempt["appAttemptState"]) == (1, "RUNNING")
        assert attempt["containerId"].endswith("_01_000001") and attempt["nodeId"] == node["id"]
        assert attempt["logsLink"].endswith(f"&container={attempt['containerId']}&node=node-1")

        yarn.cluster_change_application_queue(live, "root.lab.training")
        assert yarn.cluster_get_application_queue(live).data == {"queue": "lab.training"}
        training = yarn.cluster_scheduler_queue("training")
        assert [training[key] for key in ("capacity", "absoluteCapacity")] == [75, 30]
        assert training["numApplications"] == 1
        assert yarn.cluster_queue_partition(training, "")["absoluteUsedCapacity"] > 0

        bob = connect(client, client.command("user", "add", "bob").stdout)
        for refused, words in (
            (lambda: bob.cluster_application_kill(live), "403.*ForbiddenException"),
            (lambda: connect(client, "token = 'x'").cluster_metrics(), "401.*Authorization"),
            (lambda: yarn.cluster_application("application_1_0001"), "404.*NotFoundException"),
            (lambda: yarn.cluster_applications(limit="many"), "400.*`limit`"),
            (lambda: yarn.cluster_change_application_queue(live, "lab"), "400.*other queues"),
        ):
            with pytest.raises(Exception, match=words):
                refused()
        until(lambda: yarn.cluster_application_kill(live).data == {"state": "KILLED"})
        assert json.loads(client.command("app", "list", "--json").stdout)[1]["state"] == "KILLED"


def test_beyond_loopback_there_is_only_tls(ryarn, connect):
    # This address is not loopback's own by its form, and yet reaches no other machine.
    with ryarn.cluster(1, resourcemanager={"web_listen": "[::ffff:127.0.0.1]:0"}) as client:
        authority = str(client.config.parent / "keys" / "ca.crt")
        yarn = connect(client, client.config.read_text(), verify=authority)
        assert yarn.get_active_endpoint().startswith("https://")
        assert yarn.cluster_metrics().data["clusterMetrics"]["activeNodes"] == 1
        with pytest.raises(OSError):
            importlib.import_module("requests").get(yarn.get_active_endpoint().replace("ps:", "p:"))


def test_yarn_api_client_submits(ryarn, connect, tmp_path):
    (tmp_path / "a file").write_text("from a file")
    file = {"resource": (tmp_path / "a file").as_uri(), "type": "FILE"}
    with ryarn.cluster(1) as client:
        yarn = connect(client, client.config.read_text())
        application = yarn.cluster_new_application().data["application-id"]
        submission = {
            "application-id": application,
            "application-tags": {"tag": ["Mine"]},
            "max-app-attempts": "1",
            "resource": {"memory": 1024, "vCores": 1},
        }
        launch = {
            "local-resources": {"entry": [{"key": "side", "value": file}]},
            "environment": {"entry": [{"key": "STATUS", "value": "3"}]},
            "commands": {"command": "cat side > <LOG_DIR>/stderr; exit {{STATUS}}"},
        }
        with pytest.raises(Exception, match="no command for its master"):
            yarn.cluster_submit_application(submission)
        yarn.cluster_submit_application(submission | {"am-container-spec": launch})

        def failed():
            return yarn.cluster_applications(states=["FAILED"], application_tags=["mine"])

        [found] = until(lambda: failed().data["apps"])["app"]
        assert found["id"] == application
        assert "exit status 3" in found["diagnostics"] and "from a file" in found["diagnostics"]
