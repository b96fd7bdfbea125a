"""A Spark job that prints the time of its first result."""

import time

from pyspark import SparkContext

with SparkContext() as context:
    assert context.parallelize(range(100), 2).sum() == 4950
    print(time.time())
