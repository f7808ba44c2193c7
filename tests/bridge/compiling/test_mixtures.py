"""Gaussian mixtures: MLlib's score as in MLlib, and ours in logarithms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel, clustering
from pyspark.ml.evaluation import ClusteringEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import TrainValidationSplitModel
from scipy import special, stats
from sklearn import datasets

import spark_dist
from spark_dist import serving
from spark_dist.clustering import GaussianMixture, GaussianMixtureModel
from spark_dist.tuning import TrainValidationSplit
from tests.support.frames import arrays, frame_of
from tests.support.scoring import (
    assert_compiles_as_mllib,
    assert_same_rows,
    by_mllib,
    is_compiled,
    settings,
)

# Every density is far below the epsilon that MLlib adds to it. Some rows lie between the clusters.
BLOBS = datasets.make_blobs(
    600, 20, centers=3, cluster_std=30, center_box=(-40, 40), random_state=0
)
X = BLOBS[0]


@pytest.fixture
def frame(spark):
    return frame_of(spark, X, storage="mixed", partitions=1)


@pytest.fixture
def model(frame):
    return GaussianMixture(k=3, maxIter=3, seed=1).fit(frame)


def log_densities(model):
    parts = [stats.multivariate_normal(g.mean.toArray(), g.cov.toArray()) for g in model.gaussians]
    return np.array([one.logpdf(X) for one in parts]).T + np.log(model.weights)


def assert_in_logarithms(scored, model):
    rows, expected = scored.collect(), special.softmax(log_densities(model), axis=1)
    assert_allclose([row.probability for row in rows], expected, atol=1e-10)
    assert_array_equal([row.prediction for row in rows], expected.argmax(axis=1))


@pytest.mark.parametrize("is_singular", [pytest.param(False, marks=pytest.mark.slow), True])
def test_mllibs_mixture_scores_as_in_mllib(generated, tmp_path, is_singular):
    x = arrays("iris")[0]
    x = np.c_[x, 2 * x[:, 0], np.full(len(x), 7.0)] if is_singular else x
    fitted = clustering.GaussianMixture(k=3, maxIter=4, seed=1).fit(frame_of(generated, x))
    rows = np.r_[x, 100 * x[:2], np.nan * x[:2], 0 * x[:2]]
    frame = frame_of(generated, rows, storage="mixed", partitions=1)
    expected = assert_compiles_as_mllib(fitted, frame, wholly=True)
    fitted.save(str(tmp_path / "model"))
    assert_same_rows(GaussianMixtureModel.load(str(tmp_path / "model")).transform(frame), expected)


def test_ours_is_in_logarithms_at_any_size_unless_mllib_is_asked_for(spark, frame, model):
    small = spark.range(1).selectExpr("array(1d) features")
    with settings(spark, {"spark.dist.scoring": "auto"}):
        assert is_compiled(model.transform(small))
        for scored in (model.copy().transform(frame), model.summary.predictions):
            assert is_compiled(scored)
            assert_in_logarithms(scored, model)
    expected = special.softmax(log_densities(model), axis=1)
    assert model.summary.clusterSizes == np.bincount(expected.argmax(axis=1)).tolist()
    assert [row[0] for row in model.summary.cluster.collect()] == expected.argmax(axis=1).tolist()
    for at in range(6):
        assert_allclose(model.predictProbability(Vectors.dense(X[at])), expected[at], atol=1e-10)
        assert model.predict(Vectors.dense(X[at])) == expected[at].argmax()
    assert_allclose(by_mllib(model, frame).first().probability, [1 / 3] * 3)
    with settings(spark, {"spark.dist.scoring": "mllib"}):
        assert_allclose(model.predictProbability(Vectors.dense(X[0])), [1 / 3] * 3)


@pytest.mark.parametrize("density", [pytest.param(None, marks=pytest.mark.slow), "density"])
def test_python_gives_the_compiled_frame(spark, model, density):
    rows = frame_of(spark, np.r_[X[:20], np.nan * X[:2]], storage="mixed", partitions=1)
    rows = rows.withColumn("a.b", vector_to_array("features"))
    for column in ("features", "a.b"):
        model.setFeaturesCol(column).setLogDensityCol(density)
        found = model.transform(rows)
        plan = found._jdf.queryExecution().toString()
        assert "spark_dist_score" in plan and "EvalPython" not in plan
        with settings(spark, {"spark.dist.packer": "arrow"}):
            assert_same_rows(model.transform(rows), found)
    if density:
        expected = special.logsumexp(log_densities(model), axis=1)
        assert_allclose([row.density for row in found.take(20)], expected[:20], rtol=1e-12)


def test_saved_models_stay_in_logarithms(frame, model, tmp_path):
    model.save(alone := str(tmp_path / "alone"))
    PipelineModel([model]).save(pipeline := str(tmp_path / "pipeline"))
    model._java_obj.save(by_the_jvm := str(tmp_path / "jvm"))
    loaded = [clustering.GaussianMixtureModel.load(alone), PipelineModel.load(pipeline)]
    spark_dist.install()  # which loads on the driver
    try:
        loaded.append(PipelineModel.load(pipeline))
    finally:
        spark_dist.uninstall()
    for one in (*loaded, GaussianMixtureModel.load(by_the_jvm)):
        assert_in_logarithms(one.transform(frame), model)
    assert type(loaded[1].stages[0]) is clustering.GaussianMixtureModel
    for path in (alone, pipeline):
        served = serving.load(path).predict([{"features": row} for row in X])
        assert_array_equal(served["prediction"], log_densities(model).argmax(axis=1))


@pytest.mark.slow
def test_tuners_judge_and_keep_the_logarithms(frame, tmp_path):
    mixture = GaussianMixture(maxIter=3, seed=1)
    tuner = TrainValidationSplit(
        estimator=Pipeline(stages=[mixture]),
        estimatorParamMaps=[{mixture.k: k} for k in (2, 3)],
        evaluator=ClusteringEvaluator(),  # which refuses a single cluster
        seed=1,
    )
    (tuned := tuner.fit(frame)).save(str(tmp_path / "tuned"))
    assert min(tuned.validationMetrics) > 0
    for one in (tuned, TrainValidationSplitModel.load(str(tmp_path / "tuned"))):
        assert_in_logarithms(one.transform(frame), tuned.bestModel.stages[0])
