"""Runs real jobs on three hosts while processes are killed and frozen, disks fill and links fail.

Each run has a cluster of its own, in namespaces of its own. Its jobs must write the same bytes as
with no fault, and leave nothing behind. A seed fixes the jobs and the faults, but not the timing.
The logs of failed runs are kept, under $TMPDIR.
"""

import argparse
import asyncio
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import workloads
from orders import FETCHED, OUTCOME_FILE, Order, Outcome

HERE = Path(__file__).resolve().parent
RUN_SECONDS = 600

# The kernel ends all processes of a pid namespace with its first, and that one ends with the suite,
# however the suite does. The first is a shell, because it must reap orphans.
IN_NAMESPACES = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", '"$@"; exit', "sh"),
]


async def run_trial(order: Order, folder: Path) -> Outcome:
    folder.mkdir()
    order_file, log_file = folder / "order.pickle", folder / "faults.log"
    order_file.write_bytes(pickle.dumps(order))
    with log_file.open("wb") as log:
        trial = await asyncio.create_subprocess_exec(
            *IN_NAMESPACES,
            *(sys.executable, HERE / "trial.py", order_file),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        status = await asyncio.wait_for(trial.wait(), RUN_SECONDS)
    except TimeoutError:
        return Outcome(failure=f"the run has not ended in {RUN_SECONDS} s")
    finally:
        if trial.returncode is None:
            trial.kill()
            await trial.wait()
    if status != 0:
        return Outcome(failure=f"the run itself broke:\n{log_file.read_text()[-1500:]}")
    outcome: Outcome = pickle.loads((folder / OUTCOME_FILE).read_bytes())
    return outcome


async def run_suite(args: argparse.Namespace, work: Path, kept: Path) -> list[Outcome]:
    """Returns the outcome of each seed, or else that of a fault-free run that failed."""

    async def run(name: str, order: Order) -> Outcome:
        async with slots:
            started = time.monotonic()
            outcome = await run_trial(order, work / name)
        faults = ", ".join(landed.fault for landed in outcome.landed) or "no fault"
        verdict = "FAILED" if outcome.failure else "ok"
        print(f"{name}: {verdict} in {time.monotonic() - started:.1f} s ({faults})", flush=True)
        if outcome.failure:
            print(outcome.failure, flush=True)
        if order.keeps_logs(outcome):
            print(f"Its logs are in {shutil.move(work / name, kept)}", flush=True)
        else:
            shutil.rmtree(work / name)
        return outcome

    slots = asyncio.Semaphore(args.jobs)
    order = Order(args.ryarn, work / "input.txt", seed=0, always_keep_logs=args.keep, expected=None)
    workloads.write_input(order.source)
    reference = await run("fault-free", order)
    if reference.failure:
        return [reference]
    seeds = range(args.seed, args.seed + args.runs)
    orders = [replace(order, seed=seed, expected=reference.digests) for seed in seeds]
    async with asyncio.TaskGroup() as group:
        runs = [group.create_task(run(f"seed-{order.seed}", order)) for order in orders]
    return [finished.result() for finished in runs]


def summarize(outcomes: list[Outcome]) -> bool:
    """Prints the totals, and says whether all is well."""
    landed = [fault for outcome in outcomes for fault in outcome.landed]
    work = sum((outcome.work for outcome in outcomes), Counter[str]())
    tables = {
        f"Faults that landed while a job ran: {len(landed)}": Counter(it.fault for it in landed),
        "By the job's phase:": Counter(it.phase for it in landed),
        "In the jobs that met a fault and succeeded:": work,
    }
    for title, table in tables.items():
        print(f"\n{title}", *(f"{table[name]:>12}  {name}" for name in sorted(table)), sep="\n")
    failed = sum(outcome.failure is not None for outcome in outcomes)
    # A lone job may have no shuffle, or one that stays on a node.
    is_vacuous = len(outcomes) >= 5 and not work[FETCHED]
    if is_vacuous:
        print("\nNo shuffle crossed the network, so these runs prove too little.")
    print(f"\n{len(outcomes) - failed} passed, {failed} failed")
    return not failed and not is_vacuous


def release_build() -> Path:
    # With the workspace's features, so that it shares the benchmarks' build.
    build = ["cargo", "build", "--locked", "--release", "--workspace", "--bin=ryarn"]
    build += ["--message-format=json"]
    messages = subprocess.run(build, cwd=HERE, stdout=subprocess.PIPE, check=True).stdout
    return Path(
        next(filter(None, (json.loads(m).get("executable") for m in messages.splitlines())))
    )


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/chaos/run", description=__doc__)
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="default: 10")
    parser.add_argument("--seed", type=int, default=1, metavar="S", help="the first; default: 1")
    parser.add_argument("--jobs", type=int, default=10, metavar="J", help="at once; default: 10")
    parser.add_argument("--ryarn", type=Path, metavar="PATH", help="default: a release build")
    parser.add_argument("--keep", action="store_true", help="keep the logs of every run")
    args = parser.parse_args()
    if args.runs < 1 or args.jobs < 1:
        parser.error("--runs and --jobs must be at least 1")
    if args.ryarn and not args.ryarn.is_file():
        parser.error(f"{args.ryarn} does not exist")
    if os.geteuid() != 0:
        parser.error("making namespaces needs root")
    if not all(
        map(shutil.which, ["cc", "ip", "mount", "nft", "nsenter", "setpriv", "tc", "unshare"])
    ):
        parser.error("install gcc, iproute2, mount, nftables and util-linux")
    return args


def main() -> int:
    args = arguments()
    args.ryarn = (args.ryarn or release_build()).resolve()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    kept = Path(tempfile.mkdtemp(prefix="ryarn-chaos-")).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=kept) as work:
            outcomes = asyncio.run(run_suite(args, Path(work), kept))
    except KeyboardInterrupt:
        return 130
    finally:
        if not any(kept.iterdir()):
            kept.rmdir()
    return 0 if summarize(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
