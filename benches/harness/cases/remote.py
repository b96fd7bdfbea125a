"""Sorting on S3 and on HDFS, against sorting local files and copying with the server's own client.

The server runs on the same cores, so its work counts on both sides.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import lines, outputs, process, report
from harness.cache import scratch
from harness.cases import Plan
from harness.peers import hdfs, minio
from harness.race import settle

COPY_ALLOWANCE = 1.2


@dataclass(frozen=True)
class Server:
    """Its own client's commands, on names below `url`."""

    name: str
    url: str
    env: Mapping[str, str]
    upload: Callable[[Path, str], object]
    download: Callable[[str, Path], object]
    remove: Callable[[str], object]


def on_s3(plan: Plan) -> Iterator[report.Row]:
    with minio.start() as s3:
        s3.mc("mb", "s3/bench")
        server = Server(
            "S3",
            "s3://bench/",
            s3.env,
            upload=lambda file, name: s3.mc("cp", file, f"s3/bench/{name}/data"),
            download=lambda name, folder: s3.mc("cp", "-r", f"s3/bench/{name}/", folder),
            remove=lambda name: s3.mc("rm", "-r", "--force", f"s3/bench/{name}/"),
        )
        yield _sort(plan, server)


def on_hdfs(plan: Plan) -> Iterator[report.Row]:
    """Hadoop's client runs in a warm JVM. Like ryarn, it writes three copies."""
    with hdfs.start() as cluster:

        def upload(file: Path, name: str) -> None:
            cluster.fs("-mkdir", f"/{name}")
            cluster.fs("-put", file, f"/{name}/data")

        server = Server(
            "HDFS",
            "hdfs:///",
            cluster.env,
            upload,
            download=lambda name, folder: cluster.fs("-get", f"/{name}", folder),
            remove=lambda name: cluster.fs("-rm", "-r", "-skipTrash", f"/{name}"),
        )
        yield _sort(plan, server)


def _sort(plan: Plan, server: Server) -> report.Row:
    source = lines.random(plan.size)
    server.upload(source, "in")
    sort = [str(plan.ryarn.executable), "mr", "sort", server.url + "in", server.url + "out"]
    env = plan.ryarn.environment() | dict(server.env)
    steps: dict[str, Callable[[Path], object]] = {
        "local": lambda folder: plan.ryarn.sort(source, folder / "local"),
        "download": lambda folder: server.download("in", folder / "in"),
        "upload": lambda _: server.upload(source, "copy"),
        "remote": lambda _: process.run(sort, env=env),
    }
    times: dict[str, list[float]] = {name: [] for name in steps}
    for run in range(plan.runs):
        with scratch() as folder:
            for name, step in steps.items():
                settle(source)
                start = time.perf_counter()
                step(folder)
                times[name].append(time.perf_counter() - start)
            if run == 0:
                server.download("out", folder / "remote")
                digests = {name: outputs.in_order(folder / name) for name in ("local", "remote")}
                outputs.require_same(dict(digests))
        server.remove("copy")
        server.remove("out")
    for name, seconds in times.items():
        print(f"  {name}: {', '.join(map(report.duration, seconds))}", file=sys.stderr)
    local, download, upload, remote = map(statistics.median, times.values())
    baseline = (
        f"local, {report.duration(local)}, plus {COPY_ALLOWANCE} times a download and an upload, "
        f"{report.duration(download + upload)}"
    )
    allowed = local + COPY_ALLOWANCE * (download + upload)
    work = f"sort, {report.amount(plan.size)}, on {server.name}"
    return report.cost(work, remote, baseline, allowed, at_most=1)
