"""Applications on Hadoop's stock clients, DistributedShell, and MapReduce jars."""

import getpass
import re
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import daemons
from harness import applications, process, standbys
from harness.cache import cached
from harness.peers import etcd, hadoop

DRIVER = Path(__file__).with_name("ProtocolDriver.java")
QUEUES = """
[[queue]]
name = "a"
guarantee = "50%"
[[queue]]
name = "a.x"
guarantee = "25%"
[[queue]]
name = "b"
"""
NO_TOKEN = "AccessControlException .*ryarn hadoop-home DIR"
ANSWERS = {
    "owner": getpass.getuser(),
    "no token": NO_TOKEN,
    "another token": NO_TOKEN,
    "wrong password": "InvalidToken .*not issued by this cluster",
    "nodes": "1 <memory:4096, vCores:3>",
    "labels": r"\[<ssd:exclusivity=false>\] \[ssd\] \[\[ssd\]\]",
    "queues": r"\[root.a=0.5, root.a.x=0.5, root.b=0.0\]",
    "rights": r"\[a=1, a.x=2, b=2\]",
    "resources": r"\[memory-mb, vcores, yarn.io/gpu\]",
    "attributes": r"\[\]",
    "profiles": "YARNFeatureNotEnabledException",
    "reservation": "YarnException ryarn does not support",
    "unknown application": "ApplicationNotFoundException",
    "unknown queue": 'YarnException there is no queue "none"',
    "killed": "KILLED",
    "tagged": r"\[a.x\]",
    "moved": r"\[true\]",
    "maximum": "<memory:4096, vCores:3>",
    "granted": "<memory:1024, vCores:1> 3 40",
    "containers": "3",
    "running": "RUNNING here 7 http://here:8 0.5",
    "attempts": r"\[RUNNING\]",
    "unknown service": "InvalidAuxServiceException",
    "live": "RUNNING",
    "foreign": "AccessControlException .* does not belong to",
    "restart": "YarnException ryarn does not support",
    "ends": r"\[-105, -100, 7\]",
    "ended": "exited with code 7 .*own.log.* words",
    "too large": "InvalidResourceRequestException no node can hold",
    "finished": "FAILED as planned",
}


def jar(name):
    [found] = hadoop.jars().glob(f"hadoop-{name}-*.jar")
    return found


def fetch_distributed_shell(folder):
    artifact = "org.apache.hadoop:hadoop-yarn-applications-distributedshell:3.5.0"
    goal = "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"
    process.run(["mvn", "--batch-mode", "--quiet", *goal])


def test_a_java_application_runs_containers_with_their_files(ryarn, tmp_path):
    (tmp_path / "plain").write_text("a file,")
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.writestr("inner", " an archive\n")
    # The master is given all of the client's tokens, and passes on all of its own.
    tokens = r"grep -ao '[A-Z_]*_TOKEN' \$HADOOP_TOKEN_FILE_LOCATION"
    command = rf"(cat one two/inner; echo \$SPARK_LOCAL_IP; {tokens})"
    with daemons.start(ryarn, tmp_path / "cluster", 2) as cluster:
        submitter = applications.through_home(cluster.client, tmp_path)
        files = f"one={tmp_path}/plain", f"two={tmp_path}/packed.zip"
        logs = cluster.output("logs", submitter.fleet(5, 5, command, *files).stdout.strip())
    assert logs.count("a file, an archive\n127.0.0.1\nYARN_AM_RM_TOKEN\n") == 5, logs
    assert "RM_DELEGATION_TOKEN" not in logs


@pytest.mark.full
def test_each_part_of_the_protocols_answers_as_the_stock_clients_expect(ryarn, tmp_path):
    node = {"memory": "4g", "vcores": 3, "gpus": 1, "labels": ["ssd"]}
    with daemons.start(ryarn, tmp_path / "cluster", 1, QUEUES, **node) as cluster:
        printed = applications.through_home(cluster.client, tmp_path).java(DRIVER).stdout
    answers = dict(line.split(": ", 1) for line in printed.splitlines())
    assert answers.keys() == ANSWERS.keys()
    assert {what: it for what, it in answers.items() if not re.match(ANSWERS[what], it)} == {}


@pytest.mark.full
def test_a_java_application_and_its_client_follow_a_failover(ryarn, tmp_path):
    starts, go = tmp_path / "starts", tmp_path / "go"
    command = f"echo $CONTAINER_ID >> {starts}; until [ -e {go} ]; do sleep 0.1; done"
    command = command.replace("$", r"\$")
    with ThreadPoolExecutor() as pool, etcd.start(1) as store, standbys.prepare(ryarn) as pair:
        pair.use(store)
        pair.start()
        fleet = pool.submit(applications.through_home(pair.client, tmp_path).fleet, 2, 1, command)
        pair.nodes[0].wait_until(lambda: starts.exists() or fleet.done())
        epoch, leader = pair.term()
        pair.managers[leader].process.kill()
        # The first container ends while nobody leads.
        go.touch()
        fleet.result()
    epochs = re.findall(r"container_e(\d+)_\d+_\d+_01_", starts.read_text())
    assert list(map(int, epochs)) == [epoch, epoch + 1]


@pytest.mark.full
def test_distributed_shell(ryarn, tmp_path):
    jars = cached("distributed-shell-3.5.0", fetch_distributed_shell)
    [shell] = jars.glob("hadoop-*")
    options = "-jar", shell, "-shell_command", "echo from a shell", "-num_containers", "2"
    with daemons.start(ryarn, tmp_path / "cluster", 1) as cluster:
        submitter = applications.through_home(cluster.client, tmp_path, jars)
        # It stages in the home folder.
        quick = f"HADOOP_OPTS=-Duser.home={tmp_path} {applications.QUICK_JVM}"
        submitter.run("env", quick, "yarn", "jar", shell, *options)
        [application] = cluster.json("app", "list")
        assert cluster.output("logs", application["id"]).splitlines().count("from a shell") == 2


@pytest.mark.full
def test_a_mapreduce_jar_runs_on_hadoops_own_master_and_tasks(ryarn):
    words = {"a": "to be or not to be", "b": " ".join(f"word{n % 5000}" for n in range(50_000))}
    quick = {
        f"{key}={applications.QUICK_JVM} -Xmx400m"
        for key in ("yarn.app.mapreduce.am.command-opts", "mapred.child.java.opts")
    }
    options = [f"-D{it}" for it in (*quick, "mapreduce.job.reduces=2")]
    with applications.on_ryarn(ryarn) as (submitter, _):
        folder = submitter.folder
        (folder / "in").mkdir()
        for name, text in words.items():
            (folder / "in" / name).write_text(text)
        job = "wordcount", *options, "-libjars", jar("streaming"), folder / "in", folder / "out"
        hadoop_jar = "env", f"HADOOP_OPTS={applications.QUICK_JVM}", "hadoop", "jar"
        finished = submitter.run(*hadoop_jar, jar("mapreduce-examples"), *job)
        lines = [line for part in folder.glob("out/part-*") for line in part.open()]
        assert not list(folder.glob("home/data/tmp/staging/*/.staging/*"))
    expected = Counter(" ".join(words.values()).split())
    assert sorted(lines) == sorted(f"{word}\t{count}\n" for word, count in expected.items())
    assert "Shuffled Maps =4" in finished.stderr and "Failed Shuffles=0" in finished.stderr
