"""Spark from PyPI, with `spark-submit --master yarn`."""

import json
import os
import signal
import subprocess
import zipfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

import daemons
from harness import applications, hadoop_home, process
from stores import wait_until

JOB = Path(__file__).with_name("spark_job.py")
# Without it, Spark packs and stages all of its jars for each application.
JARS_IN_PLACE = {"spark.yarn.jars": f"local:{applications.SPARK_HOME}/jars/*"}
ANSWER = {
    "shuffle": [[0, 1683], [1, 1617], [2, 1650]],
    "sql": [[0, 120], [1, 165]],
    "executor": ["a file", "an archive", False],
}
QUEUES = """
preemption_warning = "1s"
[[queue]]
name = "default"
[[queue]]
name = "urgent"
guarantee = "100%"
"""


def submitter_for(cluster, folder):
    """Spark brings Hadoop's client, so the home needs no option."""
    return applications.Submitter(hadoop_home.write(cluster.client, folder / "home").env, folder)


def query(submitter, settings, *options):
    (submitter.folder / "side.txt").write_text("a file")
    with zipfile.ZipFile(submitter.folder / "packed.zip", "w") as archive:
        archive.writestr("inner.txt", "an archive")
    files = "--files=side.txt", "--archives=packed.zip#packed"
    return submitter.run(*submitter.spark_submit(settings, *options, *files, JOB, "query"))


def ended(cluster):
    [listed] = cluster.json("app", "list")
    cluster.output("app", "wait", listed["id"])
    return cluster.json("app", "status", listed["id"])


def test_spark_in_client_mode(ryarn, tmp_path):
    with daemons.start(ryarn, tmp_path / "cluster", 1) as cluster:
        # The driver's Python is not the one on the node's `PATH`.
        settings = JARS_IN_PLACE | {"spark.pyspark.python": None}
        finished = query(submitter_for(cluster, tmp_path), settings)
        assert json.loads(finished.stdout) == ANSWER
        application = ended(cluster)
        assert (application["type"], application["final_status"]) == ("SPARK", "SUCCEEDED")
        assert "Finished task" in cluster.output("logs", application["id"])
        [staging] = tmp_path.glob("*/.sparkStaging")
        assert not list(staging.iterdir())


@pytest.mark.full
def test_spark_in_cluster_mode_stages_everything_on_hdfs(ryarn, hdfs, tmp_path, monkeypatch):
    with daemons.start(ryarn, tmp_path / "cluster", 2) as cluster:
        with monkeypatch.context() as site:
            site.setenv("HADOOP_CONF_DIR", str(hdfs.home))
            submitter = submitter_for(cluster, tmp_path)
        settings = {"spark.yarn.stagingDir": None, "spark.yarn.submit.file.replication": 1}
        finished = query(submitter, settings, "--deploy-mode=cluster")
        assert "-> hdfs://peer/" in finished.stderr
        assert json.dumps(ANSWER) in cluster.output("logs", ended(cluster)["id"])
        assert b"application_" not in hdfs.fs("-ls", "-R", "/user")


def visit(url, source):
    """The page that a browser with this address is led to."""
    while True:
        parts = urlsplit(url)
        with closing(HTTPConnection(parts.netloc, source_address=(source, 0))) as connection:
            connection.request("GET", parts.path or "/")
            response = connection.getresponse()
            if not (location := response.getheader("Location")):
                return response.read().decode()
            url = urljoin(url, location)


def kill_executors(cluster):
    """Kills the JVMs of the executors, which descend from this case's own NodeManagers."""
    for daemon in cluster.running.values():
        for member in process.family(daemon.process.pid):
            words = (member / "cmdline").read_bytes().split(b"\0")
            if words[0].endswith(b"/java") and b"--executor-id" in words:
                os.kill(int(member.name), signal.SIGKILL)


@pytest.mark.full
def test_spark_outlasts_faults_and_preemption_with_dynamic_allocation(ryarn, tmp_path):
    settings = JARS_IN_PLACE | {
        "spark.executor.instances": None,
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 1,
        "spark.ui.enabled": "true",
        "spark.ui.port": 0,
    }
    with daemons.start(ryarn, tmp_path / "cluster", 2, QUEUES, memory="3g", vcores=1) as cluster:
        submitter = submitter_for(cluster, tmp_path)
        # spark-submit keeps its stdin from the job.
        os.mkfifo(tmp_path / "orders")
        argv, pipe = submitter.spark_submit(settings, JOB, "serve"), subprocess.PIPE
        log = cluster.stack.enter_context((tmp_path / "driver.log").open("w"))
        driver = subprocess.Popen(
            argv, env=submitter.env, cwd=tmp_path, stdout=pipe, stderr=log, text=True
        )
        cluster.stack.enter_context(driver)
        cluster.stack.callback(driver.terminate)

        def hear():
            line = driver.stdout.readline()
            assert line, (tmp_path / "driver.log").read_text()[-4000:]
            return json.loads(line)

        def executor():
            """Runs the job, and gives the container and the node of the executor that did."""
            print(file=orders, flush=True)
            answer = hear()
            assert answer["total"] == 499_500
            return max(answer["executors"].items())

        started = hear()
        orders = cluster.stack.enter_context((tmp_path / "orders").open("w"))
        status = cluster.json("app", "status", started["application"])
        assert (status["running_containers"], status["tracking_url"]) == (1, started["pages"])
        # Spark's master sets this rule a moment after it registers.
        wait_until(lambda: "ssh -D" in visit(status["tracking_url"], "127.0.0.2"))
        assert "Spark Jobs" in visit(status["tracking_url"], "127.0.0.1")

        first, _ = executor()
        cluster.kill(daemons.MANAGER)
        cluster.start(daemons.MANAGER)
        assert executor()[0] == first

        kill_executors(cluster)
        second, _ = executor()
        assert second.startswith("container_e02_")

        cluster.output("run", "--queue=urgent", "-n2", "--gang", "--vcores=1", "true")
        third, node = executor()
        assert third != second
        assert "was preempted" in cluster.output("logs", started["application"])

        cluster.kill(node)
        assert executor()[1] != node
        orders.close()
        assert driver.wait() == 0
        cluster.output("app", "wait", started["application"])
