import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from pyspark.ml import feature as f
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.functions import vector_to_array

import spark_dist
from tests.serving.typed_table import Typed
from tests.support.pipelines import messy

_examples, _typed = [], []


@dataclass
class Example:
    """A saved pipeline, some rows, and Spark's outputs for those that it keeps."""

    path: Path
    rows: pd.DataFrame
    expected: pd.DataFrame


@pytest.fixture
def example(request, tmp_path_factory):
    if not _examples:
        _examples.append(_example(request.getfixturevalue("spark"), tmp_path_factory))
    return _examples[0]


@pytest.fixture
def typed(request, tmp_path_factory):
    if not _typed:
        _typed.append(Typed.of(request.getfixturevalue("spark"), tmp_path_factory.mktemp("typed")))
    return _typed[0]


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds a model's code to it
    import mlflow

    mlflow.set_tracking_uri((tmp_path / "runs").as_uri())
    with mlflow.start_run(experiment_id=mlflow.create_experiment("serving")):
        yield mlflow


def _example(spark, folders):
    frame = messy(spark).selectExpr(
        "id",
        "x",
        "double(count) AS Count",
        "word",
        "kind",
        "int(id % 3) AS zip",
        "id % 4 / 2 AS half",
        "IF(label > 0, 'yes', 'no') AS outcome",
    )
    indices = ["word_index", "zip_index", "half_index"]
    stages = [
        f.StringIndexer(inputCol="outcome", outputCol="label", stringOrderType="alphabetAsc"),
        f.StringIndexer(
            inputCols=["word", "zip", "half"], outputCols=indices, handleInvalid="skip"
        ),
        f.StringIndexer(inputCol="kind", outputCol="kind_index"),
        f.Imputer(inputCol="Count", outputCol="filled"),
        f.OneHotEncoder(inputCol="word_index", outputCol="hot"),
        f.VectorAssembler(
            inputCols=["x", "filled", "hot", "kind_index", *indices[1:]], outputCol="features"
        ),
        LogisticRegression(regParam=0.1),
        f.IndexToString(inputCol="prediction", outputCol="answer", labels=["no", "yes"]),
    ]
    model, path = spark_dist.Pipeline(stages=stages).fit(frame), folders.mktemp("serving") / "model"
    model.save(str(path))
    scored = model.transform(frame).select("id", vector_to_array("probability")[1], "answer")
    expected = scored.toDF("id", "chance", "answer").toPandas().set_index("id").sort_index()
    return Example(path, frame.toPandas().sort_values("id", ignore_index=True), expected)


def assert_as_expected(found, expected):
    assert list(found.index) == list(expected.index)
    assert list(found["answer"]) == list(expected["answer"])
    chances = [row[1] for row in found["probability"]]
    assert chances == pytest.approx(list(expected["chance"]), abs=1e-12)
