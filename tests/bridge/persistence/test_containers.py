"""Pipelines, tuners and OneVsRest: fitting, saving and loading."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel, Transformer
from pyspark.ml import classification as mllib
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import StandardScaler
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Matrices, Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import functions as F

from spark_dist.classification import LogisticRegression, LogisticRegressionModel
from spark_dist.errors import SparkDistError
from tests.support.cases import CONVERGED, outputs
from tests.support.frames import dataset


class PythonStage(Transformer, DefaultParamsReadable, DefaultParamsWritable):
    def _transform(self, dataset):
        return dataset.withColumn("seen", F.lit(True))


def plain_iris(spark):
    values = vector_to_array("features")
    return dataset(spark, "iris").select(
        "id", "label", *(values[i].alias("abcd"[i]) for i in range(4))
    )


def tuner(classifier, estimator=None, **grid):
    builder = ParamGridBuilder().addGrid(classifier.regParam, [0.01, 1.0])
    for name, values in grid.items():
        builder.addGrid(classifier.getParam(name), values)
    return CrossValidator(
        estimator=estimator or classifier,
        estimatorParamMaps=builder.build(),
        evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
        numFolds=2,
        parallelism=2,
        seed=1,
    )


def grid_of(validator):
    return [{p.name: v for p, v in point.items()} for point in validator.getEstimatorParamMaps()]


def test_cross_validation_gives_mllibs_metrics(spark, tmp_path):
    frame = dataset(spark, "iris")
    ours, stock = (
        tuner(cls(**CONVERGED)).fit(frame) for cls in (LogisticRegression, mllib.LogisticRegression)
    )
    assert_allclose(ours.avgMetrics, stock.avgMetrics, rtol=1e-4)
    assert ours.bestModel.fitReport.route == "barrier"
    ours.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert_array_equal(outputs(loaded, frame), outputs(ours, frame))


def test_a_tuner_over_a_mixed_pipeline_keeps_the_added_params(spark, tmp_path):
    frame, classifier = plain_iris(spark), LogisticRegression(featuresCols=list("abcd"))
    validator = tuner(classifier, Pipeline(stages=[PythonStage(), classifier]), numWorkers=[1])
    validator.save(str(tmp_path / "tuner"))
    loaded = CrossValidator.load(str(tmp_path / "tuner"))
    assert grid_of(loaded) == grid_of(validator)
    fitted = loaded.fit(frame)
    assert type(fitted.bestModel.stages[1]) is LogisticRegressionModel
    fitted.save(str(tmp_path / "fitted"))
    again = CrossValidatorModel.load(str(tmp_path / "fitted"))
    assert grid_of(again) == grid_of(validator)
    spark.conf.set("spark.dist.scoring", "mllib")  # or only one of the two would be compiled
    assert_array_equal(outputs(again, frame, "probability"), outputs(fitted, frame, "probability"))


def test_a_tuner_of_our_estimator_reloads_accelerated(spark, tmp_path):
    validator = tuner(LogisticRegression(numWorkers=2), engine=["numpy", "torch"])
    validator.save(str(tmp_path / "tuner"))
    loaded = CrossValidator.load(str(tmp_path / "tuner"))
    assert type(loaded.getEstimator()) is LogisticRegression
    assert loaded.getEstimator().getNumWorkers() == 2
    assert grid_of(loaded) == grid_of(validator)


def test_one_vs_rest(spark, tmp_path):
    frame = dataset(spark, "iris")
    ours = mllib.OneVsRest(classifier=LogisticRegression(regParam=0.1, numWorkers=1))
    ours.setWeightCol("weight").save(str(tmp_path / "estimator"))
    ours = mllib.OneVsRest.load(str(tmp_path / "estimator"))
    assert ours.getClassifier().getNumWorkers() == 1
    stock = mllib.OneVsRest(classifier=mllib.LogisticRegression(regParam=0.1), weightCol="weight")
    fitted, expected = ours.fit(frame), stock.fit(frame)
    for one, other in zip(fitted.models, expected.models, strict=True):
        assert_allclose(one.coefficients, other.coefficients, atol=1e-3)
    fitted.save(str(tmp_path / "model"))
    loaded = mllib.OneVsRestModel.load(str(tmp_path / "model"))
    assert_array_equal(outputs(loaded, frame), outputs(fitted, frame))


def test_a_model_of_plain_columns_keeps_them(spark, tmp_path):
    frame = plain_iris(spark)
    model = LogisticRegression(featuresCols=list("abcd"), regParam=0.1).fit(frame)
    assert model.summary.accuracy == model.evaluate(frame).accuracy > 0.8
    for _ in range(2):
        model.write().overwrite().save(str(tmp_path / "model"))
    PipelineModel([model]).save(str(tmp_path / "pipeline"))
    for loaded in (
        LogisticRegressionModel.load(str(tmp_path / "model")),
        PipelineModel.load(str(tmp_path / "pipeline")),
        model.copy(),
    ):
        assert_array_equal(outputs(loaded, frame), outputs(model, frame))


def test_bounds_survive_saving(spark, tmp_path):
    bounds = {
        "lowerBoundsOnCoefficients": Matrices.dense(2, 3, [1, 2, 3, 4, 5, -float("inf")]),
        "upperBoundsOnIntercepts": Vectors.dense(1, 2),
    }
    LogisticRegression(**bounds).save(str(tmp_path / "bounded"))
    loaded = LogisticRegression.load(str(tmp_path / "bounded"))
    for name, value in bounds.items():
        assert_array_equal(loaded.getOrDefault(name).toArray(), value.toArray())


def test_mllibs_saved_estimator_loads_as_ours(spark, tmp_path):
    mllib.LogisticRegression(regParam=0.25).save(str(tmp_path / "stock"))
    loaded = LogisticRegression.load(str(tmp_path / "stock"))
    assert loaded.fit(dataset(spark, "iris")).getRegParam() == 0.25


def test_a_later_format_is_refused(spark, tmp_path):
    LogisticRegression().save(str(tmp_path / "saved"))
    for checksum in tmp_path.glob("saved/metadata/.*.crc"):
        checksum.unlink()
    (part,) = tmp_path.glob("saved/metadata/part-*")
    part.write_text(part.read_text().replace('"sparkDistFormat":1', '"sparkDistFormat":99'))
    with pytest.raises(SparkDistError, match="format 99"):
        LogisticRegression.load(str(tmp_path / "saved"))


def test_containers_without_our_estimators_stay_in_the_jvms_format(spark, tmp_path):
    Pipeline(stages=[StandardScaler(), mllib.LogisticRegression()]).save(str(tmp_path / "stock"))
    in_jvm = spark._jvm.org.apache.spark.ml.Pipeline.load(str(tmp_path / "stock"))
    assert len(in_jvm.getStages()) == 2


@pytest.mark.parametrize("part", ["metadata", "data", "spark_dist"])
def test_a_missing_part_is_named(spark, tmp_path, part):
    LogisticRegression(featuresCols=["a"], maxIter=1).fit(plain_iris(spark)).save(
        str(tmp_path / "m")
    )
    for file in tmp_path.glob(f"m/{part}/part-*"):
        file.unlink()
    with pytest.raises(SparkDistError, match=f"its '{part}' part is missing"):
        LogisticRegressionModel.load(str(tmp_path / "m"))
