"""The daemons' metrics and the example files in deploy/, with a real Prometheus."""

import json
import re
import shutil
import socket
import tomllib
from pathlib import Path

import pytest

from harness import process
from harness.cache import cached
from harness.ryarn import CHECKOUT

pytestmark = pytest.mark.full

DEPLOY = CHECKOUT / "deploy"
# For each alert, series that fire it within 40 minutes. In the cases of the others, it is quiet.
ALARMING = {
    "RyarnHasNoResourceManager": {"ryarn_resourcemanager_active": "0x40"},
    "RyarnDaemonIsDown": {'up{job="ryarn-node"}': "0x40"},
    "RyarnResourceManagerKeepsChanging": {"ryarn_resourcemanager_epoch": "1+1x40"},
    "RyarnNodesAreOut": {'ryarn_nodes{state="LOST"}': "1x40"},
    "RyarnDiskIsFilling": {"ryarn_node_disk_free_bytes": "5x40"},
    "RyarnApplicationWaitsLong": {"ryarn_applications_longest_wait_seconds": "0+60x40"},
    "RyarnQueueIsShortOfItsGuarantee": {"ryarn_queue_share_ratio": "0.1x40"},
    "RyarnApplicationsFail": {'ryarn_applications_ended_total{status="FAILED"}': "0+5x40"},
    "RyarnDaemonIsShortOfFiles": {'process_open_fds{job="ryarn-node"}': "90x40"},
}
CALM = {
    "ryarn_resourcemanager_active": "1x40",
    'up{job="ryarn-node"}': "1x40",
    "ryarn_resourcemanager_epoch": "1x20 2x19",
    'ryarn_nodes{state="LOST"}': "0x40",
    "ryarn_node_disk_free_bytes": "50x40",
    "ryarn_node_disk_size_bytes": "100x40",
    "ryarn_applications_longest_wait_seconds": "60x40",
    "ryarn_queue_share_ratio": "0.4x40",
    "ryarn_queue_guarantee_ratio": "0.4x40",
    "ryarn_queue_waiting_applications": "1x40",
    'ryarn_applications_ended_total{status="FAILED"}': "0+1x40",
    'ryarn_applications_ended_total{status="SUCCEEDED"}': "0+9x40",
    'process_open_fds{job="ryarn-node"}': "9x40",
    'process_max_fds{job="ryarn-node"}': "100x40",
}


def install(folder: Path) -> None:
    """Unpacks Debian's package, which if installed would start a service."""
    process.run(["apt-get", "download", "prometheus"], cwd=folder.parent)
    process.run(["dpkg-deb", "-x", next(folder.parent.glob("*.deb")), folder])


@pytest.fixture(scope="module")
def programs() -> Path:
    return cached("prometheus", install) / "usr" / "bin"


def test_each_alert_fires_for_its_own_cause_alone(programs, tmp_path):
    assert set(re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text())) == set(ALARMING)

    def case(alert: str | None) -> dict:
        series = CALM | ALARMING.get(alert, {})
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": it} for name, it in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "40m", "exp_samples": firing}],
        }

    cases = {"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [*map(case, [None, *ALARMING])]}
    (tmp_path / "cases.yml").write_text(json.dumps(cases))
    process.run([programs / "promtool", "test", "rules", tmp_path / "cases.yml"])


def test_prometheus_finds_and_scrapes_every_daemon_with_the_example(ryarn, programs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def query(expression: str) -> list[dict]:
        argv = [
            programs / "promtool",
            "query",
            "instant",
            "-ojson",
            f"http://{address}",
            expression,
        ]
        return json.loads(process.run(argv, env={}, check=False).stdout or "[]")

    with ryarn.cluster(2) as client:
        manager = tomllib.loads(client.config.read_text())["resourcemanager"]
        example = (DEPLOY / "prometheus.yml").read_text().replace("head.example:8130", manager)
        (tmp_path / "prometheus.yml").write_text(example + "global: { scrape_interval: 1s }\n")
        token = client.command("user", "add", "prometheus", "--metrics").stdout
        (tmp_path / "ryarn.token").write_text(token)
        for file in DEPLOY / "alerts.yml", client.config.parent / "keys" / "ca.crt":
            shutil.copy(file, tmp_path)
        argv = [programs / "prometheus", f"--config.file={tmp_path / 'prometheus.yml'}"]
        argv += [f"--web.listen-address={address}", f"--storage.tsdb.path={tmp_path / 'data'}"]
        with process.daemon(argv, tmp_path / "prometheus.log", env={}) as server:
            server.wait_until(lambda: len(query("up == 1")) == 3)
            nodes = {series["metric"]["node"] for series in query("ryarn_node_healthy == 1")}
            assert nodes == {"node-1", "node-2"}
            scraped = {series["metric"]["__name__"] for series in query('{__name__=~".+"}')}

    def named_in(file: Path) -> set[str]:
        return set(re.findall(r"\b(?:ryarn|process)_\w+", file.read_text()))

    own = {name for name in scraped if name.startswith(("ryarn_", "process_"))}
    assert named_in(DEPLOY / "alerts.yml") <= own == named_in(CHECKOUT / "docs" / "monitoring.md")
