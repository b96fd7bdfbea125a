"""`hadoop fs` prints, exits and leaves what Hadoop's own FsShell does on a real HDFS."""

import base64
import bz2
import gzip
import re
import shlex
import zlib
from pathlib import Path

import pytest

from harness import hadoop_home, process
from harness.peers import hadoop
from harness.process import Finished

HERE = Path(__file__).parent
USER = "shell"
NOT_FOR_S3 = "# What follows is not for S3"
MISUSE = 255

LOCAL_FILES = {
    "a": b"alpha\n",
    "b": b"no newline",
    "empty": b"",
    "big": b"".join(b"%d\n" % number for number in range(50_000)),
    "two words": "é\n".encode(),
    "z.gz": gzip.compress(b"gzip\n", mtime=0) * 2,
    "z.bz2": bz2.compress(b"bzip2\n"),
    "z.deflate": zlib.compress(b"deflate\n"),
    "tree/x": b"x\n",
    "tree/sub/y": b"yy\n",
}


def commands(local, for_s3=False):
    text = (HERE / "fs-commands.txt").read_text()
    text = text.partition(NOT_FOR_S3)[0] if for_s3 else text
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    return [shlex.split(line.replace("NAME", USER).replace("LOCAL", str(local))) for line in lines]


def fill(local):
    for name, content in LOCAL_FILES.items():
        (local / name).parent.mkdir(parents=True, exist_ok=True)
        (local / name).write_bytes(content)
    return local


def content(local):
    files = (path for path in local.rglob("*") if path.is_file() and path.suffix != ".crc")
    return {str(path.relative_to(local)): path.read_bytes() for path in files}


def start_afresh(hdfs):
    hdfs.fs("-rm", "-r", "-f", "-skipTrash", f"/user/{USER}")
    hdfs.fs("-mkdir", "-p", f"/user/{USER}")
    hdfs.fs("-chown", USER, f"/user/{USER}")


@pytest.fixture(scope="module")
def hadoops(hdfs, ryarn, tmp_path_factory):
    """What FsShell answers to each command, and the local files that it leaves."""
    folder = tmp_path_factory.mktemp("hadoop")
    local = fill(folder / "local")
    start_afresh(hdfs)
    script = folder / "commands"
    script.write_text("".join("\t".join(words) + "\n" for words in commands(local)))
    java = hadoop._java(
        hdfs.home, *hadoop.SHORT_LIVED_JVM, str(HERE / "FsShellDriver.java"), script
    )
    lines = process.run(["env", f"HADOOP_USER_NAME={USER}", *java], cwd=local).stdout.splitlines()
    answers = []
    for status, *streams in (line.split(" ") for line in lines):
        answers.append(Finished(int(status), *(base64.b64decode(it).decode() for it in streams)))
    return answers, content(local)


def essence(words, answer, is_hdfs):
    """Leaves out the time of day, the usage text, and what only HDFS has."""
    out = re.sub(r"(?!2020)\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", answer.stdout)
    errors = [line for line in answer.stderr.splitlines() if not re.search(r"\b(INFO|WARN) ", line)]
    errors = errors[:1] if answer.status == MISUSE else errors
    errors = [re.sub(r"(hdfs|s3a)://[^/]*", "hdfs://", line) for line in errors]
    if not is_hdfs:
        out = re.sub(r"(?m)^([-d])\S{9} .*? (\d+|[\d.]+ K) (TIME|2020)", r"\1 \2 \3", out)
        if words[0] == "-du":
            out = re.sub(r"(?m)  +[\d.]+( K)?  +", " ", out)
    return answer.status, out, errors


@pytest.mark.parametrize("store", ["folder", "hdfs", pytest.param("s3", marks=pytest.mark.full)])
def test_same_as_fs_shell(store, hadoops, hdfs, ryarn, request, tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", USER)
    options = []
    if store == "hdfs":
        start_afresh(hdfs)
        monkeypatch.setenv("HADOOP_CONF_DIR", str(hdfs.home))
    elif store == "s3":
        minio = request.getfixturevalue("minio")
        minio.mc("mb", "s3/shell")
        options = ["--default-fs", "s3a://shell"]
        for name, value in minio.env.items():
            monkeypatch.setenv(name, value)
    home, local = hadoop_home.write(ryarn, tmp_path / "home", *options), fill(tmp_path / "local")
    home.run("hadoop", "fs", "-mkdir", "-p", f"/user/{USER}")

    # The NameNode has a trash, of which its clients are told nothing.
    trash = [] if store == "hdfs" else ["-D", "fs.trash.interval=60"]
    (theirs, their_files), differences = hadoops, []
    for words, their in zip(commands(local, store == "s3"), theirs, strict=store != "s3"):
        our = home.run("hadoop", "fs", *trash, *words, cwd=local, check=False)
        got, expected = (essence(words, answer, store == "hdfs") for answer in (our, their))
        if got != expected:
            differences.append(f"{shlex.join(words)}\nryarn:  {got}\nHadoop: {expected}")
    if differences:
        pytest.fail("\n\n".join(differences))
    assert content(local) == their_files
