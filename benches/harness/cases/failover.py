"""How soon a standby takes over from a leader that dies, and that it never does otherwise."""

import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import lines, report, samples, standbys
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import etcd as etcd_peer
from harness.report import Row, Target
from harness.standbys import Standbys, Witness

KILLS = 50
LIMIT_SECONDS = 4
LOAD_SECONDS = 600


@contextmanager
def _cluster(plan: Plan) -> Iterator[Standbys]:
    with etcd_peer.start() as etcd, standbys.prepare(plan.ryarn) as cluster:
        cluster.use(etcd)
        cluster.start()
        yield cluster


def kills(plan: Plan) -> Iterator[Row]:
    """Times from `kill -9` until a container that the successor granted to an older job runs."""
    count, times = max(1, round(KILLS * plan.scale)), []
    with _cluster(plan) as cluster:
        witness = Witness(cluster)
        for _ in range(count):
            # So that the kills fall at every point between two renewals of the lease.
            time.sleep(random.uniform(0, 0.5))
            epoch, leader = cluster.term()
            killed = time.perf_counter()
            cluster.managers[leader].process.kill()
            witness.await_epoch_after(epoch)
            times.append(time.perf_counter() - killed)
            cluster.start_manager(leader)
        lost = witness.finish()
    print(f"  {', '.join(map(report.duration, times))}", file=sys.stderr)
    median, slowest = map(report.duration, (statistics.median(times), max(times)))
    yield Row(
        f"leader killed {count} times, to an older job's next container: median; slowest",
        f"{median}; {slowest}",
        target=Target(f"all under {LIMIT_SECONDS} s", max(times) < LIMIT_SECONDS),
    )
    yield Row("containers lost in those failovers", str(lost), target=Target("none", lost == 0))


def full_load(plan: Plan) -> Iterator[Row]:
    """Sorts fill the disk that etcd syncs to, and small jobs and containers the cores."""
    seconds = LOAD_SECONDS * plan.scale
    large, small = lines.random(plan.size), samples.one_line()
    with _cluster(plan) as cluster:
        client, (first, _), end = cluster.client, cluster.term(), time.monotonic() + seconds

        def repeat(work: Callable[[Path], object]) -> int:
            done = 0
            while time.monotonic() < end:
                with scratch() as folder:
                    work(folder / "out")
                done += 1
            return done

        loads: list[Callable[[Path], object]] = [
            lambda output: client.sort(large, output),
            lambda _: client.run("-n", "200", "--memory=64m", "--vcores=0.1", "true"),
            *[lambda output: client.wordcount(small, output)] * 4,
        ]
        with ThreadPoolExecutor(len(loads)) as pool:
            sorts, *others = pool.map(repeat, loads)
        changes = cluster.term()[0] - first
    yield Row(
        f"changes of leader in {seconds:.0f} s of full load ({sorts} sorts of "
        f"{report.amount(plan.size)}, {sum(others):,} small jobs)",
        str(changes),
        target=Target("none", changes == 0),
    )
