"""Times the choices that site/performance.md weighs. Arguments name groups; the default is all."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from spark_dist.benchmark.datasets.frames import make_frame
from spark_dist.benchmark.datasets.synthetic import Shape
from spark_dist.classification import LogisticRegression, RandomForestClassifier
from spark_dist.clustering import KMeans

SHAPE = Shape(200_000, 256)
GPUS = str(Path(__file__).parents[1] / "tests" / "support" / "gpus.sh")


def session(master: str, **settings: str) -> SparkSession:
    usual = {"spark.driver.memory": "8g", "spark.executor.memory": "6g", "spark.log.level": "ERROR"}
    usual |= {"spark.ui.showConsoleProgress": "false", "spark.dist.progress": "false"}
    usual["spark.dist.reuse"] = "false"
    return SparkSession.builder.master(master).config(map=usual | settings).getOrCreate()


def rows(spark: SparkSession, partitions: int = 8):
    return make_frame(spark, SHAPE, partitions, range(SHAPE.rows))


def show(name: str, frame, estimator=None, **params) -> None:
    """The quickest of eight fits: warming up and a noisy machine only ever add time."""
    estimator = estimator or LogisticRegression(regParam=1e-4, **params)
    reports = [estimator.fit(frame).fitReport for _ in range(8)]
    print(f"{name}: {min(reports, key=lambda report: sum(report.seconds.values()))}\n", flush=True)


@contextlib.contextmanager
def cached(frame):
    frame.cache().count()
    yield frame
    frame.unpersist()


def columns() -> None:
    spark = session("local[2]")
    frame = rows(spark)
    show("vectors", frame)
    for kind in ("float64", "float32"):
        with cached(frame.withColumn("features", vector_to_array("features", kind))) as arrays:
            show(f"arrays of {kind}", arrays)
    names = [f"x{at}" for at in range(SHAPE.width)]
    each = (F.col("all")[at].alias(name) for at, name in enumerate(names))
    with cached(
        frame.withColumn("all", vector_to_array("features")).select(*each, "label")
    ) as wide:
        show("featuresCols", wide, featuresCols=names)
    for partitions in (1, 200):
        with cached(rows(spark, partitions)) as other:
            show(f"{partitions} partition(s)", other)
    for name, value in (("packer", "arrow"), ("hostMemory", "50m")):
        spark.conf.set(f"spark.dist.{name}", value)
        show(f"{name}={value}", frame)
        spark.conf.unset(f"spark.dist.{name}")


def threads() -> None:
    frame = rows(session("local[2]"))
    for count in (1, 2):
        show(f"logistic regression, {count} rank(s)", frame, numWorkers=count)
        show(f"k-means, {count} rank(s)", frame, KMeans(k=100, numWorkers=count))
        forest = RandomForestClassifier(maxDepth=8, numWorkers=count)
        show(f"forest, {count} rank(s)", frame, forest)


def with_gpu_amount(amount: str) -> None:
    settings = {
        "spark.worker.resource.gpu.amount": "1",
        "spark.worker.resource.gpu.discoveryScript": GPUS,
        "spark.executor.resource.gpu.amount": "1",
        "spark.task.resource.gpu.amount": amount,
    }
    spark = session("local-cluster[1,2,8192]", **settings)
    with tempfile.TemporaryDirectory() as folder:
        with cached(rows(spark)) as frame:
            frame.write.mode("overwrite").parquet(folder)
        squashed = F.transform(vector_to_array("features"), F.tanh)
        etl = spark.read.parquet(folder).withColumn("features", squashed)
        show(f"gpu.amount={amount}", etl, device="gpu", engine="numpy")


GROUPS = {
    "columns": columns,
    "threads": threads,
    "whole-gpu": lambda: with_gpu_amount("1"),
    "half-gpu": lambda: with_gpu_amount("0.5"),
}

if __name__ == "__main__":
    os.environ.setdefault("SPARK_HOME", os.path.dirname(pyspark.__file__))
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if len(sys.argv) == 2:
        GROUPS[sys.argv[1]]()
        if spark := SparkSession.getActiveSession():
            spark.stop()
    else:
        for group in sys.argv[1:] or GROUPS:  # each needs a JVM of its own
            subprocess.run([sys.executable, __file__, group], check=True)
