"""LDA and Word2Vec against MLlib, beyond what the conformance suite checks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.errors import IllegalArgumentException
from pyspark.ml import PipelineModel, clustering, feature
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import ParamGridBuilder
from pyspark.sql import functions as F

import spark_dist
from spark_dist import evaluation, tuning
from spark_dist.algorithms.lda.initial_gamma import MODEL_SEED, initial_gamma
from spark_dist.algorithms.word2vec import training
from spark_dist.algorithms.word2vec.model import mean_vectors
from spark_dist.bridge.models import topics
from spark_dist.clustering import LDA, LocalLDAModel
from spark_dist.errors import DataError, FallbackWarning, SettingError, UnsupportedError
from spark_dist.feature import Word2Vec
from tests.support.cases import CASES, ours, outputs, similarity_loss, stock, word_vectors
from tests.support.frames import arrays, dataset, frame_of

X = arrays("documents")[0]
SHARES = "topicDistribution"
_models = {}


@pytest.fixture
def frame(spark):
    return dataset(spark, "documents")


@pytest.fixture
def lda(spark, frame):
    """Fitted on the driver, which is quickest."""
    if (key := spark.sparkContext.applicationId) not in _models:
        spark.conf.set("spark.dist.driverData", "1m")
        _models[key] = ours("LDA", k=7, topicConcentration=0.4).fit(frame)
    return _models[key]


@pytest.mark.parametrize("seed", [MODEL_SEED, 0, -1, 2**40 + 3])
def test_the_start_is_breezes_draw(spark, seed):
    jvm = spark._jvm
    # py4j would send a small seed as an int, which seeds the generator in another way.
    words = spark.sparkContext._gateway.new_array(jvm.int, 2)
    words[0], words[1] = np.array([seed], ">i8").view(">i4").tolist()
    twister = jvm.org.apache.commons.math3.random.MersenneTwister(words)
    distributions = jvm.breeze.stats.distributions
    gamma = distributions.Gamma(1.5, 1 / 1.5, distributions.RandBasis(twister))
    assert_allclose(initial_gamma(200, 1.5, seed), [gamma.draw() for _ in range(200)], rtol=1e-12)


def test_inference_is_mllibs_transform(spark, lda):
    x = np.vstack([X[:40], np.zeros(60), 1000 * X[0], X[1] / 7])
    expected = outputs(lda, frame_of(spark, x, storage="mixed"), SHARES)
    assert_allclose(topics.numbers_of(lda).topic_distributions(x), expected, rtol=1e-11, atol=1e-13)


def test_the_likelihood_is_mllibs(spark, lda, frame):
    """MLlib adds a row's number to the seed, so it starts where we do only in the first row."""
    plain = lda._stock({})
    for rows, tolerance in ((frame_of(spark, X[:1], partitions=1), 1e-11), (frame, 1e-3)):
        for method in ("logLikelihood", "logPerplexity"):
            found, expected = (getattr(model, method)(rows) for model in (lda, plain))
            assert found == pytest.approx(expected, rel=tolerance)
    for rows in (frame_of(spark, 0 * X[:2], partitions=1), frame.limit(0)):
        assert lda.logLikelihood(rows) == pytest.approx(plain.logLikelihood(rows), rel=1e-11)
        assert lda.logPerplexity(rows) == plain.logPerplexity(rows) == np.inf


@pytest.mark.slow
@pytest.mark.usefixtures("uncompiled")
def test_a_loaded_model_scores_on_the_executors(spark, lda, frame, tmp_path, monkeypatch):
    expected = lda.logPerplexity(frame)
    lda.save(str(tmp_path / "model"))
    loaded = LocalLDAModel.load(str(tmp_path / "model"))
    spark.conf.set("spark.dist.driverData", "0")
    as_arrays = frame.withColumn("features", vector_to_array("features").cast("array<int>"))
    assert loaded.logPerplexity(as_arrays) == pytest.approx(expected, rel=1e-12)

    x = np.vstack([X, np.zeros(60), X[0] - 0.001 * (X[0] == 0)])  # the last is left to MLlib
    mixed = frame_of(spark, x, storage="mixed")
    for rows in (mixed, mixed.withColumn("features", vector_to_array("features", "float32"))):
        by_mllib = loaded._stock({})
        monkeypatch.setattr(topics, "is_worth_batching", lambda *_: True)
        scored = loaded.transform(rows)
        assert "ArrowEvalPython" in scored._jdf.queryExecution().executedPlan().toString()
        assert scored.schema.json() == by_mllib.transform(rows).schema.json()
        assert_allclose(outputs(loaded, rows, SHARES), outputs(by_mllib, rows, SHARES), atol=1e-12)


def test_em_is_refused_where_there_is_no_fallback(frame):
    params = {"optimizer": "em", "k": 2, "maxIter": 1, "seed": 1}
    with pytest.raises(UnsupportedError, match="not 'em'"):
        LDA(**params).fit(frame)


@pytest.mark.slow
def test_em_falls_back(spark, frame, tmp_path):
    params, few = {"optimizer": "em", "k": 2, "maxIter": 1, "seed": 1}, frame.limit(20)
    spark.conf.set("spark.dist.fallback", "warn")
    with pytest.warns(FallbackWarning, match="not 'em'"):
        model = LDA(**params).fit(few)
    assert type(model) is clustering.DistributedLDAModel and model.fitReport.route == "mllib"
    expected = clustering.LDA(**params).fit(few).trainingLogLikelihood()
    model.save(str(tmp_path / "model"))
    loaded = clustering.DistributedLDAModel.load(str(tmp_path / "model"))
    assert loaded.trainingLogLikelihood() == pytest.approx(expected)
    assert model.toLocal().vocabSize() == 60 and model.transform(few).first()[SHARES].size == 2


@pytest.mark.slow
def test_ldas_params_do_what_they_do_in_mllib(spark):
    """Copies of one word make a step's statistics the batch's size, which is nearly constant."""
    rows = spark.createDataFrame([(Vectors.dense(3, 0),)], ["features"])
    rows = rows.crossJoin(spark.range(3000, numPartitions=1)).localCheckpoint()
    params = {"k": 2, "maxIter": 3, "subsamplingRate": 0.9, "topicConcentration": 900.0, "seed": 1}
    params |= {"learningOffset": 30.0, "learningDecay": 0.7, "docConcentration": [20.0, 5.0]}
    for optimizes in (False, True):
        found, expected = (
            cls(optimizeDocConcentration=optimizes, **params).fit(rows)
            for cls in (LDA, clustering.LDA)
        )
        totals = (one.topicsMatrix().toArray().sum(axis=1) for one in (found, expected))
        assert_allclose(*totals, rtol=0.03)
        alphas = [one.estimatedDocConcentration().toArray() for one in (found, expected)]
        assert_allclose(*alphas, rtol=0.03 * optimizes)


def test_bad_input(spark, frame):
    spark.conf.set("spark.dist.driverData", "1m")
    with pytest.raises(DataError, match=r"'features' \(at index 1\) holds -1.0"):
        LDA().fit(frame_of(spark, np.array([[1.0, -1.0]])))
    with pytest.raises(UnsupportedError, match="no features"):
        LDA().fit(frame_of(spark, np.empty((2, 0))))
    with pytest.raises(IllegalArgumentException, match="docConcentration"):
        LDA(k=3, docConcentration=[1.0, 2.0]).fit(frame)
    with pytest.raises(IllegalArgumentException, match="windowSize"):
        Word2Vec(inputCol="words", windowSize=0).fit(frame)
    with pytest.raises(DataError, match="'label' must hold arrays of strings, not double"):
        Word2Vec(inputCol="label").fit(frame)
    with pytest.raises(DataError, match="column 'words' holds a null"):
        Word2Vec(inputCol="words").fit(frame.selectExpr("if(id = 299, null, words) AS words"))
    with pytest.raises(DataError, match="vocabulary is empty"):
        Word2Vec(inputCol="words", minCount=10**6).fit(frame)
    for params in ({}, {"featuresCols": ["label"]}):
        with pytest.raises(SettingError, match="inputCol"):
            Word2Vec(**params).fit(frame)


def test_mean_vectors_are_mllibs_transform(spark, frame):
    spark.conf.set("spark.dist.driverData", "1m")
    model = ours("Word2Vec", maxIter=1).fit(frame)
    numbers, vectors = word_vectors(model)
    places = {f"w{number}": at for at, number in enumerate(numbers)}
    first, second = list(places)[:2]
    documents = [[first, second, first], [], ["unknown"], [second, "unknown", None]]
    rows = spark.createDataFrame(enumerate(documents), "id int, words array<string>")
    words = np.array([places.get(word, -1) for document in documents for word in document])
    found = mean_vectors(vectors.astype(np.float32), words, np.array([0, 3, 3, 4, 7]))
    assert_allclose(found, outputs(model, rows, "embedded"), rtol=1e-14)
    cosines = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1)
    assert model.findSynonymsArray(first, 1)[0][0] == list(places)[np.argsort(cosines)[-2]]


@pytest.mark.slow
def test_word2vec_on_several_ranks_is_as_good_as_mllib_on_one(spark, frame):
    rows = frame.crossJoin(spark.range(20).withColumnRenamed("id", "copy"))
    rows = rows.repartition(4).sortWithinPartitions(F.hash("id", "copy")).localCheckpoint()
    assert rows.selectExpr("sum(size(words))").first()[0] > 2 * training.WORDS_PER_THREAD
    found, expected = ours("Word2Vec", numWorkers=3).fit(rows), stock("Word2Vec").fit(rows)
    assert sum(rank.rows > 0 for rank in found.fitReport.ranks) == 3
    assert_array_equal(word_vectors(found)[0], word_vectors(expected)[0])
    losses = [similarity_loss(one, *arrays("documents")) for one in (found, expected)]
    assert losses[0] < losses[1] + 0.02


def text_stages():
    return [
        feature.CountVectorizer(inputCol="words", outputCol="counts"),
        stock("LDA", featuresCol="counts", maxIter=3),
        ours("Word2Vec"),
        feature.VectorAssembler(inputCols=[SHARES, "embedded"], outputCol="both"),
        LogisticRegression(featuresCol="both", regParam=0.1, tol=1e-12),
    ]


@pytest.mark.usefixtures("uncompiled")
def test_both_are_stages_of_a_fused_pipeline(frame, tmp_path):
    stages = text_stages()
    model = spark_dist.Pipeline(stages=stages).fit(frame)
    assert [stage.place for stage in model.fitReport.stages] == ["ranks"] * 5
    # The classifier saw what MLlib's own `transform` gives.
    assembled = PipelineModel(model.stages[:-1]).transform(frame)
    again = spark_dist.Pipeline(stages=stages[-1:]).fit(assembled).stages[0]
    numbers = CASES["LogisticRegression"].numbers
    assert_allclose(numbers(model.stages[-1]), numbers(again), rtol=1e-7, atol=1e-9)
    model.save(str(tmp_path / "model"))
    loaded = PipelineModel.load(str(tmp_path / "model"))
    assert_array_equal(*(outputs(one, frame, "probability") for one in (loaded, model)))


@pytest.mark.slow
def test_a_fused_search_on_ranks(spark, frame):
    spark.conf.set("spark.dist.numWorkers", "2")
    stages = text_stages()
    search = {
        "estimator": spark_dist.Pipeline(stages=stages),
        "estimatorParamMaps": ParamGridBuilder().addGrid(stages[1].k, [2, 3]).build(),
        "evaluator": evaluation.MulticlassClassificationEvaluator(metricName="accuracy"),
        "numFolds": 2,
    }
    model = tuning.CrossValidator(**search).fit(frame)
    assert len(model.fitReport.ranks) == 2 and min(model.avgMetrics) > 0.85
    assert {stage.place for stage in model.fitReport.stages} == {"ranks"}
