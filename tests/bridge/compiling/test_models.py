"""Models whose numbers are tables or other models, compiled beside MLlib's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import PipelineModel, classification, clustering, feature, recommendation
from pyspark.ml.functions import vector_to_array
from scipy.spatial.distance import cdist

import spark_dist
from spark_dist.anomaly import IsolationForest
from spark_dist.classification import LinearSVC, OneVsRest
from spark_dist.clustering import LDA, BisectingKMeans
from spark_dist.recommendation import ALS
from spark_dist.stages import java
from tests.support.frames import arrays, dataset, frame_of
from tests.support.scoring import (
    assert_compiles_as_mllib,
    assert_same_rows,
    by_mllib,
    compiled,
    is_compiled,
    plan_of,
    settings,
)


def loaded(model, folder):
    model.save(str(folder / "model"))
    return type(model).load(str(folder / "model"))


@pytest.mark.parametrize("measure", ["euclidean", pytest.param("cosine", marks=pytest.mark.slow)])
def test_bisecting_k_means(generated, measure):
    x = np.random.default_rng(0).integers(0, 4, (300, 5)) + np.eye(5)[0]  # with many ties
    frame = frame_of(generated, x, storage="mixed", partitions=1)
    params = {"k": 9, "maxIter": 2, "distanceMeasure": measure, "seed": 1}
    assert_compiles_as_mllib(clustering.BisectingKMeans(**params).fit(frame), frame, wholly=True)
    ours = BisectingKMeans(**params).fit(frame)
    assert_compiles_as_mllib(ours, frame, wholly=True)
    with settings(generated, {"spark.dist.scoring": "auto"}):
        scored = ours.setDistanceCol("gap").transform(frame)
    assert is_compiled(scored)
    clusters, gaps = zip(*scored.select("prediction", "gap").collect(), strict=True)
    expected = cdist(x, ours.clusterCenters(), measure)[np.arange(len(x)), clusters]
    assert_allclose(gaps, expected, atol=1e-12)


def test_a_tree_of_one_cluster(spark):
    frame = frame_of(spark, np.ones((4, 2)), partitions=1)
    assert_compiles_as_mllib(clustering.BisectingKMeans().fit(frame), frame, wholly=True)


@pytest.mark.skipif(not hasattr(feature, "TargetEncoder"), reason="Spark has it from 4.0")
@pytest.mark.parametrize("target", ["binary", pytest.param("continuous", marks=pytest.mark.slow)])
def test_target_encoder(generated, target):
    draws = np.random.default_rng(0)
    rows = [
        (int(draws.integers(5)), [None, 0.0, 3.0, 70.0, 9e8][draws.integers(5)], float(at % 3 > 0))
        for at in range(99)
    ]
    odd = [(None, 1.0), (5, -0.0), (-1, -1.0), (2**31 - 1, 2.0**31 - 1), (1, 0.5), (1, np.nan)]
    frame = generated.createDataFrame(rows, "a int, b double, label double").coalesce(1)
    others = frame.union(generated.createDataFrame([(*one, 0.0) for one in odd], frame.schema))
    encoder = feature.TargetEncoder(inputCols=["a", "b"], outputCols=["x", "y"], targetType=target)
    model = encoder.fit(frame)
    assert_compiles_as_mllib(model, frame, wholly=True)
    with pytest.raises(Exception, match="column 'a' holds an unseen null"):
        compiled(model, others.coalesce(1)).select("x").collect()
    assert_compiles_as_mllib(model.setHandleInvalid("keep").setSmoothing(7.5), others, wholly=True)


def test_word2vec(generated, tmp_path):
    documents = [["é", "b", "", "é"], [], ["unknown"], ["b", None, "\U0001f600"], ["a long word"]]
    frame = generated.createDataFrame([(one,) for one in documents], "words array<string>")
    known = generated.createDataFrame([(["é", "b", "", "\U0001f600", "a long word"],)], ["words"])
    model = feature.Word2Vec(inputCol="words", outputCol="v", vectorSize=19, minCount=0).fit(known)
    for one in (model, loaded(model, tmp_path)):
        assert_compiles_as_mllib(one, frame.coalesce(1), wholly=True)
    with pytest.raises(Exception, match="column 'words' holds a null"):
        compiled(model, known.selectExpr("if(true, null, words) words")).collect()


@pytest.mark.parametrize(
    ("estimator", "k"), [(clustering.LDA, 3), pytest.param(LDA, 21, marks=pytest.mark.slow)]
)
def test_lda(generated, tmp_path, estimator, k):
    x = arrays("documents")[0]
    model = estimator(k=k, maxIter=2, subsamplingRate=0.5, seed=1).fit(
        dataset(generated, "documents")
    )
    rows = np.r_[x[:80], 0 * x[:2], 1000 * x[:4], x[:4] / 7, np.nan * x[:2]]
    frame = frame_of(generated, rows, storage="mixed", partitions=1)
    for one in (model, loaded(model, tmp_path)):
        assert_compiles_as_mllib(one, frame, wholly=True)
    with pytest.raises(Exception, match="'features' has 61 features, but the model has 60"):
        compiled(model, frame_of(generated, np.ones((1, 61)), partitions=1)).collect()


@pytest.mark.slow
@pytest.mark.parametrize("binary", ["DecisionTreeClassifier", "NaiveBayes"])
def test_mllibs_one_vs_rest(spark, tmp_path, binary):
    x, y, _ = arrays("iris")
    frame = frame_of(spark, x, y + (y > 1) * (x[:, 0] > 6.5), storage="mixed", partitions=1)
    model = classification.OneVsRest(classifier=getattr(classification, binary)()).fit(frame)
    expected = assert_compiles_as_mllib(model, frame, wholly=True)
    spark_dist.install()
    try:
        found = loaded(model, tmp_path).transform(frame)
    finally:
        spark_dist.uninstall()
    assert is_compiled(found)
    assert_same_rows(found, expected)


def test_our_one_vs_rest(generated):
    x = arrays("iris")[0]
    model = OneVsRest(classifier=LinearSVC(maxIter=5)).fit(dataset(generated, "iris"))
    frame = frame_of(generated, np.r_[x[::5], np.nan * x[:1]], partitions=1)
    assert type(model) is classification.OneVsRestModel
    found = model.copy().setPredictionCol("class").transform(frame)
    assert is_compiled(found)
    assert_same_rows(found, by_mllib(model.copy().setPredictionCol("class"), frame))
    model.models[1].setFeaturesCol("other")  # which pyspark reads
    assert_compiles_as_mllib(model, frame.withColumn("other", frame.features).drop("weight"))


def test_an_isolation_forest_is_fused_with_its_pipeline(generated):
    x, frame = arrays("digits")[0], dataset(generated, "digits", "mixed")
    scaler = feature.MaxAbsScaler(inputCol="features", outputCol="x").fit(frame)
    forest = IsolationForest(featuresCol="x", numTrees=7).fit(scaler.transform(frame))
    scored = compiled(PipelineModel([scaler, forest]), frame).select("anomalyScore")
    assert is_compiled(scored) and plan_of(scored).count("scored_row") == 1
    expected = forest.forest.scores(x / np.maximum(x.max(axis=0), 1))
    assert_allclose([row[0] for row in scored.collect()], expected, rtol=1e-14)
    whole = frame.withColumn("x", vector_to_array("features").cast("array<int>"))
    scored = forest.transform(whole)
    assert "EvalPython" not in scored._jdf.queryExecution().toString()
    assert scored.columns == [*whole.columns, "anomalyScore", "prediction"]
    assert_allclose([row[-2] for row in scored.collect()], forest.forest.scores(x), rtol=1e-14)


@pytest.mark.parametrize(
    "estimator", [ALS, pytest.param(recommendation.ALS, marks=pytest.mark.slow)]
)
def test_als(generated, tmp_path, monkeypatch, estimator):
    ratings = dataset(generated, "ratings").selectExpr("user * 3 - 9 user", "item", "label rating")
    blocks = {"numUserBlocks": 1, "numItemBlocks": 1}
    model = estimator(rank=7, maxIter=1, seed=1, **blocks).fit(ratings)
    pairs = generated.range(300, numPartitions=1)
    pairs = pairs.selectExpr("id", "id - 12 AS user", "float(id * 7 % 70) AS item")

    def assert_same(one, *, wholly=True):
        found, expected = compiled(one, pairs), by_mllib(one, pairs).sort("id").collect()
        assert is_compiled(found) == wholly and found.schema == by_mllib(one, pairs).schema
        assert_array_equal(found.sort("id").collect(), expected)  # to the bit
        return len(expected)

    assert assert_same(model) == 300
    assert 50 < assert_same(model.setColdStartStrategy("DROP")) < 100
    for bad, words in [("0.5", "0.5"), ("int(null)", "a null"), ("3000000000", "3.0E9")]:
        with pytest.raises(Exception, match=f"column 'item' holds {words}, not a 32-bit integer"):
            compiled(model, pairs.selectExpr("user", f"{bad} AS item")).collect()
    if estimator is ALS:  # MLlib's takes only the exact name
        assert_same(model.copy().setUserCol("USER"))
    assert_same(loaded(model, tmp_path))
    monkeypatch.setattr(java, "MOST_TABLE_BYTES", 1000)
    assert_same(type(model).load(str(tmp_path / "model")), wholly=False)
