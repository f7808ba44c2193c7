import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import PipelineModel
from pyspark.ml.feature import MaxAbsScaler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

import spark_dist
from spark_dist.algorithms.isolation import training
from spark_dist.algorithms.isolation.forest import Forest
from spark_dist.anomaly import IsolationForest, IsolationForestModel
from spark_dist.errors import DataError, SettingError, SparkDistError
from tests.support.cases import outputs
from tests.support.frames import arrays, dataset
from tests.support.ranks import fit

X = arrays("iris")[0]
NAMES = ["a.1", "b`", "c c", "d"]


@pytest.fixture
def frame(spark):
    values = vector_to_array("features")
    plain = {name: values[at] for at, name in enumerate(NAMES)}
    return dataset(spark, "iris", "mixed").withColumns({**plain, "values": values})


@pytest.fixture
def model():
    """One that took no Spark to fit."""
    made = IsolationForestModel(numTrees=9)
    made._fitted = fit(training, X, trees=9)
    made.facts = {"width": 4, "params": {"numTrees": 9}}
    return made


def test_a_pipeline_on_several_ranks(spark, tmp_path):
    x, frame = arrays("digits")[0], dataset(spark, "digits", "mixed")
    options = {"maxSamples": 99, "maxFeatures": 0.5, "bootstrap": True, "seed": 5, "numTrees": 20}
    forest = IsolationForest(featuresCol="x", contamination=0.02, numWorkers=3, **options)
    stages = [MaxAbsScaler(inputCol="features", outputCol="x"), forest]
    spark_dist.Pipeline(stages=stages).save(str(tmp_path / "estimator"))
    fitted = spark_dist.Pipeline.load(str(tmp_path / "estimator")).fit(frame)
    assert len(fitted.stages[1].fitReport.ranks) == 3
    fitted.save(str(tmp_path / "model"))
    rows = sorted(PipelineModel.load(str(tmp_path / "model")).transform(frame).collect())
    x = np.array([row.x.toArray() for row in rows])
    alone = fit(training, x, max_samples=99, max_features=0.5, bootstrap=True, seed=5, trees=20)
    scores = Forest(alone.trees, 64).scores(x)
    assert_allclose([row.anomalyScore for row in rows], scores, rtol=1e-14)
    assert_array_equal([row.prediction for row in rows], scores >= np.sort(scores)[-35])


@pytest.mark.parametrize("packer", ["jvm", "arrow"])
def test_each_form_of_features_in_the_jvm_and_in_python(spark, frame, model, packer):
    spark.conf.set("spark.dist.packer", packer)
    scored = frame
    forms = [{"featuresCol": "features"}, {"featuresCol": "values"}, {"featuresCols": NAMES}]
    for number, form in enumerate(forms):
        own = model.copy().setParams(scoreCol=f"s.{number}", predictionCol="", **form)
        scored = own.transform(scored)
    assert ("ArrowEvalPython" in scored._jdf.queryExecution().toString()) == (packer == "arrow")
    found = np.array([row[-3:] for row in sorted(scored.collect())])
    assert_allclose(found.T, [model.forest.scores(X)] * 3, rtol=1e-14)


@pytest.mark.parametrize("packer", ["jvm", pytest.param("arrow", marks=pytest.mark.slow)])
def test_bad_rows_at_scoring(spark, model, packer):
    spark.conf.set("spark.dist.packer", packer)
    for value, message in [
        ("array(1d, 2d)", "column 'features' has 2 features, but the model has 4"),
        ("array(1d, 2d, double('nan'), 4d)", r"column 'features' \(at index 2\) holds NaN"),
        ("array(1d, null, 3d, 4d)", r"holds a null at index 1|\(at index 1\) holds NaN"),
        ("if(id = 0, null, array(1d))", "column 'features' holds a null"),
    ]:
        with pytest.raises(Exception, match=message):
            model.transform(
                spark.range(1, numPartitions=1).withColumn("features", F.expr(value))
            ).collect()


def test_the_threshold_can_change_and_nothing_else(frame, model):
    model.setThreshold(0.6).setScoreCol("")
    assert model.transform(frame).columns == [*frame.columns, "prediction"]
    assert_array_equal(outputs(model, frame), model.forest.scores(X) > 0.6)
    with pytest.raises(SettingError, match="2 columns, but the model has 4"):
        model.copy().setFeaturesCols(NAMES[:2]).transform(frame)
    with pytest.raises(SettingError, match="fitted with numTrees=9"):
        model.setNumTrees(3).transform(frame)


def test_refusals(frame):
    with pytest.raises(SettingError, match=r"contamination must be at least 0 and at most 0\.5"):
        IsolationForest(contamination=0.6)
    with pytest.raises(SettingError, match="6,553,600, of at most 4,194,304"):
        IsolationForest(maxSamples=65536).fit(frame)
    with pytest.raises(SettingError, match="'Label' already exists"):
        IsolationForest(scoreCol="Label").fit(frame)
    with pytest.raises(DataError, match="empty"):
        IsolationForest().fit(frame.limit(0))


@pytest.mark.slow
def test_streams_and_damaged_folders(spark, frame, model, tmp_path):
    frame.select("id", "features").write.parquet(str(tmp_path / "rows"))
    stream = spark.readStream.schema(frame.select("id", "features").schema)
    writer = model.transform(stream.parquet(str(tmp_path / "rows"))).writeStream.format("memory")
    writer.queryName("anomalies").trigger(availableNow=True).start().awaitTermination()
    found = [row.anomalyScore for row in sorted(spark.table("anomalies").collect())]
    assert_allclose(found, model.forest.scores(X), rtol=1e-14)

    folder, trees = tmp_path / "model", str(tmp_path / "model" / "trees")
    model.save(str(folder))
    saved = spark.read.parquet(trees).localCheckpoint()
    for damaged in (saved.limit(8), saved.withColumn("left", F.reverse("left"))):
        damaged.write.parquet(trees, mode="overwrite")
        with pytest.raises(SparkDistError, match="'trees' part is damaged"):
            IsolationForestModel.load(str(folder))
    shutil.rmtree(trees)
    with pytest.raises(SparkDistError, match="'trees' part is missing"):
        IsolationForestModel.load(str(folder))
