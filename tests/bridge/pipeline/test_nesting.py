"""Pipelines and tuners as a pipeline's stages, against pyspark's."""

import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel, evaluation, tuning
from pyspark.ml import feature as f
from pyspark.ml.regression import LinearRegression

import spark_dist
from spark_dist.bridge.pipeline.nesting import Nesting
from spark_dist.bridge.tuning.recipes import Recipe, grouped
from spark_dist.tuning import TrainValidationSplit
from tests.support.pipelines import assert_same_values, counted, messy, values_of
from tests.support.serving import assert_serves_as_spark


def shape(model):
    return list(map(shape, model.stages)) if isinstance(model, PipelineModel) else type(model)


def assert_same_predictions(found, expected, frame):
    assert_same_values(*(values_of(m.transform(frame), ["prediction"]) for m in (found, expected)))


def preparation(**params):
    return [
        f.Imputer(inputCol="holes", outputCol="h"),
        f.StringIndexer(inputCol="word", outputCol="w", **{"handleInvalid": "keep"} | params),
        f.VectorAssembler(inputCols=["x", "h", "w"], outputCol="assembled"),
    ]


def search(tuner=tuning.TrainValidationSplit, **params):
    """Its scaler must learn from each split's training rows."""
    scaler = f.StandardScaler(inputCol="assembled", outputCol="features")
    last = LinearRegression(standardization=False)
    grid = tuning.ParamGridBuilder().addGrid(last.regParam, [3.0, 0.1]).build()
    inner, judge = Pipeline(stages=[scaler, last]), evaluation.RegressionEvaluator()
    return tuner(estimator=inner, estimatorParamMaps=grid, evaluator=judge, seed=5, **params)


def test_nested_pipelines_share_a_load_and_stay_nested(spark, tmp_path):
    frame, (imputer, indexer, assembler) = messy(spark), preparation()
    rows, read = counted(frame)
    after = f.Binarizer(inputCol="prediction", outputCol="above", threshold=0.5)
    stages = [
        Pipeline(stages=[imputer, spark_dist.Pipeline(stages=[indexer]), Pipeline(stages=[])]),
        assembler,
        Pipeline(stages=[LinearRegression(featuresCol="assembled"), after]),
    ]
    found = spark_dist.Pipeline(stages=stages).fit(rows)
    assert read.value == 240 and {one.place for one in found.fitReport.stages} == {"ranks"}
    expected = Pipeline(stages=stages).fit(frame)
    assert shape(found) == shape(expected)
    assert_same_predictions(found, expected, frame)
    assert_serves_as_spark(found, frame, tmp_path)


def test_a_pipeline_with_a_fit_of_its_own_stays_whole(spark):
    class Own(Pipeline):
        def _fit(self, dataset):
            return PipelineModel([])

    own, first = Own(stages=preparation()), f.Tokenizer()
    assert Nesting.of([Pipeline(stages=[first, own])]).stages == [first, own]


def test_a_grid_reaches_into_a_nested_pipeline(spark):
    frame, stages = messy(spark), preparation()
    rows, read = counted(frame)
    inner, other = (
        Pipeline(stages=stages),
        f.VectorAssembler(inputCols=["x"], outputCol="assembled"),
    )
    outer = [inner, LinearRegression(featuresCol="assembled")]
    grid = [{stages[1].stringOrderType: "alphabetAsc"}, {inner.stages: [other]}]
    params = {"estimatorParamMaps": grid, "evaluator": evaluation.RegressionEvaluator(), "seed": 1}
    found = TrainValidationSplit(estimator=spark_dist.Pipeline(stages=outer), **params).fit(rows)
    expected = tuning.TrainValidationSplit(estimator=Pipeline(stages=outer), **params).fit(frame)
    assert read.value == 240 and shape(found.bestModel) == shape(expected.bestModel)
    assert_allclose(found.validationMetrics, expected.validationMetrics)


def test_a_tuner_shares_the_load_of_the_stages_before_it(spark, tmp_path):
    frame = messy(spark)
    rows, read = counted(frame)
    spark.conf.set("spark.dist.numWorkers", "2")
    stages = [*preparation(), search(tuning.CrossValidator, numFolds=2, collectSubModels=True)]
    found = spark_dist.Pipeline(stages=stages).fit(rows)
    assert read.value == 240
    assert [one.place for one in found.fitReport.stages] == ["ranks"] * 4
    expected = Pipeline(stages=stages).fit(frame)
    tuned = found.stages[-1], expected.stages[-1]
    assert shape(found) == shape(expected) and shape(tuned[0].bestModel) == shape(
        tuned[1].bestModel
    )
    assert tuned[0].getEstimator() is stages[-1].getEstimator() and tuned[0].getNumFolds() == 2
    assert_allclose(*(one.avgMetrics for one in tuned))
    assert_allclose(*(one.subModels[1][0].stages[0].std for one in tuned))
    assert_same_predictions(found, expected, frame)
    tuned[0].subModels = None
    assert_serves_as_spark(found, frame, tmp_path)


def test_a_tuner_after_dropped_rows_keeps_pysparks_folds(spark):
    frame, stages = messy(spark), [*preparation(handleInvalid="skip"), search()]
    found, expected = (c(stages=stages).fit(frame) for c in (spark_dist.Pipeline, Pipeline))
    assert "drops rows" in found.fitReport.stages[-1].reason and found.stages[-1].fitReport
    assert found.stages[-1].validationMetrics == pytest.approx(
        expected.stages[-1].validationMetrics
    )


def test_a_tuner_as_a_stage_keeps_folds_of_its_own(spark):
    frame, tuner = messy(spark), search(tuning.CrossValidator, numFolds=2)
    tuner.setEstimatorParamMaps([{}])._kFold = lambda rows: [(rows.where("id < 20"), rows)] * 2
    stages = [*preparation(), tuner]
    found, expected = (c(stages=stages).fit(frame) for c in (spark_dist.Pipeline, Pipeline))
    assert "was replaced" in found.fitReport.stages[-1].reason
    assert_allclose(found.stages[-1].avgMetrics, expected.stages[-1].avgMetrics)


def test_a_grid_reaches_into_a_tuner_in_the_tuned_pipeline(spark):
    first, last = LinearRegression(), LinearRegression()
    inner = tuning.TrainValidationSplit(estimator=first)
    pipeline = spark_dist.Pipeline(stages=[inner, last])
    recipes = [Recipe.of(pipeline, {first.maxIter: count}) for count in (1, 2, 1)]
    assert [one.before[0].getEstimator().getMaxIter() for one in recipes] == [1, 2, 1]
    assert list(grouped([one.preparation for one in recipes])) == [[0, 2], [1]]
