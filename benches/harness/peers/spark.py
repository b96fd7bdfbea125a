"""Spark's DataFrame API in local mode, on loopback."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession, functions

from harness.cache import scratch
from harness.peers import CORES


@dataclass(frozen=True)
class Spark:
    driver: ProcessPoolExecutor

    def sort(self, source: Path, output: Path) -> None:
        self.driver.submit(_sort, source, output).result()

    def wordcount(self, source: Path, output: Path) -> None:
        """Unlike MapReduce, leaves the words unsorted."""
        self.driver.submit(_wordcount, source, output).result()


@contextmanager
def session() -> Iterator[Spark]:
    """A JVM lives as long as the Python that started it, so a child process drives it."""
    context = multiprocessing.get_context("spawn")
    with scratch() as folder, ProcessPoolExecutor(1, context) as driver:
        driver.submit(_start, folder).result()
        try:
            yield Spark(driver)
        finally:
            driver.submit(_stop).result()


def _start(folder: Path) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    os.chdir(folder)
    SparkSession.builder.config(
        map={
            "spark.master": f"local[{CORES}]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "4g",
            "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
            "spark.local.dir": str(folder),
            "spark.log.level": "ERROR",
            "spark.sql.shuffle.partitions": 4 * CORES,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        }
    ).getOrCreate()


def _stop() -> None:
    SparkSession.active().stop()


def _lines(source: Path) -> DataFrame:
    return SparkSession.active().read.text(source.as_uri())


def _sort(source: Path, output: Path) -> None:
    _lines(source).sort("value").write.text(output.as_uri())


def _wordcount(source: Path, output: Path) -> None:
    spaced = functions.expr("replace(replace(value, chr(9), ' '), chr(12), ' ')")
    words = _lines(source).select(functions.explode(functions.split(spaced, " ")).alias("word"))
    counts = words.where("word <> ''").groupBy("word").count()
    counts.select(functions.concat_ws("\t", "word", "count")).write.text(output.as_uri())
