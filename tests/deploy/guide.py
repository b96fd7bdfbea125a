"""Installs the package on hosts that are namespaces, and runs the admin's guide's own commands."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

from cluster import Failure, wait_until_none
from hosts import SUBNET, Host, make_bridge

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
NAMES = ("head.example.com", "first", "second", "head", "worker")
DROP_IN = "/lib/systemd/system/ryarn-nodemanager.service.d/cgroup.conf"
TEXT = Path("/usr/share/common-licenses/GPL-3")


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Failure(complaint)


def steps(title: str) -> str:
    """The guide's block of commands that starts with this comment."""
    guide = (CHECKOUT / "docs/admin.md").read_text()
    (block,) = re.findall(rf"(?s)```sh\n# {re.escape(title)}\n(.*?)```", guide)
    return str(block)


class Machine:
    """A host whose system folders are its own to change. All share `/mnt/shared`."""

    def __init__(self, name: str, work: Path) -> None:
        self._host = Host(f"host{NAMES.index(name)}", NAMES.index(name) + 1, work / "disk")
        self._name, self._work = name, work
        known = "".join(f"{SUBNET}.{number} {it}\n" for number, it in enumerate(NAMES, start=1))
        stand_in = shlex.join([sys.executable, str(HERE / "systemctl.py")])
        self.run(f"""
            for top in etc usr var; do
                mkdir disk/$top disk/$top.work
                layers=lowerdir=/$top,upperdir=$PWD/disk/$top,workdir=$PWD/disk/$top.work
                mount -t overlay -o $layers overlay /$top
            done
            for top in /run /mnt /sys/fs/cgroup; do mount -t tmpfs -o mode=755 empty $top; done
            mkdir -p /run/systemd/system /mnt/shared
            mount --bind shared /mnt/shared
            printf %s {shlex.quote(known)} >/etc/hosts
            printf '#!/bin/sh\\nexec %s "$@"\\n' {shlex.quote(stand_in)} >/usr/local/bin/systemctl
            chmod +x /usr/local/bin/systemctl
            # Slim images have dpkg leave out the manual.
            rm -f /etc/dpkg/dpkg.cfg.d/*
            echo no-triggers >/etc/dpkg/dpkg.cfg.d/quick""")
        self.run(steps("On every machine"))

    def start(self, script: str) -> subprocess.Popen[str]:
        prelude = f"hostname {self._name}; cd {shlex.quote(str(self._work))}\n"
        return subprocess.Popen(
            self._host.inside("unshare", "--uts", "bash", "-euc", prelude + script),
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/run"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, script: str, status: int = 0) -> str:
        return finish(self.start(script), status)

    def await_nodes(self, hosts: dict[str, str], environment: str = "") -> None:
        def complaint() -> str | None:
            nodes = json.loads(self.run(f"{environment} ryarn node list --json"))
            running = {node["name"]: node["host"] for node in nodes if node["state"] == "RUNNING"}
            return None if running == hosts else f"the nodes are {nodes}"

        wait_until_none(complaint)


def finish(process: subprocess.Popen[str], status: int = 0) -> str:
    said = process.communicate(timeout=180)[0]
    require(process.returncode == status, f"{process.args!r}: {process.returncode}\n{said}")
    return said


def check_counts(folder: Path) -> None:
    lines = [line for part in folder.glob("part-*") for line in part.read_text().splitlines()]
    counts = {word: int(count) for word, count in map(str.split, lines)}
    require(counts == Counter(TEXT.read_text().split()), f"{folder} has wrong counts")


def check_package(machine: Machine, work: Path) -> None:
    machine.run(f"yarn-client mr wordcount {TEXT} embedded")
    check_counts(work / "embedded")
    page = machine.run("zcat /usr/share/man/man1/ryarn-node-add.1.gz")
    require("one more machine joins" in page, f"the manual says:\n{page}")
    completed = machine.run("""
        . /usr/share/bash-completion/completions/ryarn
        COMP_WORDS=(ryarn node dr) COMP_CWORD=2
        _ryarn ryarn dr node
        echo "${COMPREPLY[@]}" """)
    require(completed == "drain\n", f"bash completes `dr` as {completed!r}")

    require("DelegateSubgroup" in machine.run(f"cat {DROP_IN}"), "systemd 257 does not delegate")
    findings = machine.run(f"""
        mkdir /sys/fs/cgroup/system.slice
        touch /sys/fs/cgroup/system.slice/cgroup.kill
        SYSTEMD_VERSION=252 /var/lib/dpkg/info/ryarn.postinst configure
        grep -q -e --cgroup {DROP_IN}
        systemd-analyze verify --man=no ryarn-resourcemanager.service ryarn-nodemanager.service
        /var/lib/dpkg/info/ryarn.postinst configure""")
    require("ryarn" not in findings, f"systemd finds fault with the units:\n{findings}")


def follow_guide(head: Machine, nodes: dict[str, Machine], work: Path) -> None:
    head.run(steps("On the head"))
    for name, node in nodes.items():
        join = head.run(steps("On the head, for each node").replace("node-1", name))
        join = join.splitlines()[-1]
        documented = steps("On that node").strip().replace("TOKEN", join.split()[-1])
        require(join == documented, f"the guide has `{documented}`, and ryarn prints `{join}`")
        node.run(documented)
    head.await_nodes({"node-1": f"{SUBNET}.2", "node-2": f"{SUBNET}.3"})
    head.run(steps("On the head, to try it"))
    check_counts(work / "shared/counts")


def upgrade(head: Machine, nodes: list[Machine], shared: Path) -> None:
    """One container waits on each node while every daemon is replaced."""
    wait = "echo $RYARN_NODE >>started; until [ -e go ]; do sleep 0.1; done"
    cores = json.loads(head.run("ryarn node list --json"))[0]["capacity"]["vcores"]
    run = head.start(f"ryarn run -n 2 --vcores {cores} -- sh -c 'cd /mnt/shared; {wait}'")
    (shared / "started").touch()

    def complaint() -> str | None:
        started = sorted((shared / "started").read_text().split())
        return None if started == ["node-1", "node-2"] else f"containers started on {started}"

    wait_until_none(complaint)
    for machine in [head, *nodes]:
        before = machine.run("cat /run/systemd/*.pid")
        machine.run(steps("On each machine in turn"))
        require(machine.run("cat /run/systemd/*.pid") != before, "the old daemon still runs")
    (shared / "go").touch()
    finish(run)
    require(not complaint(), "a container was started again")


def remove(machine: Machine) -> None:
    machine.run(f"dpkg --purge ryarn; test ! -L {DROP_IN}; test -s /etc/ryarn/keys/node.secret")


def run_image_roles(head: Machine, worker: Machine, work: Path) -> None:
    """What the Compose file has its containers do, without Docker."""
    environment = "RYARN_CONFIG=/mnt/shared/client/client.toml"
    entrypoint = f"{environment} exec {shlex.quote(str(CHECKOUT / 'deploy/docker/entrypoint'))}"
    for start in ("first", "second"):
        daemons = []
        for machine, role in ((head, "head"), (worker, "worker")):
            daemons.append(daemon := machine.start(f"{entrypoint} {role}"))
            require(any(" is up" in line for line in daemon.stdout or []), f"the {role} has ended")
        head.await_nodes({"worker": "worker"}, environment)
        worker.run(f"{entrypoint} mr wordcount {TEXT} /mnt/shared/{start}")
        check_counts(work / "shared" / start)
        for daemon in reversed(daemons):
            daemon.terminate()
            finish(daemon)


def main(work: Path) -> None:
    make_bridge()
    for folder in ("disk", "shared"):
        (work / folder).mkdir()
    head, first, second, *containers = (Machine(name, work) for name in NAMES)
    check_package(first, work)
    follow_guide(head, {"node-1": first, "node-2": second}, work)
    upgrade(head, [first, second], work / "shared")
    remove(second)
    run_image_roles(containers[0], containers[1], work)
    print("The package and the admin's guide work.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
