"""Small seeded inputs that hold what implementations tend to differ on."""

import bz2
import codecs
import gzip
import itertools
import random
from collections.abc import Callable
from pathlib import Path

import xxhash

from harness.cache import cached

LINES = 20_000
WORDS = 3_000
# Vertical tab and the Unicode spaces and line separators belong to words. In UTF-16 order, unlike
# byte order, the emoji would come before the full-width letter.
LETTERS = "abcdefghijABC0123\"'\\,;#\v\x7f\x85\xa0éß\u2028\u3000語\uff21\U0001f600"
SEPARATORS = [" "] * 8 + ["  ", "\t", "\f", " \t "]


def one_line() -> Path:
    return _file("one-line.txt", b"to be or not to be\n")


def text() -> Path:
    """Valid UTF-8 with LF line ends, some empty lines, and no terminator after the last."""
    return _file("text.txt", _text())


def raw_bytes() -> Path:
    """Short lines of any byte but CR."""
    rng = random.Random(0)
    lines = (rng.randbytes(rng.randrange(12)).replace(b"\r", b"") for _ in range(LINES))
    return _file("bytes.txt", b"\n".join(lines))


def crlf() -> Path:
    return _file("crlf.txt", _text().replace(b"\n", b"\r\n"))


def lone_cr() -> Path:
    return _file("cr.txt", _text().replace(b"\n", b"\r"))


def mixed_line_ends() -> Path:
    rng = random.Random(0)
    ended = (line + rng.choice([b"\n", b"\r", b"\r\n"]) for line in _text().split(b"\n"))
    return _file("mixed.txt", b"".join(ended))


def bom() -> Path:
    """Only the first of these marks is dropped."""
    return _file("bom.txt", (codecs.BOM_UTF8 + b"marked line\n" + _text() + b"\n") * 2)


def gzip_members() -> Path:
    return _file("text.gz", _two_members(lambda data: gzip.compress(data, mtime=0)))


def bzip2_streams() -> Path:
    return _file("text.bz2", _two_members(bz2.compress))


def _two_members(compress: Callable[[bytes], bytes]) -> bytes:
    data = _text()
    middle = len(data) // 2
    return compress(data[:middle]) + compress(data[middle:])


def _text() -> bytes:
    rng = random.Random(0)
    words = ["".join(rng.choices(LETTERS, k=rng.randint(1, 12))) for _ in range(WORDS)]
    words += ["NULL", "\\N", "long" * 5000]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def line() -> str:
        chosen = rng.choices(words, cum_weights=weights, k=rng.randrange(10))
        return "".join(rng.choice(SEPARATORS) + word for word in chosen).removeprefix(" ")

    return "\n".join([*(line() for _ in range(LINES)), " ".join(words)]).encode()


def _file(name: str, content: bytes) -> Path:
    folder = f"samples/{xxhash.xxh32_hexdigest(content)}"
    return cached(f"{folder}/{name}", lambda path: path.write_bytes(content))
