"""The web pages in a real browser, with many applications and with many tasks."""

import json
import statistics
import time
import tomllib
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import report
from harness.cases import Plan
from harness.peers import chromium
from harness.process import Failure
from harness.report import Row, Target

APPLICATIONS = 10_000
TASKS = 100_000
SECONDS_LIMIT = 1


def load(plan: Plan) -> Iterator[Row]:
    applications, tasks = (round(count * plan.scale) for count in (APPLICATIONS, TASKS))
    cluster = plan.ryarn.cluster(1, resourcemanager={"max_finished_applications": applications})
    with cluster as client, chromium.start() as browser:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: client.run("true"), range(applications - 1)))
        client.run("-n", str(tasks), "true")
        browser.open(client.command("ui").stdout.strip())
        origin = browser.evaluate("location.origin")
        largest = browser.evaluate("document.querySelector('td.name a').pathname")

        def show(path: str, expected: str) -> None:
            browser.open(origin + path)
            if expected not in " ".join(browser.text().split()):
                raise Failure(f"{path} does not show {expected!r}:\n{browser.text()}")

        def list_by_rest() -> None:
            assert client.config
            token = tomllib.loads(client.config.read_text())["token"]
            headers = {"Authorization": f"Bearer {token}"}
            request = urllib.request.Request(f"{origin}/ws/v1/cluster/apps", headers=headers)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as it:
                if len(json.load(it)["apps"]["app"]) != applications:
                    raise Failure("the REST API does not list every application")

        among = f"{applications:,} applications"
        works: dict[str, Callable[[], None]] = {
            f"page: overview, {among}": partial(show, "/cluster", f"{applications:,} succeeded"),
            f"page: search of {among}": partial(
                show, "/cluster/apps?q=true&page=2", f"Applications {applications:,}"
            ),
            f"page: timeline of {tasks:,} tasks": partial(show, largest, f"rank {tasks:,}"),
            f"REST: all of {among}": list_by_rest,
        }
        for name, work in works.items():
            seconds = statistics.median(_timed(work) for _ in range(plan.runs))
            target = Target(f"under {SECONDS_LIMIT} s", seconds < SECONDS_LIMIT)
            yield Row(name, report.duration(seconds), target=target)


def _timed(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
