"""Streaming command lines, less `-output`, as a shell would read them. `@` is the data's folder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    flags: str
    status: int = 0


LIB = "org.apache.hadoop.mapred.lib"
CODEC = "org.apache.hadoop.io.compress"
CAT = "-mapper cat -reducer cat"
WORDS = "-mapper words.py -reducer sum.py"
SHIP = "-files @/words.py,@/sum.py"
COMPARATOR = f"-D mapreduce.job.output.key.comparator.class={LIB}.KeyFieldBasedComparator"
PARTITIONER = f"-partitioner {LIB}.KeyFieldBasedPartitioner"
COMPRESS = "-D mapreduce.output.fileoutputformat.compress=true"
TO_SEQUENCE = "-outputformat org.apache.hadoop.mapred.SequenceFileOutputFormat"
AS_TEXT = "-inputformat SequenceFileAsTextInputFormat"
TASK_VARIABLES = (
    "mapreduce_map_input_file map_input_file mapreduce_map_input_start map_input_length"
    " mapred_task_partition mapreduce_task_ismap mapred_task_is_map mapreduce_job_reduces"
    " mapreduce_job_maps mapreduce_job_name mapreduce_input_fileinputformat_inputdir"
    " mapreduce_job_user_name mapreduce_task_timeout HADOOP_ROOT_LOGGER"
)


def _sorted_by(options: str, source: str = "table", fields: int = 4) -> Case:
    return Case(
        f"{COMPARATOR} -D mapreduce.partition.keycomparator.options='{options}'"
        f" -D stream.num.map.output.key.fields={fields} -input @/{source} {CAT} -numReduceTasks 2"
    )


def _partitioned_by(setting: str, source: str = "table") -> Case:
    return Case(
        f"-D stream.num.map.output.key.fields=4 -D {setting} -input @/{source} {CAT}"
        f" {PARTITIONER} -numReduceTasks 5"
    )


def _variables(settings: str, names: str, flags: str = "") -> Case:
    command = f"'variables.sh {names}'"
    return Case(f"-files @/variables.sh {settings} -input @/prose -mapper {command} {flags}")


QUICK = {
    "word-count": Case(f"{SHIP} -input @/prose {WORDS} -combiner sum.py -numReduceTasks 3"),
    "secondary-sort": Case(
        f"{COMPARATOR} -D mapred.text.key.comparator.options='-k1,1 -k2,2nr'"
        " -D mapred.text.key.partitioner.options=-k1,1 -D stream.num.map.output.key.fields=2"
        f" -D mapred.reduce.tasks=3 -input @/table {CAT} {PARTITIONER}"
    ),
    "sequence-blocks-in-and-out": Case(
        f"{COMPRESS} -D mapred.output.compression.type=BLOCK -D mapreduce.job.maps=3"
        f" -input @/sequence/blocks {AS_TEXT} -mapper cat -reducer NONE {TO_SEQUENCE}"
    ),
}

CASES = QUICK | {
    # Lines, keys and values.
    "one-reducer-by-default": Case(f"-input @/prose {CAT}"),
    "hash-partitions": Case(f"-input @/prose {CAT} -numReduceTasks 7"),
    "odd-lines-map-only": Case("-input @/odd -mapper cat -numReduceTasks 0"),
    "odd-lines-as-reducers-see-them": Case(
        "-D stream.num.map.output.key.fields=2 -input @/odd -mapper cat -reducer 'od -c'"
        " -numReduceTasks 3"
    ),
    "odd-lines-from-a-script": Case(
        r"""-input @/empty -mapper "printf 'a\rb\r\n\nc\td\te\nf'" -reducer NONE"""
    ),
    "no-reducer": Case("-input @/prose -mapper 'cut -c1-20' -numReduceTasks 2"),
    "no-mapper": Case("-input @/prose -numReduceTasks 3"),
    "identity-classes": Case(
        "-D mapreduce.job.output.key.class=org.apache.hadoop.io.Text"
        " -D mapreduce.input.keyvaluelinerecordreader.key.value.separator=,"
        " -input @/dotted -inputformat KeyValueTextInputFormat"
        f" -mapper {LIB}.IdentityMapper -reducer {LIB}.IdentityReducer -numReduceTasks 2"
    ),
    "offsets-shown": Case(
        "-D stream.map.input.ignoreKey=false -D stream.map.input.field.separator=:"
        " -input @/odd -mapper cat -reducer NONE"
    ),
    "separators": Case(
        "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=3"
        " -D stream.reduce.input.field.separator='<>' -D stream.reduce.output.field.separator=."
        " -D stream.num.reduce.output.key.fields=2 -D mapred.textoutputformat.separator=' = '"
        f" -input @/dotted {CAT} -numReduceTasks 3"
    ),
    "long-separator": Case(
        "-D stream.map.output.field.separator=:: -D stream.num.map.output.key.fields=2"
        f" -input @/colons {CAT} -numReduceTasks 3"
    ),
    "empty-separator": Case(f"-D mapreduce.output.textoutputformat.separator= -input @/crlf {CAT}"),
    "keys-only": Case(f"-input @/table -io keyonlytext {CAT} -numReduceTasks 2"),
    "keys-only-in-reducers": Case(
        "-D stream.reduce.input=keyonlytext -D stream.reduce.output=KeyOnlyText"
        " -input @/table -mapper cat -reducer 'uniq -c'"
    ),
    "keys-only-from-mappers": Case(f"-D stream.map.output=keyonlytext -input @/table {CAT}"),
    # Commands.
    "quotes": Case(
        r"""-input @/empty -mapper "printf %s\\n a\"b c\"d --x='1 2' '' * \$HOME |" -reducer cat"""
    ),
    "quoted-whole": Case("""-input @/prose -mapper '"wc -w"' -reducer NONE"""),
    "shell-pipeline": Case(
        """-input @/prose -mapper "sh -c 'tr -s \\" \\" \\"\\n\\" | grep -v the'" """
        "-reducer 'uniq -c'"
    ),
    "reducers-without-input": Case(
        "-files @/report.sh -input @/prose -mapper 'sed -n $=' -reducer report.sh -numReduceTasks 5"
    ),
    "counters": Case("-files @/report.sh -input @/prose -mapper report.sh -reducer report.sh"),
    "reporter-prefix": Case(
        "-files @/report.sh -D stream.stderr.reporter.prefix=say: -input @/prose -mapper report.sh"
    ),
    "failure-forgiven": Case(
        "-D stream.non.zero.exit.is.failure=false -input @/prose -mapper 'grep absent'"
    ),
    "failure": Case("-input @/prose -mapper 'grep absent'", status=1),
    "missing-input": Case(f"-input @/absent {CAT}", status=5),
    "empty-glob": Case(f"-input '@/tree/*.csv' {CAT}", status=5),
    "missing-side-file": Case(f"-files @/absent -input @/prose {CAT}", status=1),
    "missing-class": Case(f"-input @/prose {CAT} -partitioner com.example.Absent", status=1),
    "stray-word": Case("-input @/prose -mapper python3 words.py", status=1),
    # Environment and side files.
    "task-variables": _variables("-D mapred.job.name=Named", TASK_VARIABLES, "-reducer NONE"),
    "own-variables": _variables(
        "-conf @/settings.xml -D my.key-1='a b=c' -D nested='${my.key-1}/${mapred.reduce.tasks}'",
        "from_file my_key_1 nested A EMPTY",
        "-cmdenv A=x=y -cmdenv EMPTY=",
    ),
    "truncated-variables": _variables(
        "-D stream.jobconf.truncate.limit=5 -D long.one=123456789", "long_one"
    ),
    "reducer-variables": Case(
        "-files @/variables.sh -input @/prose -mapper cat -numReduceTasks 2"
        " -reducer 'variables.sh mapreduce_task_ismap mapred_task_partition map_input_file'"
    ),
    "deprecated-flags": Case(
        "-input @/prose -file @/words.py -cacheFile 'file://@/sum.py#add' -mapper ./words.py"
        " -reducer 'python3 add' -jobconf mapred.reduce.tasks=2"
    ),
    "archives": Case(
        "-archives '@/bundle.zip#z,@/bundle.tar.gz' -files '@/tree#folder' -input @/empty"
        " -mapper 'cat z/a.txt bundle.tar.gz/deeper/c.log folder/_hidden folder/deeper/c.log'"
    ),
    # Partitioner and comparator.
    "partition-by-field": _partitioned_by("mapreduce.partition.keypartitioner.options=-k4,4"),
    "partition-by-bytes": _partitioned_by(
        "mapreduce.partition.keypartitioner.options='-k1.2,1.3 -k 3.4 -k9'"
    ),
    "partition-by-count": _partitioned_by("num.key.fields.for.partition=2"),
    "partition-without-options": _partitioned_by("unused=1"),
    "partition-odd-keys": _partitioned_by("mapred.text.key.partitioner.options=-k1,2", "odd"),
    "partition-at-dots": Case(
        "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=3"
        " -D map.output.key.field.separator=. -D mapred.text.key.partitioner.options=-k1,2"
        f" -input @/dotted -mapper cat {PARTITIONER} -numReduceTasks 12"
    ),
    "sort-numbers": _sorted_by("-k2,2n"),
    "sort-text-reversed": _sorted_by("-k4,4r -k1,1 -k3,3r"),
    "sort-by-bytes": _sorted_by("-k3.4,3.4nr -k1.1,1.2 -k3"),
    "sort-global-letters": _sorted_by("-nr -k1,1r -k2,2"),
    "sort-whole-key-reversed": _sorted_by("-r", "prose"),
    "sort-whole-key-as-number": _sorted_by("-n", "crlf", fields=1),
    # Aggregates.
    "aggregate": Case("-input @/aggregates -mapper cat -reducer aggregate -numReduceTasks 3"),
    "aggregate-without-type": Case("-input @/table -mapper cat -reducer Aggregate", status=1),
    # Input.
    "many-splits": Case("-D mapreduce.job.maps=13 -input @/crlf -mapper cat -reducer NONE"),
    "least-split-size": Case(
        "-D mapred.map.tasks=50 -D mapred.min.split.size=5000 -D mapred.max.split.size=10"
        " -input @/prose -mapper 'wc -l' -reducer NONE"
    ),
    "globs-and-lists": Case(
        "-input '@/tree/{a,empty}.txt,@/tree/*/*.log' @/odd -input @/odd -mapper 'wc -c'"
        " -reducer NONE"
    ),
    "subfolders": Case(
        "-D mapred.input.dir.recursive=true -input @/tree -mapper cat -reducer NONE"
    ),
    "subfolders-ignored": Case(
        "-D mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs=true"
        " -input @/tree -mapper cat -reducer NONE"
    ),
    "compressed-input": Case("-input @/packed -mapper cat -reducer NONE"),
    "bzip2-input": Case(f"-input @/bzipped.bz2 {CAT}"),
    "record-delimiter": Case(
        "-D 'textinputformat.record.delimiter=|;' -input @/records -mapper cat -reducer NONE"
    ),
    "long-lines-skipped": Case(f"-D mapred.linerecordreader.maxlength=12 -input @/prose {CAT}"),
    "key-value-input": Case(
        "-D key.value.separator.in.input.line=. -input @/dotted @/odd -mapper cat -reducer NONE"
        " -inputformat org.apache.hadoop.mapred.KeyValueTextInputFormat"
    ),
    "line-per-map": Case(
        f"-input @/tree/deeper -inputformat {LIB}.NLineInputFormat -mapper cat -reducer NONE"
    ),
    "lines-per-map": Case(
        "-D mapreduce.input.lineinputformat.linespermap=70 -input @/crlf @/empty @/odd"
        f" -inputformat {LIB}.NLineInputFormat -mapper cat -reducer NONE"
    ),
    # Output.
    "deflate-output": Case(f"{COMPRESS} -input @/prose {CAT} -numReduceTasks 2"),
    "gzip-output": Case(
        f"-D mapred.output.compress=true -D mapred.output.compression.codec={CODEC}.GzipCodec"
        " -input @/tree/*.txt -mapper cat -reducer NONE"
    ),
    "bzip2-output": Case(
        f"{COMPRESS} -D mapreduce.output.fileoutputformat.compress.codec={CODEC}.BZip2Codec"
        f" -D mapreduce.map.output.compress=true -input @/prose {CAT}"
    ),
    "lazy-output": Case("-input @/prose -mapper 'sed -n $=' -numReduceTasks 6 -lazyOutput"),
    # SequenceFiles.
    "sequence-plain-in-and-out": Case(
        f"-D mapreduce.job.maps=4 -input @/sequence/plain {AS_TEXT} -mapper cat -reducer NONE"
        f" {TO_SEQUENCE}"
    ),
    "sequence-records-in-and-out": Case(
        f"{COMPRESS} -D mapreduce.job.maps=9 -input @/sequence/records -mapper cat -reducer NONE"
        f" -inputformat SequenceFileInputFormat {TO_SEQUENCE}"
    ),
    "sequence-classes-as-text": Case(
        f"-input @/sequence/kinds {AS_TEXT} -mapper cat -reducer NONE"
    ),
    "sequence-classes-raw": Case(
        "-input @/sequence/kinds -inputformat SequenceFileInputFormat -mapper cat -reducer NONE"
    ),
    "map-files": Case(f"-input @/sequence/map-files {AS_TEXT} {CAT}"),
    "sequence-long-keys": Case(
        "-input @/sequence/long-keys -inputformat SequenceFileInputFormat -numReduceTasks 3"
        f" {TO_SEQUENCE}"
    ),
    "sequence-gzip-keys-only": Case(
        f"{COMPRESS} -D mapred.output.compression.codec={CODEC}.GzipCodec"
        f" -D stream.reduce.output=keyonlytext -input @/prose {CAT} {TO_SEQUENCE}"
    ),
    "sequence-bzip2-blocks": Case(
        f"{COMPRESS} -D mapred.output.compression.codec={CODEC}.BZip2Codec"
        " -D mapreduce.output.fileoutputformat.compress.type=BLOCK"
        " -D stream.reduce.output=keyonlytext"
        f" -input @/odd -mapper 'wc -l' -reducer cat -numReduceTasks 3 {TO_SEQUENCE}"
    ),
}
