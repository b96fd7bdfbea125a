"""The ways to hurt a cluster, and to let it recover."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from random import Random
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, Signals
from typing import NamedTuple

import clocks
from cluster import MANAGER, NODES, Cluster, Daemon
from hosts import CLIENT_ADDRESS, Host


class Wound(NamedTuple):
    place: str
    heal: Callable[[], bool]
    """Undoes the fault, and says whether it had any effect."""


Fault = Callable[[Cluster, Random], Wound | None]
"""Gives None if there is nothing to hurt just now."""

TASK, MASTER, KEEPER = "mr-worker", "mr-master", "keeper"
NODEMANAGER, RESOURCEMANAGER = "nodemanager", "resourcemanager"

STOP_NODEMANAGER = "stop a NodeManager cleanly"
FREEZE_MASTER = "freeze a master"
FILL_STORE = "fill the ResourceManager's disk"


def _signal(pids: Iterable[int], signal: Signals) -> bool:
    """Says whether any of them was still there. A run is too short for a pid to be used twice."""
    reached = False
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal)
            reached = True
    return reached


def _thaw(pids: list[int]) -> bool:
    _signal(pids, SIGCONT)
    return True


def _restart(daemon: Daemon) -> bool:
    daemon.restart()
    return True


def _hosts_running(command: str, cluster: Cluster) -> list[tuple[Host, int]]:
    return [
        (host, process.pid)
        for host in cluster.hosts.values()
        for process in host.processes()
        if process.command == command and not process.is_frozen
    ]


def _signal_one(signal: Signals, command: str, cluster: Cluster, rng: Random) -> Wound | None:
    if not (victims := _hosts_running(command, cluster)):
        return None
    host, pid = rng.choice(victims)
    if not _signal([pid], signal):
        return None
    return Wound(f"process {pid} on {host.name}", partial(_thaw, [pid]))


def _live_daemon(names: Iterable[str], cluster: Cluster, rng: Random) -> Daemon | None:
    live = [cluster.daemons[name] for name in names if cluster.daemons[name].must_run]
    return rng.choice(live) if live else None


def _end_daemon(
    signal: Signals, names: Iterable[str], cluster: Cluster, rng: Random
) -> Wound | None:
    if not (daemon := _live_daemon(names, cluster, rng)):
        return None
    daemon.end(signal)
    return Wound(daemon.host.name, partial(_restart, daemon))


def _freeze_whole(host: Host) -> list[int]:
    """Goes on until no process has had the time to start another."""
    frozen: list[int] = []
    while more := [process.pid for process in host.processes() if process.pid not in frozen]:
        _signal(more, SIGSTOP)
        frozen += more
    return frozen


def _crash_host(cluster: Cluster, rng: Random) -> Wound | None:
    if not (daemon := _live_daemon(NODES, cluster, rng)):
        return None
    _signal(_freeze_whole(daemon.host), SIGKILL)
    daemon.end(SIGKILL)
    return Wound(daemon.host.name, partial(_restart, daemon))


def _freeze_host(cluster: Cluster, rng: Random) -> Wound | None:
    if not (daemon := _live_daemon(NODES, cluster, rng)):
        return None
    return Wound(daemon.host.name, partial(_thaw, _freeze_whole(daemon.host)))


def _fill_disk(cluster: Cluster, rng: Random) -> Wound | None:
    host = cluster.hosts[rng.choice(NODES)]
    spare_bytes = rng.choice([0, 0, 64 << 10, 1 << 20])
    if not host.fill_disk(spare_bytes):
        return None

    def heal() -> bool:
        host.free_disk()
        return True

    return Wound(f"{host.name}, {spare_bytes} bytes left", heal)


def _fill_store(cluster: Cluster, rng: Random) -> Wound | None:
    daemon = _live_daemon([MANAGER], cluster, rng)
    if not (daemon and daemon.host.fill_disk(spare_bytes=0)):
        return None
    # One that cannot store what it promises is right to exit.
    daemon.must_run = False

    def heal() -> bool:
        daemon.host.free_disk()
        return _restart(daemon)

    return Wound(MANAGER, heal)


def _cut(host: Host, peers: dict[str, str], rng: Random) -> Wound:
    table = f"cut{rng.getrandbits(32)}"
    hooks, arrow = rng.choice(
        [(["input", "postrouting"], "and")] * 2 + [(["input"], "from"), (["postrouting"], "to")]
    )
    host.cut_off(table, list(peers.values()), hooks)
    return Wound(f"{host.name} {arrow} {', '.join(peers)}", lambda: host.reconnect(table) > 0)


def _isolate(names: tuple[str, ...], cluster: Cluster, rng: Random) -> Wound:
    host = cluster.hosts[rng.choice(names)]
    peers = {name: other.address for name, other in cluster.hosts.items() if other is not host}
    return _cut(host, peers | {"the client": CLIENT_ADDRESS}, rng)


def _cut_link(cluster: Cluster, rng: Random) -> Wound:
    host, peer = rng.sample(list(cluster.hosts.values()), 2)
    return _cut(host, {peer.name: peer.address}, rng)


def _step_clock(cluster: Cluster, rng: Random) -> Wound:
    host = rng.choice(list(cluster.hosts.values()))
    hours = rng.choice([-1, 1]) * rng.randint(2, 11)
    clocks.set_offset(host, hours * 3600)
    return Wound(f"{host.name}, by {hours} h", partial(clocks.set_offset, host, 0))


FAULTS: dict[str, Fault] = {
    "kill a task": partial(_signal_one, SIGKILL, TASK),
    "kill a master": partial(_signal_one, SIGKILL, MASTER),
    "kill a keeper or supervisor": partial(_signal_one, SIGKILL, KEEPER),
    "kill a NodeManager": partial(_end_daemon, SIGKILL, NODES),
    STOP_NODEMANAGER: partial(_end_daemon, SIGTERM, NODES),
    "kill the ResourceManager": partial(_end_daemon, SIGKILL, [MANAGER]),
    "kill all on a node": _crash_host,
    "freeze a task": partial(_signal_one, SIGSTOP, TASK),
    FREEZE_MASTER: partial(_signal_one, SIGSTOP, MASTER),
    "freeze a NodeManager": partial(_signal_one, SIGSTOP, NODEMANAGER),
    "freeze the ResourceManager": partial(_signal_one, SIGSTOP, RESOURCEMANAGER),
    "freeze all on a node": _freeze_host,
    "fill a node's disk": _fill_disk,
    FILL_STORE: _fill_store,
    "isolate a node": partial(_isolate, NODES),
    "isolate the ResourceManager": partial(_isolate, (MANAGER,)),
    "cut one link": _cut_link,
    "step a wall clock by hours": _step_clock,
}
