"""Standby ResourceManagers on a real etcd."""

import json
import shutil
import signal
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import samples, standbys
from harness.peers import etcd as etcd_peer
from harness.ryarn import configure
from harness.standbys import MANAGERS, Witness
from stores import wait_until
from wires import wire

full = pytest.mark.full
COUNTS = "be\t2\nnot\t1\nor\t1\nto\t2\n"


@pytest.fixture
def etcd(request):
    with etcd_peer.start(getattr(request, "param", 1)) as server:
        yield server


@pytest.fixture
def pair(ryarn, etcd, request):
    """It is set up, and not started."""
    with standbys.prepare(ryarn, getattr(request, "param", 1)) as cluster:
        cluster.use(etcd)
        yield cluster


@pytest.fixture
def wires(pair, etcd):
    """For each ResourceManager, whether it reaches etcd, and whether the others reach it."""
    whole = defaultdict(threading.Event)
    with ExitStack() as stack:

        def route(manager, port):
            is_whole = whole[manager, "etcd" if port in etcd.ports else "others"]
            is_whole.set()
            return stack.enter_context(wire(port, is_whole))

        pair.use(etcd, route)
        yield whole
        for is_whole in whole.values():
            is_whole.set()


def count_words(pair, name, *options):
    return pair.spawn(name, "mr", "wordcount", *options, samples.one_line(), pair.home / name)


def assert_counted(pair, client):
    assert client.process.wait(120) == 0, client.output()
    parts = sorted((pair.home / client.log.stem).glob("part-*"))
    assert "".join(part.read_text() for part in parts) == COUNTS


def await_words(daemon, words):
    daemon.wait_until(lambda: words in daemon.output())


def users(pair):
    return {it["name"] for it in json.loads(pair.client.command("user", "list", "--json").stdout)}


def state(pair, verb, check=True):
    words = "state", verb, pair.home / "backup", "--config", pair.config(0)
    return pair.client.command(*words, check=check)


def stop_managers(pair):
    for manager in pair.managers.values():
        manager.process.terminate()
        assert manager.process.wait() == 0


def test_jobs_files_and_clients_outlast_a_killed_and_a_paused_leader(pair):
    first = pair.start_manager(0)
    pair.start_manager(1)
    # No node has fetched this job's files when the one that took them dies.
    waiting = count_words(pair, "waiting")
    wait_until(pair.client.applications)
    first.process.kill()
    pair.start_nodes()
    assert_counted(pair, waiting)

    pair.start_manager(0)
    witness = Witness(pair)
    epoch, leader = pair.term()
    paused = pair.managers[leader]
    paused.process.send_signal(signal.SIGSTOP)
    newcomer = count_words(pair, "newcomer")
    witness.await_epoch_after(epoch)
    paused.process.send_signal(signal.SIGCONT)
    await_words(paused, "no longer the leader")
    assert_counted(pair, newcomer)
    assert witness.finish() == 0 and pair.term() == (epoch + 1, 1 - leader)


@full
@pytest.mark.parametrize("sides", [["etcd"], ["etcd", "others"]], ids=["from-etcd", "from-all"])
def test_a_leader_that_is_cut_off_writes_nothing(pair, wires, sides):
    pair.start()
    witness = Witness(pair)
    epoch, leader = pair.term()
    # This client knows only the leader, whose write then waits in the wire until it is too late.
    direct = shutil.copy(pair.client.config, pair.home / "direct.toml")
    configure(direct, {"resourcemanager": standbys.read(pair.config(leader))["listen"]})
    for side in sides:
        wires[leader, side].clear()
    refused = pair.client.command("--config", direct, "user", "add", "ghost", check=False)
    assert refused.status == 4 and not refused.stdout, refused
    witness.await_epoch_after(epoch)
    pair.client.command("user", "add", "ann")

    for side in sides:
        wires[leader, side].set()
    await_words(pair.managers[leader], " leads")
    assert "standby" in pair.client.command("--config", direct, "app", "list", check=False).stderr
    # The former leader takes over again, and so shows what etcd holds.
    pair.managers[1 - leader].process.terminate()
    witness.await_epoch_after(epoch + 1)
    assert users(pair) == {"ann"} and witness.finish() == 0


@full
def test_etcd_refuses_a_leader_that_does_not_know_that_it_was_replaced(pair, etcd):
    pair.start()
    epoch, leader = pair.term()
    # Its lease lives on, so only the condition on its writes can stop it.
    etcd.ctl("put", "/ryarn/leader", "another")
    client = pair.spawn("add", "user", "add", "ann")
    await_words(pair.managers[leader], "a write was refused")
    assert "standing/user" not in etcd.ctl("get", "--prefix", "--keys-only", "/ryarn/").stdout
    etcd.ctl("del", "/ryarn/leader")
    assert client.process.wait(60) == 0 and pair.term()[0] == epoch + 1


@full
def test_containers_go_on_while_etcd_is_down(pair, etcd):
    pair.start()
    witness = Witness(pair)
    epoch, leader = pair.term()
    etcd.kill()
    await_words(pair.managers[leader], "standing by: cannot use etcd")
    refusal = pair.client.command("app", "list", check=False)
    assert refusal.status == 4 and "none leads" in refusal.stderr, refusal
    etcd.start()
    witness.await_epoch_after(epoch)
    assert_counted(pair, count_words(pair, "after"))
    assert witness.finish() == 0


@full
@pytest.mark.parametrize("etcd", [3], indirect=True)
def test_a_frozen_member_of_etcd_is_passed_over(pair, etcd):
    pair.start()
    witness = Witness(pair)
    epoch, leader = pair.term()
    # Both have only asked the first so far.
    etcd.members[0].process.send_signal(signal.SIGSTOP)
    pair.managers[leader].process.kill()
    witness.await_epoch_after(epoch)
    assert_counted(pair, count_words(pair, "after"))
    assert witness.finish() == 0


@full
@pytest.mark.parametrize("pair", [2], indirect=True)
def test_older_jobs_do_not_wait_for_a_node_that_went_with_the_leader(pair):
    for manager in MANAGERS:
        configure(pair.config(manager), {"node_expiry": "1day"})
    pair.start()
    witness = Witness(pair)
    epoch, leader = pair.term()
    pair.nodes[1].process.send_signal(signal.SIGSTOP)
    try:
        pair.managers[leader].process.kill()
        witness.await_epoch_after(epoch)
    finally:
        pair.nodes[1].process.send_signal(signal.SIGCONT)
    assert witness.finish() == 0


@full
def test_a_submission_whose_id_lapsed_with_its_leader_gets_another(pair, wires):
    pair.start()
    _, leader = pair.term()
    # It still issues ids and takes files, until its lease lapses.
    wires[leader, "etcd"].clear()
    client = pair.spawn("late", "run", "echo", "once")
    assert client.process.wait(60) == 0 and "once" in client.output(), client.output()
    assert len(pair.client.applications()) == 1


@full
def test_uploads_in_a_remote_file_area_outlast_the_leader(pair, store):
    pair.env |= store.env
    for manager in MANAGERS:
        configure(pair.config(manager), {"file_area": f"{store.url}files"})
        pair.start_manager(manager)
    waiting = count_words(pair, "waiting")
    wait_until(pair.client.applications)
    pair.managers[0].process.terminate()
    pair.start_nodes()
    assert_counted(pair, waiting)
    assert store.names() == ["files"] and len(store.files("files/uploads")) == 2


@full
def test_state_moves_to_etcd_and_back_and_history_is_compacted(pair, etcd):
    on_etcd = standbys.read(pair.config(0))
    for_standbys = "etcd", "resourcemanagers", "hadoop_addresses"
    on_sled = {key: None for key in on_etcd if key.startswith(for_standbys)}
    configure(pair.config(0), on_sled)
    pair.start_manager(0)
    # More records than a transaction or a page holds, and more bytes than a request.
    names = [f"user-{number}" for number in range(520)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: pair.client.command("user", "add", name), names))
    bulk = [f"--env=V{number}={'x' * 100_000}" for number in range(2)]
    jobs = [pair.client.run("--detach", *bulk, "true").stdout.strip() for _ in range(9)]
    stop_managers(pair)
    state(pair, "export")

    configure(pair.config(0), on_etcd)
    forgetful = pair.client.command("resourcemanager", "--config", pair.config(0), check=False)
    assert forgetful.status == 1 and "state import" in forgetful.stderr, forgetful
    state(pair, "import")
    assert "holds a state" in state(pair, "import", check=False).stderr
    pair.start()
    assert "is using" in state(pair, "import", check=False).stderr
    for job in jobs:
        pair.client.command("app", "wait", job)
    assert users(pair) == set(names)

    # Revisions count for all of etcd, so anyone's writes bring a compaction nearer.
    etcd.put_often("/another-program", 1000)
    pair.client.command("user", "add", "ann")
    wait_until(lambda: "compacted" in etcd.ctl("get", "--rev=1", "x", check=False).stderr)

    (pair.home / "backup").unlink()
    state(pair, "export")
    stop_managers(pair)
    configure(pair.config(0), on_sled)
    # What sled still holds is from before the move.
    for words in (["resourcemanager"], ["state", "export", pair.home / "stale"]):
        stale = pair.client.command(*words, "--config", pair.config(0), check=False)
        assert stale.status == 2 and "state is in etcd" in stale.stderr, stale
    shutil.rmtree(pair.home / "0/state/resourcemanager/store")
    state(pair, "import")
    pair.start_manager(0)
    assert users(pair) == {*names, "ann"} and len(pair.client.applications()) == len(jobs)
    assert_counted(pair, count_words(pair, "back"))


def test_an_etcd_that_has_lost_the_state_is_not_taken_for_a_new_cluster(pair, etcd):
    for manager in MANAGERS:
        pair.start_manager(manager)
    pair.client.command("user", "add", "ann")
    state(pair, "export")
    # The standby first, so that it has never led.
    for manager in reversed(MANAGERS):
        pair.managers[manager].process.terminate()
        pair.managers[manager].process.wait()
    etcd.ctl("del", "--prefix", "/ryarn/")
    for config in map(pair.config, MANAGERS):
        refusal = pair.client.command("resourcemanager", "--config", config, check=False)
        assert refusal.status == 1 and "now holds none" in refusal.stderr, refusal
    state(pair, "import")
    pair.start_manager(1)
    assert users(pair) == {"ann"}


@full
def test_a_standby_with_other_keys_or_no_certificate_never_leads(ryarn, pair, etcd):
    pair.start_manager(0)
    configure(pair.config(1), {"etcd_certificate": None, "etcd_private_key": None})
    assert "cannot use etcd" in pair.start_manager(1).output()
    with standbys.prepare(ryarn) as other:
        other.use(etcd)
        refusal = ryarn.command("resourcemanager", "--config", other.config(0), check=False)
    assert refusal.status == 1 and "another `root_key`" in refusal.stderr, refusal
