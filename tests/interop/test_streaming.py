"""The same Streaming command lines on ryarn and on Hadoop give the same parts and counters.

Hadoop is 3.5.0, with the Streaming jar of 3.4.2, and its local runner. Its results are cached by
case. A part that is a SequenceFile is compared as Hadoop reads it.
"""

import bz2
import re
import shlex
import zlib
from functools import partial
from pathlib import Path

import pytest
import xxhash

import streaming_data
from harness.cache import cached
from harness.peers.hadoop import POM
from streaming_cases import AS_TEXT, CASES, COMPRESS, QUICK, TO_SEQUENCE
from streaming_hadoop import SOURCE, Driver

STANDARD_COUNTERS = (
    "Map input records",
    "Map output records",
    "Reduce input groups",
    "Reduce output records",
)


@pytest.fixture(scope="module")
def hadoop():
    with Driver() as driver:
        yield driver


@pytest.fixture(scope="module")
def data(hadoop):
    sources = b"".join(Path(file).read_bytes() for file in (streaming_data.__file__, SOURCE, POM))
    name = f"streaming/{xxhash.xxh32_hexdigest(sources)}/data"
    return cached(name, partial(streaming_data.write, hadoop=hadoop))


def one_member(decompressor, stored):
    content = decompressor.decompress(stored)
    assert decompressor.eof and not decompressor.unused_data
    return content


def parts(folder, hadoop):
    def content(file):
        stored = file.read_bytes()
        if stored.startswith(b"SEQ\x06"):
            return hadoop.call("dump", file).encode()
        if file.suffix in (".gz", ".deflate"):
            return one_member(zlib.decompressobj(31 if file.suffix == ".gz" else 15), stored)
        return one_member(bz2.BZ2Decompressor(), stored) if file.suffix == ".bz2" else stored

    files = (file for file in folder.iterdir() if file.suffix != ".crc")
    return {file.name: content(file).splitlines(keepends=True) for file in files}


def counters(text):
    own = re.search(r"^\tOwn group\n((?:\t\t.*\n)+)", text, re.MULTILINE)
    standard = re.findall(rf"\t(?:{'|'.join(STANDARD_COUNTERS)})=[1-9]\d*", text)
    return sorted(standard + (own[1].splitlines() if own else []))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in CASES]
)
def test_same_as_hadoop(name, ryarn, hadoop, data, tmp_path):
    case = CASES[name]
    flags = [word.replace("@", str(data)) for word in shlex.split(case.flags)]

    def on_hadoop(folder):
        folder.mkdir()
        counted = hadoop.call("stream", *flags, "-output", folder / "out", status=case.status)
        (folder / "counters").write_text(counted)

    key = xxhash.xxh32_hexdigest(repr(case).encode())
    theirs = cached(f"streaming/{data.parent.name}/{name}-{key}", on_hadoop)
    job = ryarn.mr("streaming", *flags, "-output", tmp_path / "out", check=False)
    assert job.status == case.status, job.stderr
    if case.status == 0:
        assert parts(tmp_path / "out", hadoop) == parts(theirs / "out", hadoop)
        assert counters(job.stderr) == counters((theirs / "counters").read_text())


@pytest.mark.full
def test_an_existing_output_has_hadoops_status(ryarn, hadoop, data, tmp_path):
    flags = ["-input", data / "prose", "-output", tmp_path]
    hadoop.call("stream", *flags, status=ryarn.mr("streaming", *flags, check=False).status)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["NONE", "RECORD", "BLOCK"])
def test_hadoop_splits_ryarns_sequence_files_as_ryarn_does(kind, ryarn, hadoop, data, tmp_path):
    written, source = tmp_path / "written", data / "sequence/blocks"
    flags = f"{COMPRESS} -D mapred.output.compression.type={kind} {AS_TEXT} {TO_SEQUENCE}".split()
    ryarn.mr("streaming", *flags, "-input", source, "-output", written)

    flags = f"-D mapreduce.job.maps=5 {AS_TEXT} -reducer NONE -input {written} -output".split()
    hadoop.call("stream", *flags, tmp_path / "theirs")
    ryarn.mr("streaming", *flags, tmp_path / "ours")
    ours = parts(tmp_path / "ours", hadoop)
    assert ours == parts(tmp_path / "theirs", hadoop)
    assert sum(map(len, ours.values())) == 30000 and sum(map(bool, ours.values())) > 1
