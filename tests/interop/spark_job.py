"""The Spark jobs that the cases submit. Each prints its findings as lines of JSON."""

import json
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyspark import SparkFiles
from pyspark.sql import SparkSession
from pyspark.sql.types import LongType


def tell(**findings: object) -> None:
    print(json.dumps(findings), flush=True)


def surroundings(_: object) -> list[object]:
    tokens = Path(os.environ["HADOOP_TOKEN_FILE_LOCATION"]).read_bytes()
    files = Path(SparkFiles.get("side.txt")).read_text(), Path("packed/inner.txt").read_text()
    return [*files, b"RM_DELEGATION_TOKEN" in tokens]


def query(spark: SparkSession) -> None:
    context = spark.sparkContext
    pairs = context.parallelize(range(100), 2).map(lambda number: (number % 3, number))
    spark.udf.register("square", lambda number: number * number, LongType())
    rows = spark.sql("SELECT id % 2, sum(square(id)) FROM range(10) GROUP BY 1 ORDER BY 1")
    tell(
        shuffle=sorted(pairs.reduceByKey(operator.add).collect()),
        sql=[list(row) for row in rows.collect()],
        executor=context.parallelize([0], 1).map(surroundings).first(),
    )


def serve(spark: SparkSession) -> None:
    """For each line from the pipe `orders`, reads one shuffle again, and says where."""

    def where(pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, list[str]]]:
        place = [os.environ[name] for name in ("CONTAINER_ID", "RYARN_NODE")]
        yield sum(total for _, total in pairs), place

    context = spark.sparkContext
    pairs = context.parallelize(range(1000), 4).map(lambda number: (number % 7, number))
    shuffled = pairs.reduceByKey(operator.add, 4)
    tell(application=context.applicationId, pages=context.uiWebUrl)
    with Path("orders").open() as orders:
        for _ in orders:
            totals, places = zip(*shuffled.mapPartitions(where).collect(), strict=True)
            tell(total=sum(totals), executors=dict(places))


if __name__ == "__main__":
    with SparkSession.builder.getOrCreate() as session:
        {"query": query, "serve": serve}[sys.argv[1]](session)
