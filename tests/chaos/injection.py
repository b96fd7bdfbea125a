"""Striking a plan's blows while its job runs, and healing each in its time."""

import time
from collections import deque
from random import Random
from typing import NamedTuple

from cluster import Cluster, Failure
from faults import FAULTS, Wound
from job import Job
from plan import Blow, Plan

# Longer than the two minutes that the ResourceManager gives a new master to get in touch.
JOB_SECONDS = 180


class Landed(NamedTuple):
    fault: str
    phase: str


class _Open(NamedTuple):
    until: float
    wound: Wound
    landed: Landed | None


def _note(text: str) -> None:
    """In the daemons' form, so that the logs can be merged."""
    now = time.time()
    print(f"{time.strftime('%FT%T', time.gmtime(now))}.{int(now % 1 * 1e6):06}Z {text}", flush=True)


class Injector:
    def __init__(self, cluster: Cluster, job: Job, rng: Random) -> None:
        self._cluster = cluster
        self._job = job
        self._rng = rng
        self._open: list[_Open] = []
        self._landed: list[Landed] = []

    def run(self, plan: Plan) -> list[Landed]:
        """Returns once the job has ended and all is healed, with the faults that it met."""
        _note(str(plan))
        blows = deque(plan.blows)
        due = None
        started = changed = time.monotonic()
        while self._job.is_running():
            now = time.monotonic()
            if now - started > JOB_SECONDS:
                lasting = [(it.landed, it.wound.place) for it in self._open]
                raise Failure(f"the job has not ended in {JOB_SECONDS} s, under {lasting}")
            self._cluster.require_daemons()
            self._heal(up_to=now)
            if blows and self._job.advance():
                changed = now
            if blows and due is None and self._job.stage >= blows[0].stage:
                due = now + blows[0].delay
            if due is not None and due <= now and self._strike(blows[0]):
                blows.popleft()
                due, changed = None, now
                continue
            # A job that stands still needs less watching.
            time.sleep(min(0.002 + (now - changed) / 30, 0.04) if blows else 0.04)
        _note(f"the client exited with {self._job.client.returncode}")
        self._heal(up_to=float("inf"))
        return self._landed

    def _strike(self, blow: Blow) -> bool:
        if not (wound := FAULTS[blow.fault](self._cluster, self._rng)):
            return False
        stage = self._job.stage
        _note(f"{blow.fault}: {wound.place}, for {blow.length:.2f} s, at {stage}")
        landed = Landed(blow.fault, stage.phase.name.lower()) if self._job.is_running() else None
        self._open.append(_Open(time.monotonic() + blow.length, wound, landed))
        return True

    def _heal(self, up_to: float) -> None:
        for due in [wound for wound in self._open if wound.until <= up_to]:
            self._open.remove(due)
            if due.wound.heal() and due.landed:
                self._landed.append(due.landed)
            _note(f"healed {due.wound.place}")
