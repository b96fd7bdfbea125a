"""What the daemons cost once a job has come and gone."""

import time
from collections.abc import Iterator
from pathlib import Path

from harness import lines, process, report
from harness.cases import Plan
from harness.race import warm_up
from harness.report import Row, Target

JOB_BYTES = 10_000_000
SETTLE_SECONDS = 2
WATCH_SECONDS = 10
RESIDENT_LIMIT = 30_000_000
# A heartbeat a second costs a few switches; a loop that polls every 50 ms costs this many.
SWITCHES_LIMIT = 20


def daemons(plan: Plan) -> Iterator[Row]:
    with plan.ryarn.separate_daemons() as (client, manager, node):
        warm_up(client.sort, lines.random(JOB_BYTES))
        time.sleep(SETTLE_SECONDS)
        families = {
            "ResourceManager": process.family(manager.process.pid),
            "NodeManager": process.family(node.process.pid),
        }
        before = {name: _switches(family) for name, family in families.items()}
        time.sleep(WATCH_SECONDS)
        for name, family in families.items():
            own, *helpers = (process.status(member, "VmRSS") * 1024 for member in family)
            beside = f", and {report.amount(sum(helpers))} in its helpers" if helpers else ""
            yield Row(
                f"idle {name}: resident",
                report.amount(own) + beside,
                target=Target(f"under {report.amount(RESIDENT_LIMIT)}", own < RESIDENT_LIMIT),
            )
            switches = sum(
                count - before[name].get(thread, 0) for thread, count in _switches(family).items()
            )
            rate = switches / WATCH_SECONDS
            yield Row(
                f"idle {name}: context switches",
                f"{rate:.1f} a second",
                target=Target(f"under {SWITCHES_LIMIT}", rate < SWITCHES_LIMIT),
            )


def _switches(family: list[Path]) -> dict[Path, int]:
    """By thread, so that one that ends meanwhile does not count as negative."""
    return {
        thread: process.status(thread, "voluntary_ctxt_switches")
        + process.status(thread, "nonvoluntary_ctxt_switches")
        for member in family
        for thread in member.glob("task/*")
    }
