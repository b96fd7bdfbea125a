"""The seeded input, scripts and archives of the Streaming cases.

Hadoop lists a local folder in no fixed order, so the files of one folder differ in length.
"""

import bz2
import gzip
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from random import Random

from streaming_hadoop import Driver

WORDS = "the of and to in é naïve Zoo 東京 😀 a-rather-long-word-that-fills-two-vector-registers"

SCRIPTS = {
    "words.py": """#!/usr/bin/env python3
import sys
for line in sys.stdin.buffer:
    for word in line.split():
        sys.stdout.buffer.write(word + b"\\t1\\n")
""",
    "sum.py": """#!/usr/bin/env python3
import itertools, sys
pairs = (line.split(b"\\t") for line in sys.stdin.buffer)
for key, group in itertools.groupby(pairs, lambda pair: pair[0]):
    sys.stdout.buffer.write(b"%s\\t%d\\n" % (key, sum(int(pair[1]) for pair in group)))
""",
    "report.sh": """echo 'reporter:counter:Own group,Lines,2' >&2
echo 'reporter:counter: Own group,Below zero,-5 ' >&2
echo 'reporter:counter:Own group,Too,many,1' >&2
echo 'reporter:counter:Own group,No number,x' >&2
echo ' reporter:counter:Own group,Indented,1' >&2
echo 'reporter:status:busy' >&2
printf 'say:counter:Own group,Said,7' >&2
exec wc -l
""",
    "variables.sh": """#!/bin/sh
cat >/dev/null
for name; do echo "$mapreduce_task_partition $name=$(printenv "$name" || echo unset)"; done
""",
}

# Key class, value class, type of compression, codec and number of records.
SEQUENCE_FILES = {
    "plain": "Text Text NONE default 9000",
    "records": "Text Text RECORD default 9000",
    "blocks": "Text Text BLOCK default 30000",
    "long-keys": "Long Text BLOCK default 300",
    "map-files/part-0/data": "Text Text BLOCK default 30",
    "map-files/part-0/index": "Text Long BLOCK default 2",
    "kinds/gzip": "Int Double RECORD gzip 200",
    "kinds/bzip2": "VLong Float BLOCK bzip2 300",
    "kinds/bytes": "Bytes Null BLOCK default 50",
    "kinds/small": "Byte Boolean NONE default 20",
    "kinds/short": "Short VInt NONE default 60",
    "kinds/null": "Null Bytes RECORD default 9",
    "kinds/empty": "Text Long BLOCK gzip 0",
}


def write(folder: Path, hadoop: Driver) -> None:
    for name, content in _files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for kind in "zip", "gztar":
        shutil.make_archive(str(folder / "bundle"), kind, folder / "tree")
    for name, shape in SEQUENCE_FILES.items():
        hadoop.call("write", folder / "sequence" / name, *shape.split())


def _files() -> dict[str, str | bytes]:
    random = Random(1)

    def lines(count: int, line: Callable[[int], str]) -> str:
        return "".join(line(number) + "\n" for number in range(count))

    def word() -> str:
        return random.choice(WORDS.split()) + random.choice(["", str(random.randrange(40))])

    def prose(count: int) -> bytes:
        return lines(count, lambda _: " ".join(word() for _ in range(random.randrange(9)))).encode()

    def number(value: int) -> str:
        return random.choice([f"{value / 8}", f"{value / 8:09.4f}"])

    # No two lines share a number, so no order depends on how Hadoop breaks a tie.
    values = random.sample(range(-9000, 9000), 600)
    table = lines(600, lambda row: f"{word()}\t{number(values[row])}\t{row:04}\t{word()}")
    aggregates: dict[str, Callable[[], object]] = {
        "LongValueSum": lambda: random.randrange(-(10**12), 10**12),
        "longvaluemax": lambda: random.randrange(-99, 99),
        "LongValueMin": lambda: random.randrange(-99, 99),
        "DoubleValueSum": lambda: random.randrange(-(10**9), 10**9) / 64,
        "StringValueMax": lambda: random.choice([word(), "\uffee"]),
        "StringValueMin": word,
        "UniqValueCount": word,
        "ValueHistogram": lambda: word() + random.choice(["", "\t3"]),
    }
    return {
        **SCRIPTS,
        "prose": prose(700),
        "table": table,
        "dotted": table.replace(".", "").replace("\t", "."),
        "colons": table.replace("\t", "::"),
        "odd": b"\xef\xbb\xbfbom\r\ncrlf\tv\r\n\rcr\r\n\n\t\na\t\nb\tc\td\n\xff\xfe\t\0\n \nlast",
        "crlf": lines(300, lambda row: f"{row}\r"),
        "records": "|;".join(word() for _ in range(200)),
        "empty": "",
        "aggregates": "".join(
            f"{kind}:id:{random.randrange(6)}\t{value()}\n"
            for _ in range(150)
            for kind, value in aggregates.items()
        ),
        "packed/a.gz": gzip.compress(prose(50), mtime=0) + gzip.compress(prose(60), mtime=0),
        "packed/b.deflate": zlib.compress(prose(200)),
        "bzipped.bz2": bz2.compress(prose(70)) + bz2.compress(prose(20)),
        "tree/a.txt": prose(10),
        "tree/b.txt": prose(90),
        "tree/empty.txt": "",
        "tree/_hidden": "not input\n",
        "tree/.hidden": "not input\n",
        "tree/deeper/c.log": prose(30),
        "settings.xml": "<configuration><property><name>mapred.reduce.tasks</name><value>3</value>"
        "</property><property><name>from.file</name><value>yes</value></property></configuration>",
    }
