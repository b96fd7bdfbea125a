"""Stands in for `systemctl` on a host without systemd.

It runs the installed units' own `ExecStart` lines, and keeps to `Type=notify` and
`KillMode=process`. It knows no other setting.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

UNITS = Path("/lib/systemd/system")
RUN = Path("/run/systemd")
PATIENCE_SECONDS = 60


def start(unit: str) -> None:
    files = [UNITS / f"{unit}.service", *UNITS.glob(f"{unit}.service.d/*.conf")]
    command = re.findall(r"(?m)^ExecStart=(.*)$", "".join(map(Path.read_text, files)))[-1]
    address = RUN / "notify"
    address.unlink(missing_ok=True)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices,
        (RUN / f"{unit}.log").open("ab") as log,
    ):
        notices.bind(str(address))
        notices.settimeout(PATIENCE_SECONDS)
        daemon = subprocess.Popen(
            ["/bin/sh", "-c", f"exec {command}"],
            env={"NOTIFY_SOCKET": str(address)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
        )
        if notices.recv(4096) != b"READY=1":
            sys.exit(f"{unit} did not say that it is ready")
    (RUN / f"{unit}.pid").write_text(str(daemon.pid))


def stop(unit: str) -> bool:
    """Says whether the unit was running."""
    pid_file = RUN / f"{unit}.pid"
    if not pid_file.exists():
        return False
    daemon, deadline = pid_file.read_text(), time.monotonic() + PATIENCE_SECONDS
    os.kill(int(daemon), signal.SIGTERM)
    while Path("/proc", daemon).exists():
        if time.monotonic() > deadline:
            sys.exit(f"{unit} does not stop")
        time.sleep(0.01)
    pid_file.unlink()
    return True


match sys.argv[1:]:
    case ["--version"]:
        print(f"systemd {os.environ.get('SYSTEMD_VERSION', 257)} (a stand-in)")
    case ["daemon-reload"]:
        pass
    case ["enable", "--now", name]:
        start(name)
    case ["disable", "--now", *names]:
        for name in names:
            stop(name)
    case ["try-restart", *names]:
        for name in filter(stop, names):
            start(name)
    case other:
        sys.exit(f"the stand-in for systemctl does not know {other}")
