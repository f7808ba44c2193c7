"""The logged `pyfunc`, through MLflow's own loading."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from pyspark.ml import PipelineModel
from pyspark.ml.feature import StringIndexerModel, VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import spark_dist.clustering
import spark_dist.regression
from spark_dist import serving
from spark_dist.errors import DataError
from tests.serving.conftest import assert_as_expected
from tests.serving.typed_table import ROWS, TYPES, frame_of
from tests.support.programs import run
from tests.support.serving import assert_same_frame, records_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def test_a_saved_folder_is_served_without_spark(mlflow, example, tmp_path):
    logged = serving.log_model(example.path)
    assert {
        one.name: one.type.name for one in logged.signature.inputs if one.name in ("x", "word")
    } == {
        "x": "double",
        "word": "string",
    }
    assert "outcome" not in logged.signature.inputs.input_names()
    assert "features" not in logged.signature.outputs.input_names()
    folder = Path(mlflow.artifacts.download_artifacts(logged.model_uri))
    assert logged.flavors["python_function"]["loader_module"] == "spark_dist.serving.mlflow_model"
    requirements = (folder / "requirements.txt").read_text()
    assert "pyarrow==" in requirements and "spark" not in requirements
    assert "sqlglot" not in requirements
    example.rows.to_parquet(tmp_path / "rows")
    program = f"""
import sys
sys.modules["pyspark"] = sys.modules["py4j"] = None
import mlflow.pyfunc, pandas as pd
mlflow.pyfunc.load_model({str(folder)!r}).predict(pd.read_parquet("rows")).to_parquet("scored")
assert sys.modules["spark_dist"].__file__.startswith({str(folder)!r})
"""
    run(sys.executable, "-c", program, cwd=tmp_path)
    found = pd.read_parquet(tmp_path / "scored")
    assert len(found) == len(example.rows)  # those that are skipped have nulls
    assert_as_expected(found.dropna(how="all"), example.expected)


def test_a_fitted_model_with_an_example(spark, mlflow, example, tmp_path, monkeypatch):
    (tmp_path / "my models").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "my models"))
    model, columns = PipelineModel.load(str(example.path)), ["probability", "answer"]
    logged = serving.log_model(model, "named", columns=columns, input_example=example.rows[:5])
    assert logged.signature.outputs.input_names() == columns
    found = mlflow.pyfunc.load_model(logged.model_uri).predict(example.rows)
    assert_as_expected(found.dropna(how="all"), example.expected)


def test_an_examples_integers_cut_no_fractions_off(spark, mlflow):
    model = PipelineModel([VectorAssembler(inputCols=["n", "v"], outputCol="all")])
    example = pd.DataFrame({"n": [1], "v": [Vectors.dense(2, 3)]})
    pyfunc = mlflow.pyfunc.load_model(serving.log_model(model, input_example=example).model_uri)
    found = pyfunc.predict(pd.DataFrame({"n": [1.5], "v": [[2.0, 3.0]]}))
    assert found["all"][0].tolist() == [1.5, 2, 3]


def through_json(pyfunc, request):
    """What MLflow's scoring server answers."""
    from mlflow.pyfunc import scoring_server

    schema = pyfunc.metadata.get_input_schema()
    answer = scoring_server.invocations(request, "application/json", pyfunc, schema)
    return pd.DataFrame(json.loads(answer.response)["predictions"])


@pytest.mark.parametrize("has_schema", [True, False])
def test_the_training_table_as_a_frame_as_dicts_and_as_json(mlflow, typed, has_schema):
    path, types = (typed.ours, None) if has_schema else (typed.stocks, TYPES)
    logged = serving.log_model(
        path, columns=typed.outputs, column_types=types, input_example=typed.frame
    )
    pyfunc = mlflow.pyfunc.load_model(logged.model_uri)
    for rows in (typed.frame, typed.table.to_pandas(), typed.frame.convert_dtypes(), ROWS):
        typed.assert_as_spark(pyfunc.predict(rows))

    def plain(value):
        return str(value) if isinstance(value, Decimal) else list(value)

    split = {"columns": list(ROWS[0]), "data": [list(row.values()) for row in ROWS]}
    for request in ({"dataframe_records": ROWS}, {"dataframe_split": split}, {"instances": ROWS}):
        typed.assert_as_spark(through_json(pyfunc, json.dumps(request, default=plain)))
    for at, row in enumerate(ROWS):
        one = json.dumps({"dataframe_records": [row]}, default=plain)
        bare = row | {"more": list(row["more"])}
        for found in (pyfunc.predict([row]), pyfunc.predict(bare), through_json(pyfunc, one)):
            typed.assert_as_spark(found, slice(at, at + 1))
    example = Path(mlflow.artifacts.download_artifacts(logged.model_uri))
    typed.assert_as_spark(
        through_json(pyfunc, (example / "serving_input_example.json").read_text())
    )


def test_json_does_not_pass_for_a_frame_of_doubles(mlflow, typed):
    logged = serving.log_model(typed.stocks, columns=["bucket"])
    with pytest.raises(DataError, match=r"column 'size' .*column_types"):
        mlflow.pyfunc.load_model(logged.model_uri).predict([{"size": 4.1}])


def test_the_training_table_through_spark_udf(spark, mlflow, typed):
    user = F.expr("struct(int(id) AS age, coalesce(size, float(1)) AS size)")
    frame = frame_of(spark).withColumn("User", user).withColumn("label", F.col("id") % 3)
    frame = frame.withColumn("array", F.array("User.size", "User.size")).localCheckpoint()
    tree = spark_dist.regression.DecisionTreeRegressor
    skipping = StringIndexerModel.from_labels(["1", "2"], "code", "known", "skip")
    others = [
        tree(featuresCols=["user.age", "user.size"], contributionsCol="why").fit(frame),
        spark_dist.clustering.KMeans(featuresCol="array", predictionCol="cluster").fit(frame),
    ]
    model = PipelineModel([*PipelineModel.load(str(typed.ours)).stages, *others, skipping])
    names = [*typed.outputs, "prediction", "why", "cluster", "known"]
    logged = serving.log_model(model, columns=names)
    score = mlflow.pyfunc.spark_udf(spark, logged.model_uri)
    found = frame.select(score().alias("scored")).select("scored.*").toPandas()
    expected = records_of(model.transform(frame))
    assert len(expected) < len(found) == len(ROWS)
    assert_same_frame(found.dropna(how="all"), expected, range(len(ROWS)), names)
    logged = serving.log_model(model, "of_a_struct", columns=["prediction"])
    row = {"User": {"age": 0, "size": 4.0}, "code": "1"}
    alone = mlflow.pyfunc.load_model(logged.model_uri).predict(row)
    assert_same_frame(alone, expected[:1], [0], ["prediction"])
