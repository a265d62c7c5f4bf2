"""An ordinary PySpark job, which knows nothing of Apportion: sleep.py TASKS [IDLE_SECONDS]."""

import sys
import time

from pyspark.sql import SparkSession


def slow_square(number: int) -> int:
    time.sleep(1)
    return number * number


def main() -> None:
    tasks = int(sys.argv[1])
    spark = SparkSession.builder.getOrCreate()
    total = spark.sparkContext.parallelize(range(tasks), tasks).map(slow_square).sum()
    print(f"The squares below {tasks} add up to {total}.")
    time.sleep(float(sys.argv[2]) if len(sys.argv) > 2 else 0)
    spark.stop()


if __name__ == "__main__":
    main()
