"""Running commands and daemons."""

import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Argument = str | Path

COMMAND_SECONDS = 900
START_SECONDS = 180
STOP_SECONDS = 15


class Failure(Exception):
    """A case could not finish, or gave a wrong answer."""


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str


def run(
    argv: Sequence[Argument],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
) -> Finished:
    """Runs a command to its end. With `check`, any status but 0 is a `Failure`."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        ) as child,
    ):
        # `wait(timeout)` polls, which would add up to 50 ms to a timed command.
        watchdog = threading.Timer(COMMAND_SECONDS, child.kill)
        watchdog.start()
        try:
            status = child.wait()
        finally:
            watchdog.cancel()
            child.terminate()
        stdout.seek(0)
        stderr.seek(0)
        finished = Finished(status, stdout.read(), stderr.read())
    if check and status != 0:
        output = _tail(finished.stdout + finished.stderr)
        raise Failure(f"{shlex.join(map(str, argv))} ended with status {status}:\n{output}")
    return finished


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], bool], pause: float = 0.1) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{self.log.stem} did not become ready:\n{_tail(self.output())}")
            time.sleep(pause)


@contextmanager
def daemon(
    argv: Sequence[Argument], log: Path, env: Mapping[str, str] | None = None
) -> Iterator[Daemon]:
    """Runs a command for the length of the block. Its stdin stays open for as long."""
    with (
        log.open("wb") as sink,
        subprocess.Popen(
            argv, env=env, cwd=log.parent, stdin=subprocess.PIPE, stdout=sink, stderr=sink
        ) as child,
    ):
        try:
            yield Daemon(child, log)
        finally:
            child.terminate()
            try:
                child.communicate(timeout=STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()


def family(pid: int) -> list[Path]:
    """The /proc folders of a process and then its descendants."""
    folder = Path("/proc", str(pid))
    children = [pid for file in folder.glob("task/*/children") for pid in file.read_text().split()]
    return [folder, *(member for child in children for member in family(int(child)))]


def status(folder: Path, field: str) -> int:
    """A number from the `status` file in a folder of /proc."""
    fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return int(fields[field].split()[0])


def _tail(text: str) -> str:
    return "\n".join(text.splitlines()[-40:])
