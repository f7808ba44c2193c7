"""Fitted pipelines that have a `SQLTransformer`, against their own `transform`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.regression import LinearRegression

import spark_dist
from spark_dist import cli, serving
from spark_dist.errors import SettingError, UnsupportedError
from spark_dist.utils.sql_conf import ANSI, PRECISION_LOSS, TIME_ZONE
from tests.serving.sql.table import ZONE
from tests.support.programs import ROOT, run
from tests.support.serving import (
    assert_same_column,
    assert_serves_as_spark,
    records_of,
    saved,
    table_of,
)

FIRST = """
    SELECT id, label, log1p(Distance) AS distance, distance / 60.0 AS hours, -- of the old column
        NULLIF(id % 7, 0) AS weekly, id / (id % 5) AS ratio, hour(left_at) AS hour,
        CASE WHEN hour < 12 THEN upper(carrier) ELSE 'late' END AS slot, seats.free,
        date_add(day, 1) AS next, price > 4.1 AS is_dear
    FROM __THIS__ WHERE id % 11 != 3
"""
SECOND = "SELECT *, features AS copy, round(prediction, 1) * weekly_filled AS scaled FROM __THIS__"
INPUTS = ["id", "Distance", "left_at", "carrier", "seats.free", "day", "price"]
NUMBERS = ["distance", "hours", "weekly_filled", "ratio_filled", "slot_index", "hour_index"]


def flights(spark):
    return spark.range(60).selectExpr(
        "id",
        "double(id % 9) AS label",
        "int(id * 37 % 500) AS distance",
        "timestamp(1710000000 + id * 5000) AS left_at",
        "date_add(DATE '2024-02-01', int(id)) AS day",
        "float(id % 3 + 3.1) AS price",
        "IF(id % 2 = 0, 'aa', 'ua') AS carrier",
        "named_struct('free', int(id % 4)) AS seats",
        "'unread' AS note",
    )


@dataclass
class Fitted:
    path: Path
    table: pa.Table
    expected: pd.DataFrame


_fitted = []


@pytest.fixture
def fitted(request, tmp_path_factory):
    if not _fitted:
        spark, folder = request.getfixturevalue("spark"), tmp_path_factory.mktemp("sql")
        stages = [
            f.SQLTransformer(statement=FIRST),
            f.Imputer(inputCols=["weekly", "ratio"], outputCols=["weekly_filled", "ratio_filled"]),
            f.StringIndexer(inputCols=["slot", "hour"], outputCols=["slot_index", "hour_index"]),
            f.VectorAssembler(inputCols=[*NUMBERS, "free", "is_dear"], outputCol="features"),
            LinearRegression(regParam=0.1),
            f.SQLTransformer(statement=SECOND),
        ]
        model = spark_dist.Pipeline(stages=stages).fit(frame := flights(spark))
        expected = pd.DataFrame(records_of(model.transform(frame)), dtype=object).set_index("id")
        _fitted.append(Fitted(saved(model, folder), table_of(frame, folder), expected))
    return _fitted[0]


def assert_as_spark(found, expected):
    assert list(found.index) == list(expected.index)
    for name in found.columns:
        if name == "next":
            assert list(map(str, found[name])) == list(map(str, expected[name]))
        else:
            values = [None if one is pd.NA else one for one in found[name]]
            assert_same_column(values, list(expected[name]), name)


def test_the_fit_records_what_the_statement_needs(spark, fitted, tmp_path):
    again = saved(PipelineModel.load(str(fitted.path)), tmp_path)
    for path in (fitted.path, again):
        (file,) = (path / "input_schema").glob("part*")
        record = json.loads(file.read_text())
        assert record["sqlConf"] == {ANSI: "false", TIME_ZONE: ZONE}
        types = {one["name"]: one["type"] for one in record["schema"]["fields"]}
        assert types["distance"] == "integer" and not {"note", "hour"} & set(types)


def test_later_stages_get_sparks_types(fitted):
    model = serving.load(fitted.path)
    assert sorted(model.input_columns) == sorted(INPUTS)
    assert model.output_columns == list(fitted.expected.columns.drop("label"))
    rows = fitted.table.to_pylist()
    for given in (fitted.table, fitted.table.to_pandas(), rows):
        assert_as_spark(model.predict(given), fitted.expected)
    assert_as_spark(model.predict(rows[0]), fitted.expected[:1])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files(fitted, suffix, tmp_path):
    source, target = tmp_path / f"in.{suffix}", tmp_path / "out.parquet"
    write = csv.write_csv if suffix == "csv" else parquet.write_table
    write(fitted.table.flatten(), source)
    paths = map(str, (fitted.path, source, target))
    assert cli.main(["predict", *paths, "--batch-rows", "7", "--conf", f"{ANSI}=false"]) == 0
    written = parquet.read_table(target)
    assert written["weekly"].type == pa.int64() and written["next"].type == pa.date32()
    found = pd.DataFrame(written.to_pylist(), dtype=object)
    found.index = found["id"].astype(int)
    assert_as_spark(found[["weekly", "hours", "slot", "next", "scaled"]], fitted.expected)


def test_only_a_model_with_sql_imports_sqlglot_and_it_survives_a_fork(fitted, example, tmp_path):
    parquet.write_table(fitted.table, tmp_path / "rows")
    program = f"""
import os, sys
sys.modules["pyspark"] = None
from pyarrow import parquet
from spark_dist import serving
serving.load({str(example.path)!r})
assert "sqlglot" not in sys.modules
model, rows = serving.load({str(fitted.path)!r}), parquet.read_table("rows")
expected = model.predict(rows)["scaled"]
if not (child := os.fork()):
    os._exit(not model.predict(rows)["scaled"].equals(expected))
assert os.waitpid(child, 0)[1] == 0
"""
    run(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=ROOT)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_mlflow(fitted, mlflow):
    columns = ["weekly", "hours", "slot", "next", "is_dear", "scaled"]
    logged = serving.log_model(fitted.path, columns=columns, sql_conf={ANSI: "false"})
    folder = Path(mlflow.artifacts.download_artifacts(logged.model_uri))
    assert "sqlglot==" in (folder / "requirements.txt").read_text()
    model, rows = mlflow.pyfunc.load_model(logged.model_uri), fitted.table.to_pylist()
    as_json = json.loads(json.dumps(rows, default=str))
    for given in (fitted.table.to_pandas(), rows, as_json):
        assert_as_spark(model.predict(given).dropna(how="all"), fitted.expected)


def test_a_pipeline_of_mllib_alone(spark, tmp_path):
    statement = "SELECT *, log1p(distance) AS far, lower(carrier) AS name FROM __THIS__"
    stages = [
        f.StringIndexer(inputCol="carrier", outputCol="index"),
        f.IndexToString(inputCol="index", outputCol="back"),
        f.SQLTransformer(statement=statement),
        f.SQLTransformer(
            statement="SELECT id, name, far * index AS z, back || '!' AS w FROM __THIS__"
        ),
        f.Tokenizer(inputCol="name", outputCol="words"),
        f.Binarizer(inputCol="z", outputCol="high", threshold=4.0),
    ]
    frame = flights(spark).select("id", "distance", "carrier")
    assert_serves_as_spark(Pipeline(stages=stages).fit(frame), frame, tmp_path)


def test_a_label_that_sql_computes_is_not_needed(spark, tmp_path):
    statement = "SELECT *, log1p(distance) AS far, IF(id > price, 'y', 'n') AS late FROM __THIS__"
    stages = [
        f.SQLTransformer(statement=statement),
        f.StringIndexer(inputCol="late", outputCol="target", handleInvalid="skip"),
        f.VectorAssembler(inputCols=["far", "id"], outputCol="features"),
        LinearRegression(labelCol="target"),
    ]
    frame = flights(spark).select("id", "distance", "price")
    model = spark_dist.Pipeline(stages=stages).fit(frame)
    predictor = assert_serves_as_spark(model, frame, tmp_path)
    assert predictor.input_columns == ["distance", "id"]
    assert list(predictor.predict({"id": 1, "distance": 2})) == ["far", "features", "prediction"]


def test_a_type_from_after_the_statement_is_not_taken_for_its_inputs(spark, tmp_path):
    halving = f.SQLTransformer(statement="SELECT id, (distance + 1) / 2 AS distance FROM __THIS__")
    frame = flights(spark)
    imputer = f.Imputer(inputCol="distance", outputCol="filled")
    later = spark_dist.Pipeline(stages=[imputer]).fit(halving.transform(frame))
    with pytest.raises(SettingError, match="type of column 'distance'"):
        serving.load(saved(PipelineModel([halving, later]), tmp_path))


def test_a_setting_that_serving_does_not_follow(spark, tmp_path):
    spark.conf.set(PRECISION_LOSS, "false")
    stage = f.SQLTransformer(statement="SELECT distance / 60.0 AS hours FROM __THIS__")
    model = spark_dist.Pipeline(stages=[stage]).fit(flights(spark))
    with pytest.raises(UnsupportedError, match=f"fitted with {PRECISION_LOSS}=false"):
        serving.load(saved(model, tmp_path))


def statements(*lists):
    return [f.SQLTransformer(statement=f"SELECT {one} FROM __THIS__") for one in lists]


@pytest.mark.parametrize("pipeline", [Pipeline, spark_dist.Pipeline])
@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (["a"], 3),
        (["* EXCEPT (c)"], 3),
        (["a", "a, sqrt(a) * 16 AS c", "a"], 3),
        (["a", "a, sqrt(a) * 16 AS c"], 8),
        (["a, c"], 5),
    ],
)
def test_an_alias_stands_for_a_dropped_column(spark, tmp_path, pipeline, before, expected):
    if "EXCEPT" in before[0] and spark.version < "4":
        pytest.skip("Spark has EXCEPT from 4.0")
    frame = spark.sql("SELECT 16d AS a, 25d AS c")
    stages = statements(*before, "sqrt(a) + 5 AS c, sqrt(c) AS e")
    model = pipeline(stages=stages).fit(frame)
    row = model.transform(frame).first().asDict()
    served = serving.load(saved(model, tmp_path), column_types={"a": "double"})
    assert served.predict({"a": 16, "c": 25}).iloc[0].to_dict() == row
    assert row["e"] == expected


def test_collated_and_padded_strings_are_only_passed_on(spark, tmp_path):
    table = "served_chars"
    spark.sql(
        f"CREATE TABLE {table} (c CHAR(4), u STRUCT<c: CHAR(4), s: STRING>, v VARCHAR(4)) "
        f"USING parquet LOCATION '{tmp_path / table}'"
    )
    try:
        frame, names = spark.table(table), ["c", "u.c"]
        if spark.version >= "4":
            lower = "collate(v, 'UTF8_LCASE')"
            frame = frame.selectExpr("*", f"{lower} AS l", f"named_struct('l', {lower}) AS w")
            names += ["l", "w.l"]

        def fit(*lists):
            path = tmp_path / str(len(list(tmp_path.iterdir())))
            spark_dist.Pipeline(stages=statements(*lists)).fit(frame).save(f"file://{path}")
            return path

        for name in names:
            with pytest.raises(
                UnsupportedError, match=f"'{name}', whose type is (char|string coll)"
            ):
                serving.load(fit(f"{name} = 'ab' AS z"))
        again = saved(PipelineModel.load(f"file://{fit('c AS t', 'length(t) AS z')}"), tmp_path)
        with pytest.raises(UnsupportedError, match=r"'t', whose type is char\(4\)"):
            serving.load(again, column_types={"c": "string"})
        model = serving.load(fit("c AS t, v = u.s AS z"))
        found = model.predict({"c": "ab  ", "v": "a", "u": {"s": "a"}})
        assert found.iloc[0].to_dict() == {"t": "ab  ", "z": True}
    finally:
        spark.sql(f"DROP TABLE {table}")
