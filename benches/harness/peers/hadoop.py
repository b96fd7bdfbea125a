"""Hadoop 3.5 from Maven, running its own example jobs in one JVM or on YARN."""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import xxhash

from harness import process
from harness.cache import cached, scratch
from harness.peers import CORES
from harness.process import Argument, Daemon

Settings = Mapping[str, object]

POM = Path(__file__).parents[2] / "hadoop" / "pom.xml"
EXAMPLES = "org.apache.hadoop.examples.ExampleDriver"
STREAMING = "org.apache.hadoop.streaming.HadoopStreaming"
RESOURCE_MANAGER = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
OPEN_MODULES = "--add-opens=java.base/java.lang=ALL-UNNAMED"
SHORT_LIVED_JVM = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
MASTER_MB = 1024
TASK_MB = 2048
# Room for one task per core, the master, and the last job's, which lingers for 5 s.
NODE_MB = 2 * MASTER_MB + CORES * TASK_MB
# Hadoop's scheduler counts only memory, so ryarn needs this many to run as many containers at once.
NODE_VCORES = NODE_MB // 1024

LOGGING = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""

# Runs a small job's tasks inside its master's JVM.
SMALL_JOB: Settings = {
    "mapreduce.job.ubertask.enable": "true",
    "mapreduce.map.memory.mb": MASTER_MB,
    "mapreduce.reduce.memory.mb": MASTER_MB,
    "mapreduce.task.io.sort.mb": 1,
}

# One wave of maps that spill once, then one wave of reduces that merge in memory, per gigabyte.
LARGE_JOB: Settings = {
    "mapreduce.job.reduces": CORES,
    "mapreduce.input.fileinputformat.split.minsize": 10**9 // CORES,
    "mapreduce.task.io.sort.mb": 1300 // CORES,
    "mapreduce.map.sort.spill.percent": 0.99,
    "mapreduce.job.reduce.slowstart.completedmaps": 1.0,
    "mapreduce.reduce.shuffle.memory.limit.percent": 0.5,
    "mapreduce.reduce.shuffle.merge.percent": 0.95,
    "mapreduce.reduce.input.buffer.percent": 0.7,
}


@dataclass(frozen=True)
class Hadoop:
    """A client. `home` holds its configuration, and `launcher` takes it to its cluster."""

    home: Path
    launcher: Sequence[str] = ()

    def example(self, name: str, *args: Argument, settings: Settings | None = None) -> None:
        process.run([*self.java(EXAMPLES, name), *_defines(settings), *args], cwd=self.home)

    def streaming(self, *args: Argument, settings: Settings | None = None) -> None:
        process.run([*self.java(STREAMING), *_defines(settings), *args], cwd=self.home)

    def java(self, *args: str) -> list[str]:
        """The command of a client's JVM, with `home` and Hadoop on its class path."""
        return [*self.launcher, *_java(self.home, *SHORT_LIVED_JVM, *args)]


def _defines(settings: Settings | None) -> list[str]:
    return [f"-D{key}={value}" for key, value in (settings or {}).items()]


@contextmanager
def local_runner(settings: Settings | None = None) -> Iterator[Hadoop]:
    """Jobs run in the client's JVM, which opens no port."""
    with scratch() as home:
        _configure(home, settings or {})
        yield Hadoop(home)


@contextmanager
def on_yarn() -> Iterator[Hadoop]:
    """Starts a ResourceManager and a NodeManager. Every container is a JVM of its own."""
    with yarn_daemons() as (client, _):
        yield client


@contextmanager
def yarn_daemons() -> Iterator[tuple[Hadoop, Daemon]]:
    with scratch() as home:
        _configure(home, _yarn_settings(home))
        commands = [_java(home, "-Xmx512m", main) for main in (RESOURCE_MANAGER, NODE_MANAGER)]
        ready = b"Registered with ResourceManager"
        with isolated(commands, home / "yarn.log", ready) as (daemons, launcher):
            yield Hadoop(home, launcher), daemons


@contextmanager
def isolated(
    commands: Sequence[Sequence[Argument]], log: Path, ready: bytes
) -> Iterator[tuple[Daemon, list[str]]]:
    """Runs daemons until they have logged `ready`, and yields what takes a command to them.

    Hadoop's masters and shuffle listen on all addresses and trust every caller, so the cluster
    gets a network namespace with only a loopback device. In its PID namespace, every process ends
    when the shell does, which is when its stdin closes or a daemon dies.
    """
    unprivileged = os.geteuid() != 0
    unshare = ["unshare", *(["--map-root-user"] if unprivileged else [])]
    unshare += ["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
    script = f"""
        ip link set lo up
        hostname localhost
        {" & ".join(shlex.join(map(str, command)) for command in commands)} &
        cat <&0 &
        wait -n
    """
    env = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    with process.daemon([*unshare, "bash", "-ec", script], log, env) as daemons:
        daemons.wait_until(lambda: ready in log.read_bytes())
        nsenter = ["nsenter", f"--target={daemons.process.pid}", "--net", "--uts"]
        nsenter += ["--user", "--preserve-credentials"] if unprivileged else []
        yield daemons, nsenter


def _yarn_settings(home: Path) -> Settings:
    java_home = f"JAVA_HOME={_java_home()}"
    task_jvm = f"-Xms{TASK_MB * 3 // 4}m -Xmx{TASK_MB * 3 // 4}m -XX:+UseParallelGC"
    return {
        "mapreduce.framework.name": "yarn",
        "mapreduce.jobhistory.address": "",
        "yarn.resourcemanager.hostname": "localhost",
        "yarn.nodemanager.hostname": "localhost",
        "yarn.nodemanager.aux-services": "mapreduce_shuffle",
        "yarn.nodemanager.admin-env": java_home,
        "yarn.nodemanager.log-dirs": home / "logs",
        "yarn.node-attribute.fs-store.root-dir": home / "node-attributes",
        "yarn.nodemanager.disk-health-checker.enable": "false",
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.app.mapreduce.am.staging-dir": home / "staging",
        "yarn.application.classpath": jars() / "*",
        "mapreduce.application.classpath": jars() / "*",
        "yarn.scheduler.capacity.root.queues": "default",
        "yarn.scheduler.capacity.root.default.capacity": 100,
        "yarn.scheduler.capacity.maximum-am-resource-percent": 1.0,
        "yarn.nodemanager.resource.memory-mb": NODE_MB,
        "yarn.app.mapreduce.am.resource.mb": MASTER_MB,
        "yarn.app.mapreduce.am.command-opts": " ".join(["-Xmx768m", *SHORT_LIVED_JVM]),
        "mapreduce.map.memory.mb": TASK_MB,
        "mapreduce.reduce.memory.mb": TASK_MB,
        "mapreduce.map.java.opts": task_jvm,
        "mapreduce.reduce.java.opts": task_jvm,
        "mapreduce.map.speculative": "false",
        "mapreduce.reduce.speculative": "false",
        # The defaults, a second or more each, suit large clusters.
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
        "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 100,
        "mapreduce.client.progressmonitor.pollinterval": 100,
    }


def _configure(home: Path, settings: Settings) -> None:
    common = {
        "hadoop.tmp.dir": home / "tmp",
        "mapreduce.jobtracker.staging.root.dir": home / "staging",
        "io.file.buffer.size": 1 << 17,
        # A shared file:// instance takes on the client's working folder, and TeraSort's tasks then
        # look for their cut points there.
        "fs.file.impl.disable.cache": "true",
    }
    # Each part of Hadoop loads its own defaults over the files read before, so all get everything.
    root = ElementTree.Element("configuration")
    for name, value in {**common, **settings}.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    for file in "core-site", "yarn-site", "mapred-site", "capacity-scheduler":
        ElementTree.ElementTree(root).write(home / f"{file}.xml")
    (home / "log4j.properties").write_text(LOGGING)


def _java(home: Path, *args: str) -> list[str]:
    java = str(_java_home() / "bin" / "java")
    return [java, OPEN_MODULES, f"-Djava.io.tmpdir={home}", "-cp", f"{home}:{jars()}/*", *args]


def _java_home() -> Path:
    java = shutil.which("java")
    if java is None:
        raise process.Failure("Hadoop needs Java 25 on the PATH")
    return Path(java).resolve().parents[1]


def jars() -> Path:
    def fetch(folder: Path) -> None:
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        process.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *goal])

    return cached(f"hadoop-{xxhash.xxh32_hexdigest(POM.read_bytes())}", fetch)
