"""A saved folder is whole or absent, and holds the types of the model's input columns."""

import json
import os
import shutil

import pytest
from numpy.testing import assert_array_equal
from pyspark import ml
from pyspark.errors import IllegalArgumentException, PySparkRuntimeError
from pyspark.ml import PipelineModel, feature
from pyspark.ml import classification as mllib
from pyspark.ml.param import Param, Params
from pyspark.ml.util import JavaMLReader, MLWriter
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_dist import serving
from spark_dist.anomaly import IsolationForest
from spark_dist.bridge.persistence.storage import HadoopStorage
from spark_dist.classification import (
    DecisionTreeClassifier,
    LogisticRegression,
    LogisticRegressionModel,
)
from spark_dist.errors import SparkDistError
from spark_dist.feature import QuantileDiscretizer
from spark_dist.recommendation import ALS, ALSModel
from spark_dist.utils.saved_format import INPUT_SCHEMA, Staging
from tests.bridge.persistence.test_containers import PythonStage, plain_iris
from tests.support.cases import outputs
from tests.support.frames import dataset


class Killed(BaseException):
    pass


class Ensemble(PythonStage):
    models = Param(Params._dummy(), "models", "the names of its members")


def saved_types(folder):
    (file,) = (folder / INPUT_SCHEMA).glob("part-*")
    schema = T.StructType.fromJson(json.loads(file.read_text())["schema"])
    return {field.name: field.dataType.simpleString() for field in schema}


def kill_at(patch, step):
    """Fails the `step`th change to the file system and every later one, as a dead driver would."""
    done = []

    def counted(original):
        def change(*args):
            done.append(original)
            if len(done) > step:
                raise Killed
            return original(*args)

        return change

    for name in ("write_line", "rename", "remove"):
        patch.setattr(HadoopStorage, name, counted(getattr(HadoopStorage, name)))


@pytest.mark.parametrize("is_atomic", [True, False], ids=["disk", "object store"])
@pytest.mark.slow
def test_a_killed_save_leaves_the_old_model_or_the_new(spark, tmp_path, monkeypatch, is_atomic):
    monkeypatch.setattr(HadoopStorage, "renames_atomically", is_atomic)
    frame = plain_iris(spark)
    old, new = (LogisticRegression(featuresCols=[name], maxIter=2).fit(frame) for name in "ab")
    old.save(str(tmp_path / "old"))
    seen, between_renames, path, whole = [], [], "", None
    while (seen[-1:], whole) != (["b"], path):
        path = str(shutil.copytree(tmp_path / "old", tmp_path / str(len(seen)) / "model"))
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_at(patch, len(seen))
            new.write().overwrite().save(path)
        whole = Staging(path).readable(os.path.exists)
        assert {"data", "metadata", "spark_dist", INPUT_SCHEMA} == set(os.listdir(whole))
        seen += serving.load(whole).input_columns
        between_renames += [path] * (whole != path)
    assert seen[0] == "a"
    path = between_renames[-1]
    assert LogisticRegressionModel.load(path).getFeaturesCols() == ["a"]
    new.write().overwrite().save(path)
    assert os.listdir(os.path.dirname(path)) == ["model"]
    assert_array_equal(outputs(LogisticRegressionModel.load(path), frame), outputs(new, frame))


def test_a_failed_save_leaves_nothing_and_harms_nothing(spark, tmp_path):
    class Unsaveable(PythonStage):
        def write(self):
            raise ValueError("no")

    model = LogisticRegression(featuresCols=["a"], maxIter=1).fit(plain_iris(spark))
    PipelineModel([model]).save(str(tmp_path / "old"))
    for name in ("old", "fresh"):
        with pytest.raises(ValueError, match="no"):
            PipelineModel([model, Unsaveable()]).write().overwrite().save(str(tmp_path / name))
    with pytest.raises(Exception, match="already exists"):
        PipelineModel([model, model]).save(str(tmp_path / "old"))
    assert os.listdir(tmp_path) == ["old"]
    assert len(PipelineModel.load(str(tmp_path / "old")).stages) == 1


def test_a_direct_save_has_mllibs_marks_in_any_folder(spark, tmp_path, monkeypatch):
    (folder := tmp_path / "a b%20c").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    frame = dataset(spark, "iris")
    for name, cls in (("ours", DecisionTreeClassifier), ("stock", mllib.DecisionTreeClassifier)):
        cls(maxDepth=1).fit(frame).save(f"file://{folder}/{name}")
    for mark in (folder / "stock").rglob("_SUCCESS"):
        assert (folder / "ours" / mark.relative_to(folder / "stock")).exists()
    assert mllib.DecisionTreeClassificationModel.load(f"{folder}/ours").depth == 1
    assert not (folder / "stock" / INPUT_SCHEMA).exists()


def test_a_lost_file_of_factors_is_noticed_without_checksums(spark, tmp_path):
    rows = spark.range(200).selectExpr("id % 20 AS user", "id % 13 AS item", "1.0 AS rating")
    model = ALS(rank=2, maxIter=1, numWorkers=2).fit(rows)
    PipelineModel([model]).save(str(tmp_path / "saved"))
    for checksum in tmp_path.rglob("*.crc"):
        checksum.unlink()
    (stage,) = tmp_path.glob("saved/stages/*")
    lost, *others = stage.glob("itemFactors/part-*")
    (stage / "userFactors").rename(tmp_path / "linked")
    (stage / "userFactors").symlink_to(tmp_path / "linked")
    assert others and ALSModel.load(str(stage)).itemFactors.count() == 13
    lost.unlink()
    for load, path in [
        (PipelineModel.load, tmp_path / "saved"),
        (ml.recommendation.ALSModel.read().load, stage),
        (serving.load, tmp_path / "saved"),
    ]:
        with pytest.raises(SparkDistError, match=f"'itemFactors/{lost.name}' part is missing"):
            load(str(path))


def test_stock_spark_does_not_score_other_features_for_plain_columns(spark, tmp_path):
    frame = feature.VectorAssembler(inputCols=["c", "d"], outputCol="features").transform(
        plain_iris(spark)
    )
    model = LogisticRegression(featuresCols=["a", "b"], maxIter=5).fit(frame)
    model.save(path := str(tmp_path / "model"))
    stock = JavaMLReader(mllib.LogisticRegressionModel)._jread.load(path)
    with pytest.raises(IllegalArgumentException, match="featuresCol"):
        stock.transform(frame._jdf)
    for cls in (LogisticRegressionModel, mllib.LogisticRegressionModel):
        loaded = cls.load(path)
        assert loaded.getFeaturesCol() == "features" and not loaded.isSet("featuresCol")
        assert_array_equal(outputs(loaded, frame), outputs(model, frame))


@pytest.mark.parametrize("with_python", [False, True])
def test_the_input_schema_is_saved_and_saved_again(spark, tmp_path, with_python):
    frame = plain_iris(spark).select(
        "label",
        F.col("a").cast("float"),
        F.struct(F.col("b").cast("decimal(20,2)").alias("b")).alias("Inner"),
        F.lit("a secret").alias("unread"),
    )
    stages = [PythonStage()] * with_python + [LogisticRegression(featuresCols=["a", "inner.b"])]
    ml.Pipeline(stages=stages).fit(frame).save(str(tmp_path / "first"))
    PipelineModel.load(str(tmp_path / "first")).save(str(tmp_path / "second"))
    expected = {"label": "double", "a": "float", "Inner": "struct<b:decimal(20,2)>"}
    assert saved_types(tmp_path / "first") == saved_types(tmp_path / "second") == expected


def test_a_discretizer_that_is_saved_alone_has_its_types(spark, tmp_path):
    frame = spark.range(8).selectExpr("CAST(4 + id / 10 AS float) AS x")
    model = QuantileDiscretizer(inputCol="x", outputCol="bucket", numBuckets=8).fit(frame)
    model.save(path := str(tmp_path / "model"))
    served = serving.load(path).predict([{"x": (40 + at) / 10} for at in range(8)])
    assert served["bucket"].tolist() == [row.bucket for row in model.transform(frame).collect()]


def test_a_users_own_stage_and_writer_work_as_on_stock_spark(spark, tmp_path):
    Ensemble()._set(models=["a"]).save(str(tmp_path / "stage"))
    assert Ensemble.load(str(tmp_path / "stage")).getOrDefault("models") == ["a"]
    paths = []

    class RegistryWriter(MLWriter):
        saveImpl = paths.append

    writer = RegistryWriter()
    writer.instance = LogisticRegression()
    writer.save("registry:/churn")
    assert paths == ["registry:/churn"]


def test_a_jvm_stage_loads_before_there_is_a_session(spark, tmp_path, monkeypatch):
    feature.Tokenizer(inputCol="text").save(path := str(tmp_path / "stage"))

    def missing():
        raise PySparkRuntimeError("no session")

    monkeypatch.setattr(SparkSession, "active", missing)
    assert feature.Tokenizer.load(path).getInputCol() == "text"


def test_the_users_files_in_the_folder_are_no_part_of_the_model(spark, tmp_path):
    for name in ("run.log", "metrics.json"):
        (tmp_path / name).touch()
    model = IsolationForest(featuresCols=["a"]).fit(plain_iris(spark))
    model.save(str(tmp_path))
    (tmp_path / "run.log").unlink()
    assert type(model).load(str(tmp_path)).uid == model.uid
    assert serving.load(tmp_path).input_columns == ["a"]


def test_a_cluster_writes_inside_a_mount_point(spark, tmp_path, monkeypatch):
    """Beside it, each executor would write to its own disk."""
    model, path = LogisticRegression(maxIter=7), str(tmp_path / "volume")
    monkeypatch.setattr("os.path.ismount", lambda one: one == path)
    monkeypatch.setattr(spark.sparkContext, "master", "k8s://cluster")
    monkeypatch.delattr(HadoopStorage, "rename")
    model.write().overwrite().save(path)
    assert LogisticRegression.load(path).getMaxIter() == 7


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("model", ".model.saving"),
        ("/a/model/", "/a/.model.saving"),
        ("file:///model", "file:///.model.saving"),
        ("s3a://bucket/model", "s3a://bucket/.model.saving"),
        ("s3a://bucket/", None),
        ("/", None),
        ("a/..", None),
    ],
)
def test_the_staging_folder_is_beside_the_path(path, folder):
    staging = Staging(path)
    assert (staging.folder if staging.is_possible else None) == folder
