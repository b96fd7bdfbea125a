"""Real text from Debian's packages, for counting words.

DuckDB reads lines through its CSV reader, which needs valid UTF-8, one kind of line end and a
separator that never occurs. So invalid bytes become U+FFFD, CR becomes LF, and the bytes 0 and 1
are dropped. Every contestant gets the same cleaned file.
"""

import gzip
import itertools
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import process
from harness.cache import cached, scratch

SOURCE_SUFFIXES = (".c", ".h", ".rst")


def linux_source(size: int) -> Path:
    """The first `size` bytes of the kernel's sources and documentation, in archive order."""
    archive = _packaged_file("linux-source-6.1", "usr/src/linux-source-6.1.tar.xz")

    def texts() -> Iterator[bytes]:
        while True:
            with tarfile.open(archive, "r:xz") as tar:
                for member in tar:
                    wanted = member.isfile() and member.name.endswith(SOURCE_SUFFIXES)
                    if wanted and (file := tar.extractfile(member)):
                        yield _cleaned(file.read())

    return cached(f"data/linux-{size}.txt", lambda path: _write(texts(), size, path))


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
