"""What a seed stands for: a job, its settings, and the faults that it meets."""

import math
from dataclasses import dataclass, field
from random import Random

from cluster import NODE_EXPIRY_SECONDS
from faults import FAULTS, FILL_STORE, FREEZE_MASTER, STOP_NODEMANAGER
from job import Phase, Stage
from workloads import MAPS, WORKLOADS, Workload

TASK_TIMEOUT_SECONDS = 3
MOST_FAULTS = 6
UNTIL_THE_END = math.inf

# These change how a job runs, and must not change what it writes.
VARIATIONS: list[dict[str, object]] = [
    {"mapreduce.task.io.sort.mb": 0.5},
    {"mapreduce.reduce.shuffle.input.buffer.percent": 0},
    {"mapreduce.map.output.compress": "true"},
    {"mapreduce.job.reduce.slowstart.completedmaps": 1},
    {"mapreduce.reduce.memory.mb": 192},
    {"mapreduce.map.cpu.vcores": 0.5, "mapreduce.reduce.cpu.vcores": 0.5},
    {"mapreduce.map.speculative": "false", "mapreduce.reduce.speculative": "false"},
]


@dataclass(frozen=True)
class Blow:
    fault: str
    stage: Stage
    delay: float
    """Seconds from when both `stage` is reached and the blow before has been struck."""
    length: float


@dataclass(frozen=True)
class Plan:
    workload: str
    variations: dict[str, object] = field(default_factory=dict)
    blows: tuple[Blow, ...] = ()

    def options(self) -> list[str]:
        settings = {
            "mapreduce.job.maps": MAPS,
            "mapreduce.map.memory.mb": 128,
            "mapreduce.reduce.memory.mb": 128,
            "mapreduce.task.timeout": TASK_TIMEOUT_SECONDS * 1000,
            # The defaults, and one more for each fault.
            "mapreduce.map.maxattempts": 4 + len(self.blows),
            "mapreduce.reduce.maxattempts": 4 + len(self.blows),
            "mapreduce.am.max-attempts": 2 + len(self.blows),
        }
        return [f"-D{key}={value}" for key, value in (settings | self.variations).items()]


def draw(rng: Random) -> Plan:
    name = rng.choice(list(WORKLOADS))
    variations = {
        key: value for group in VARIATIONS if rng.random() < 0.3 for key, value in group.items()
    }
    stages = sorted(_stage(WORKLOADS[name], rng) for _ in range(rng.randint(1, MOST_FAULTS)))
    # A ResourceManager with a full disk may refuse the next job of a chain.
    faults = [fault for fault in FAULTS if fault != FILL_STORE or WORKLOADS[name].jobs == 1]
    blows: list[Blow] = []
    for stage in stages:
        fault = rng.choice(faults)
        delay = 0 if stage.phase == Phase.COMMIT else rng.choice([0, rng.uniform(0, 0.03)])
        if blows and rng.random() < 0.3:
            # While the cluster recovers from the blow before.
            stage, delay = blows[-1].stage, rng.uniform(0, min(blows[-1].length, 3) + 0.1)
        elif stage.phase == Phase.START or stage.tasks == MAPS:
            delay = rng.uniform(0, 0.2)
        blows.append(Blow(fault, stage, delay, _length(_may_last(fault, stage, blows), rng)))
    return Plan(name, variations, tuple(blows))


def _stage(workload: Workload, rng: Random) -> Stage:
    job = rng.choice([1, *range(1, workload.jobs + 1)])
    stages = [
        Stage(job),
        *[Stage(job, Phase.MAP, rng.randint(1, MAPS))] * 3,
        Stage(job, Phase.COMMIT),
    ]
    if workload.reduces:
        shuffle = Stage(job, Phase.MAP, MAPS)
        stages += [shuffle, *[Stage(job, Phase.REDUCE, rng.randint(1, workload.reduces))] * 2]
    return rng.choice(stages)


def _may_last(fault: str, stage: Stage, earlier: list[Blow]) -> bool:
    """A job can spare one node, but waits for its ResourceManager and for a node that restarts."""
    # No setting shortens the two minutes that a new master has to get in touch.
    if fault == FREEZE_MASTER and stage.phase == Phase.START:
        return False
    is_first = all(blow.length != UNTIL_THE_END for blow in earlier)
    return is_first and "ResourceManager" not in fault and fault != STOP_NODEMANAGER


def _length(may_last: bool, rng: Random) -> float:
    """Too short to be noticed, about as long as a timeout, past them all, or for good."""
    lengths = [
        rng.uniform(0, 0.5),
        NODE_EXPIRY_SECONDS * rng.uniform(0.7, 1.3),
        TASK_TIMEOUT_SECONDS * rng.uniform(1, 2),
    ]
    return rng.choice([*lengths, UNTIL_THE_END] if may_last else lengths)
