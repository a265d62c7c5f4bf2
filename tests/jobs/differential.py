"""Cases that must go the same way on stock Spark and under Apportion: differential.py "CASE KEY=VALUE..."...

Each case has a context and an event log of its own. The program ends as the last one does.
"""

import os
import re
import signal
import sys
import time

import jobs
from jobs import executors, report, wait_until
from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext, TaskContext, cloudpickle
from pyspark.sql import SparkSession
from pyspark.streaming import StreamingContext

cloudpickle.register_pickle_by_value(jobs)


def signal_own_executor(number):
    pid = os.getpid()
    while True:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            if b"CoarseGrainedExecutorBackend" in file.read():
                return os.kill(pid, number)
        with open(f"/proc/{pid}/stat") as file:
            pid = int(file.read().rsplit(")", 1)[1].split()[1])


def sized_by_parallelism(sc):
    parallelism = sc.defaultParallelism
    wait_until(lambda: executors(sc) == 3)
    return {"parallelism": parallelism, "count": jobs.run_empty_tasks(sc, 2 * parallelism)}


def own_plugin_and_barrier_in_sql(sc):
    seen = {"executors": executors(sc), "parallelism": sc.defaultParallelism}
    rows = SparkSession(sc).range(0, 30, 1, 2)
    seen["plugin"] = rows.selectExpr("reflect('java.lang.System', 'getProperty', 'own.plugin')").first()[0]
    seen["rows"] = rows.mapInPandas(lambda frames: frames, "id long", barrier=True).count()
    return seen


def backlog(sc):
    """It is long enough for Spark to want a third executor."""
    return len(sc.parallelize([0.3] * 12, 12).map(time.sleep).collect())


def task_kills_its_executors(sc):
    sc.parallelize([0], 1).foreach(lambda _: signal_own_executor(signal.SIGKILL))


def task_freezes_its_executor(sc):
    def freeze(value):
        if TaskContext.get().attemptNumber() == 0:
            signal_own_executor(signal.SIGSTOP)
        return value

    try:
        return sc.parallelize([7], 1).map(freeze).collect()
    except Py4JJavaError as error:
        return re.search("Reason: ([A-Za-z ]*) after", str(error))[1]


def dstream_falls_behind(sc):
    stream = StreamingContext(sc, 1)
    batches = stream.queueStream([sc.parallelize([0.5] * 3, 3) for _ in range(200)])
    batches.foreachRDD(lambda rdd: rdd.foreach(time.sleep))
    stream.start()
    wait_until(lambda: executors(sc) == 2)
    count = executors(sc)
    stream.stop(stopSparkContext=False)
    return count


def executors_cannot_start(sc):
    wait_until(sc._jsc.sc().isStopped)
    jobs.run_empty_tasks(sc, 1)


if __name__ == "__main__":
    SparkContext._ensure_initialized()
    logs = SparkConf().get("spark.eventLog.dir")
    for case in sys.argv[1:]:
        name, *settings = case.split()
        os.mkdir(f"{logs}/{name}")
        conf = SparkConf().setAll(setting.split("=", 1) for setting in settings)
        with SparkContext(conf=conf.set("spark.eventLog.dir", f"{logs}/{name}")) as context:
            report(**{name: globals()[name](context)})
