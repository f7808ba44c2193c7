"""Fits in a container of Spark's default size, whose JVM has touched all its heap."""

import re
import time

import psutil
import pytest
from pyspark.ml import evaluation
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

import spark_dist.evaluation
from spark_dist.cluster.data.checks import Columns
from spark_dist.cluster.routes import aggregation
from spark_dist.cluster.routes.request import FitRequest
from spark_dist.cluster.routes.training import train
from spark_dist.errors import DataError, UnsupportedError
from spark_dist.recommendation import ALS
from spark_dist.stat import ChiSquareTest
from tests.support import sessions

pytestmark = pytest.mark.slow

HEAP, OVERHEAD = 1024 << 20, 384 << 20


@pytest.fixture
def pod():
    flags = "-XX:TieredStopAtLevel=1 -XX:+UseG1GC -Xms1g -XX:+AlwaysPreTouch"
    limit = f"{(HEAP + OVERHEAD) >> 20}m"
    settings = {"spark.executor.extraJavaOptions": flags, "spark.dist.containerMemory": limit}
    spark = sessions.shared("local-cluster[1,2,1024]", **settings)
    if spark._jvm.java.lang.System.getProperty("java.version").startswith(("1.8", "11.")):
        pytest.skip("a reserved loan needs Java 17")
    spark.conf.set("spark.dist.driverData", "0")
    yield spark
    sessions.reset(spark)


def test_the_jvm_keeps_out_of_a_loan_and_gets_it_back(pod):
    def measured(rows, group, **_):
        jvm = next(one for one in psutil.Process().parents() if one.name() == "java")
        total = sum(block.features.on_host().sum() for block in rows.blocks)
        return total, jvm.memory_info().rss - jvm.memory_info().shared, rows.engine.budget.ceiling

    frame = pod.range(1000, numPartitions=2).select(F.array(F.col("id")).alias("features"))
    request = FitRequest("measure", Columns("features"), measured)
    (total, jvm_bytes, ceiling), report = train(frame, request)
    assert (total, report.route, report.attempts) == (499_500, "barrier", 1)
    assert ceiling > 300 << 20 and jvm_bytes + ceiling < HEAP + OVERHEAD

    ratings = pod.range(200).selectExpr("id % 20 AS user", "id % 7 AS item", "id % 5 AS rating")
    assert ALS(rank=2, maxIter=1).fit(ratings).userFactors.count() == 20
    time.sleep(0.5)
    wide = pod.range(42_000, numPartitions=60).selectExpr("rpad(string(id), 8000, 'x') AS text")
    stored = wide.cache()
    assert stored.count() == 42_000
    sizes = pod._jsc.sc().getExecutorMemoryStatus().values().mkString()  # (most,free)(most,free)
    cached_bytes = max(int(most) - int(free) for most, free in re.findall(r"(\d+),(\d+)", sizes))
    stored.unpersist(True)
    assert cached_bytes > 300 << 20  # of 434 MiB

    pod.conf.set("spark.dist.borrowHeap", "false")
    with pytest.raises(UnsupportedError, match="too little for a rank"):
        train(frame, request)


def test_a_statistic_borrows_heap_for_more_rows_than_the_driver_takes(pod, monkeypatch):
    monkeypatch.setattr(aggregation, "_MOST_THROUGH_DRIVER", 1000)
    frame = pod.range(6000, numPartitions=3).selectExpr("id % 2d label")
    frame = frame.withColumn("features", array_to_vector(F.array("label")))
    assert ChiSquareTest.test(frame, "features", "label").head().statistics[0] == 6000
    holes = frame.withColumn("label", F.expr("nullif(label, 0d)"))
    with pytest.raises(DataError, match="column 'label' holds a null"):
        ChiSquareTest.test(holes, "features", "label")


def test_evaluators_need_no_room_for_python(pod):
    pod.conf.set("spark.dist.borrowHeap", "false")
    frame = pod.range(6000, numPartitions=30).selectExpr(
        "id % 2d label", "id % 3d prediction", "id % 11d rawPrediction", "id % 5d x"
    )
    frame = frame.withColumn("features", array_to_vector(F.array("x")))
    for kind in ("BinaryClassification", "MulticlassClassification", "Regression", "Clustering"):
        found, expected = (
            getattr(module, f"{kind}Evaluator")().evaluate(frame)
            for module in (spark_dist.evaluation, evaluation)
        )
        assert found == pytest.approx(expected, rel=1e-9)
