"""Jobs whose files are on a real S3 server and a real HDFS."""

import gzip
import random

import pytest

from harness.ryarn import CHECKOUT, counter

full = pytest.mark.full


def lines(count, seed=0):
    numbers = random.Random(seed)
    return [numbers.randbytes(50).hex().encode() + b"\n" for _ in range(count)]


def test_sort_reads_and_writes_what_the_servers_own_client_does(ryarn, store):
    # One part is larger than a part of an upload, and one line lies across several splits.
    big, small = [*lines(90_000), b"x" * 3_000_000 + b"\n"], lines(10, seed=1)
    inputs = {"in/big": b"".join(big), "in/a b+c%20/é.gz": gzip.compress(b"".join(small))}
    store.put({**inputs, "in/empty": b"", "in/_hidden": b"hidden\n", "in2": b"beside\n"})
    options = "--reducers", "1", "-D", "mapred.max.split.size=1000000"
    store.run(ryarn, "mr", "sort", *options, store.url + "in", store.url + "deep/out")
    assert store.files("deep/out") == {
        "_SUCCESS": b"",
        "part-r-00000": b"".join(sorted(big + small)),
    }
    assert store.names() == ["deep", "in", "in2"]

    again = store.run(ryarn, "mr", "sort", store.url + "in", store.url + "deep/out", check=False)
    assert again.status != 0 and "already exists" in again.stderr


@full
def test_a_chain_of_jobs_reads_a_glob_and_leaves_only_its_output(ryarn, store):
    store.put({"d1/a.txt": b"to be\n", "d2/b.txt": b"or not to be", "d2/c.log": b"to\n"})
    store.run(ryarn, "mr", "grep", "to|or", store.url + "d?/*.{txt,csv}", store.url + "out")
    assert store.files("out") == {"_SUCCESS": b"", "part-r-00000": b"2\tto\n1\tor\n"}
    assert store.names() == ["d1", "d2", "out"]


@full
def test_terasort_in_the_smallest_tasks_is_valid(ryarn, store, tmp_path):
    small = "-Dmapreduce.map.memory.mb=128", "-Dmapreduce.reduce.memory.mb=128"
    store.run(ryarn, "mr", "teragen", *small, "600k", store.url + "in")
    job = store.run(ryarn, "mr", "terasort", *small, store.url + "in", store.url + "out")
    assert counter(job, "Reduce output records") == 600_000
    store.run(ryarn, "mr", "teravalidate", store.url + "out", tmp_path / "remote")
    ryarn.mr("teragen", "600k", tmp_path / "in")
    ryarn.terasort(tmp_path / "in", tmp_path / "out")
    ryarn.mr("teravalidate", tmp_path / "out", tmp_path / "local")
    [remote, local] = [
        (tmp_path / name / "part-r-00000").read_text() for name in ("remote", "local")
    ]
    assert remote == local


@full
def test_empty_parts_and_more_files_than_a_listing_has_in_a_page(ryarn, bucket):
    bucket.put({f"in/{number}": b"word\n" for number in range(1100)})
    bucket.run(ryarn, "mr", "wordcount", "--reducers", "3", bucket.url + "in", bucket.url + "out")
    assert sorted(bucket.files("out").values()) == [b"", b"", b"", b"word\t1100\n"]
    assert any("continuation-token" in call for call in bucket.proxy.calls)


@full
def test_what_is_missing_is_named(ryarn, store):
    for name in "gone", "gone*":
        job = store.run(ryarn, "mr", "sort", store.url + name, store.url + "out", check=False)
        assert job.status != 0 and f"/{name}" in job.stderr and len(job.stderr.splitlines()) == 1
    assert store.names() == []


@full
def test_an_input_that_is_replaced_by_one_as_long_fails_the_job(ryarn, store):
    store.put({"in": b"old\n"})
    replacement = [{"in": b"new\n"}]

    def replace_once_planned(call):
        if ".ryarn-staging" in call and replacement:
            store.put(replacement.pop())

    store.proxy.before = replace_once_planned
    job = store.run(ryarn, "mr", "sort", store.url + "in", store.url + "out", check=False)
    assert job.status != 0 and "changed after the job was submitted" in job.stderr
    assert store.names() == ["in"]


@full
def test_a_streaming_job_has_its_script_input_and_output_there(ryarn, store):
    script = (
        b'#!/bin/sh\nsed "s|^|$(cat label) $mapreduce_map_input_file |"\nenv | grep made-up\ntrue\n'
    )
    store.put({"in/a": b"1\n", "in/b": b"2\n", "tag.sh": script, "label": b"from"})
    side_files = "-files", f"{store.url}tag.sh,{store.url}label"
    job = "-mapper", "sh tag.sh", "-input", store.url + "in", "-output", store.url + "out"
    store.run(ryarn, "mr", "streaming", *side_files, *job)
    url = store.url.replace("hdfs://", "hdfs://peer")
    expected = f"from {url}in/a 1\t\nfrom {url}in/b 2\t\n"
    assert store.files("out") == {"_SUCCESS": b"", "part-00000": expected.encode()}


@full
def test_a_rust_job_gives_what_it_gives_on_local_files(ryarn, store, tmp_path):
    data = CHECKOUT / "examples/data"
    program = ryarn.executable.parent / "examples/join"
    store.put({file.name: file.read_bytes() for file in data.iterdir()})
    for place in store.url, f"{data}/":
        output = store.url + "out" if place == store.url else tmp_path / "out"
        tables = [f"{place}{table}.tsv" for table in ("customers", "orders", "countries")]
        store.run(ryarn, "mr", "exec", program, *tables, output)
    assert store.files("out") == {
        file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()
    }
