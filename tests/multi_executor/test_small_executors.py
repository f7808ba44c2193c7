"""Fits on an executor with a small heap and a cap on Python's address space."""

import time
from dataclasses import replace

import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

import spark_dist
from spark_dist.cluster.backends.classic import backend, discovery
from spark_dist.cluster.backends.launcher import Launcher
from spark_dist.cluster.data.checks import Columns
from spark_dist.cluster.routes import aggregation
from spark_dist.cluster.routes.request import FitRequest
from spark_dist.cluster.routes.training import train
from spark_dist.cluster.settings import Settings
from spark_dist.errors import FallbackWarning, RecoveryWarning, UnsupportedError
from spark_dist.regression import GBTRegressor
from spark_dist.stat import ChiSquareTest
from tests.support import sessions

pytestmark = pytest.mark.slow


@pytest.fixture
def small():
    settings = {
        "spark.executor.memory": "600m",
        "spark.executor.pyspark.memory": "1g",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.python.daemon.module": "pyspark.daemon",
        "spark.sql.codegen.wholeStage": "true",
        "spark.sql.codegen.factoryMode": "FALLBACK",
    }
    spark = sessions.shared("local-cluster[1,2,600]", **settings)
    yield spark
    sessions.reset(spark)


def test_two_tasks_pack_more_than_the_heap(small):
    rows = F.array_repeat(F.col("id") + F.lit(1.0), 1000).alias("features")
    frame = small.range(80_000, numPartitions=2).select(rows)

    def total(rows, group, **_):
        own = sum(block.features.on_host()[:, -1].sum() for block in rows.blocks)
        return group.all_reduce(float(own))

    found, report = train(frame, FitRequest("sum", Columns("features"), total))
    assert found == 80_000 * 80_001 / 2 and report.attempts == 1


def test_boosting_on_a_million_rows_fits_under_the_cap(small, monkeypatch):
    monkeypatch.delattr(Launcher, "_with_more_room")  # it must fit at the first try
    numbers = {f"c{n}": F.rand(n) for n in range(10)}
    frame = small.range(10**6, numPartitions=2).withColumns(numbers)
    frame = frame.withColumn("label", 10 * F.col("c3"))
    assembler = VectorAssembler(inputCols=[*numbers], outputCol="features")
    pipeline = spark_dist.Pipeline(stages=[assembler, GBTRegressor(maxIter=2, maxDepth=2)])
    assert pipeline.fit(frame).stages[-1].featureImportances[3] > 0.9


def as_a_pod(monkeypatch, heap_mebibytes):
    """The driver takes the executor for a default container. Its JVM holds 300 to 900 MiB."""
    describe = discovery.describe
    monkeypatch.setattr(
        discovery, "describe", lambda *given: replace(describe(*given), container_bytes=384 << 20)
    )
    monkeypatch.setattr(backend, "lendable_heap", lambda *_: 0)  # as on Java 11
    monkeypatch.setattr(Settings, "heap_bytes", lambda _: heap_mebibytes << 20)


def test_ranks_borrow_untouched_heap_and_give_it_back(small, monkeypatch, tmp_path):
    as_a_pod(monkeypatch, 4096)
    frame = small.range(1000, numPartitions=2).select(F.array(F.col("id")).alias("features"))

    def count(rows, group, **_):
        if not marker.exists():
            from spark_dist.cluster.executor import watchdog

            marker.touch()
            watchdog.MARGIN_BYTES = 1 << 40  # as if the JVM had filled its heap
            time.sleep(60)
        return group.all_reduce(sum(len(block.features.on_host()) for block in rows.blocks))

    marker, request = tmp_path / "filled", FitRequest("count", Columns("features"), count)
    with pytest.warns(RecoveryWarning):
        found, report = train(frame, request)
    assert (found, report.route, report.attempts) == (1000, "barrier", 2)
    marker.unlink()
    small.conf.set("spark.dist.retries", "0")
    with pytest.raises(UnsupportedError):
        train(frame, request)


def test_a_full_heap_is_refused_before_a_row_is_packed(small, monkeypatch):
    as_a_pod(monkeypatch, 256)
    unreadable = F.array(F.raise_error("a row was read").cast("double")).alias("features")
    with pytest.raises(UnsupportedError, match="too little for a rank"):
        train(small.range(10**9).select(unreadable), FitRequest("none", Columns("features"), len))


def test_without_room_for_python_the_driver_makes_a_statistic_or_else_mllib(small, monkeypatch):
    as_a_pod(monkeypatch, 256)
    small.conf.set("spark.dist.driverData", "1k")
    frame = small.range(5000, numPartitions=2).select(
        F.expr("id % 2d label"), array_to_vector(F.expr("array(id % 3d)")).alias("features")
    )
    assert ChiSquareTest.test(frame, "features", "label").head().degreesOfFreedom == [2]
    monkeypatch.setattr(aggregation, "_MOST_THROUGH_DRIVER", 1000)
    small.conf.unset("spark.dist.fallback")
    with pytest.warns(FallbackWarning, match="too little for a rank"):
        assert ChiSquareTest.test(frame, "features", "label").head().degreesOfFreedom == [2]
