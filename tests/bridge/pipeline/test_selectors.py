"""The selectors against MLlib's: alone, in pipelines and tuners, compiled and served."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel, tuning
from pyspark.ml import feature as f
from pyspark.ml.classification import DecisionTreeClassifier
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.linalg import Vectors
from pyspark.ml.regression import LinearRegression
from pyspark.sql import DataFrame

import spark_dist
from spark_dist import feature, serving
from spark_dist.algorithms.features.selectors import univariate as selection
from spark_dist.bridge.passes import selectors as passes
from spark_dist.bridge.passes.fitting import fit_in_jvm
from spark_dist.errors import DataError, FallbackWarning, UnsupportedError
from spark_dist.tuning import CrossValidator
from tests.bridge.models.test_after_the_fit import jobs_of
from tests.bridge.pipeline.test_stages import one
from tests.support.pipelines import assert_same_values, messy, values_of
from tests.support.serving import assert_serves_as_spark, saved

_frames = {}


def rows(spark):
    """Constants, weak features, and two whose p-values round to 0. The last is the label itself."""
    if (key := spark.sparkContext.applicationId) not in _frames:
        draws, records = np.random.default_rng(0), []
        for number in range(600):
            label = number % 3
            shares = (0, 0.6, 0.12, 0.9, 0.06, 0, 0.09)
            some = [label if draws.random() < share else draws.integers(3) for share in shares]
            dense = np.array([2, *some, 0, label], float)
            present = np.flatnonzero(dense)
            vector = (
                Vectors.dense(dense) if number % 2 else Vectors.sparse(10, present, dense[present])
            )
            records.append((number, vector, label, label + float(draws.normal()), number // 3 % 2))
        frame = spark.createDataFrame(records, ["id", "features", "label", "y", "fold"])
        _frames[key] = frame.withColumn("fold", frame.fold.cast("int")).localCheckpoint()
    return _frames[key]


def univariate(module, features, label, mode="numTopFeatures", threshold=None):
    column = "y" if label == "continuous" else "label"
    selector = module.UnivariateFeatureSelector(labelCol=column, selectionMode=mode)
    selector.setFeatureType(features).setLabelType(label)
    return selector if threshold is None else selector.setSelectionThreshold(threshold)


def few(module):
    return [
        module.ChiSqSelector(numTopFeatures=1),
        univariate(module, "continuous", "categorical"),
        univariate(module, "continuous", "continuous", "percentile", 0.85),
        module.VarianceThresholdSelector(varianceThreshold=0.66),
        module.VarianceThresholdSelector(varianceThreshold=9.0),
    ]


def more(module):
    return [
        module.ChiSqSelector(selectorType="percentile", percentile=0.55),
        module.ChiSqSelector(selectorType="fpr", fpr=0.2),
        module.ChiSqSelector(selectorType="fdr"),
        module.ChiSqSelector(selectorType="fwe"),
        univariate(module, "categorical", "categorical"),
        univariate(module, "continuous", "categorical", "fdr", 0.3),
        univariate(module, "continuous", "continuous", "fdr"),
        module.VarianceThresholdSelector(),
    ]


def named(selectors):
    return [own.setOutputCol(f"some {at}") for at, own in enumerate(selectors)]


@pytest.mark.parametrize("make", [few, pytest.param(more, marks=pytest.mark.slow)])
def test_they_select_what_mllibs_do(spark, make, tmp_path):
    frame = rows(spark)
    expected = [own.fit(frame) for own in named(make(f))]
    alone = [own.fit(frame) for own in named(make(feature))]
    spark.conf.set("spark.dist.numWorkers", "2" if make is more else "1")
    model = spark_dist.Pipeline(stages=named(make(f))).fit(frame)
    assert {stage.place for stage in model.fitReport.stages} == {"ranks"}
    assert {own.fitReport.route for own in alone} == {"one-pass"}
    reloaded = PipelineModel.load(str(saved(model, tmp_path))) if make is few else model
    for found in (alone, reloaded.stages):
        assert list(map(type, found)) == list(map(type, expected))
        assert [own.selectedFeatures for own in found] == [own.selectedFeatures for own in expected]
    if make is few:
        assert model.transform(frame).schema == PipelineModel(expected).transform(frame).schema
        assert_serves_as_spark(PipelineModel(expected), frame.where("id < 30"), tmp_path)


@pytest.mark.slow
def test_a_tuner_selects_on_the_training_rows_alone(spark):
    # It calls these features categorical without their values, which a linear model takes.
    selector = f.ChiSqSelector(outputCol="some")
    stages = [selector, LinearRegression(featuresCol="some", labelCol="y", regParam=0.1)]
    found, expected = (
        cls(
            estimator=pipeline(stages=stages),
            estimatorParamMaps=[{selector.numTopFeatures: count} for count in (1, 5)],
            evaluator=RegressionEvaluator(labelCol="y"),
            numFolds=2,
            foldCol="fold",
        ).fit(rows(spark))
        for cls, pipeline in [
            (CrossValidator, spark_dist.Pipeline),
            (tuning.CrossValidator, Pipeline),
        ]
    )
    assert {stage.place for stage in found.fitReport.stages} == {"ranks"}
    assert_allclose(found.avgMetrics, expected.avgMetrics, rtol=1e-9)
    tree = DecisionTreeClassifier(featuresCol="some")  # which MLlib refuses too
    with pytest.raises(DataError, match="is categorical, but its metadata lacks its values"):
        spark_dist.Pipeline(stages=[selector, tree]).fit(rows(spark))


@pytest.mark.slow
def test_later_stages_get_the_categories_of_selected_features(spark, tmp_path):
    frame = messy(spark)
    stages = [
        one(f.StringIndexer, "kind", "k"),
        f.VectorAssembler(inputCols=["constant", "k", "label"], outputCol="v"),
        f.VarianceThresholdSelector(featuresCol="v", outputCol="varied"),
        f.ChiSqSelector(featuresCol="varied", labelCol="k", outputCol="some"),
        one(f.VectorIndexer, "some", "features", handleInvalid="keep"),
        DecisionTreeClassifier(featuresCol="some", labelCol="k"),
    ]
    found, expected = (cls(stages=stages).fit(frame) for cls in (spark_dist.Pipeline, Pipeline))
    assert {stage.place for stage in found.fitReport.stages} == {"ranks"}
    assert "feature 0 in {" in found.stages[-1].toDebugString
    assert_same_values(*(values_of(m.transform(frame), ["probability"]) for m in (found, expected)))
    predictor = serving.load(saved(found, tmp_path))
    assert predictor.score({"kind": "low", "constant": 0.1, "label": 7.0}).unseen == {"label": 1}


def test_a_pass_finds_the_p_values_of_mllibs_tests(spark, monkeypatch):
    frame, found = rows(spark).repartition(3, "id"), []
    monkeypatch.setattr(selection, "select", lambda p, *_: found.append(p) or np.arange(1))
    tests = {
        "ChiSquareTest": ("categorical", "categorical"),
        "ANOVATest": ("continuous", "categorical"),
        "FValueTest": ("continuous", "continuous"),
    }
    for name, types in tests.items():
        selector, test = (
            univariate(feature, *types),
            getattr(spark._jvm.org.apache.spark.ml.stat, name),
        )
        assert jobs_of(spark, partial(selector.fit, rows(spark))) == 1
        selector.fit(frame)
        flat = test.test(frame._jdf, "features", selector.getLabelCol(), True)
        expected = [row.pValue for row in sorted(DataFrame(flat, spark).collect())]
        assert_allclose(found[-2:], [expected] * 2, rtol=1e-7, atol=1e-14, err_msg=name)


def test_the_ranks_fit_what_is_too_large_for_a_pass(spark, monkeypatch):
    selectors = few(feature)[:2]
    expected = [own.fit(rows(spark)).selectedFeatures for own in selectors]
    monkeypatch.setattr(passes, "_MOST_VALUES", 60)
    found = [own.fit(rows(spark)) for own in selectors]
    assert [own.selectedFeatures for own in found] == expected
    assert "one-pass" not in {own.fitReport.route for own in found}


def test_a_chi_square_test_of_too_many_cells_is_refused(spark, monkeypatch):
    monkeypatch.setattr(selection, "MAX_CELLS", 29)
    selector = feature.ChiSqSelector()
    assert "features exceed 29" in fit_in_jvm(selector, rows(spark))
    with pytest.raises(UnsupportedError, match="features exceed 29"):
        selector.fit(rows(spark))


def test_bad_input(spark):
    frame = messy(spark)
    anova = univariate(feature, "continuous", "categorical").setFeaturesCol("vector")
    infinite = frame.selectExpr("vector", "double('inf') AS label")
    assert "'label' holds infinity" in fit_in_jvm(anova, infinite)
    with pytest.raises(DataError, match="'constant' must have at least two classes"):
        anova.setLabelCol("constant").fit(frame)
    with pytest.raises(DataError, match="'count' holds a null"):
        anova.setLabelCol("count").fit(frame)
    selector = feature.VarianceThresholdSelector(featuresCol="with nan")
    assert selector.fit(frame).selectedFeatures == [1, 2]
    spark.conf.set("spark.dist.fallback", "warn")
    with (
        pytest.warns(FallbackWarning, match="whole number"),
        pytest.raises(Exception, match="got 2"),
    ):
        anova.setSelectionThreshold(2.5).fit(frame)
