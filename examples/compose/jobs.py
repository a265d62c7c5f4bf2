"""The demo cluster's applications, which know nothing of Apportion: jobs.py batch|notebook|streaming."""

import operator
import sys
import time

from pyspark.sql import DataFrame, SparkSession


def slowly(number: int) -> int:
    time.sleep(1)
    return number


def batch(spark: SparkSession) -> None:
    """Wants the whole cluster, and has shuffle files when some of it is preempted."""
    numbers = spark.sparkContext.parallelize(range(90), 90).map(slowly)
    sums = numbers.keyBy(lambda number: number % 3).reduceByKey(operator.add, 3)
    print("batch: the sums are", sorted(sums.values().collect()))


def notebook(spark: SparkSession) -> None:
    """Someone thinks, runs a cell, and thinks again."""
    for cell in (1, 2):
        time.sleep(15)
        started = time.monotonic()
        total = spark.sparkContext.parallelize(range(4 * cell), 4 * cell).map(slowly).sum()
        print(f"notebook: cell {cell} gave {total} in {time.monotonic() - started:.0f} s", flush=True)


def streaming(spark: SparkSession) -> None:
    """Counts ten small batches."""
    counts: list[int] = []

    def count(rows: DataFrame, _: int) -> None:
        counts.append(rows.count())

    rows = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=100, numPartitions=1).load()
    query = rows.writeStream.foreachBatch(count).trigger(processingTime="3 seconds").start()
    while len(counts) < 10 and not query.awaitTermination(1):
        pass
    query.stop()
    print("streaming: ten batches had", sum(counts[:10]), "rows")


if __name__ == "__main__":
    session = SparkSession.builder.getOrCreate()
    {"batch": batch, "notebook": notebook, "streaming": streaming}[sys.argv[1]](session)
    session.stop()
