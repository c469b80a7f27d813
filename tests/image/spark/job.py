"""A PySpark job that can only end if all its executors run at the same time.

It asks for them once the file `go` is beside it, and writes their pods' names to `met`.
"""

import os
import time
from pathlib import Path

from pyspark import BarrierTaskContext, SparkContext

HERE = Path(__file__).parent


def meet(_rows):
    return BarrierTaskContext.get().allGather(os.environ["SPARK_EXECUTOR_POD_NAME"])


while not (HERE / "go").exists():
    time.sleep(0.2)

with SparkContext() as spark:
    executors = int(spark.getConf().get("spark.executor.instances"))
    names = spark.parallelize([], executors).barrier().mapPartitions(meet).collect()
    (HERE / "met").write_text("\n".join(names))
