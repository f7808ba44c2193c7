"""`evaluate` and the training summaries, with compiled predictions."""

import pytest
from numpy.testing import assert_allclose
from pyspark.ml import classification, regression

import spark_dist
from spark_dist.bridge.compiling import runs
from spark_dist.bridge.registry import estimators
from spark_dist.errors import FallbackWarning
from tests.support.frames import dataset
from tests.support.scoring import assert_same_rows, by_mllib, is_compiled, settings

MLLIB = {"spark.dist.scoring": "mllib"}
WEIGHTED = {"weightCol": "weight", "maxIter": 3}
CASES = [
    ("LogisticRegression", "tumours", WEIGHTED, ["accuracy", "areaUnderROC"]),
    ("LogisticRegression", "iris", {"maxIter": 3, "probabilityCol": ""}, ["accuracy"]),
    ("LinearSVC", "tumours", WEIGHTED, ["accuracy", "areaUnderROC"]),
    ("RandomForestClassifier", "tumours", {"numTrees": 3}, ["accuracy", "areaUnderROC"]),
    ("RandomForestClassifier", "iris", {"numTrees": 3, "weightCol": "weight"}, ["accuracy"]),
    ("MultilayerPerceptronClassifier", "iris", {"layers": [4, 3], "maxIter": 3}, ["accuracy"]),
    ("LinearRegression", "tumours", WEIGHTED, ["r2adj", "devianceResiduals", "degreesOfFreedom"]),
    ("GeneralizedLinearRegression", "tumours", {"predictionCol": ""}, ["aic", "deviance"]),
]


def _bare(frame, names):
    pairs = zip(frame.columns, names, strict=True)
    return frame.select(*(frame[old].alias(new, metadata={"_": 0}) for old, new in pairs))


def assert_same_summary(found, expected, metrics):
    assert type(found) is type(expected) and is_compiled(found.predictions)
    assert found._java_obj.getClass() == expected._java_obj.getClass()
    names = expected.predictions.columns  # one that was turned off has a random name
    assert len(found.predictions.columns) == len(names)
    assert_same_rows(*(_bare(one.predictions, names) for one in (found, expected)))
    for name in metrics:
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9)


@pytest.mark.parametrize(("name", "data", "params", "metrics"), CASES)
def test_our_models(spark, monkeypatch, name, data, params, metrics):
    frame = dataset(spark, data, partitions=1)
    with monkeypatch.context() as patch:
        patch.delattr(runs.Run, "add")  # nothing is compiled until the predictions are read
        model = estimators()[name](**params).fit(frame)
        assert model.summary.predictionCol
    with settings(spark, MLLIB):
        expected = model.evaluate(frame)
    assert not is_compiled(expected.predictions)
    assert_same_summary(model.evaluate(frame), expected, metrics)
    trained = model.summary.predictions
    assert is_compiled(trained) and model.summary.predictionCol in trained.columns
    last = [one.select(one.columns[-1]).collect() for one in (trained, expected.predictions)]
    assert_allclose(*last, atol=1e-9)


def test_mllibs_models_under_install(spark):
    frame = dataset(spark, "tumours", partitions=1)
    logistic = classification.LogisticRegression(maxIter=2).fit(frame)
    logistic.setThreshold(0.99)  # pyspark's `evaluate` does not send it to the JVM
    models = {"accuracy": logistic, "r2": regression.LinearRegression().fit(frame)}
    for metric, model in models.items():
        expected = model.evaluate(frame)
        spark_dist.install()
        try:
            found = model.evaluate(frame)
        finally:
            spark_dist.uninstall()
        assert_same_summary(found, expected, [metric])


def test_the_summary_of_a_fit_that_fell_back(spark):
    frame, estimator = dataset(spark, "iris", partitions=1), estimators()["KMeans"]()
    estimator._java_obj.setTol(0.1)  # which only MLlib can honour
    with pytest.warns(FallbackWarning), settings(spark, {"spark.dist.fallback": "warn"}):
        model = estimator.fit(frame)
    assert is_compiled(model.summary.predictions)
    assert_same_rows(model.summary.predictions, by_mllib(model, frame))
