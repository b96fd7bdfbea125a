"""What is particular to HDFS: users, failover, lost data nodes, and block locations."""

import itertools
import re
import threading
from collections import Counter

import pytest

from harness import process
from harness.peers.hdfs import HOSTS
from harness.ryarn import Ryarn, counter
from proxies import Fault
from stores import containers, wait_until
from test_storage_jobs import lines

pytestmark = pytest.mark.full


def test_files_are_used_as_the_submitter(ryarn, folder):
    folder.put({"in": b"b\na\n"})
    folder.env["HADOOP_USER_NAME"] = "ann"
    command = "mr", "sort", "-Dfs.permissions.umask-mode=027", folder.url + "in", folder.url + "out"
    assert "Permission denied: user=ann" in folder.run(ryarn, *command, check=False).stderr
    folder.hdfs.fs("-chown", "ann", folder.path)
    folder.run(ryarn, *command)
    shown = folder.hdfs.fs("-stat", "%u %a", f"{folder.path}/out", f"{folder.path}/out/*")
    assert shown.decode().splitlines() == ["ann 750", "ann 640", "ann 640"]


def test_a_namenode_can_be_named_without_a_site(ryarn, folder):
    folder.put({"in": b"b\na\n"})
    folder.env = {}
    url = f"hdfs://127.0.0.1:{folder.hdfs.ports[0]}{folder.path}/"
    folder.run(ryarn, "mr", "sort", url + "in", url + "out")
    assert folder.files("out")["part-r-00000"] == b"a\nb\n"


@pytest.mark.parametrize("moment", ["getBlockLocations", "addBlock", "rename2"])
def test_a_job_outlasts_a_failover(ryarn, folder, moment):
    data = lines(20_000)
    folder.put({"in": b"".join(data)})
    once = threading.Lock()

    def fail_over(call):
        is_running = any("journal" in earlier for earlier in folder.proxy.calls)
        is_journal = "journal" in call
        if (
            call.startswith(moment)
            and is_running
            and not is_journal
            and once.acquire(blocking=False)
        ):
            folder.hdfs.fail_over()

    folder.proxy.before = fail_over
    folder.run(ryarn, "mr", "sort", "--reducers=2", folder.url + "in", folder.url + "out")
    assert b"".join(folder.files("out").values()) == b"".join(sorted(data))
    assert once.locked() and folder.names() == ["in", "out"]


def test_each_change_of_the_commit_may_lose_its_answer(ryarn, folder):
    folder.put({"in": b"b\na\n"})
    seen = Counter()

    def every_other_time(call):
        method = call.partition(" ")[0]
        seen[method] += 1
        is_change = method in ("mkdirs", "create", "rename2", "delete", "complete")
        return Fault.DROP_ANSWER if is_change and seen[method] % 2 else None

    folder.proxy.before = every_other_time
    folder.run(ryarn, "mr", "sort", folder.url + "in", folder.url + "out")
    assert folder.files("out") == {"_SUCCESS": b"", "part-r-00000": b"a\nb\n"}
    assert folder.names() == ["in", "out"]


def test_a_job_does_without_a_data_node(ryarn, folder):
    data = lines(20_000)
    folder.options = ["-Ddfs.blocksize=131072"]
    folder.put({"in": b"".join(data)})
    with folder.hdfs.without_data_node(0):
        folder.run(ryarn, "mr", "sort", folder.url + "in", folder.url + "out")
    assert b"".join(folder.files("out").values()) == b"".join(sorted(data))
    assert folder.hdfs.fs("-stat", "%r", f"{folder.path}/out/part-r-00000").strip() == b"3"


def test_a_task_goes_on_when_a_later_block_cannot_be_begun(ryarn, folder):
    data = lines(110_000)
    folder.put({"in": b"".join(data)})
    blocks = itertools.count()

    def lose_the_second_block(call):
        is_new_block = call.startswith("addBlock") and "attempt_" in call
        return Fault.DROP_ANSWER if is_new_block and next(blocks) == 1 else None

    folder.proxy.before = lose_the_second_block
    options = "--reducers=1", "-Ddfs.blocksize=10m", "-Dmapreduce.reduce.maxattempts=1"
    folder.run(ryarn, "mr", "sort", *options, folder.url + "in", folder.url + "out")
    assert folder.files("out")["part-r-00000"] == b"".join(sorted(data))
    assert any(call.startswith("append") for call in folder.proxy.calls)


def test_maps_run_where_their_blocks_are(ryarn, folder, tmp_path):
    blocks, data = 30, lines(30 * 65536 // 101)
    folder.options = ["-Ddfs.blocksize=65536", "-Ddfs.replication=1"]
    folder.put({"in": b"".join(data)})
    home = tmp_path / "cluster"
    process.run([ryarn.executable, "init", home, "--nodes", "3"])
    for number, host in enumerate(HOSTS, 1):
        file = home / f"node-{number}.toml"
        text = re.sub(r'(?m)^((host|listen) = ")127\.0\.0\.1', rf"\g<1>{host}", file.read_text())
        file.write_text(text)
    client = Ryarn(ryarn.executable, home / "client.toml")
    have_started = threading.Event()

    def start_together(call):
        """Or the first node to start could run every map."""
        if call.startswith("getBlockLocations") and containers(client, "mr-worker"):
            wait_until(lambda: have_started.is_set() or len(containers(client, "mr-worker")) == 3)
            have_started.set()

    folder.proxy.before = start_together
    with process.daemon([ryarn.executable, "up", home], tmp_path / "up.log") as up:
        nodes = "node", "list", "--json"
        up.wait_until(lambda: folder.run(client, *nodes, check=False).stdout.count("RUNNING") == 3)
        job = folder.run(
            client, "mr", "sort", "--reducers=1", folder.url + "in", folder.url + "out"
        )
    assert folder.files("out")["part-r-00000"] == b"".join(sorted(data))
    # By chance it would be a third. A node whose own blocks are done takes others'.
    assert f"{blocks} maps" in job.stderr and counter(job, "Data-local map tasks") > blocks / 2
