"""Output on S3 and HDFS appears whole or not at all, whatever is killed and when."""

import itertools
import os
import re
import signal
import threading
from contextlib import suppress

import pytest

from stores import PATIENCE_SECONDS, Bucket, kill, wait_until
from test_storage_jobs import lines

pytestmark = pytest.mark.full

DATA = lines(300)
NO_SPECULATION = "-Dmapreduce.map.speculative=false", "-Dmapreduce.reduce.speculative=false"


def sort(store, output="out", source="in"):
    return "mr", "sort", "--reducers=2", *NO_SPECULATION, store.url + source, store.url + output


def assert_whole(store, output="out", data=DATA):
    files = store.files(output)
    assert list(files) == ["_SUCCESS", "part-r-00000", "part-r-00001"]
    assert b"".join(files.values()) == b"".join(sorted(data))


def assert_only(store, *names):
    assert (store.names(), store.unfinished_parts()) == (sorted(names), 0)


def writes_a_part(call):
    """Whether a task's bytes have reached the store, once this call is answered."""
    return "partNumber" in call or (call.startswith("complete") and "attempt_" in call)


def begins_the_commit(call):
    return "prepared-" in call or (call.startswith("mkdirs") and "/output" in call)


def test_killed_tasks_leave_nothing(cluster, store):
    store.put({"in": b"".join(DATA)})
    kills = [True, True]

    def kill_the_tasks(call):
        if writes_a_part(call):
            with suppress(IndexError):
                kills.pop()
                kill(cluster, "mr-worker")

    store.proxy.after = kill_the_tasks
    store.run(cluster, *sort(store))
    assert not kills
    assert_whole(store)
    assert_only(store, "in", "out")


def test_the_master_may_die_after_each_step_of_the_commit(cluster, store):
    store.put({"in": b"".join(DATA)})

    class Assassin:
        """Kills the master when the store has answered the commit's call with this number."""

        def __init__(self, step, output):
            self.step, self.output, self.steps = step, output, None
            self.victims, self.shown = [], {}

        def __call__(self, call):
            if self.steps is None and begins_the_commit(call):
                self.steps = itertools.count()
            if (
                self.steps
                and not call.startswith(("GET", "HEAD", "get"))
                and next(self.steps) == self.step
            ):
                self.victims = kill(cluster, "mr-master", signal.SIGSTOP)
                self.shown = store.files(self.output)
                kill(cluster, "mr-master")

    outputs = []
    for step in itertools.count():
        outputs.append(f"out-{step}")
        store.proxy.after = assassin = Assassin(step, outputs[-1])
        store.run(cluster, *sort(store, outputs[-1]))
        assert_whole(store, outputs[-1])
        assert_only(store, "in", *outputs)
        if "_SUCCESS" in assassin.shown:
            assassin.shown.pop("_COMMITTING", None)
            assert assassin.shown == store.files(outputs[-1])
        elif assassin.shown:
            assert isinstance(store, Bucket) and "_COMMITTING" in assassin.shown
        if not assassin.victims:
            break
    assert step >= 7


def test_a_new_master_keeps_finished_tasks(cluster, store):
    # The second part cannot begin until the first is in the journal, and the master is dead.
    is_dead, journals = threading.Event(), []

    def starts(call, part):
        return f"part-m-0000{part}?uploads" in call or (
            call.startswith("create") and f"_m_00000{part}_" in call
        )

    def hold(call):
        if starts(call, 1):
            is_dead.wait(PATIENCE_SECONDS)

    def kill_once_noted(call):
        if call.startswith(("PUT", "complete")) and "master-1/journal/0000000001" in call:
            journals.extend(kill(cluster, "mr-master"))
            is_dead.set()

    store.proxy.before, store.proxy.after = hold, kill_once_noted
    job = store.run(cluster, "mr", "teragen", *NO_SPECULATION, "10", store.url + "out")
    assert journals and sum(starts(call, 0) for call in store.proxy.calls) == 1
    assert [len(content) for content in store.files("out").values()] == [0, 500, 500]
    assert "Map output records=10" in job.stderr
    assert_only(store, "out")


def test_a_frozen_task_that_wakes_after_the_job_changes_nothing(cluster, store):
    store.put({"in": b"".join(DATA)})
    once, has_ended, is_late_call_done = threading.Lock(), threading.Event(), threading.Event()
    late = []

    def hold_one_attempt(call):
        is_start = "partNumber" in call or (call.startswith("create") and "attempt_" in call)
        if is_start and once.acquire(blocking=False):
            late.append(threading.current_thread())
            has_ended.wait(PATIENCE_SECONDS)

    store.proxy.before = hold_one_attempt
    store.proxy.after = lambda call: threading.current_thread() in late and is_late_call_done.set()
    store.run(cluster, *sort(store), "-Dmapreduce.task.timeout=5000")
    has_ended.set()
    assert is_late_call_done.wait(PATIENCE_SECONDS)
    assert_whole(store)
    assert_only(store, "in", "out")


@pytest.mark.parametrize("ending", ["app kill", "last master", "last attempt", "client"])
def test_a_job_that_ends_early_leaves_nothing(cluster, ryarn, store, ending):
    store.put({"in": b"".join(DATA)})
    has_written, has_ended = threading.Event(), threading.Event()

    def hold(call):
        if writes_a_part(call):
            has_written.set()
            has_ended.wait(PATIENCE_SECONDS)

    store.proxy.after = hold
    once_each = "-Dmapreduce.am.max-attempts=1", "-Dmapreduce.reduce.maxattempts=1"
    with store.start(ryarn if ending == "client" else cluster, *sort(store), *once_each) as client:
        found = (re.search(r"application_\w+", line) for line in client.stderr)
        application = next(match[0] for match in found if match)
        assert has_written.wait(PATIENCE_SECONDS)
        if ending == "app kill":
            store.run(cluster, "app", "kill", application)
        elif ending == "client":
            os.kill(client.pid, signal.SIGKILL)
        else:
            assert kill(cluster, "mr-master" if ending == "last master" else "mr-worker")
        assert client.wait(PATIENCE_SECONDS) != 0
    wait_until(lambda: store.names() == ["in"])
    has_ended.set()
    assert_only(store, "in")


@pytest.mark.parametrize("meeting", ["at once", "one after the other"])
def test_of_two_jobs_with_one_output_only_one_commits(ryarn, store, meeting):
    inputs = {"a": DATA, "b": lines(300, seed=1)}
    store.put({name: b"".join(data) for name, data in inputs.items()})
    both, first_has_ended = threading.Barrier(2), threading.Event()
    arrivals = itertools.count()

    def meet(call):
        publishes = call.startswith("rename2") and re.search(r"/out\b", call)
        if (publishes or "_COMMITTING if-none-match" in call) and next(arrivals) < 2:
            is_second = both.wait(PATIENCE_SECONDS) == 1
            if is_second and meeting != "at once":
                first_has_ended.wait(PATIENCE_SECONDS)

    store.proxy.before = meet
    with (
        store.start(ryarn, *sort(store, source="a")) as a,
        store.start(ryarn, *sort(store, source="b")) as b,
    ):
        wait_until(lambda: a.poll() is not None or b.poll() is not None)
        first_has_ended.set()
        said = a.communicate()[1] + b.communicate()[1]
    assert [a.returncode, b.returncode].count(0) == 1 and "something else made that output" in said
    assert_whole(store, data=inputs["a" if a.returncode == 0 else "b"])
    assert_only(store, "a", "b", "out")
