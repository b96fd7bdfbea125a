"""mrjob's own example jobs give the same with `-r hadoop` as on its inline runner."""

import json
import os
import re

import pytest

from harness import hadoop_home
from harness.peers import mrjob

full = pytest.mark.full

# Five steps, of which the first has `mapper_raw`.
CLASSIFIER = "mr_text_classifier", "--max-ngram-size=1", "--no-test-set"

# Setup commands and counters, which no example has.
OWN_JOB = """\
import os
from mrjob.job import MRJob

class Greet(MRJob):
    def mapper(self, _, line):
        self.increment_counter("seen", "lines")
        with open("made-in-setup") as made:
            yield os.environ["GREETING"], made.read()

    def reducer(self, greeting, texts):
        yield greeting, sorted(set(texts))

Greet.run()
"""


@pytest.fixture(params=["embedded", pytest.param("two nodes", marks=full)])
def home(request, ryarn, tmp_path):
    folder = tmp_path / "Ann's home"
    if request.param == "embedded":
        yield hadoop_home.write(ryarn, folder)
    else:
        with ryarn.cluster(nodes=2) as client:
            yield hadoop_home.write(client, folder)


def poems(count):
    return sorted(mrjob.example("docs-to-classify").iterdir())[-count:]


def records(job):
    """As on Hadoop, a key without a value has a tab after it. JSON objects have no order."""

    def tidy(field):
        if not field.startswith("{"):
            return field
        rounded = json.loads(field, parse_float=lambda text: round(float(text), 9))
        return json.dumps(rounded, sort_keys=True)

    lines = (line.removesuffix("\t") for line in job.stdout.splitlines())
    return sorted([tidy(field) for field in line.split("\t")] for line in lines)


def assert_same_as_inline(home, name, *args, reference="inline"):
    job = mrjob.example(f"{name}.py")
    ours = mrjob.run(job, "-r", "hadoop", *args, env=home.env)
    theirs = mrjob.run(job, "-r", reference, *args, env=os.environ)
    assert theirs.stdout
    assert records(ours) == records(theirs)
    assert "Map input records=" in ours.stderr
    # mrjob has removed all that it made, and ryarn has left nothing in its way.
    assert home.run("hadoop", "fs", "-ls", "tmp/mrjob").stdout == ""


def test_two_steps_with_sorted_values(home):
    assert_same_as_inline(home, "mr_next_word_stats", "-Dmapreduce.job.reduces=2", *poems(1))


@full
@pytest.mark.parametrize(
    "name", ["mr_word_freq_count", "mr_most_used_word", "mr_wc", "mr_count_lines_right"]
)
def test_example(home, name):
    assert_same_as_inline(home, name, *poems(3))


@full
def test_mapper_raw(home):
    assert_same_as_inline(home, *CLASSIFIER, *poems(3))


@full
@pytest.mark.parametrize("words", ["mr_grep -e the", "mr_words_containing_u_freq_count"])
def test_commands_as_steps(home, words):
    """The inline runner cannot run commands."""
    assert_same_as_inline(home, *words.split(), *poems(1), reference="local")


@full
def test_each_map_knows_its_file(home):
    job = mrjob.example("mr_count_lines_by_file.py")
    lines = mrjob.run(job, "-r", "hadoop", *poems(2), env=home.env).stdout.splitlines()
    counts = [f'{poem.name}"\t{len(poem.read_bytes().splitlines())}' for poem in poems(2)]
    assert [line.rpartition("/")[2] for line in lines] == counts


@full
def test_setup_commands_counters_and_a_kept_output(home, tmp_path):
    job, source = tmp_path / "greet.py", tmp_path / "in"
    job.write_text(OWN_JOB)
    source.write_text("a\nb\nc\n")
    home.run("hadoop", "fs", "-put", source, "/in")
    setup = ["--setup", "export GREETING='hello there'", "--setup", "printf made > made-in-setup"]
    args = ["-r", "hadoop", *setup, "--output-dir", "hdfs:///out", "hdfs:///in"]
    assert re.search(r"\tseen\n\t\tlines=3\n", mrjob.run(job, *args, env=home.env).stderr)
    assert home.run("hadoop", "fs", "-cat", "/out/part-*").stdout == '"hello there"\t["made"]\n'


@full
def test_a_traceback_is_the_probable_cause(home, tmp_path):
    env = {**home.env, "TMPDIR": str(tmp_path)}
    failed = mrjob.run(mrjob.example("mr_boom.py"), "-r", "hadoop", *poems(1), env=env, check=False)
    cause = failed.stderr.partition("Probable cause of failure:")[2]
    assert failed.status == 1
    assert "Traceback" in cause and "Exception: BOOM" in cause


@full
def test_on_a_real_hdfs(ryarn, hdfs, tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(hdfs.home))
    with ryarn.cluster(nodes=2) as client:
        home = hadoop_home.write(client, tmp_path / "home")
        assert_same_as_inline(home, *CLASSIFIER, *poems(2))
    assert not (home.folder / "data").exists()
    assert b"/tmp/mrjob" in hdfs.fs("-ls", "-R", "/user")
