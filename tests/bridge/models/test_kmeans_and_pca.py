import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import clustering, feature
from pyspark.ml.linalg import Vectors
from sklearn import decomposition

from spark_dist.bridge.scoring import nearest_center
from spark_dist.clustering import KMeans
from spark_dist.errors import SettingError
from spark_dist.feature import PCA
from tests.support.cases import kmeans_cost, outputs
from tests.support.frames import arrays, dataset, frame_of


@pytest.mark.parametrize("start", ["random", "k-means||"])
@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_kmeans_finds_mllibs_optimum_where_there_is_only_one(spark, distance, start):
    frame, data = dataset(spark, "breast_cancer"), arrays("breast_cancer")
    params = {"distanceMeasure": distance, "initMode": start, "weightCol": "weight"}
    ours, stock = (
        cls(k=2, seed=1, tol=0.0, maxIter=100, **params).fit(frame)
        for cls in (KMeans, clustering.KMeans)
    )
    assert ours.summary.trainingCost == pytest.approx(kmeans_cost(ours, *data), rel=1e-9)
    assert ours.summary.trainingCost == pytest.approx(stock.summary.trainingCost, rel=1e-3)
    assert ours.summary.clusterSizes == np.bincount(outputs(ours, frame)).tolist()
    assert 1 < ours.summary.numIter < 100 and ours.summary.k == 2


def test_kmeans_with_fewer_distinct_rows_than_k(spark):
    model = KMeans(k=5).fit(frame_of(spark, np.tile([[1.0, 2.0], [3.0, 4.0]], (10, 1))))
    assert sorted(map(list, model.clusterCenters())) == [[1, 2], [3, 4]]


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_batched_predictions_are_mllibs(spark, distance, monkeypatch):
    x = np.random.default_rng(0).normal(size=(900, 40))
    frame = frame_of(spark, x, storage="mixed")
    model = KMeans(k=200, maxIter=2, distanceMeasure=distance).fit(frame)
    in_jvm, expected = model.transform(frame), outputs(model, frame)
    spark.conf.set("spark.dist.packer", "arrow")  # so that nothing is compiled
    monkeypatch.setattr(nearest_center, "MIN_MULTIPLICATIONS", 0)
    monkeypatch.setattr("spark_dist.cluster.backends.classic.sizes._UNKNOWN_SIZE", 2**70)
    batched = model.transform(frame)
    plans = [str(f._jdf.queryExecution().executedPlan()) for f in (in_jvm, batched)]
    assert ["ArrowEvalPython" in plan for plan in plans] == [False, True]
    assert batched.schema.json() == in_jvm.schema.json()
    assert_array_equal(outputs(model, frame), expected)


def test_pca_is_mllibs_up_to_signs(spark):
    frame = dataset(spark, "wine")
    ours, stock = (
        cls(k=4, inputCol="features", outputCol="out").fit(frame) for cls in (PCA, feature.PCA)
    )
    assert_allclose(ours.explainedVariance, stock.explainedVariance, rtol=1e-8)
    assert_allclose(abs(outputs(ours, frame, "out")), abs(outputs(stock, frame, "out")), rtol=1e-6)
    with pytest.raises(SettingError, match="only 13 features"):
        PCA(k=14, inputCol="features").fit(frame)


def test_pca_of_a_width_whose_covariance_would_not_fit(spark):
    x, width = arrays("wine")[0], 200_000
    used = np.arange(x.shape[1]) * 15_000
    frame = spark.createDataFrame([(Vectors.sparse(width, used, row),) for row in x], ["x"])
    model = PCA(k=2, inputCol="x", numWorkers=2).fit(frame)
    expected = decomposition.PCA(2).fit(x)
    assert_allclose(model.explainedVariance, expected.explained_variance_ratio_, rtol=1e-7)
    assert_allclose(abs(model.pc.toArray()[used]), abs(expected.components_.T), atol=1e-7)
