"""Containers' logs, collected to S3 and to HDFS."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import pytest

from harness import process
from harness.process import Daemon
from harness.ryarn import Ryarn
from stores import Store


@pytest.mark.full
def test_logs_outlast_their_node_and_are_pruned(ryarn: Ryarn, store: Store, tmp_path: Path) -> None:
    process.run([ryarn.executable, "init", tmp_path])
    client = replace(ryarn, config=tmp_path / "client.toml")
    settings = tmp_path / "resourcemanager.toml"
    settings.write_text(f'{settings.read_text()}collect_logs_to = "{store.url}/logs"\n')

    def start(role: str, config: Path, env: dict[str, str]) -> AbstractContextManager[Daemon]:
        argv = [ryarn.executable, role, "--config", config, "--log-level=debug"]
        return process.daemon(argv, tmp_path / f"{role}.log", ryarn.environment() | env)

    def says(role: str, words: str) -> Callable[[], bool]:
        return lambda: words in (tmp_path / f"{role}.log").read_text()

    with start("resourcemanager", settings, store.env) as manager:
        manager.wait_until(says("resourcemanager", "is up"))
        # The node has no credentials, and its log needs several parts on S3.
        with start("nodemanager", tmp_path / "node-1.toml", {}) as node:
            printed = client.run("seq", "2000000").stdout
            node.wait_until(says("nodemanager", "logs collected"))
        (application,) = json.loads(store.run(client, "app", "list", "--json").stdout)
        logs = store.run(client, "logs", application["id"]).stdout
        assert printed.endswith("\n2000000\n") and logs.partition("\n")[2] == printed
        assert len(store.files("logs")) == 1

    settings.write_text(f'{settings.read_text()}log_retention = "1s"\n')
    with start("resourcemanager", settings, store.env) as manager:
        manager.wait_until(says("resourcemanager", "is up"))
        manager.wait_until(
            lambda: not store.run(client, "logs", application["id"], check=False).stdout
        )
        assert not store.files("logs")
