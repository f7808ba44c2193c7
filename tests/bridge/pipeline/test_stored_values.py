"""Stages whose results depend on how Spark stores a value: sparse rows, and malformed UTF-8."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, evaluation, tuning
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors
from pyspark.ml.regression import LinearRegression

import spark_dist
from spark_dist.tuning import TrainValidationSplit
from tests.bridge.pipeline.test_stages import one, outputs_of
from tests.support.pipelines import assert_same_values, values_in_ranks, values_of

ABSENT = 1234.5
KEEP = {"handleInvalid": "keep"}


def mostly_zero(spark):
    """Rows of twelve numbers, with every count of non-zeros. Later rows are emptier."""
    draws, rows = np.random.default_rng(0), []
    for number in range(104):
        count = number % 13 if number < 52 else 12 if number % 26 == 0 else number % 2
        values = np.zeros(12)
        values[draws.permutation(12)[:count]] = draws.integers(1, 4, count)
        first, vector = values[0].item(), Vectors.dense(values)
        if number % 3:
            vector = Vectors.sparse(12, np.flatnonzero(values), values[values != 0])
        words = ["a", "b", "c"][: number % 4]
        rows.append((number, None if number % 20 == 1 else first, vector, words, *values.tolist()))
    names = ["id", "holes", "vector", "words", *(f"c{at}" for at in range(12))]
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), names)
    return frame.selectExpr("*", "5.0d AS constant").localCheckpoint()


def stages_of_sparse_rows():
    rest = [f"c{at}" for at in range(1, 12)]
    stages = [
        f.VectorAssembler(inputCols=["holes", *rest], outputCol="nan", **KEEP),
        f.VectorAssembler(inputCols=["constant", *rest], outputCol="no zero"),
        one(f.OneHotEncoder, "c0", "hot"),
        one(f.Binarizer, "vector", "above", threshold=1.5),
        one(f.Binarizer, "vector", "not below", threshold=-1.0),
        one(f.MinMaxScaler, "vector", "range"),
        f.VectorAssembler(inputCols=["hot", "range", "holes"], outputCol="wide", **KEEP),
        one(f.StandardScaler, "nan", "centered", withMean=True),
        one(f.StandardScaler, "vector", "as it was", withStd=False),
    ]
    for name in ("nan", "no zero", "wide"):
        stages += [
            one(f.StandardScaler, name, f"{name} std"),
            one(f.MaxAbsScaler, name, f"{name} abs"),
            one(f.RobustScaler, name, f"{name} robust", relativeError=0.0),
            one(f.IDF, name, f"{name} idf"),
            one(f.Normalizer, name, f"{name} norm"),
        ]
    return [
        *stages,
        one(f.VectorIndexer, "no zero", "indexed"),
        one(f.Normalizer, "wide robust", "twice"),
        one(f.StandardScaler, "wide norm", "all nan"),
        one(f.Word2Vec, "words", "embedded", vectorSize=3, minCount=1, seed=1),
    ]


def test_every_stage_stores_the_values_that_mllibs_stores(spark):
    frame, stages = mostly_zero(spark), stages_of_sparse_rows()
    names = outputs_of(stages)
    stock = spark_dist.Pipeline(stages=stages).fit(frame)  # MLlib's models, which apply themselves
    expected = values_of(stock.transform(frame), names, ABSENT)
    assert {row.count(ABSENT) > 0 for row in expected["nan std"]} == {False, True}
    assert_same_values(values_in_ranks(stages, frame, names, ABSENT), expected)


def test_xgboost_learns_from_the_zeros_that_a_scaler_passes_over(spark):
    xgboost = pytest.importorskip("spark_dist.xgboost")
    zeros = [f"zero{at}" for at in range(8)]
    frame = spark.range(100, numPartitions=2).selectExpr(
        "id", "if(id = 1, null, id % 2) AS x", "id % 2 AS label", *(f"0 AS {one}" for one in zeros)
    )
    stages = [
        f.VectorAssembler(inputCols=["x", *zeros], outputCol="assembled", **KEEP),
        one(f.StandardScaler, "assembled", "features"),
        xgboost.SparkXGBClassifier(n_estimators=2),
    ]
    model = spark_dist.Pipeline(stages=stages).fit(frame)
    assert {stage.place for stage in model.fitReport.stages} == {"ranks"}
    assert values_of(model.transform(frame), ["prediction"])["prediction"] == [0, 1] * 50


@pytest.mark.parametrize("handling", ["keep", pytest.param("skip", marks=pytest.mark.slow)])
def test_a_zero_that_only_validation_has_is_unseen_only_in_a_dense_row(spark, handling):
    is_zero = "rand(3) >= 0.75 AND id % 3 = 0"
    others = [f"c{at}" for at in range(8)]
    frame = spark.range(120, numPartitions=2).selectExpr(
        f"if({is_zero}, 0, 1 + id % 2) AS x",
        "id % 2 + sin(id) AS label",
        *(f"if(id % 4 = 0, id * id % {23 + at}, 0) AS {name}" for at, name in enumerate(others)),
    )
    stages = [
        f.VectorAssembler(inputCols=["x", *others], outputCol="assembled"),
        one(f.VectorIndexer, "assembled", "features", maxCategories=3, handleInvalid=handling),
        LinearRegression(regParam=0.1),
    ]
    params = {"estimatorParamMaps": [{}], "evaluator": evaluation.RegressionEvaluator(), "seed": 3}
    found = TrainValidationSplit(estimator=spark_dist.Pipeline(stages=stages), **params)
    expected = tuning.TrainValidationSplit(estimator=Pipeline(stages=stages), **params)
    assert_allclose(found.fit(frame).validationMetrics, expected.fit(frame).validationMetrics)


@pytest.mark.parametrize("packer", ["jvm", pytest.param("arrow", marks=pytest.mark.slow)])
def test_malformed_strings(spark, packer):
    # Latin-1, a cut sequence, an encoded surrogate, and the replacement character itself.
    texts = ["63E9", "63E8", "63", "64", "E282", "EDA080", "EFBFBD", "FFFE", "F09F9880"]
    rows = [(text,) for count, text in enumerate(texts, 1) for _ in range(count * count)]
    frame = spark.createDataFrame(list(enumerate(rows)), "id long, row struct<hex: string>")
    frame = frame.selectExpr("id", "string(unhex(row.hex)) AS word")
    frame = frame.selectExpr("*", "array(word, 'd') AS words").coalesce(2).localCheckpoint()
    orders = ("frequencyDesc", "frequencyAsc", "alphabetDesc", "alphabetAsc")
    stages = [one(f.StringIndexer, "word", order, stringOrderType=order) for order in orders]
    stages += [
        one(f.OneHotEncoder, "frequencyDesc", "hot"),
        one(f.CountVectorizer, "words", "counts"),
        one(f.HashingTF, "words", "hashed", numFeatures=64),
    ]
    names, stock = outputs_of(stages), Pipeline(stages=stages).fit(frame)
    spark.conf.set("spark.dist.packer", packer)
    spark.conf.set("spark.dist.numWorkers", "2")
    model = spark_dist.Pipeline(stages=stages).fit(frame)
    assert [s.labels for s in model.stages[:4]] == [s.labels for s in stock.stages[:4]]
    assert model.stages[5].vocabulary == stock.stages[5].vocabulary
    embedding = one(f.Word2Vec, "words", "embedded", vectorSize=2, minCount=5)
    fits = (
        spark_dist.Pipeline(stages=[stages[0], embedding]).fit(frame).stages[1],
        embedding.fit(frame),
    )
    found, expected = (sorted(row.word for row in fit.getVectors().collect()) for fit in fits)
    assert found == expected
    assert_same_values(
        values_in_ranks(stages, frame, names), values_of(stock.transform(frame), names)
    )
