"""Writes a shuffle, and reads it slowly again and again while the file JOB_INPUT is empty."""

import operator
import os
import time

from pyspark import SparkContext

with SparkContext() as sc:
    pairs = sc.parallelize(range(8), 8).flatMap(lambda _: time.sleep(4) or [(n, 1) for n in range(1000)])
    sums = pairs.reduceByKey(operator.add, 8).values().mapPartitions(lambda values: time.sleep(1) or values)
    totals = {sums.sum()}
    while "JOB_INPUT" in os.environ and not os.path.getsize(os.environ["JOB_INPUT"]):
        totals.add(sums.sum())
    # In one write, or a line of Spark's log may come in the middle of it.
    os.write(1, f"REPORT total {' '.join(map(str, totals))}\n".encode())
