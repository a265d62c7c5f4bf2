"""Writes a shuffle on EXECUTORS executors, and reads it: job.py busy|idle EXECUTORS FOLDER

Each read adds its total to FOLDER/totals. The last read starts once FOLDER/stop exists. Until then the job
reads again and again, or is idle.
"""

import operator
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from pyspark import SparkContext

manner, executors, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
meeting = Path(tempfile.mkdtemp(prefix="meeting-", dir=folder))


def write(partition: int) -> list[tuple[int, int]]:
    """Waits for the other executors, so that each of them holds a part of the shuffle."""
    (meeting / os.environ["CONTAINER_ID"]).touch()
    while len(os.listdir(meeting)) < executors:
        time.sleep(0.1)
    return [(key, partition + key) for key in range(1000)]


def slowly(values: Iterable[int]) -> Iterable[int]:
    time.sleep(0.5)
    return values


with SparkContext() as sc, open(folder / "totals", "a", buffering=1) as totals:
    pairs = sc.parallelize(range(8), 8).flatMap(write)
    sums = pairs.reduceByKey(operator.add, 8).values().mapPartitions(slowly)
    print(sums.sum(), file=totals)
    while not (folder / "stop").exists():
        if manner == "busy":
            print(sums.sum(), file=totals)
        time.sleep(0.1)
    print(sums.sum(), file=totals)
