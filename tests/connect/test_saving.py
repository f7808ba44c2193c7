"""Saved folders and the scratch folder, where the client has no file system of the server's."""

import os
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import PipelineModel

from spark_dist import Pipeline
from spark_dist.bridge.persistence.storage import RemoteStorage
from spark_dist.classification import LogisticRegression, LogisticRegressionModel
from spark_dist.errors import SparkDistError
from spark_dist.feature import Imputer
from spark_dist.recommendation import ALS, ALSModel
from tests.bridge.persistence.test_containers import plain_iris
from tests.bridge.persistence.test_whole_folders import Killed, saved_types
from tests.support.cases import outputs

pytestmark = pytest.mark.slow
SERVER = {"spark.master": "local[2]"}

CLIENT = """
import os, sys
from pyspark.sql import SparkSession
from spark_dist.recommendation import ALS

spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
spark.conf.set("spark.dist.scratchDir", sys.argv[2])
rows = spark.range(20).selectExpr("id % 4 AS user", "id % 5 AS item", "1.0 AS rating")
ALS(rank=2, maxIter=1).fit(rows)
assert os.listdir(sys.argv[2])
"""


def ratings(spark):
    return spark.range(200).selectExpr("id % 20 AS user", "id % 13 AS item", "1.0 AS rating")


def test_an_imputer_outlives_its_fit_and_saves_its_types(spark, tmp_path):
    rows = spark.sql("SELECT * FROM VALUES (1, 0.0), (4, 1.0), (NULL, 1.0) AS rows(n, label)")
    stages = [Imputer(inputCol="n", outputCol="m"), LogisticRegression(featuresCols=["m"])]
    model = Pipeline(stages=stages).fit(rows)
    model.save(path := str(tmp_path / "a model"))
    for one in (model, PipelineModel.load(path)):
        assert sorted(row.m for row in one.transform(rows).select("m").collect()) == [1, 2, 4]
    assert saved_types(tmp_path / "a model")["n"] == "int"
    assert os.listdir(tmp_path) == ["a model"]


def test_a_killed_save_is_refused_and_leaves_a_whole_copy(spark, tmp_path, monkeypatch):
    frame, path = plain_iris(spark), str(tmp_path / "model")
    model = LogisticRegression(featuresCols=["a"], maxIter=2).fit(frame)
    model.save(path)
    write_line = RemoteStorage.write_line

    def dying(storage, folder, line):
        if folder == f"{path}/spark_dist":
            raise Killed
        write_line(storage, folder, line)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(RemoteStorage, "write_line", dying)
        model.write().overwrite().save(path)
    with pytest.raises(SparkDistError, match=r"did not finish.*\.model\.saving/new"):
        LogisticRegressionModel.load(path)
    copy = LogisticRegressionModel.load(str(tmp_path / ".model.saving" / "new"))
    assert_array_equal(outputs(copy, frame), outputs(model, frame))
    model.write().overwrite().save(path)
    assert LogisticRegressionModel.load(path).getFeaturesCols() == ["a"]
    assert os.listdir(tmp_path) == ["model"]


def test_a_save_needs_no_room_beside_its_path_and_a_failed_one_harms_nothing(spark, tmp_path):
    cramped, usual = str(tmp_path / ("m" * 250)), str(tmp_path / "usual")  # the limit is 255
    for path in (cramped, usual):
        LogisticRegression(maxIter=7).write().overwrite().save(path)
    writer = LogisticRegression().write().overwrite()
    writer.saveImpl = lambda path: 1 / 0
    with pytest.raises(ZeroDivisionError):
        writer.save(usual)
    assert {LogisticRegression.load(path).getMaxIter() for path in (cramped, usual)} == {7}
    assert len(os.listdir(tmp_path)) == 2


def test_factors_last_as_long_as_the_session_and_a_lost_file_is_noticed(spark, tmp_path):
    from spark_dist.cluster.backends.connect.session import activated

    url = f"sc://{spark.client._builder.endpoint}"
    other, scratch = type(spark)(url), tmp_path / "scratch"
    other.conf.set("spark.dist.scratchDir", str(scratch))
    with activated(other):
        model = ALS(rank=2, maxIter=1, numWorkers=2).fit(ratings(other))
        model.save(str(tmp_path / "model"))
        assert model.itemFactors.count() == 13 and os.listdir(scratch)
        del model
        other.stop()
    assert not os.listdir(scratch)
    subprocess.run([sys.executable, "-c", CLIENT, url, scratch], check=True)
    assert not os.listdir(scratch)
    next(tmp_path.glob("model/itemFactors/part-*")).unlink()
    with pytest.raises(SparkDistError, match=r"itemFactors/part-.* is missing"):
        ALSModel.load(str(tmp_path / "model"))
