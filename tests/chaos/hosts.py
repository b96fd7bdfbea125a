"""Hosts, each a network and a mount namespace, joined by a bridge.

The bridge is in the run's own network namespace, which has no link to the machine's. No namespace
has a name, so each goes, with its mounts and rules, when its last process does.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SUBNET = "10.77.0"
CLIENT_ADDRESS = f"{SUBNET}.254"
DISK_BYTES = 2 << 30


def _run(argv: Sequence[str | Path], stdin: str = "") -> str:
    return subprocess.run(argv, input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


def make_bridge() -> None:
    if os.getppid() != 1 or len(json.loads(_run(["ip", "-json", "route", "show", "table", "all"]))):
        raise SystemExit("this needs namespaces of its own; start it through tests/chaos/run")
    script = f"""link set lo up
        link add switch type bridge
        address add {CLIENT_ADDRESS}/24 dev switch
        link set switch up"""
    _run(["ip", "-batch", "-"], script)


@dataclass(frozen=True)
class Process:
    pid: int
    command: str
    """The first argument: for ryarn, its subcommand."""
    is_frozen: bool


class Host:
    """A host whose private file system is mounted at `mount_point`, as every other host's is."""

    def __init__(self, name: str, number: int, mount_point: Path) -> None:
        self.name = name
        self.address = f"{SUBNET}.{number}"
        self.mount_point = mount_point
        hold = f'mount -t tmpfs -o size={DISK_BYTES},mode=755 disk "$0" && echo && exec sleep 1d'
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", hold, mount_point], stdout=subprocess.PIPE
        )
        if not (self._holder.stdout and self._holder.stdout.readline()):
            raise OSError(f"cannot make the namespaces of {name}")
        holder = Path("/proc", str(self._holder.pid))
        self._network = (holder / "ns/net").readlink()
        self.disk = holder / "root" / mount_point.relative_to("/")
        """The private file system, as seen from outside."""

        plug = f"""link add {name} type veth peer name eth0 netns {self._holder.pid}
            link set {name} master switch up"""
        _run(["ip", "-batch", "-"], plug)
        configure = f"""link set lo up
            address add {self.address}/24 dev eth0
            link set eth0 up"""
        _run(self.inside("ip", "-batch", "-"), configure)

    def inside(self, *argv: str | Path) -> list[str | Path]:
        return ["nsenter", f"--target={self._holder.pid}", "--net", "--mount", *argv]

    def processes(self) -> list[Process]:
        """Every live process on the host, oldest first."""
        found = []
        for pid in sorted(int(folder.name) for folder in Path("/proc").glob("[0-9]*")):
            folder = Path("/proc", str(pid))
            try:
                if pid == self._holder.pid or (folder / "ns/net").readlink() != self._network:
                    continue
                argv = (folder / "cmdline").read_text().split("\0")
                state = (folder / "stat").read_text().rpartition(")")[2].split()[0]
            except FileNotFoundError, ProcessLookupError:
                continue
            found.append(Process(pid, "".join(argv[1:2]), is_frozen=state == "T"))
        return found

    def limit_sending(self, megabits: int) -> None:
        bucket = ["tbf", "rate", f"{megabits}mbit", "burst", "128k", "latency", "50ms"]
        _run(self.inside("tc", "qdisc", "add", "dev", "eth0", "root", *bucket))

    def fill_disk(self, spare_bytes: int) -> bool:
        """Shrinks the disk around its files, which is far quicker than writing to it.

        This fails if the files have grown meanwhile.
        """
        return self._resize_disk(shutil.disk_usage(self.disk).used + spare_bytes)

    def free_disk(self) -> None:
        if not self._resize_disk(DISK_BYTES):
            raise OSError(f"cannot give {self.name} its disk back")

    def _resize_disk(self, size: int) -> bool:
        # To tmpfs, a size of 0 means no limit.
        remount = self.inside("mount", "-o", f"remount,size={max(size, 1)}", self.mount_point)
        return subprocess.run(remount, stderr=subprocess.DEVNULL).returncode == 0

    def cut_off(self, table: str, peers: Sequence[str], directions: Sequence[str]) -> None:
        """Silently drops packets from (`input`) or to (`postrouting`) these addresses."""
        chains = "".join(
            f"""chain {hook} {{
                type filter hook {hook} priority 0
                ip {"saddr" if hook == "input" else "daddr"} {{ {", ".join(peers)} }} counter drop
            }}
            """
            for hook in directions
        )
        _run(self.inside("nft", "--file", "-"), f"table ip {table} {{\n{chains}}}\n")

    def reconnect(self, table: str) -> int:
        """Undoes `cut_off`, and says how many packets it dropped."""
        listing = json.loads(_run(self.inside("nft", "--json", "list", "table", "ip", table)))
        _run(self.inside("nft", "delete", "table", "ip", table))
        rules = [item["rule"] for item in listing["nftables"] if "rule" in item]
        steps = [step for rule in rules for step in rule["expr"]]
        return sum(step["counter"]["packets"] for step in steps if "counter" in step)
