"""How many containers the ResourceManager's core grants a second, on one thread."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from harness import process, report, ryarn
from harness.cases import Plan

GRANTS = 1_000_000
TARGET = 250_000


def grant_rate(plan: Plan) -> Iterator[report.Row]:
    program = ryarn.build("--example", "grant-rate")
    for nodes, target in (10_000, TARGET), (100_000, TARGET // 2):
        count = max(1000, round(nodes * plan.scale))
        rate, busy = _measure(plan, program, "scheduler", count)
        with_messages, _ = _measure(plan, program, "messages", count)
        yield report.Row(
            f"scheduler core, {count:,} nodes, {busy:.0f}% of cores busy",
            f"{rate:,.0f} grants/s",
            f"with the peers' messages: {with_messages:,.0f}",
            target=report.Target(f"at least {target:,}", rate >= target),
        )


def _measure(plan: Plan, program: Path, part: str, nodes: int) -> tuple[float, float]:
    argv = program, part, str(nodes), str(round(GRANTS * plan.scale))
    runs = [json.loads(process.run(argv).stdout) for _ in range(plan.runs)]
    rate = statistics.median(run["grants_per_second"] for run in runs)
    return rate, runs[0]["busy_cores_percent"]
