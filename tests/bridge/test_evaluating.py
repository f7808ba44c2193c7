"""Evaluators in the executors' JVMs, against MLlib and scikit-learn."""

import itertools
import uuid
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.errors import PythonException
from pyspark.ml import evaluation as mllib
from pyspark.ml import stat
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors
from pyspark.sql import Observation
from pyspark.sql import functions as F
from sklearn import metrics

import spark_dist
from spark_dist import evaluation as ours
from spark_dist.algorithms.selection import summaries
from spark_dist.bridge import evaluating
from spark_dist.cluster.backends.classic import jvm, jvm_passes
from spark_dist.errors import DataError, FallbackWarning, SparkDistError
from tests.support import sessions

BINARY, MULTICLASS = "BinaryClassificationEvaluator", "MulticlassClassificationEvaluator"
REGRESSION, CLUSTERING = "RegressionEvaluator", "ClusteringEvaluator"
JOBS = {BINARY: 1, MULTICLASS: 1, REGRESSION: 1, CLUSTERING: 2}
LOG_LOSS = {"metricName": "logLoss"}


def scored(spark, rows=600, partitions=3):
    """Made without Python. Reading its column `unread` fails."""
    frame = spark.range(rows, numPartitions=partitions).selectExpr(
        "id", "id % 3 label", "id % 7 % 3d prediction", "id % 5 / 2d weight", "sin(id) x"
    )
    chances = array_to_vector(F.expr("array(0.5d - x / 4, 0.25d + x / 4, 0.25d)"))
    vectors = dict.fromkeys(["rawPrediction", "probability", "features"], chances)
    return frame.withColumns({**vectors, "unread": F.raise_error("it was read").cast("double")})


def with_jobs(spark, call):
    context, group = spark.sparkContext, uuid.uuid4().hex
    context.setLocalProperty("spark.jobGroup.id", group)
    try:
        result = call()
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    return result, len(context.statusTracker().getJobIdsForGroup(group))


@pytest.fixture
def installed(spark):
    spark_dist.install()
    yield
    spark_dist.uninstall()


def last_evaluation(name):
    return [one for one in spark_dist.summary().others if one.estimator == name][-1]


@pytest.mark.parametrize("name", JOBS)
def test_no_python_worker_starts(spark, name, monkeypatch):
    frame = scored(spark)
    expected = pytest.approx(getattr(mllib, name)().evaluate(frame), rel=1e-9)
    spark.conf.set("spark.dist.driverData", "0")
    monkeypatch.setattr(spark.sparkContext, "pythonExec", "/no/python/here")
    cached = spark.sparkContext._jsc.getPersistentRDDs().size()
    evaluator = getattr(ours, name)()
    assert with_jobs(spark, lambda: evaluator.evaluate(frame)) == (expected, JOBS[name])
    assert spark.sparkContext._jsc.getPersistentRDDs().size() <= cached
    spark.conf.set("spark.dist.packer", "arrow")
    with pytest.raises(SparkDistError, match="/no/python/here"):
        evaluator.evaluate(frame)


@pytest.mark.parametrize("name", JOBS)
def test_install_takes_each_over_without_a_fit_unless_there_is_no_jar(spark, installed, name):
    frame, evaluator = scored(spark), getattr(mllib, name)(weightCol="weight")
    found, jobs = with_jobs(spark, lambda: evaluator.evaluate(frame))
    assert last_evaluation(name).accelerated and jobs == JOBS[name]
    spark.conf.set("spark.dist.packer", "arrow")
    assert found == pytest.approx(evaluator.evaluate(frame), rel=1e-9)
    assert "needs a jar" in last_evaluation(name).reason


def measured(name, frame):
    if name == "Correlation":
        return stat.Correlation.corr(frame, "features").first()[0].toArray()
    if name == "ChiSquareTest":
        return stat.ChiSquareTest.test(frame, "features", "label").first().statistics.toArray()
    return getattr(mllib, name)().evaluate(frame)


def observing(spark, measure):
    """The result, and what an `Observation` has then. It is None where `get` would block."""
    observation = Observation()
    result = measure(scored(spark).observe(observation, F.count("id").alias("rows")))
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    return result, observation.get if observation._jo.future().isCompleted() else None


@pytest.mark.parametrize("name", [REGRESSION, CLUSTERING, "Correlation", "ChiSquareTest"])
def test_an_observation_ends_as_with_mllib(spark, request, name):
    if spark.version < "4":
        pytest.skip("an Observation shows whether it has ended from Spark 4.0")
    expected, in_mllib = observing(spark, partial(measured, name))
    request.getfixturevalue("installed")
    found, observed = observing(spark, partial(measured, name))
    assert found == pytest.approx(expected, rel=1e-9, nan_ok=True) and observed == in_mllib
    if name == REGRESSION:
        spark.conf.unset("spark.dist.fallback")
        with pytest.warns(FallbackWarning, match="observed metrics"):
            found, observed = observing(spark, ours.RegressionEvaluator().evaluate)
        assert found == pytest.approx(expected, rel=1e-9) and observed == in_mllib


def failure(spark, name, frame):
    def error():
        with pytest.raises(Exception, match=r"it was read|No module named") as raised:
            measured(name, frame)
        return raised.type

    return with_jobs(spark, error)


@pytest.mark.parametrize("name", [REGRESSION, CLUSTERING, "Correlation", "ChiSquareTest"])
def test_a_failure_of_the_users_plan_is_sparks_own(spark, request, name):
    frame = scored(spark, partitions=1).where("id < 599 OR unread > 0")
    expected, _ = failure(spark, name, frame)
    request.getfixturevalue("installed")
    found, jobs = failure(spark, name, frame)
    assert found is expected and (jobs == 1 or name not in JOBS)


def test_a_udf_that_lacks_a_library_fails_once(spark, installed):
    def lacking(_):
        raise ModuleNotFoundError("No module named 'scipy'")

    frame = scored(spark, partitions=1).withColumn("label", F.udf(lacking, "double")("id"))
    found, jobs = failure(spark, REGRESSION, frame)
    assert issubclass(found, PythonException) and jobs == 1


def test_a_platform_that_refuses_jars_gets_python_workers(spark, monkeypatch):
    monkeypatch.setattr(jvm_passes, "shipped", lambda *_: None)
    frame = scored(spark)
    expected = mllib.RegressionEvaluator().evaluate(frame)
    assert ours.RegressionEvaluator().evaluate(frame) == pytest.approx(expected, rel=1e-12)


def test_executors_that_cannot_load_the_jar_get_python_workers(spark, monkeypatch):
    frame, compile_ = scored(spark), jvm.Helpers._compile

    def renamed(self, texts, loader):
        """Into a package that no earlier test has sent to the executors."""
        self._names = {name: f"spark_dist.unsent.{name}" for name in self._names}
        sources = {
            path.replace("/metrics/", "/unsent/"): text.replace(".metrics;", ".unsent;")
            for path, text in texts.items()
        }
        return compile_(self, sources, loader)

    spark.conf.set("spark.dist.packer", "auto")
    spark.conf.set("spark.dist.reuse", "false")  # whose classes would be renamed too
    monkeypatch.setattr(jvm, "_loaded", type(jvm._loaded)())
    monkeypatch.setattr(jvm, "_compiled_in", jvm._compiled_in.__wrapped__)
    monkeypatch.setattr(jvm.Helpers, "_compile", renamed)
    monkeypatch.setattr(spark.sparkContext._jsc, "addJar", lambda _: None, raising=False)
    expected = mllib.RegressionEvaluator().evaluate(frame)
    assert ours.RegressionEvaluator().evaluate(frame) == pytest.approx(expected, rel=1e-12)
    assert jvm.shipped(spark.sparkContext, "metrics", "passes") is None


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1), st.integers(1, 9), st.sampled_from([0, 1, 9]))
def test_random_rows_against_scikit_learn(seed, partitions, decimals):
    spark, rng = sessions.shared("local[4]"), np.random.default_rng(seed)
    label, prediction = rng.choice([-3.0, -0.0, 0.0, 1.0, 2.0], (2, 60))
    x, weight = rng.normal(size=60).round(decimals), rng.choice([0, 0.5, 3], 60)
    table = {"label": label, "prediction": prediction, "x": x, "w": weight, "far": 1e9 + label}
    frame = spark.createDataFrame(pd.DataFrame(table)).repartition(partitions).localCheckpoint()
    frame = frame.withColumns({"features": F.array("x", "label"), "near": F.expr("far + x")})

    def found(name, **params):
        return pytest.approx(getattr(ours, name)(**params).evaluate(frame), rel=1e-9, abs=1e-12)

    area = metrics.roc_auc_score(label > 0.5, x, sample_weight=weight)
    assert area == found(BINARY, rawPredictionCol="x", weightCol="w")
    f1 = metrics.f1_score(label, prediction, average="weighted", sample_weight=weight)
    assert f1 == found(MULTICLASS, weightCol="w")
    error = metrics.mean_absolute_error(label, x, sample_weight=weight)
    assert error == found(REGRESSION, metricName="mae", predictionCol="x", weightCol="w")
    r2 = ours.RegressionEvaluator(metricName="r2", labelCol="far", predictionCol="near")
    # A mean near 1e9 is known to 1e-7. Sums of squares would get no digit right.
    assert 1 - r2.evaluate(frame) == pytest.approx(1 - metrics.r2_score(label, label + x), rel=1e-6)
    silhouette = metrics.silhouette_score(np.c_[x, label], prediction, metric="sqeuclidean")
    assert silhouette == found(CLUSTERING)


def test_sparse_vectors_and_a_cluster_of_one_row(spark):
    rng = np.random.default_rng(0)
    values = rng.random((40, 4)) * np.c_[rng.random((40, 3)) < 0.5, np.ones(40)]
    rows = [
        (at % 3, at and 1 + at % 2, Vectors.sparse(4, {i: v for i, v in enumerate(row) if v}))
        if at % 4
        else (at % 3, at and 1 + at % 2, Vectors.dense(row))
        for at, row in enumerate(values)
    ]
    frame = spark.createDataFrame(rows, ["label", "prediction", "features"]).localCheckpoint()
    frame = frame.withColumn("prediction", F.expr("double(prediction)"))
    for name, params in [
        (BINARY, {"rawPredictionCol": "features"}),
        (MULTICLASS, {"probabilityCol": "features", **LOG_LOSS}),
        (CLUSTERING, {}),
        (CLUSTERING, {"distanceMeasure": "cosine"}),
    ]:
        found, expected = (getattr(one, name)(**params).evaluate(frame) for one in (ours, mllib))
        assert found == pytest.approx(expected, rel=1e-9), (name, params)


def test_a_long_curve_is_exact_until_it_is_thinned(spark, monkeypatch):
    ids = np.arange(700_000)
    score = ids * 7919 % 300_007 - 150_000
    area = metrics.roc_auc_score(score + ids % 1000 * 300 > 150_000, score)
    frame = spark.range(len(ids), numPartitions=2).selectExpr(
        "id * 7919 % 300007 - 150000 rawPrediction",
        "rawPrediction + id % 1000 * 300 > 150000 label",
    )
    evaluator = ours.BinaryClassificationEvaluator(numBins=0)
    assert evaluator.evaluate(frame) == pytest.approx(area, rel=1e-12)
    sizes, read = [], summaries.from_flat
    monkeypatch.setattr(summaries, "most_points", lambda _: 5000)
    monkeypatch.setattr(summaries, "from_flat", lambda *a: sizes.append(len(a[1]) / 3) or read(*a))
    assert evaluator.evaluate(frame.sortWithinPartitions("label")) == pytest.approx(area, abs=1e-3)
    assert len(sizes) == 2 and 2500 <= min(sizes) <= max(sizes) <= 5000


@pytest.mark.slow
def test_a_curve_of_millions_of_points_in_one_partition(spark):
    ids = np.arange(3_000_000)
    score = ids * 7919 % 3_000_017 + ids // 3
    frame = spark.range(len(ids), numPartitions=1).selectExpr(
        "id * 7919 % 3000017 + id DIV 3 rawPrediction", "id >= 2000000 label"
    )
    found = ours.BinaryClassificationEvaluator(numBins=0).evaluate(frame)
    assert found == pytest.approx(metrics.roc_auc_score(ids >= 2_000_000, score), abs=2**-20)


@pytest.mark.parametrize("name", [BINARY, CLUSTERING])
def test_executors_merge_the_summaries_of_many_partitions(spark, name, monkeypatch):
    frame = scored(spark, 2000, partitions=9).where("id NOT BETWEEN 400 AND 900")
    expected = getattr(mllib, name)().evaluate(frame)
    monkeypatch.setattr(jvm_passes, "_MOST_COLLECTED", 1)
    evaluator = getattr(ours, name)()
    found, jobs = with_jobs(spark, lambda: evaluator.evaluate(frame))
    assert (found, jobs) == (pytest.approx(expected, rel=1e-9), JOBS[name])
    holes = dict.fromkeys(["label", "prediction"], F.expr("nullif(id, 1500)"))
    with pytest.raises(DataError, match=r"column '(label|prediction)' holds a null"):
        evaluator.evaluate(frame.withColumns(holes))


@pytest.mark.parametrize("partitions", [1, 3, 6])
def test_clusters_too_large_for_the_heap(spark, installed, monkeypatch, partitions):
    frame = scored(spark, partitions=partitions).withColumn("prediction", F.expr("int(id DIV 200)"))
    monkeypatch.setattr(evaluating, "_MOST_CLUSTER_VALUES", 8)
    monkeypatch.setattr(jvm_passes, "_MOST_COLLECTED", 200)
    expected = mllib.ClusteringEvaluator().evaluate(frame)
    assert "more than 8 numbers" in last_evaluation(CLUSTERING).reason
    assert ours.ClusteringEvaluator().evaluate(frame) == pytest.approx(expected, rel=1e-9)


NAN, INFINITY, WEIGHTED = "double('NaN')", "double('inf')", {"weightCol": "weight"}
BAD_VALUES = [
    *((name, WEIGHTED, "weight", "-1", "a negative or non-finite value") for name in JOBS),
    (REGRESSION, WEIGHTED, "weight", INFINITY, "a negative or non-finite value"),
    (REGRESSION, WEIGHTED, "weight", "NULL", "a null"),
    *(
        (name, {}, column, value, what)
        for (name, column), (value, what) in itertools.product(
            [(BINARY, "label"), (MULTICLASS, "prediction"), (CLUSTERING, "prediction")],
            [("NULL", "a null"), (NAN, "NaN")],
        )
    ),
    (BINARY, {}, "rawPrediction", "NULL", "a null"),
    (BINARY, {}, "rawPrediction", [1], "a vector of one element"),
    (BINARY, {}, "rawPrediction", [0, NAN], "NaN"),
    (MULTICLASS, LOG_LOSS, "label", "3", "a class of no probability"),
    (MULTICLASS, LOG_LOSS, "probability", [NAN] * 3, "NaN"),
    (CLUSTERING, {}, "features", "NULL", "a null"),
    (CLUSTERING, {}, "features", [0, 1, INFINITY], "infinity"),
    (CLUSTERING, {}, "features", [0, 1], "rows of different lengths: 3 and 2"),
    (CLUSTERING, {"distanceMeasure": "cosine"}, "features", [0, 0, 0], "a row of zeros"),
]


@pytest.mark.parametrize(("name", "params", "column", "value", "what"), BAD_VALUES)
def test_a_bad_value_in_the_last_row(spark, name, params, column, value, what):
    if isinstance(value, list):
        bad = array_to_vector(F.array(*(F.expr(f"double({one})") for one in value)))
    else:
        bad = F.expr(value)
    frame = scored(spark).withColumn(
        column, F.when(F.col("id") == 599, bad).otherwise(F.col(column))
    )
    with pytest.raises(DataError, match=f"column '{column}' holds {what}"):
        getattr(ours, name)(**params).evaluate(frame)


@pytest.mark.parametrize(
    ("features", "rows", "message"),
    [
        ("array(x, nullif(id, 7))", "true", "column 'features' holds a null"),
        ("array_repeat(x, int(1 + id DIV 200))", "true", "different lengths: 1 and 2"),
        ("array_repeat(x, 0)", "true", "a row of no features"),
        ("array(x)", "prediction = 1", "at least two clusters"),
        ("array(x)", "weight = 0", "at least two clusters"),
        ("array(x)", "id < 0", "empty"),
    ],
)
def test_rows_that_have_no_silhouette(spark, features, rows, message):
    frame = scored(spark).withColumn("features", F.expr(features)).where(rows)
    with pytest.raises(DataError, match=message):
        ours.ClusteringEvaluator(weightCol="weight").evaluate(frame)
