"""`hadoop fs` on a real S3 server and a real HDFS, checked by each server's own client."""

import pytest

from harness import process

ODD = "a b+c%20#é"


@pytest.fixture
def fs(ryarn, store, tmp_path):
    process.run([ryarn.executable, "hadoop-home", tmp_path / "home"])

    def run(*words, check=True):
        command = [tmp_path / "home/bin/hadoop", "fs", *words]
        return process.run(command, env=ryarn.environment() | store.env, check=check)

    return run


def test_the_everyday_verbs(store, fs, tmp_path):
    top, local = store.url + "top", tmp_path / "local"
    (local / "empty").mkdir(parents=True)
    (local / ODD).write_text("one\n")
    (local / "b").write_text("two\n")
    fs("-mkdir", "-p", f"{top}/d2")
    fs("-put", "-p", local, f"{top}/d")
    fs("-touchz", f"{top}/d2/zero", f"{top}/d/empty/zero")
    fs("-touchz", f"{top}/d2/zero")
    fs("-rm", f"{top}/d/empty/zero")
    assert fs("-cat", f"{top}/d/[ab]*").stdout == "one\ntwo\n"
    assert fs("-du", "-s", top).stdout.split()[0] == "8"

    fs("-cp", f"{top}/d/b", f"{top}/d2")
    assert "File exists" in fs("-put", local / ODD, f"{top}/d2/b", check=False).stderr
    fs("-put", "-f", local / ODD, f"{top}/d2/b")
    fs("-mv", f"{top}/d", f"{top}/{ODD}")
    listed = fs("-ls", "-C", f"{top}/{ODD}").stdout.splitlines()
    assert listed == [f"{top}/{ODD}/{name}" for name in (ODD, "b", "empty")]
    assert fs("-test", "-e", f"{top}/d", check=False).status == 1
    files = {f"{ODD}/{ODD}": b"one\n", f"{ODD}/b": b"two\n", "d2/b": b"one\n", "d2/zero": b""}
    assert store.files("top") == files

    fs("-get", f"{top}/{ODD}", tmp_path / "back")
    assert (tmp_path / "back" / ODD).read_text() == "one\n" and (tmp_path / "back/empty").is_dir()
    assert "not empty" in fs("-rmdir", top, check=False).stderr
    fs("-rm", "-r", top)
    assert store.names() == []


@pytest.mark.full
@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_old_folder_markers_are_no_files(store, fs):
    store.put({"in/a": b"", "in/sub_$folder$": b""})
    assert fs("-ls", "-C", store.url + "in").stdout == store.url + "in/a\n"


@pytest.mark.full
@pytest.mark.parametrize("store", ["folder"], indirect=True)
def test_what_only_hdfs_has(store, fs, tmp_path):
    store.put({"a": b"one\n"})
    (tmp_path / "more").write_text("two\n")
    file = f"{store.path}/a"
    fs("-appendToFile", tmp_path / "more", file)
    fs("-chmod", "640", file)
    fs("-chown", "ann:staff", file)
    fs("-setrep", "2", file)
    assert store.hdfs.fs("-stat", "%a %u %g %r", file) == b"640 ann staff 2\n"
    assert store.hdfs.fs("-cat", file) == b"one\ntwo\n"
