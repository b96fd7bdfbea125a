"""One run: a new cluster, jobs under faults, and the checks. The suite starts it in namespaces.

It is given the path of an `Order`, and leaves an `Outcome` beside that.
"""

import pickle
import shutil
import sys
from pathlib import Path
from random import Random

import plan
from cluster import NODES, Cluster, Failure, wait_until_none
from faults import KEEPER
from injection import Injector
from job import Job
from orders import OUTCOME_FILE, Digests, Order, Outcome
from workloads import WORKLOADS

# In the first job, faults meet downloads; the second meets whatever the first one's have left.
LEAST_JOBS = 2
# A quick job can end before its first fault is due. The run then goes on to another.
MOST_JOBS = 8
SLOW_LINK_MEGABITS = 40


class Trial:
    def __init__(self, order: Order, folder: Path) -> None:
        self._order = order
        self._folder = folder
        self._rng = Random(order.seed)
        self._cluster = Cluster(order.ryarn, folder)
        self._applications = 0
        self._jobs = 0
        self.outcome = Outcome()

    def run(self) -> None:
        try:
            wait_until_none(self._cluster.unready_nodes)
            if self._order.expected is None:
                for name in WORKLOADS:
                    self.outcome.digests[name] = self._run_job(plan.Plan(name))
            else:
                self._run_with_faults(self._order.expected)
        except Failure as failure:
            self.outcome.failure = str(failure)
        if self._order.keeps_logs(self.outcome):
            self._keep_evidence()

    def _run_with_faults(self, expected: Digests) -> None:
        # Slow links draw the shuffle out at no cost in CPU, so that faults meet fetches under way.
        if self._rng.random() < 0.5:
            for name in NODES:
                self._cluster.hosts[name].limit_sending(SLOW_LINK_MEGABITS)
        for next_plan in [plan.draw(self._rng) for _ in range(MOST_JOBS)]:
            found, wanted = self._run_job(next_plan), expected[next_plan.workload]
            if differing := sorted({name for name, _ in found.items() ^ wanted.items()}):
                raise Failure(f"the output differs from the fault-free one in {differing}")
            if self._jobs >= LEAST_JOBS and self.outcome.landed:
                return
        raise Failure(f"no fault landed in {MOST_JOBS} jobs")

    def _run_job(self, job_plan: plan.Plan) -> dict[str, str]:
        """Returns the digests of its output."""
        workload = WORKLOADS[job_plan.workload]
        self._jobs += 1
        self._applications += workload.jobs
        shared = self._folder / f"shared-{self._jobs}"
        shared.mkdir()
        output = shared / "out"
        arguments = [*workload.arguments(self._order.source, output), *job_plan.options()]
        job = Job(self._cluster, arguments, shared, self._folder / f"client-{self._jobs}.log")
        landed = Injector(self._cluster, job, Random(self._rng.random())).run(job_plan)
        self.outcome.landed += landed
        if job.client.returncode != 0:
            raise Failure(f"the job exited with {job.client.returncode}:\n{job.said()[-1500:]}")
        if landed:
            self.outcome.add_work(job_plan.workload, job)

        wait_until_none(lambda: self._leftovers(shared))
        self._require_no_panic()
        # Only now, so that whatever was frozen or cut off has had its chance to spoil it.
        return workload.digests(output)

    def _leftovers(self, shared: Path) -> str | None:
        for name, daemon in self._cluster.daemons.items():
            host = daemon.host
            if strays := [p for p in host.processes() if p.command not in (daemon.command, KEEPER)]:
                return f"{name} still runs {strays}"
            if files := [str(path.relative_to(host.disk)) for path in host.disk.glob("apps/*")]:
                return f"{name} still holds {files}"
        if (names := [path.name for path in shared.iterdir()]) != ["out"]:
            return f"the output's folder holds {names}"
        applications = self._cluster.listing("app")
        states = [(app["final_status"], app["running_containers"]) for app in applications]
        if states != [("SUCCEEDED", 0)] * self._applications:
            return f"{self._applications} applications should have succeeded: {applications}"
        return self._cluster.unready_nodes()

    def _require_no_panic(self) -> None:
        logs = [*self._folder.glob("*.log")]
        for name in NODES:
            logs += self._cluster.hosts[name].disk.glob("logs/*/*.stderr")
        for log in logs:
            if b"panicked at" in log.read_bytes():
                raise Failure(f"{log.name} shows a panic")

    def _keep_evidence(self) -> None:
        """Copies out what will go with the hosts."""
        for name, host in self._cluster.hosts.items():
            held = [path.relative_to(host.disk) for path in sorted(host.disk.rglob("*"))]
            inventory = "".join(f"{item}\n" for item in [*host.processes(), *held])
            (self._folder / f"{name}.inventory").write_text(inventory)
            if name in NODES and (host.disk / "logs").exists():
                shutil.copytree(host.disk / "logs", self._folder / f"{name}-containers")


if __name__ == "__main__":
    order_file = Path(sys.argv[1])
    trial = Trial(pickle.loads(order_file.read_bytes()), order_file.parent)
    trial.run()
    order_file.with_name(OUTCOME_FILE).write_bytes(pickle.dumps(trial.outcome))
