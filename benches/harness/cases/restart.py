"""How soon a ResourceManager with a long history works again after `kill -9`."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import process, report, samples
from harness.cache import scratch
from harness.cases import Plan
from harness.process import Argument, Failure
from harness.report import Row, Target
from harness.ryarn import Ryarn

APPLICATIONS = 10_000
# Enough to share the ResourceManager's syncs, and to keep the cores busy during them.
JOBS_AT_ONCE = 8
# Long enough for the node to reach its longest pause between tries.
DOWN_SECONDS = 2
LOOK_SECONDS = 0.005
LIMIT_SECONDS = 1


def long_history(plan: Plan) -> Iterator[Row]:
    """Times a whole one-line job, which takes several grants, from the new daemon's start."""
    count = max(1, round(APPLICATIONS * plan.scale))
    source = samples.one_line()
    with plan.ryarn.separate_daemons() as (client, manager, _), ExitStack() as successors:
        assert client.config
        config = client.config.with_name("resourcemanager.toml")
        command: list[Argument] = [client.executable, "resourcemanager", "--config", config]

        def crash_and_run_a_job() -> float:
            nonlocal manager
            manager.process.kill()
            manager.process.wait()
            time.sleep(DOWN_SECONDS)
            with scratch() as folder:
                started = time.perf_counter()
                manager = successors.enter_context(process.daemon(command, manager.log))
                manager.wait_until(lambda: " is up" in manager.output(), LOOK_SECONDS)
                client.wordcount(source, folder / "out")
                return time.perf_counter() - started

        config.write_text(f"max_finished_applications = {count}\n{config.read_text()}")
        crash_and_run_a_job()
        _run_jobs(client, source, count)
        times = [crash_and_run_a_job() for _ in range(plan.runs)]
        print(f"  {', '.join(map(report.duration, times))}", file=sys.stderr)
        if (stored := len(client.applications())) != count:
            raise Failure(f"the ResourceManager has {stored} applications, not {count}")
    # The first restart has the most to replay, and a median would hide it.
    yield Row(
        f"ResourceManager's start with {count:,} stored jobs, to a new job's end (slowest)",
        report.duration(max(times)),
        target=Target(f"under {LIMIT_SECONDS} s", max(times) < LIMIT_SECONDS),
    )


def _run_jobs(client: Ryarn, source: Path, count: int) -> None:
    """Real jobs, so that the records have their real size and the store its real garbage."""
    started = time.perf_counter()
    with scratch() as folder, ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        list(pool.map(lambda job: client.wordcount(source, folder / str(job)), range(count)))
    print(
        f"  ran {count} jobs in {report.duration(time.perf_counter() - started)}", file=sys.stderr
    )
