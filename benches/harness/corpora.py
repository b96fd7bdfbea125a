"""Real text from Debian's packages, for counting words.

DuckDB reads lines through its CSV reader, which needs valid UTF-8, one kind of line end and a
separator that never occurs. So invalid bytes become U+FFFD, CR becomes LF, and the bytes 0 and 1
are dropped. Every contestant gets the same cleaned file.
"""

import codecs
import gzip
import itertools
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import process
from harness.cache import cached, scratch

SOURCE_SUFFIXES = (".c", ".h", ".rst")
# A few more than there are.
LINUX_FILES = 80_000


def linux_source(size: int) -> Path:
    """The first `size` bytes of the kernel's sources and documentation, in archive order."""

    def texts() -> Iterator[bytes]:
        while True:
            yield from (text for name, text in _linux_files() if name.endswith(SOURCE_SUFFIXES))

    return cached(f"data/linux-{size}.txt", lambda path: _write(texts(), size, path))


def linux_tree(share: float) -> Path:
    """That share of the kernel's 78,000 files, in their folders, with no hidden name."""

    def make(root: Path) -> None:
        for name, text in itertools.islice(_linux_files(), round(LINUX_FILES * share)):
            path = root / re.sub(r"/(?=[._])", "/x", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.removeprefix(codecs.BOM_UTF8))

    return cached(f"data/linux-tree-{share:g}", make)


def compressed(source: Path) -> Path:
    """As one gzip member, which cannot be split."""

    def make(path: Path) -> None:
        with source.open("rb") as plain, gzip.open(path, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)

    return cached(f"data/{source.name}.gz", make)


def _linux_files() -> Iterator[tuple[str, bytes]]:
    archive = _packaged_file("linux-source-6.1", "usr/src/linux-source-6.1.tar.xz")
    with tarfile.open(archive, "r:xz") as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, _cleaned(file.read())


def prose(size: int) -> Path:
    """The Collaborative International Dictionary of English (40 MB), repeated to `size` bytes."""
    archive = _packaged_file("dict-gcide", "usr/share/dictd/gcide.dict.dz")

    def make(path: Path) -> None:
        _write(itertools.repeat(_cleaned(gzip.decompress(archive.read_bytes()))), size, path)

    return cached(f"data/gcide-{size}.txt", make)


def _packaged_file(package: str, member: str) -> Path:
    def make(path: Path) -> None:
        with scratch() as folder:
            process.run(["apt-get", "download", package], cwd=folder)
            process.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder / "root"])
            (folder / "root" / member).rename(path)

    return cached(f"debian/{Path(member).name}", make)


def _cleaned(text: bytes) -> bytes:
    valid = text.decode(errors="replace").encode()
    return valid.translate(bytes.maketrans(b"\r", b"\n"), delete=b"\0\1")


def _write(texts: Iterable[bytes], size: int, path: Path) -> None:
    """Writes `texts` up to the last line end within `size` bytes."""
    with path.open("wb") as file:
        for text in texts:
            room = size - file.tell()
            if len(text) > room:
                file.write(text[: text.rfind(b"\n", 0, room) + 1])
                return
            file.write(text)
