"""What MLlib's models and summaries still give once the source or the caches are gone."""

import shutil
import uuid

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.sql import functions as F

from spark_dist.clustering import DBSCAN
from spark_dist.errors import FallbackWarning
from spark_dist.neighbors import ApproximateNearestNeighbors, NearestNeighbors
from spark_dist.tuning import CrossValidator
from tests.support.cases import CASES, ours, outputs, stock
from tests.support.frames import arrays, dataset, frame_of

METRICS = ["explainedVariance", "meanAbsoluteError", "meanSquaredError", "rootMeanSquaredError"]
METRICS += ["r2", "r2adj", "numInstances", "degreesOfFreedom"]


def from_files(frame, folder):
    frame.write.parquet(str(folder))
    return frame.sparkSession.read.parquet(str(folder))


def metrics_of(summary):
    return [getattr(summary, name) for name in METRICS]


def jobs_of(spark, action):
    context, group = spark.sparkContext, f"counted-{uuid.uuid4()}"
    context.setJobGroup(group, "")
    try:
        action()
    finally:
        context._jsc.clearJobGroup()
    context._jsc.sc().listenerBus().waitUntilEmpty()
    return len(context.statusTracker().getJobIdsForGroup(group))


@pytest.mark.parametrize(
    ("params", "settings", "storage", "route"),
    [
        ({}, {}, "dense", "one-pass"),
        ({"fitIntercept": False, "weightCol": ""}, {}, "sparse", "one-pass"),
        ({}, {"packer": "arrow"}, "sparse", "one-pass"),
        ({}, {"driverData": "1m"}, "dense", "driver"),
        ({"numWorkers": 2, "engine": "torch"}, {}, "sparse", "barrier"),
        ({"loss": "huber", "elasticNetParam": 0.0, "numWorkers": 2}, {}, "dense", "barrier"),
    ],
    ids=str,
)
def test_regression_metrics_outlast_the_source(spark, tmp_path, params, settings, storage, route):
    x, y, w = arrays("diabetes")
    x = x * (x > 0.05) if storage == "sparse" else x
    kept = frame_of(spark, x, y, w * (np.arange(len(y)) % 9 > 0), storage)
    frame = from_files(kept, tmp_path / "rows")
    for name, value in settings.items():
        spark.conf.set(f"spark.dist.{name}", value)
    model = ours("LinearRegression", **params).fit(frame)
    shutil.rmtree(tmp_path / "rows")
    assert model.fitReport.route == route
    assert_allclose(metrics_of(model.summary), metrics_of(model.evaluate(kept)), rtol=1e-10)
    assert model._java_obj.summary().r2() == model.copy().summary.r2 == model.summary.r2


def test_standard_errors_outlast_the_source_as_mllibs_do(spark, tmp_path):
    frame = from_files(dataset(spark, "diabetes"), tmp_path / "rows")
    plain = {"weightCol": "", "elasticNetParam": 0.0}
    mine, theirs = (side("LinearRegression", **plain).fit(frame).summary for side in (ours, stock))
    shutil.rmtree(tmp_path / "rows")
    assert_allclose([*metrics_of(mine), *mine.pValues], [*metrics_of(theirs), *theirs.pValues])


@pytest.mark.parametrize("workers", [None, 2])
def test_a_tuners_models_have_the_metrics_of_their_own_rows(spark, workers):
    frame = dataset(spark, "diabetes").withColumn("fold", F.col("id") % 2)
    frame = frame.withColumn("features", F.unwrap_udt("features")["values"].cast("array<float>"))
    estimator = ours("LinearRegression", weightCol="", numWorkers=workers)
    tuned = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=[{estimator.regParam: 9.0}, {}],
        evaluator=RegressionEvaluator(),
        numFolds=2,
        foldCol="fold",
        collectSubModels=True,
    ).fit(frame)
    assert tuned.fitReport.route == ("barrier" if workers else "one-pass")
    pairs = [(tuned.bestModel, frame)]
    pairs += [(tuned.subModels[fold][fold], frame.where(f"fold != {fold}")) for fold in (0, 1)]
    for model, rows in pairs:
        assert_allclose(metrics_of(model.summary), metrics_of(model.evaluate(rows)), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "fact"),
    [
        ("LinearRegression", "objectiveHistory"),
        ("LogisticRegression", "objectiveHistory"),
        ("LinearSVC", "objectiveHistory"),
        ("MultilayerPerceptronClassifier", "objectiveHistory"),
        ("RandomForestClassifier", "objectiveHistory"),
        ("GeneralizedLinearRegression", "numIterations"),
        ("KMeans", "trainingCost"),
        ("GaussianMixture", "logLikelihood"),
    ],
)
def test_a_summary_takes_no_job_until_it_needs_the_rows(spark, name, fact):
    evaluated = spark.sparkContext.accumulator(0)
    counted = F.udf(lambda: evaluated.add(1) or True, "boolean").asNondeterministic()
    rows, found = dataset(spark, CASES[name].data), []
    adaptive = spark.conf.get("spark.sql.adaptive.enabled")
    spark.conf.set("spark.sql.adaptive.enabled", "true")  # it runs shuffles while it plans
    try:
        model = ours(name).fit(rows.where(counted()).repartition(3))
        assert jobs_of(spark, lambda: found.append(getattr(model.summary, fact))) == 0
        assert found[0] is not None and evaluated.value == rows.count()
        assert model.summary.predictions.columns[:4] == rows.columns
        if name.endswith(("Classifier", "SVC", "LogisticRegression")):
            assert model.summary.accuracy == pytest.approx(model.evaluate(rows).accuracy)
    finally:
        spark.conf.set("spark.sql.adaptive.enabled", adaptive)


@pytest.mark.parametrize(
    ("estimator", "column"),
    [
        (lambda: ours("ALS", numWorkers=2), "prediction"),
        (NearestNeighbors, "neighbors"),
        (ApproximateNearestNeighbors, "neighbors"),
        (DBSCAN, "prediction"),
    ],
)
def test_models_outlast_the_source_and_every_cached_rdd(spark, tmp_path, estimator, column):
    kept, listed = dataset(spark, "ratings").where("id < 200"), spark.sparkContext._jsc
    fixtures = set(listed.getPersistentRDDs())
    model = estimator().fit(from_files(kept, tmp_path / "rows"))
    scored, expected = model.transform(kept), outputs(model, kept, column)
    shutil.rmtree(tmp_path / "rows")
    for number, rdd in listed.getPersistentRDDs().items():
        if number not in fixtures:
            rdd.unpersist(True)
    spark.catalog.clearCache()
    assert_array_equal(outputs(model, kept, column), expected)
    assert len(scored.collect()) == 200


@pytest.mark.parametrize(
    ("name", "params", "storage"),
    [
        ("KMeans", {"maxIter": 2, "numWorkers": 2}, "dense"),
        ("KMeans", {"maxIter": 0, "distanceMeasure": "cosine"}, "sparse"),
        ("KMeans", {"k": 200}, "dense"),
        ("GaussianMixture", {"maxIter": 2, "numWorkers": 2, "engine": "torch"}, "sparse"),
    ],
    ids=str,
)
def test_cluster_sizes_outlast_the_source(spark, tmp_path, name, params, storage):
    x, y, w = arrays("iris")
    x = x + 1000 + np.random.default_rng(0).normal(size=x.shape) / 100  # far away, with no ties
    kept = frame_of(spark, x, y, w * (np.arange(len(y)) % 9 > 0), storage)
    model = ours(name, **params).fit(from_files(kept, tmp_path / "rows"))
    shutil.rmtree(tmp_path / "rows")
    expected = np.bincount(outputs(model, kept), minlength=model.getK())
    assert model.summary.clusterSizes == expected.tolist()


@pytest.mark.parametrize("name", ["LinearSVC", "RandomForestClassifier"])
def test_a_model_that_mllib_fitted_keeps_its_summary(spark, name):
    estimator = ours(name, **{"maxIter": 2} if name == "LinearSVC" else {})
    estimator._java_obj.setPredictionCol("prediction")  # which hands the fit to MLlib
    spark.conf.set("spark.dist.fallback", "warn")
    with pytest.warns(FallbackWarning):
        model = estimator.fit(dataset(spark, CASES[name].data))
    assert model.hasSummary and model._java_obj.summary().accuracy() > 0.5
