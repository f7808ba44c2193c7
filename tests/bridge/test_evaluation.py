"""Evaluators, statistics and names, against MLlib's answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, evaluation, stat
from pyspark.ml import feature as f
from pyspark.ml.classification import LogisticRegression, RandomForestClassifier
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

import spark_dist
import spark_dist.evaluation
import spark_dist.pipeline
import spark_dist.stat
from spark_dist import inspection
from spark_dist.algorithms.selection import metrics
from spark_dist.bridge.pipeline import fused
from spark_dist.clustering import KMeans
from spark_dist.errors import DataError, FallbackWarning, SettingError, UnsupportedError
from tests.support.pipelines import counted, messy

WEIGHTED = {"weightCol": "weight"}
EVALUATORS = [
    *(("RegressionEvaluator", {"metricName": name, **WEIGHTED}) for name in metrics.REGRESSION),
    ("RegressionEvaluator", {"metricName": "r2", "throughOrigin": True, "predictionCol": "x"}),
    *(
        (
            "MulticlassClassificationEvaluator",
            {"metricName": name, "metricLabel": 1.0, "beta": 0.5, "eps": 0.1, **WEIGHTED},
        )
        for name in metrics.MULTICLASS
    ),
    ("BinaryClassificationEvaluator", WEIGHTED),
    ("BinaryClassificationEvaluator", {"metricName": "areaUnderPR", "rawPredictionCol": "x"}),
    ("ClusteringEvaluator", {"featuresCol": "vector", **WEIGHTED}),
    ("ClusteringEvaluator", {"featuresCol": "vector", "distanceMeasure": "cosine"}),
]


@pytest.fixture
def scored(spark):
    chance = F.round(1 / (1 + F.exp(-F.col("x"))), 2)
    probability = array_to_vector(F.array(1 - chance, chance))
    prediction = F.expr("double(if(id = 0, 7, int(x > 0) + int(x > 1.5)))")
    columns = {"probability": probability, "rawPrediction": probability, "prediction": prediction}
    return messy(spark).withColumns(columns)


def test_evaluators(spark, scored):
    for name, params in EVALUATORS:
        found = getattr(spark_dist.evaluation, name)(**params).evaluate(scored)
        expected = getattr(evaluation, name)(**params).evaluate(scored)
        assert found == pytest.approx(expected, rel=1e-9), (name, params)


@pytest.mark.parametrize("packer", ["jvm", "arrow"])
def test_the_frame_is_evaluated_once(spark, scored, packer):
    last_of_each = dict(EVALUATORS)
    for name, params in last_of_each.items():
        evaluator, (rows, read) = getattr(spark_dist.evaluation, name)(**params), counted(scored)
        spark.conf.set("spark.dist.packer", "jvm")
        expected = evaluator.evaluate(scored)
        spark.conf.set("spark.dist.packer", packer)
        assert evaluator.evaluate(rows) == pytest.approx(expected, rel=1e-12) and read.value == 240


def test_mllib_evaluates_what_the_cluster_refuses(spark, scored, monkeypatch):
    def refuse(*_):
        raise UnsupportedError("no room")

    monkeypatch.setattr(spark_dist.evaluation, "measure_in_jvm", refuse)
    evaluator = spark_dist.evaluation.RegressionEvaluator(metricName="mae")
    with pytest.raises(UnsupportedError, match="no room"):
        evaluator.evaluate(scored)
    spark.conf.unset("spark.dist.fallback")
    with pytest.warns(FallbackWarning, match="RegressionEvaluator instead: no room"):
        found = evaluator.evaluate(scored)
    assert found == pytest.approx(scored.selectExpr("avg(abs(prediction - label))").head()[0])


def test_bad_rows_and_saving(spark, scored, tmp_path):
    evaluator = spark_dist.evaluation.RegressionEvaluator(predictionCol="holes")
    with pytest.raises(DataError, match="column 'holes' holds a null"):
        evaluator.evaluate(scored)
    assert np.isnan(evaluator.evaluate(scored.where("holes IS NOT NULL")))
    with pytest.raises(DataError, match="empty"):
        evaluator.evaluate(scored.where("id < 0"))
    evaluator.save(str(tmp_path / "evaluator"))
    assert type(evaluator).load(str(tmp_path / "evaluator")).getPredictionCol() == "holes"


@pytest.mark.parametrize("driver_data", ["1m", "0"])
def test_statistics(spark, driver_data):
    frame = messy(spark)
    spark.conf.set("spark.dist.driverData", driver_data)
    for call in (
        lambda module: module.Correlation.corr(frame, "vector"),
        lambda module: module.ChiSquareTest.test(frame, "vector", "label"),
        lambda module: module.ChiSquareTest.test(frame, "vector", "label", flatten=True),
    ):
        found, expected = call(spark_dist.stat), call(stat)
        assert found.dtypes == expected.dtypes
        for one, other in zip(sorted(found.collect()), sorted(expected.collect()), strict=True):
            for pair in zip(one, other, strict=True):
                arrays = (part.toArray() if hasattr(part, "toArray") else part for part in pair)
                assert_allclose(*arrays, atol=1e-10)


def test_spearman_is_handed_to_mllib(spark):
    spark.conf.set("spark.dist.fallback", "warn")
    with pytest.warns(FallbackWarning, match="only the method pearson"):
        found = spark_dist.stat.Correlation.corr(messy(spark), "vector", "spearman")
    assert found.columns == ["spearman(vector)"]


def test_names_are_traced_through_scalers_and_vocabularies(spark):
    frame = messy(spark)
    stages = [
        f.StringIndexer(inputCol="kind", outputCol="k", stringOrderType="alphabetAsc"),
        f.OneHotEncoder(inputCol="k", outputCol="hot"),
        f.CountVectorizer(inputCol="terms", outputCol="counts", vocabSize=1),
        f.IDF(inputCol="counts", outputCol="idf"),
        f.VectorAssembler(inputCols=["x", "hot", "idf", "vector"], outputCol="assembled"),
        f.StandardScaler(inputCol="assembled", outputCol="features"),
    ]
    linear = spark_dist.Pipeline(stages=[*stages, LogisticRegression(regParam=0.1)]).fit(frame)
    term = linear.stages[2].vocabulary[0]
    names = ["x", "hot_high", "hot_low", f"idf_{term}", *(f"vector_{at}" for at in range(6))]
    named = inspection.coefficients(linear, frame)
    assert list(named.index) == [*names, "(intercept)"]
    assert list(named) == [*linear.stages[-1].coefficients, linear.stages[-1].intercept]
    with pytest.raises(SettingError, match="has no featureImportances"):
        inspection.importances(linear, frame)

    forest = Pipeline(stages=[*linear.stages[:-1], RandomForestClassifier(numTrees=3, seed=1)])
    model = forest.fit(frame)
    ranked = inspection.importances(model, frame)
    assert ranked.index[0] == "x" and ranked["x"] == model.stages[-1].featureImportances[0]
    for row in inspection.contributions(model, frame.limit(5)).collect():
        assert set(row.contributions) == {*names, "(expected value)"}
        assert sum(row.contributions.values()) == pytest.approx(row.rawPrediction[1])


def test_names_for_a_dotted_column_without_metadata(spark):
    frame = spark.range(20).select(array_to_vector(F.array("id", F.col("id") % 3)).alias("a.b"))
    model = KMeans(featuresCol="a.b").fit(frame)
    assert inspection.feature_names(model, frame) == ["a.b_0", "a.b_1"]


def test_a_wide_vectors_attributes_never_reach_python(spark, monkeypatch):
    rows = spark.range(600).selectExpr("string(id % 200) key", "double(id % 200 < 80) label")
    stages = [
        f.StringIndexer(inputCol="key", outputCol="index"),
        f.OneHotEncoder(inputCol="index", outputCol="features"),
        LogisticRegression(regParam=0.1),
    ]
    monkeypatch.setattr(fused, "_MOST_CHECKED_FEATURES", 100)
    read, parse = [], StructField.fromJson.__func__
    spy = classmethod(lambda cls, text: read.append(text["metadata"]) or parse(cls, text))
    monkeypatch.setattr(StructField, "fromJson", spy)
    scored = spark_dist.pipeline.Pipeline(stages=stages).fit(rows).transform(rows)
    assert spark_dist.evaluation.BinaryClassificationEvaluator().evaluate(scored) == 1
    assert read and not any("ml_attr" in metadata for metadata in read)
    assert scored.schema["features"].metadata["ml_attr"]["num_attrs"] == 199
