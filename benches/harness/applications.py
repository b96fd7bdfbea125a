"""Stock Java applications and Spark, submitted to ryarn or to Hadoop's own YARN alike."""

import os
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyspark
import xxhash

from harness import hadoop_home, process
from harness.cache import cached, scratch
from harness.peers import hadoop
from harness.process import Argument, Daemon, Finished
from harness.ryarn import Ryarn

FLEET = hadoop.POM.with_name("Fleet.java")
SPARK_HOME = Path(pyspark.__file__).parent
QUICK_JVM = " ".join(hadoop.SHORT_LIVED_JVM)

# Spark's own servers stay on loopback, and its JVMs are small.
SPARK_SETTINGS: hadoop.Settings = {
    "spark.yarn.appMasterEnv.SPARK_LOCAL_IP": "127.0.0.1",
    "spark.executorEnv.SPARK_LOCAL_IP": "127.0.0.1",
    "spark.pyspark.python": sys.executable,
    "spark.driver.memory": "600m",
    "spark.executor.memory": "600m",
    "spark.executor.instances": 1,
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.yarn.am.extraJavaOptions": QUICK_JVM,
    "spark.yarn.report.interval": "100ms",
    "spark.sql.shuffle.partitions": 2,
    "spark.ui.enabled": "false",
}


@dataclass(frozen=True)
class Submitter:
    """`env` leads to a cluster, and `launcher` into its network. `folder` is for staging."""

    env: Mapping[str, str]
    folder: Path
    launcher: Sequence[str] = ()

    def run(self, *argv: Argument, check: bool = True) -> Finished:
        return process.run([*self.launcher, *argv], env=self.env, cwd=self.folder, check=check)

    def java(self, source: Path, *args: Argument, check: bool = True) -> Finished:
        """Runs a program of one source file, which is compiled once, on Hadoop's jars."""
        classpath = f"{self.env['HADOOP_CONF_DIR']}:{hadoop.jars()}/*:{compiled(source)}"
        java = "java", *hadoop.SHORT_LIVED_JVM, "-cp", classpath
        return self.run(*java, source.stem, *args, check=check)

    def fleet(
        self, count: int, at_once: int, command: str, *files: str, check: bool = True
    ) -> Finished:
        return self.java(FLEET, str(count), str(at_once), command, *files, check=check)

    def spark_submit(self, settings: hadoop.Settings, *args: Argument) -> list[Argument]:
        """The command, for `run`. A setting of `None` is left to Spark's default."""
        settings = {**SPARK_SETTINGS, "spark.yarn.stagingDir": self.folder.as_uri(), **settings}
        given = [f"--conf={key}={value}" for key, value in settings.items() if value is not None]
        env = "env", "SPARK_LOCAL_IP=127.0.0.1", f"SPARK_HOME={SPARK_HOME}"
        return [*env, SPARK_HOME / "bin" / "spark-submit", "--master=yarn", *given, *args]


def compiled(source: Path) -> Path:
    def compile_into(folder: Path) -> None:
        javac = "javac", *(f"-J{option}" for option in hadoop.SHORT_LIVED_JVM)
        process.run([*javac, "-proc:none", "-cp", classpath, "-d", folder, source])

    classpath = ":".join(map(str, hadoop.jars().iterdir()))
    return cached(f"{source.stem}-{xxhash.xxh32_hexdigest(source.read_bytes())}", compile_into)


def spark_archive() -> Path:
    """Spark's jars, for `spark.yarn.archive`."""

    def pack(file: Path) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for jar in (SPARK_HOME / "jars").iterdir():
                archive.write(jar, jar.name)

    return cached(f"spark-{pyspark.__version__}.zip", pack)


def through_home(
    client: Ryarn, folder: Path, *more_jars: Path, launcher: Sequence[str] = ()
) -> Submitter:
    """Does all the set-up that a user of a running cluster does."""
    classpath = "--classpath=" + ":".join(f"{jars}/*" for jars in (hadoop.jars(), *more_jars))
    home = hadoop_home.write(client, folder / "home", classpath, launcher=launcher)
    return Submitter(home.env, folder, launcher)


@contextmanager
def on_ryarn(ryarn: Ryarn) -> Iterator[tuple[Submitter, Daemon]]:
    """One node with the room of `on_hadoop`'s, in a network of its own as that is."""
    with scratch() as folder:
        cluster = folder / "cluster"
        client = ryarn.init(cluster, 1, memory=f"{hadoop.NODE_MB}m", vcores=hadoop.NODE_VCORES)
        commands: list[Sequence[Argument]] = [
            [ryarn.executable, "resourcemanager", "--config", cluster / "resourcemanager.toml"],
            [ryarn.executable, "nodemanager", "--config", cluster / "node-1.toml"],
        ]
        ready = b"The NodeManager is up"
        with hadoop.isolated(commands, folder / "ryarn.log", ready) as (daemons, launcher):
            yield through_home(client, folder, launcher=launcher), daemons


@contextmanager
def on_hadoop() -> Iterator[tuple[Submitter, Daemon]]:
    with hadoop.yarn_daemons() as (client, daemons):
        env = {**os.environ, "HADOOP_CONF_DIR": str(client.home)}
        yield Submitter(env, client.home, client.launcher), daemons
