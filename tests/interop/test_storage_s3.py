"""What is particular to S3: faulty connections, the commit's requests, and credentials."""

import random
import re
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from harness.peers.minio import ACCESS_KEY, SECRET_KEY
from proxies import Fault
from stores import containers
from test_storage_jobs import lines

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "fault",
    [Fault.THROTTLE, Fault.DROP_REQUEST, Fault.DROP_ANSWER, Fault.CUT_ANSWER],
    ids=lambda fault: fault.name.lower(),
)
def test_each_request_may_fail_once(ryarn, bucket, fault):
    data = lines(120_000)
    bucket.put({"in/a": b"".join(data)})
    seen = Counter()

    def every_other_time(call):
        seen[call] += 1
        return fault if seen[call] % 2 else None

    bucket.proxy.before = every_other_time
    options = "--reducers", "1", "-Dmapreduce.map.maxattempts=1", "-Dmapreduce.reduce.maxattempts=1"
    bucket.run(ryarn, "mr", "sort", *options, bucket.url + "in", bucket.url + "out")
    assert bucket.files("out") == {"_SUCCESS": b"", "part-r-00000": b"".join(sorted(data))}
    assert (bucket.names(), bucket.unfinished_parts()) == (["in", "out"], 0)


def test_a_job_outlasts_a_mix_of_faults_and_long_throttling(ryarn, bucket):
    data = lines(20_000)
    bucket.put({"in/a": b"".join(data)})
    numbers, refusals = random.Random(1), [Fault.THROTTLE] * 12
    faults = [Fault.THROTTLE, Fault.DROP_REQUEST, Fault.DROP_ANSWER, Fault.CUT_ANSWER, *[None] * 16]

    def choose(call):
        return refusals.pop() if "_COMMITTING" in call and refusals else numbers.choice(faults)

    bucket.proxy.before = choose
    bucket.run(ryarn, "mr", "sort", "--reducers", "4", bucket.url + "in", bucket.url + "out")
    assert b"".join(bucket.files("out").values()) == b"".join(sorted(data)) and not refusals


def test_nothing_is_copied_and_nothing_shows_before_the_claim(ryarn, bucket):
    bucket.put({"in": b"a\nb\n"})
    shown, parts = [], []

    def look_before_the_decision(call):
        if call.startswith("PUT") and "prepared" in call:
            shown.extend(bucket.files("out"))
            parts.append(bucket.unfinished_parts())

    bucket.proxy.before = look_before_the_decision
    url = bucket.url.replace("s3:", "s3a:")
    bucket.run(ryarn, "mr", "sort", "--reducers", "1", url + "in", url + "out")
    changes = [
        call for call in bucket.proxy.calls if call.startswith(("PUT", "POST")) and "/out/" in call
    ]
    steps = [(call.split()[0], call.rsplit("/out/")[1].split("=")[0]) for call in changes]
    assert (shown, parts) == ([], [1])
    assert steps == [
        ("POST", "part-r-00000?uploads"),
        ("PUT", "part-r-00000?partNumber"),
        ("PUT", "_COMMITTING if-none-match"),
        ("POST", "part-r-00000?uploadId"),
        ("PUT", "_SUCCESS"),
    ]


def test_a_server_that_ignores_conditions_is_refused(ryarn, bucket):
    bucket.put({"in": b"a\n"})
    bucket.proxy.before = lambda call: Fault.PRETEND_SUCCESS if "if-none-match" in call else None
    job = bucket.run(ryarn, "mr", "sort", bucket.url + "in", bucket.url + "out", check=False)
    assert job.status != 0 and "If-None-Match" in job.stderr
    assert bucket.names() == ["in"]


def test_a_half_committed_output_is_no_input(ryarn, bucket):
    bucket.put({"in/part-r-00000": b"a\n", "in/_COMMITTING": b"another job"})
    job = bucket.run(ryarn, "mr", "sort", bucket.url + "in", bucket.url + "out", check=False)
    assert job.status != 0 and "still committing" in job.stderr


def test_a_commit_that_has_lost_an_upload_is_taken_back(ryarn, bucket):
    bucket.put({"in": b"".join(lines(100))})
    once = threading.Lock()

    def expire_an_upload(call):
        if call.startswith("PUT") and "verdict" in call and once.acquire(blocking=False):
            bucket.minio.expire_newest_upload()

    bucket.proxy.before = expire_an_upload
    job = bucket.run(
        ryarn, "mr", "sort", "--reducers=3", bucket.url + "in", bucket.url + "out", check=False
    )
    assert job.status != 0 and "NoSuchUpload" in job.stderr
    assert (bucket.names(), bucket.unfinished_parts()) == (["in"], 0)


@pytest.mark.parametrize("winner", ["master", "clean-up"])
def test_a_master_that_meets_the_clean_up_agrees_with_it(ryarn, bucket, winner):
    bucket.put({"in": b"b\na\n"})
    once = threading.Lock()

    def begin_to_clean_up(call):
        if call.startswith("PUT") and "verdict" in call and once.acquire(blocking=False):
            staging = call.split("/")[2]
            bucket.minio.mc("rm", f"s3/{bucket.name}/{staging}/uploads/.open")
            if winner == "clean-up":
                bucket.put({f"{staging}/verdict": b"abort"})

    bucket.proxy.before = begin_to_clean_up
    command = "mr", "sort", "--reducers=1", bucket.url + "in", bucket.url + "out"
    job = bucket.run(ryarn, *command, check=False)
    whole = {"_SUCCESS": b"", "part-r-00000": b"a\nb\n"}
    expected = (True, whole) if winner == "master" else (False, {})
    assert (job.status == 0, bucket.files("out")) == expected
    assert set(bucket.names()) <= {"in", "out"} and bucket.unfinished_parts() == 0


def test_wrong_keys_and_buckets_are_named(ryarn, bucket):
    def refusal(url):
        job = bucket.run(ryarn, "mr", "sort", url + "in", url + "out", check=False)
        assert job.status != 0 and ACCESS_KEY not in job.stderr
        return job.stderr

    assert "NoSuchBucket" in refusal("s3://no-such-bucket/")
    bucket.env["AWS_SECRET_ACCESS_KEY"] = "another-made-up-key"
    assert "SignatureDoesNotMatch" in refusal(bucket.url)


def test_a_public_bucket_needs_no_keys(ryarn, bucket, tmp_path):
    bucket.put({"in/a": b"b\na\n"})
    bucket.minio.mc("anonymous", "set", "download", f"s3/{bucket.name}")
    # Keys that would be refused, so that none are looked for elsewhere.
    bucket.env["AWS_SECRET_ACCESS_KEY"] = "another-made-up-key"
    anonymous = "-Dfs.s3a.aws.credentials.provider=AnonymousAWSCredentialsProvider"
    bucket.run(ryarn, "mr", "sort", anonymous, bucket.url + "in", tmp_path / "out")
    assert (tmp_path / "out/part-r-00000").read_text() == "a\nb\n"


@pytest.mark.parametrize("origin", ["environment", "setting", "profile"])
def test_keys_reach_tasks_only_as_a_secret_file(cluster, bucket, tmp_path, origin):
    bucket.put({"in": b"b\na\n"})
    options = []
    if origin != "environment":
        del bucket.env["AWS_ACCESS_KEY_ID"], bucket.env["AWS_SECRET_ACCESS_KEY"]
    if origin == "setting":
        options = [f"-Dfs.s3a.access.key={ACCESS_KEY}", f"-Dfs.s3a.secret.key={SECRET_KEY}"]
    if origin == "profile":
        keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
        (tmp_path / "credentials").write_text(f"[work]\n{keys}")
        bucket.env |= {
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
            "AWS_PROFILE": "work",
        }

    def has_keys(content):
        return ACCESS_KEY.encode() in content or SECRET_KEY.encode() in content

    holders, seen = [], []

    def search_while_a_task_runs(call):
        if "partNumber" in call:
            for pid in containers(cluster, "mr-worker") + containers(cluster, "mr-master"):
                seen.extend(
                    Path(f"/proc/{pid}/{name}").read_bytes() for name in ("environ", "cmdline")
                )
            for file in cluster.config.parent.rglob("*"):
                with suppress(OSError):
                    if file.is_file() and has_keys(file.read_bytes()):
                        holders.append(
                            (file.relative_to(cluster.config.parent), file.stat().st_mode & 0o077)
                        )

    bucket.proxy.before = search_while_a_task_runs
    job = bucket.run(cluster, "mr", "sort", *options, bucket.url + "in", bucket.url + "out")
    application = re.search(r"application_\w+", job.stderr)[0]
    commands = [("logs", application), ("app", "status", application, "--json"), ("app", "list")]
    shown = [job, *(bucket.run(cluster, *command) for command in commands)]
    assert seen and not any(
        map(has_keys, seen + [(it.stdout + it.stderr).encode() for it in shown])
    )
    # The ResourceManager's store keeps a running application's launches, for its next master.
    elsewhere = [file for file, _ in holders if file.parts[-2:] != (".secrets", "storage")]
    assert len(elsewhere) < len(holders) and all("store" in file.parts for file in elsewhere), (
        holders
    )
    assert all(mode == 0 for file, mode in holders if file not in elsewhere)
