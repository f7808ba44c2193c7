"""Later fits and evaluations of the same rows run fewer jobs, and give what they would anyway."""

import gc
import os
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import evaluation as mllib
from pyspark.ml.feature import StandardScaler, VectorAssembler
from pyspark.sql import functions as F

from spark_dist import evaluation
from spark_dist.classification import GBTClassifier, LogisticRegression, RandomForestClassifier
from spark_dist.cluster.backends.base import Source
from spark_dist.cluster.backends.classic.backend import ClassicBackend
from spark_dist.cluster.backends.classic.jvm import block_manager, java_names, scala_context
from spark_dist.cluster.data.block_format import BlockSize
from spark_dist.cluster.data.checks import Columns
from spark_dist.cluster.planning import assignment
from spark_dist.cluster.reuse import cache
from spark_dist.clustering import KMeans
from spark_dist.errors import DataError
from spark_dist.feature import PCA
from spark_dist.pipeline import Pipeline
from spark_dist.regression import LinearRegression
from spark_dist.tuning import CrossValidator
from tests.bridge.test_evaluating import with_jobs
from tests.cluster.reuse.test_lineage import write
from tests.support.frames import dataset
from tests.support.scoring import compiled


@pytest.fixture
def rows(spark, tmp_path):
    """Uncached files, assembled."""
    draws = np.random.default_rng(0)
    for part in range(4):
        x = draws.normal(size=(150, 2))
        label = (x.sum(axis=1) + draws.normal(size=150) > 0) * 1
        table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": label})
        table.to_parquet(tmp_path / f"{part}.parquet")
        os.utime(tmp_path / f"{part}.parquet", (1e9, 1e9))
    files = spark.read.schema("a double, b double, label long").parquet(str(tmp_path))
    return VectorAssembler(inputCols=["a", "b"], outputCol="features").transform(files)


def kept(spark):
    listed = spark.sparkContext._jsc.getPersistentRDDs()
    return [rdd for rdd in listed.values() if (rdd.name() or "").startswith("spark_dist")]


def rows_read(spark, call):
    """What `call` gives, and whether it read any file."""
    scala = scala_context(spark.sparkContext)

    def scans():
        scala.listenerBus().waitUntilEmpty()
        return java_names().org.apache.hadoop.fs.FileSystem.getGlobalStorageStatistics().get("file")

    before = scans().getLong("bytesRead")
    return call(), scans().getLong("bytesRead") > before


def mean_of(frame):
    """The mean of x, as a fit finds it, and whether it reused the rows."""
    model = LinearRegression(featuresCols=["one"], labelCol="x", regParam=1.0, numWorkers=1).fit(
        frame.withColumn("one", F.lit(0.0))
    )
    return pytest.approx(model.intercept), model.fitReport.reused


def test_three_classifiers_share_one_pack_and_one_read_of_the_test_rows(spark, rows):
    train, test = rows.randomSplit([0.7, 0.3], 1)
    estimators = LogisticRegression(), RandomForestClassifier(numTrees=2), GBTClassifier(maxIter=2)
    fits = [with_jobs(spark, lambda one=one: one.fit(train)) for one in estimators]
    assert [(one.fitReport.reused, jobs) for one, jobs in fits] == [
        (False, 2),
        (True, 1),
        (True, 1),
    ]
    assert "earlier fit" in repr(fits[1][0].fitReport)
    ours, stock = evaluation.BinaryClassificationEvaluator(), mllib.BinaryClassificationEvaluator()
    for number, (model, _) in enumerate(fits):
        scored = model.transform(test)
        expected = pytest.approx(stock.evaluate(scored), rel=1e-9)
        assert rows_read(spark, lambda s=scored: ours.evaluate(s)) == (expected, number == 0)
    other = {"metricName": "areaUnderPR"}
    expected = pytest.approx(type(stock)(**other).evaluate(scored), rel=1e-9)
    again = model.transform(test)
    assert with_jobs(spark, lambda: type(ours)(**other).evaluate(again)) == (expected, 0)
    spark.conf.set("spark.dist.reuse", "false")
    alone = estimators[-1].fit(train)
    assert not alone.fitReport.reused and alone.toDebugString == model.toDebugString


@pytest.mark.parametrize(
    ("name", "first", "others"),
    [
        ("RegressionEvaluator", "rmse", ["r2", "mae", "var", "rmse"]),
        ("MulticlassClassificationEvaluator", "f1", ["accuracy", "weightedRecall", "f1"]),
    ],
)
def test_further_metrics_need_no_job_unless_they_read_other_columns(spark, name, first, others):
    frame = dataset(spark, "iris").withColumn("prediction", F.expr("double(id DIV 40)"))

    def compare(**params):
        found, jobs = with_jobs(spark, lambda: getattr(evaluation, name)(**params).evaluate(frame))
        assert found == pytest.approx(getattr(mllib, name)(**params).evaluate(frame), rel=1e-9)
        return jobs

    assert [compare(metricName=one) for one in (first, *others)] == [1] + [0] * len(others)
    assert compare(weightCol="weight") == compare(labelCol="prediction", predictionCol="label") == 1


def test_a_loop_over_k_with_silhouettes(spark, rows):
    found = []
    for k in (2, 3, 4):
        model = KMeans(k=k, seed=1).fit(rows.select("features"))
        scored = model.transform(rows)
        value, has_read = rows_read(
            spark, lambda s=scored: evaluation.ClusteringEvaluator().evaluate(s)
        )
        found.append((model.fitReport.reused, has_read))
    assert value == pytest.approx(mllib.ClusteringEvaluator().evaluate(scored), rel=1e-9)
    assert found == [(False, True), (True, True), (True, False)]


def test_a_split_of_a_cached_frame_is_scored_as_it_is(spark, rows):
    train, test = rows.cache().randomSplit([0.7, 0.3], 1)
    scored = LogisticRegression().fit(train).transform(test).withColumnRenamed("label", "y")
    expected = mllib.MulticlassClassificationEvaluator(labelCol="y").evaluate(scored)
    found = evaluation.MulticlassClassificationEvaluator(labelCol="y").evaluate(scored)
    rows.unpersist()
    assert found == pytest.approx(expected) and len(kept(spark)) == 2


def test_pipelines_that_hold_filters_back_share_the_rows_of_partitioned_files(spark, tmp_path):
    days = spark.range(0, 60, 1, 1).selectExpr("double(id % 7) x", "id label", "id % 2 day")
    days.write.partitionBy("day").parquet(str(tmp_path / "days"))
    for file in tmp_path.glob("days/*/*.parquet"):
        os.utime(file, (1e9, 1e9))
    files, reads = spark.read.parquet(str(tmp_path / "days")), []
    for penalty in (0.0, 5.0, 50.0):
        assembler = VectorAssembler(inputCols=["x"], outputCol="features")
        model = Pipeline(stages=[assembler, LinearRegression(regParam=penalty)]).fit(files)
        scored = compiled(model, files)
        found, has_read = rows_read(
            spark, lambda s=scored: evaluation.RegressionEvaluator().evaluate(s)
        )
        assert found == pytest.approx(mllib.RegressionEvaluator().evaluate(scored), rel=1e-9)
        reads.append(has_read)
    assert reads == [True, True, False]


def test_pipelines_tuners_and_fits_of_one_pass(spark, rows):
    last = LogisticRegression(featuresCol="scaled")
    pipeline = Pipeline(stages=[StandardScaler(inputCol="features", outputCol="scaled"), last])
    grid = [{last.regParam: one} for one in (0.0, 0.5)]
    judge = evaluation.BinaryClassificationEvaluator()
    tuner = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=judge, numFolds=2)
    first, second = (pipeline.fit(rows) for _ in range(2))
    assert (first.fitReport.reused, second.fitReport.reused) == (False, True)
    assert_array_equal(first.stages[1].coefficients, second.stages[1].coefficients)
    first, second = (tuner.fit(rows) for _ in range(2))
    assert second.fitReport.reused and first.avgMetrics == second.avgMetrics
    many = dataset(spark, "iris", partitions=8)
    models = [PCA(k=2, inputCol="features").fit(many) for _ in range(3)]
    assert [(one.fitReport.route, one.fitReport.reused) for one in models] == [
        ("one-pass", reused) for reused in (False, False, True)
    ]
    assert models[0].pc == models[1].pc == models[2].pc


def test_an_overwritten_file_of_the_same_name_size_and_time(spark, tmp_path):
    path = tmp_path / "rows.parquet"
    write(path, [1.0, 3.0])
    os.utime(path, (1e9, 1e9))
    frame = spark.read.schema("x double").parquet(str(path))
    assert [mean_of(frame), mean_of(frame)] == [(2.0, False), (2.0, True)]
    write(path, [5.0, 7.0])
    os.utime(path, (1e9, 1e9))
    assert mean_of(frame) == (6.0, False)


def test_a_udf_with_a_counter(spark, tmp_path):
    counter = tmp_path / "counter"

    @F.udf("double")
    def counted(_):
        counter.write_text(text := (counter.read_text() if counter.exists() else "") + "x")
        return float(len(text))

    frame = spark.range(0, 2, 1, 1).select(counted("id").alias("x"))
    assert [mean_of(frame), mean_of(frame)] == [(1.5, False), (3.5, False)]


@pytest.mark.slow
def test_a_table_over_jdbc(spark, tmp_path):
    java = java_names().java
    java.lang.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    url = "jdbc:derby:memory:reuse;create=true"
    connection = java.sql.DriverManager.getConnection(url)
    run = connection.createStatement().execute
    run("CREATE TABLE t (x double)")
    run("INSERT INTO t VALUES 1, 3")
    table = spark.read.jdbc(url, "t")
    before = mean_of(table)
    run("UPDATE t SET x = x + 1")
    assert [before, mean_of(table)] == [(2.0, False), (3.0, False)]
    run("DROP TABLE t")
    connection.close()


def test_rules_are_checked_again_and_a_failed_fit_keeps_nothing(spark):
    frame = dataset(spark, "iris")
    LogisticRegression(maxIter=1).fit(frame)
    with pytest.raises(DataError, match="label"):
        GBTClassifier(maxIter=1).fit(frame)
    assert kept(spark) == []


def test_blocks_that_have_gone_are_packed_again(spark):
    frame, estimator = dataset(spark, "iris"), KMeans(k=3, seed=1)
    expected = estimator.fit(frame).clusterCenters()
    manager = block_manager(scala_context(spark.sparkContext))
    block = java_names().org.apache.spark.storage.RDDBlockId
    for lose in (
        lambda rdd: manager.removeBlock(block(rdd.id(), 1), True),
        lambda rdd: rdd.unpersist(True),
    ):
        lose(*kept(spark))
        model = estimator.fit(frame)
        assert not model.fitReport.reused
        assert_array_equal(model.clusterCenters(), expected)
    assert estimator.fit(frame).fitReport.reused


def test_slices_serve_later_fits(spark, monkeypatch):
    monkeypatch.setattr(assignment, "SLICE_BYTES", 100)
    frame = dataset(spark, "iris", partitions=1)
    sources = [Source(frame, Columns("features"))]
    found = []
    for ranks in (2, 1, 3):
        with ClassicBackend(spark).store(sources, BlockSize(1000, 1000)) as store:
            store.store()
            store.slice_for(ranks)
            found.append([one.index for one in store.stored])
            assert sum(header.rows for header in store.headers) == 150
    assert len(found[0]) > 1 and found == [found[0], [0], found[0]]


def test_blocks_are_evicted_first_and_go_with_their_frame(spark, monkeypatch):
    users = spark.range(0, 9, 1, 2).cache()
    users.count()
    frame = dataset(spark, "iris").where("id > 3")
    for _ in range(2):
        KMeans(k=2).fit(frame)
    manager = block_manager(scala_context(spark.sparkContext))
    fields = java_names().org.apache.commons.lang3.reflect.FieldUtils
    entries = fields.readField(manager.memoryStore(), "entries", True)  # in order of eviction
    (ours,) = (f"rdd_{rdd.id()}_" for rdd in kept(spark))

    def are_first():
        names = entries.keySet().toString()[1:].split(", ")
        return [name.startswith(ours) for name in names[:5]] == [True] * 4 + [False]

    assert eventually(are_first)
    users.unpersist()
    monkeypatch.setattr(cache, "ORPHAN_SECONDS", 0)
    cache.CACHE.sweep()
    assert kept(spark)
    del frame
    gc.collect()
    assert eventually(lambda: not kept(spark))


def eventually(holds):
    deadline = time.monotonic() + 30
    while not (found := holds()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found
