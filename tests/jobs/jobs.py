"""The PySpark jobs of the integration tests: jobs.py FUNCTION ARGUMENT...

None of them knows of Apportion. Each prints what it saw, and the test judges it.
"""

import itertools
import json
import os
import random
import sys
import threading
import time

from py4j.protocol import Py4JJavaError
from pyspark import BarrierTaskContext, SparkConf, SparkContext, TaskContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession, functions


def report(**values):
    for key, value in values.items():
        sys.stdout.write(f"REPORT {key} {json.dumps(value)}\n")
    sys.stdout.flush()


def executors(sc):
    return sc._jsc.sc().getExecutorIds().size()


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)


def lines_told():
    """What the test has said so far. spark-submit gives a Python job no standard input."""
    with open(os.environ["JOB_INPUT"]) as file:
        return file.read().splitlines()


def told(number):
    while len(lines_told()) < number:
        time.sleep(0.1)
    return lines_told()[number - 1]


def executors_once_idle(sc, expected=0):
    wait_until(lambda: executors(sc) <= expected)
    return executors(sc)


def run_empty_tasks(sc, count):
    """In the JVM alone, where a task takes a millisecond."""
    return sc._jsc.sc().range(0, count, 1, count).count()


def on_distinct_executors(count):
    """Returns a function for tasks to call, which returns once `count` of them run at once."""
    folder = os.path.abspath(f"meeting-{random.getrandbits(64)}")
    os.mkdir(folder)

    def meet():
        marker = os.path.join(folder, str(TaskContext.get().partitionId()))
        open(marker, "w").close()
        wait_until(lambda: len(os.listdir(folder)) >= count)
        if len(os.listdir(folder)) < count:
            os.remove(marker)  # Or the next task would take this one for running.
            raise TimeoutError(f"{count} tasks never ran at once")

    return meet


def sum_squares(sc, tasks):
    report(sum=sc.parallelize(range(tasks), tasks).map(lambda n: time.sleep(1) or n * n).sum())


def squares(tasks):
    with SparkContext() as sc:
        sum_squares(sc, int(tasks))


def squares_then_idle(tasks):
    with SparkContext() as sc:
        report(default_parallelism=sc.defaultParallelism)
        sum_squares(sc, int(tasks))
        report(executors_left=executors_once_idle(sc))
        told(1)


def parents_of_workers(count):
    """The pid of each executor's JVM, which is the parent of the daemon that Python workers are forked from."""

    def grandparent(_):
        meet()
        with open(f"/proc/{os.getppid()}/stat") as file:
            return int(file.read().rsplit(")", 1)[1].split()[1])

    with SparkContext() as sc:
        meet = on_distinct_executors(int(count))
        report(parents=sorted(sc.parallelize(range(int(count)), int(count)).map(grandparent).collect()))


def busy():
    """Two tasks that run until the test says so."""
    started, done = os.path.abspath(f"started-{os.getpid()}"), os.path.abspath(f"done-{os.getpid()}")

    def task(_):
        open(started, "w").close()
        wait_until(lambda: os.path.exists(done))
        return 1

    def watch():
        wait_until(lambda: os.path.exists(started))
        report(busy=True)
        told(1)
        open(done, "w").close()

    with SparkContext() as sc:
        threading.Thread(target=watch, daemon=True).start()
        report(tasks_finished=sc.parallelize(range(2), 2).map(task).sum())


def shuffle_until_told(count):
    with SparkContext() as sc:
        wait_until(lambda: executors(sc) == int(count))
        while not lines_told():
            pairs = sc.parallelize(range(100), 4).map(lambda n: time.sleep(0.01) or (n % 2, n))
            assert sorted(pairs.reduceByKey(lambda a, b: a + b, 2).values().collect()) == [2450, 2500]
            report(round=True)


def try_settings(cases_file):
    errors = []
    with open(cases_file) as file:
        cases = json.load(file)
    SparkContext._ensure_initialized()
    for case in cases:
        conf = SparkConf()
        for key, value in (pair.split("=") for pair in case.split()):
            conf.set(key if key.startswith("spark.") else f"spark.dynamicAllocation.{key}", value)
        try:
            SparkContext(conf=conf).stop()
            errors.append("no error")
        except Py4JJavaError as error:
            errors.append(str(error))
    report(errors=errors)


def shuffle_idle_and_read(count, expected):
    count, expected = int(count), int(expected)
    with SparkContext() as sc:
        meet, meet_again = on_distinct_executors(count), on_distinct_executors(count)
        orders = os.environ["JOB_INPUT"]

        def when_told(number):
            meet()
            wait_until(lambda: os.path.getsize(orders))
            return number

        cached = sc.parallelize(range(count), count).map(when_told)
        migrates = sc.getConf().get("spark.decommission.enabled") == "true"
        if migrates:
            cached.cache()
        pairs = cached.flatMap(lambda n: [(key, n + key) for key in range(100)])
        sums = pairs.reduceByKey(lambda a, b: a + b, count)
        before = sorted(sums.mapPartitions(lambda rows: meet_again() or list(rows)).collect())
        report(idle=True)

        executors_once_idle(sc, expected)
        time.sleep(5)  # Two more idle timeouts, in which no further executor may leave.
        report(executors_after_idling=executors(sc))
        if migrates:
            stored = sc._jsc.sc().getRDDStorageInfo()
            report(cached_blocks_kept=sum(rdd.numCachedPartitions() for rdd in stored) == count)
        report(same_answer=sorted(sums.collect()) == before)


def adaptive_sql_and_local_checkpoint():
    spark = SparkSession.builder.config("spark.sql.autoBroadcastJoinThreshold", -1).getOrCreate()
    spark.conf.set("spark.sql.shuffle.partitions", 2)
    sc = spark.sparkContext

    # The quick side's job ends, and its executor idles, while the slow side's runs.
    meet = on_distinct_executors(2)
    quick = sc.parallelize([0], 1).flatMap(lambda _: meet() or [(n,) for n in range(1000)])
    slow = sc.parallelize([0, 1], 2).flatMap(
        lambda half: (meet() or time.sleep(6) or [(n,) for n in range(1000)]) if half else []
    )
    joined = spark.createDataFrame(quick, "id long").join(spark.createDataFrame(slow, "id long"), "id")
    report(joined_rows=len(joined.collect()))

    checkpointed = sc.parallelize(range(100), 2).map(lambda n: n)
    checkpointed.localCheckpoint()
    checkpointed.count()
    time.sleep(4)  # Long enough for its holders to be released, if they were going to be.
    report(checkpoint_sum=checkpointed.sum())
    checkpointed.unpersist()
    report(executors_left=executors_once_idle(sc))
    spark.stop()


def bursts():
    """Jobs of tiny tasks, with pauses about as long as a release takes to arrive."""
    pauses = random.Random(1)
    with SparkContext() as sc:
        while not lines_told():
            run_empty_tasks(sc, 60)
            time.sleep(pauses.choice([0] * 6 + [pauses.uniform(0, 0.04)]))


def result_handled_late(seconds):
    """A task ends at once, and Spark's one thread for results is kept from handling it for this long."""
    with SparkContext(conf=SparkConf().set("spark.resultGetter.threads", 1)) as sc:
        jvm = sc._jvm
        latch = jvm.java.util.concurrent.CountDownLatch(1)
        runnable = jvm.java.lang.Class.forName("java.lang.Runnable")
        wait_for_latch = jvm.java.beans.EventHandler.create(runnable, latch, "await")
        sc._jsc.sc().taskScheduler().taskResultGetter().getTaskResultExecutor().execute(wait_for_latch)

        def let_go():
            wait_until(lambda: executors(sc) > 0)
            time.sleep(int(seconds))
            latch.countDown()

        threading.Thread(target=let_go).start()
        report(count=run_empty_tasks(sc, 1), executors_left=executors_once_idle(sc))


def timed_runs():
    with SparkContext() as sc:
        for number in itertools.count(1):
            name, tasks = told(number).split()
            start = time.perf_counter()
            run_empty_tasks(sc, int(tasks))
            report(**{name: time.perf_counter() - start})


def empty_tasks_then_idle(count):
    with SparkContext() as sc:
        report(count=run_empty_tasks(sc, int(count)), executors_left=executors_once_idle(sc))
        metrics = sc._jsc.sc().listenerBus().metrics().metricRegistry()
        report(dropped_events=metrics.counter("queue.apportion.numDroppedEvents").getCount())


def sleep_when_told():
    """Each line is a name, a number of tasks and their length in seconds."""
    sc = SparkContext()
    report(ready=True)
    for number in itertools.count(1):
        if told(number) == "stop":
            return sc.stop()
        name, tasks, seconds = told(number).split()
        start = time.perf_counter()
        sc.parallelize([float(seconds)] * int(tasks), int(tasks)).foreach(time.sleep)
        report(**{name: time.perf_counter() - start})


def slow_until_told():
    """Ten minutes' worth of tasks, which take no time once the test says so."""
    inbox = os.environ["JOB_INPUT"]
    with SparkContext() as sc:
        sc.parallelize(range(200), 200).foreach(lambda _: time.sleep(0 if os.path.getsize(inbox) else 3))


def tasks_that_end_when_told(count):
    """One ends for each line. A last line starts a second job."""
    count, inbox = int(count), os.environ["JOB_INPUT"]

    def task(number):
        while os.path.getsize(inbox) <= number:
            time.sleep(0.05)

    with SparkContext() as sc:
        sc.parallelize(range(count), count).foreach(task)
        told(count + 1)
        sum_squares(sc, 2)


def one_wide_stage():
    with SparkContext() as sc:
        sc.parallelize([2] * 30, 30).foreach(time.sleep)


def skewed_shuffles():
    def slowly(seconds):
        return lambda part, rows: time.sleep(seconds[part]) or rows

    with SparkContext() as sc:
        pairs = sc.parallelize([(n, 1) for n in range(1000)], 16).mapPartitionsWithIndex(slowly([2] * 16))
        sums = pairs.reduceByKey(max, 6).mapPartitionsWithIndex(slowly([9, 1, 1, 1, 1, 1]))
        sums.repartition(8).mapPartitionsWithIndex(slowly([1] * 8)).count()


def bursts_with_pauses():
    with SparkContext() as sc:
        for tasks, pause in [(12, 2), (2, 10), (10, 0)]:
            sc.parallelize([2] * tasks, tasks).foreach(time.sleep)
            time.sleep(pause)


def slow_reduce(count):
    """Every executor writes a shuffle, which slow tasks then read until the test says so."""
    count, inbox = int(count), os.environ["JOB_INPUT"]
    with SparkContext() as sc:
        meet = on_distinct_executors(count)
        pairs = sc.parallelize(range(count), count).flatMap(lambda _: meet() or [(n, 1) for n in range(1000)])
        sums = pairs.reduceByKey(lambda a, b: a + b, 100).values()
        slowly = sums.mapPartitions(lambda values: time.sleep(0 if os.path.getsize(inbox) else 2) or values)
        report(total=slowly.sum())


def everyday():
    spark = SparkSession.builder.getOrCreate()

    def in_python(_):
        import shipped

        return [shipped.WORD, os.environ.get("COORDINATORS_OWN")]

    report(python=spark.sparkContext.parallelize([0], 1).map(in_python).first())
    calls = [
        "reflect('Twice', 'of', 'ab')",
        "reflect('java.lang.System', 'getProperty', 'colour')",
        "reflect('java.lang.System', 'getenv', 'GREETING')",
    ]
    report(jvm=list(spark.range(0, 1, 1, 1).selectExpr(*calls).first()))

    batches = []
    source = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 10).load()
    query = source.writeStream.foreachBatch(lambda rows, _: batches.append(len(rows.collect()))).start()
    wait_until(lambda: len(batches) >= 3)
    query.stop()
    report(streamed_rows=sum(batches[:3]))

    conf = spark.sparkContext.getConf()
    spark.stop()
    with SparkContext(conf=conf) as sc:
        report(second_context=run_empty_tasks(sc, 10))
    sys.exit(int(told(1)))


def special_stages():
    def fails_once(_):
        if TaskContext.get().attemptNumber() == 0:
            raise RuntimeError("the only executor is now excluded for this task")
        return TaskContext.get().attemptNumber()

    def count_peers(_):
        return [len(BarrierTaskContext.get().allGather("here"))]

    with SparkContext() as sc:
        report(attempt_after_exclusion=sc.parallelize([0], 1).map(fails_once).first())
        report(barrier_peers=sc.parallelize(range(3), 3).barrier().mapPartitions(count_peers).collect())
        wide = ResourceProfileBuilder().require(ExecutorResourceRequests().cores(2))
        profile = wide.require(TaskResourceRequests().cpus(2)).build
        cpus = sc.parallelize([0], 1).map(lambda _: TaskContext.get().cpus())
        report(profile_cpus=cpus.withResources(profile).collect())


def straggler_and_lost_shuffle():
    done, inbox = os.path.abspath("straggler-done"), os.environ["JOB_INPUT"]

    def watch(sc):
        wait_until(lambda: executors(sc) == 2)
        report(executors_for_a_straggler=executors(sc))
        open(done, "w").close()

    def read_slowly(values):
        wait_until(lambda: os.path.getsize(inbox))
        return values

    with SparkContext() as sc:
        threading.Thread(target=watch, args=[sc], daemon=True).start()
        sc.parallelize([0], 1).foreach(lambda _: wait_until(lambda: os.path.exists(done)))
        sums = sc.parallelize(range(100), 2).map(lambda n: (n % 2, n)).reduceByKey(lambda a, b: a + b, 2)
        sums.count()
        report(shuffle_written=True)
        report(sum=sums.values().mapPartitions(read_slowly).sum())


def notebook(*options):
    builder = SparkSession.builder
    for pair in options[1::2]:
        builder = builder.config(*pair.split("=", 1))
    with builder.getOrCreate() as spark:
        report(sum=spark.sparkContext.parallelize(range(100), 4).sum())
        report(executors_left=executors_once_idle(spark.sparkContext))


def write_event_logs(*codecs):
    for codec, layout in itertools.product(codecs, ["single", "rolling"]):
        folder = f"logs/{codec}-{layout}"
        os.makedirs(folder)
        settings = {
            "enabled": True,
            "dir": folder,
            "compress": codec != "none",
            "rolling.enabled": layout == "rolling",
        }
        settings |= {} if codec == "none" else {"compression.codec": codec}
        pairs = [(f"spark.eventLog.{key}", value) for key, value in settings.items()]
        with SparkContext(conf=SparkConf().setAll(pairs).set("spark.ui.enabled", False)) as sc:
            sc._jsc.sc().range(0, 40, 1, 40).toJavaRDD().repartition(4).count()


def connect_client(port):
    with SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate() as spark:
        report(sum=spark.range(100).agg(functions.sum("id")).first()[0])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
