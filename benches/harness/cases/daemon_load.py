"""The ResourceManager over gRPC, under simulated nodes and masters in another process."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import process, report, ryarn
from harness.cases import Plan
from harness.report import Row, Target

NODES = 2000
MASTERS = 200
SECONDS = 10
RATE = 20_000
QUIET_RATE = 2000
MICROS_LIMIT = 20
P99_LIMIT = 5


def grants(plan: Plan) -> Iterator[Row]:
    generator = ryarn.build("--example", "load")
    for batch in 10, 1:
        flat_out = _load(plan, generator, f"--batch={batch}")
        micros = flat_out["cpu_micros_per_grant"]
        yield Row(
            f"daemon's CPU per grant and completion, asks of {batch} on average",
            f"{micros:.1f} µs, at {flat_out['grants_per_second']:,.0f} a second",
            target=Target(f"at most {MICROS_LIMIT} µs", micros <= MICROS_LIMIT),
        )
    rate = RATE * plan.scale
    paced = _load(plan, generator, "--batch=10", f"--rate={rate}")
    kept_up = paced["grants_per_second"] > 0.95 * rate
    yield Row(
        f"ask to grant at {paced['grants_per_second']:,.0f} a second, open loop",
        _waits(paced),
        target=Target(f"p99 under {P99_LIMIT} ms", kept_up and paced["p99_millis"] < P99_LIMIT),
    )


def flood(plan: Plan) -> Iterator[Row]:
    generator = ryarn.build("--example", "load")
    quiet = "--batch=10", f"--rate={QUIET_RATE}"
    calm, flooded = _load(plan, generator, *quiet), _load(plan, generator, *quiet, "--flood")
    flooded_row, calm_row = (
        f"{_waits(run)}, {report.amount(run['peak_bytes'])}" for run in (flooded, calm)
    )
    yield Row(
        "ask to grant, and peak memory, while a user floods", flooded_row, f"calm: {calm_row}"
    )


def _waits(run: dict[str, float]) -> str:
    return f"median {run['median_millis']:.2f} ms, p99 {run['p99_millis']:.2f} ms"


def _load(plan: Plan, generator: Path, *options: str) -> dict[str, float]:
    nodes, masters = (max(1, round(count * plan.scale)) for count in (NODES, MASTERS))
    size = f"--nodes={nodes}", f"--masters={masters}", f"--seconds={SECONDS}"
    with plan.ryarn.resourcemanager() as (folder, _, manager):
        pid = manager.process.pid
        run: dict[str, float] = json.loads(
            process.run([generator, folder, str(pid), *size, *options]).stdout
        )
        run["peak_bytes"] = 1024 * process.status(Path("/proc", str(pid)), "VmHWM")
    print(f"  {' '.join(options)}: {run}", file=sys.stderr)
    return run
