"""Jobs that hold data, or stand in their own way: real_work.py FUNCTION"""

import os
import sys
import uuid

import jobs
import tpch
from jobs import lines_told, on_distinct_executors, report, told
from py4j.protocol import Py4JJavaError
from pyspark import SparkContext, TaskContext, cloudpickle
from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession, functions

cloudpickle.register_pickle_by_value(jobs)


def tpch_queries():
    """Goes round the queries until it is told to stop, and then finishes the round."""
    with SparkSession.builder.getOrCreate() as spark:
        for table in tpch.TABLES:
            spark.read.parquet(os.path.abspath(f"{table}.parquet")).createOrReplaceTempView(table)
        spark.table("lineitem").repartition(6).createOrReplaceTempView("lineitem")
        spark.sql("CACHE TABLE lineitem")
        report(cached=True)
        rounds = []
        while not rounds or not lines_told():
            rounds.append([tpch.as_text(spark.sql(query).collect()) for query in tpch.QUERIES])
        report(rounds=rounds)


def running_counts():
    """Each batch brings the next 100 numbers, which are counted by their last digit."""
    with SparkSession.builder.getOrCreate() as spark:
        counts = []

        def note(changed, number):
            counts.append(sorted(row["count"] for row in changed.collect()))
            report(**{f"batch_{number}": True})

        source = spark.readStream.format("rate-micro-batch")
        numbers = source.options(rowsPerBatch=100, numPartitions=3).load()
        writer = numbers.groupBy(functions.col("value") % 10).count().writeStream.outputMode("update")
        query = writer.option("checkpointLocation", os.path.abspath("checkpoint")).foreachBatch(note).start()
        told(1)
        query.stop()
        report(counts=counts)


def cached_notebook():
    """What it caches is random, and so differs if it is computed again."""
    with SparkContext() as sc:
        meet = on_distinct_executors(3)
        ids = sc.parallelize(range(3), 3).map(lambda _: meet() or uuid.uuid4().hex).cache()
        first = ids.collect()
        report(cached=True)
        told(1)
        report(kept_after_a_move=ids.collect() == first)

        meet_again = on_distinct_executors(2)
        rows = sc.parallelize(range(2), 2).flatMap(lambda _: meet_again() or range(110))
        large = rows.map(lambda _: os.urandom(1 << 20)).cache()
        starts = large.map(lambda row: row[:8])
        first_starts = starts.collect()
        report(filled=True)
        told(2)
        report(kept_after_a_refusal=starts.collect() == first_starts and ids.collect() == first)
        told(3)


def profiles_and_barriers():
    """For a cap of two executors. Its last job fails."""

    def second_time(value):
        if TaskContext.get().attemptNumber() == 0:
            raise ValueError("not yet")
        return value

    spark = SparkSession.builder.getOrCreate()
    sc = spark.sparkContext
    larger = ResourceProfileBuilder().require(ExecutorResourceRequests().cores(1).memory("600m"))
    larger = larger.require(TaskResourceRequests().cpus(1)).build

    meet = on_distinct_executors(2)
    pairs = sc.parallelize(range(8), 2).mapPartitions(lambda numbers: meet() or [(n % 2, n) for n in numbers])
    report(sums=sorted(pairs.reduceByKey(lambda a, b: a + b, 1).withResources(larger).collect()))
    report(retried=sc.parallelize([5], 1).withResources(larger).map(second_time).collect())

    def at_once(partitions):
        return spark.range(0, 30, 1, partitions).mapInPandas(lambda frames: frames, "id long", barrier=True)

    report(barrier_rows=at_once(2).count())
    try:
        at_once(3).count()
    except Py4JJavaError as error:
        report(too_wide=str(error))
        raise


def secured():
    with SparkSession.builder.getOrCreate() as spark:
        calls = ["reflect('Tokens', 'owner')", "reflect('java.lang.System', 'getenv', '_SPARK_AUTH_SECRET')"]
        owner, secret = spark.range(0, 1, 1, 1).selectExpr(*calls).first()
        report(owner=owner, secret=secret)
        told(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
