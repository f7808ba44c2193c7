"""Rows are cast to the types in the fit, whatever form they come in."""

import json
import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.regression import DecisionTreeRegressor
from pyspark.sql import types as T

import spark_dist.regression
from spark_dist import serving
from spark_dist.cli import main
from spark_dist.errors import DataError, SettingError, SparkDistError
from spark_dist.lightgbm import LightGBMRegressor
from spark_dist.serving.column_types import spark_types
from spark_dist.serving.files import text_cells
from tests.serving.typed_table import FIRST_ID, ROWS, TYPES
from tests.support.serving import assert_same_frame, assert_serves_as_spark, saved

# 2.05 is above the threshold between the floats 2.0 and 2.1, but not once it is a float too.
SIZES = [(200 + 5 * at) / 100 for at in range(15)]


def as_text(rows):
    """With the cells that Python writes to a CSV file."""

    def cell(value):
        return json.dumps(list(value)) if hasattr(value, "toArray") else str(value)

    return [{name: None if one is None else cell(one) for name, one in row.items()} for row in rows]


def score_text(predictor, rows):
    return predictor.predict(text_cells.TextRows(pa.Table.from_pylist(rows)))


FORMS = {
    "Parquet": lambda typed: typed.table,
    "toPandas": lambda typed: typed.frame,
    "pandas from Parquet": lambda typed: typed.table.to_pandas(),
    "pandas on Arrow": lambda typed: typed.table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas from dicts": lambda typed: pd.DataFrame(ROWS),
    "Spark's dicts": lambda typed: typed.records,
    "a user's dicts": lambda typed: ROWS,
    "pandas' dicts": lambda typed: [  # NaN is a null only in a type that has none
        row | {name: own[name] for name in ("size", "level")}
        for row, own in zip(typed.frame.to_dict("records"), ROWS, strict=True)
    ],
    "JSON": lambda typed: [json.loads(one, parse_float=str) for one in typed.json_lines],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("has_schema", [True, False])
def test_every_form_gives_sparks_outputs(typed, form, has_schema):
    predictor = serving.load(typed.ours) if has_schema else serving.load(typed.stocks, None, TYPES)
    rows = FORMS[form](typed)
    if form == "JSON":  # it leaves nulls out
        rows = [dict.fromkeys(TYPES) | row | {"more": ROWS[row["id"]]["more"]} for row in rows]
    for some in (slice(None), *(slice(at, at + 1) for at in range(len(ROWS)))):
        typed.assert_as_spark(predictor.predict(rows[some]), some)


def test_parquet_shows_its_types(typed):
    typed.assert_as_spark(serving.load(typed.stocks).predict(typed.table))


@pytest.mark.parametrize("has_schema", [True, False])
def test_csv_gives_sparks_outputs(typed, has_schema, tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.parquet"
    pd.DataFrame(as_text(ROWS)).to_csv(source, index=False)
    declared = [f"--type={name}={kind}" for name, kind in TYPES.items()]
    arguments = [typed.ours, source, target] if has_schema else [typed.stocks, source, target]
    assert main(["predict", *map(str, arguments), *([] if has_schema else declared)]) == 0
    typed.assert_as_spark(pd.read_parquet(target).drop(columns=list(ROWS[0])))


def test_text_is_a_number_only_in_a_column_of_numbers(typed):
    (row,) = as_text(ROWS[:1])
    found = score_text(serving.load(typed.ours), [row | {"code": "01", "visits": "01"}])
    assert found["code_index"][0] == 3  # unseen
    assert found["visits_index"][0] == typed.expected[0]["visits_index"]


@pytest.mark.parametrize(
    ("output", "row", "forms"),
    [
        ("bucket", {"size": 4.1}, ["dict", "text"]),
        ("visits_filled", {"visits": None}, ["dict", "text", "frame"]),
        ("code_index", {"code": "01"}, ["text"]),
        ("level_index", {"level": "1"}, ["text"]),
        ("account_index", {"account": float(FIRST_ID)}, ["dict", "frame"]),
    ],
)
def test_without_a_schema_two_readings_are_refused(typed, output, row, forms):
    predictor, (name,) = serving.load(typed.stocks, [output]), row
    calls = {
        "dict": lambda: predictor.predict(row),
        "text": lambda: score_text(predictor, as_text([row])),
        "frame": lambda: predictor.predict(pd.DataFrame([row], dtype=float)),
    }
    for form in forms:
        with pytest.raises(DataError, match=f"column '{name}' .*column_types"):
            calls[form]()


def test_without_a_schema_rows_of_one_reading_are_scored(typed):
    predictor = serving.load(typed.stocks, ["bucket", "visits_filled", "account_index"])
    row = {"size": 4.15, "visits": 3, "account": FIRST_ID}
    for found in (predictor.predict(row), score_text(predictor, as_text([row]))):
        assert found.iloc[0].tolist() == [2, 3, typed.expected[0]["account_index"]]


@pytest.mark.parametrize("name", ["account", "wide", "serial"])
def test_an_id_that_has_lost_digits_is_refused(typed, name):
    with pytest.raises(DataError, match=f"column '{name}' holds the double 9e.17.*as text"):
        serving.load(typed.ours).predict(ROWS[0] | {name: float(FIRST_ID)})


def test_a_number_in_a_column_of_strings(typed):
    predictor = serving.load(typed.ours, ["code_index"])
    assert predictor.predict({"code": 1})["code_index"][0] == typed.expected[0]["code_index"]
    with pytest.raises(DataError, match=r"column 'code' .* holds 1\.0, .* the label '1'"):
        predictor.predict({"code": 1.0})


@pytest.mark.parametrize("form", [list, pd.DataFrame, pa.Table.from_pylist])
def test_numbers_round_as_in_sparks_cast_but_are_never_cut_off(spark, typed, form):
    prices = [0.1 + 0.2, 1.005, -1.005, 2.675, 19.999, 7.0] * 3
    given = spark.createDataFrame([(one,) for one in prices], "x double")
    cast = given.selectExpr("double(CAST(x AS decimal(10,2)))", "double(float(x))").collect()
    predictor = serving.load(typed.ours, ["price_filled", "size_filled", "tiny_filled"])
    found = predictor.predict(form([dict.fromkeys(["price", "size", "tiny"], x) for x in prices]))
    assert found.to_numpy().tolist() == [[*row, x] for row, x in zip(cast, prices, strict=True)]


def test_declared_types_replace_recorded_ones(typed):
    def bucket(**types):
        return serving.load(typed.ours, ["bucket"], types).predict({"size": 4.1})["bucket"][0]

    assert (bucket(), bucket(size="double"), bucket(SIZE=T.DoubleType())) == (1, 2, 2)
    with pytest.raises(SettingError, match="column 'size' must be one of Spark's"):
        bucket(size="float32")
    with pytest.raises(SettingError, match="'size' the type string, which Imputer"):
        bucket(size="string")


def test_an_imputers_own_types_are_read_where_there_is_no_schema(typed, tmp_path):
    path = shutil.copytree(typed.stocks, tmp_path / "model", ignore=shutil.ignore_patterns("*.crc"))
    (file,) = path.glob("stages/*Imputer*/metadata/part-*")
    storages = {"sparkDistColumnTypes": ["integer", "integer", "integer", 2, "float"]}
    file.write_text(json.dumps(json.loads(file.read_text()) | storages))
    names = [name for name in typed.outputs if name.endswith("_filled")]
    found = serving.load(path, names).predict(ROWS)
    assert_same_frame(found, typed.expected, range(len(ROWS)), names)


def test_a_type_reads_alike_from_its_name_and_its_json():
    inner = T.StructType().add("unit price", T.DecimalType(9, 2)).add("m", "timestamp")
    inner.add("lookup", T.MapType(T.StringType(), T.IntegerType()))
    kind = T.StructType().add("a", T.ArrayType(T.FloatType())).add("s", inner).add("n", "short")
    fields = {
        "unit price": pa.decimal128(9, 2),
        "m": pa.timestamp("us", "UTC"),
        "lookup": pa.null(),
    }
    expected = pa.struct({"a": pa.list_(pa.float32()), "s": pa.struct(fields), "n": pa.int16()})
    assert spark_types.from_name(kind.simpleString()) == expected
    assert spark_types.from_json(kind.jsonValue()) == expected


def test_a_damaged_schema_is_named(typed, tmp_path):
    path = shutil.copytree(typed.ours, tmp_path / "model", ignore=shutil.ignore_patterns("*.crc"))
    next(path.glob("input_schema/part-*")).write_text('{"sparkDistFormat": 1, "schema": []}')
    with pytest.raises(SparkDistError, match="'input_schema' part is damaged"):
        serving.load(path)


def test_nested_fields_and_arrays_have_their_types(spark, tmp_path):
    rows = [
        {"id": at, "s": {"size": size}, "a": [size], "d": [Decimal(at)], "label": float(at)}
        for at, size in enumerate(SIZES)
    ]
    schema = "id long, s struct<size:float>, a array<float>, d array<decimal(4,1)>, label double"
    frame = spark.createDataFrame(rows, schema)
    tree = spark_dist.regression.DecisionTreeRegressor
    trees = [
        tree(featuresCols=["s.size"], predictionCol="of_field"),
        tree(featuresCol="a", predictionCol="of_array"),
        tree(featuresCol="d", predictionCol="of_decimals"),
    ]
    model = PipelineModel([one.fit(frame.where("id % 2 = 0")) for one in trees])
    assert_serves_as_spark(model, frame, tmp_path, rows=rows)


@pytest.mark.parametrize("library", ["mllib", "lightgbm"])
def test_without_a_schema_a_float_on_a_trees_threshold_is_refused(spark, tmp_path, library):
    spark.conf.set("spark.dist.driverData", "1m")
    frame = spark.createDataFrame([(one, one) for one in SIZES], "size float, label double")
    last = DecisionTreeRegressor()
    if library == "lightgbm":
        last = LightGBMRegressor(minDataInLeaf=1, passThroughArgs="min_data_in_bin=1")
    stages = [f.VectorAssembler(inputCols=["size"], outputCol="features"), last]
    model = Pipeline(stages=stages).fit(frame.where("int(round(label * 20)) % 2 = 0"))
    path = saved(model, tmp_path)
    shutil.rmtree(path / "input_schema", ignore_errors=True)
    rows, expected = [{"size": one} for one in SIZES], model.transform(frame).toPandas()
    with pytest.raises(DataError, match=r"column 'size' holds 2\.05, .*column_types"):
        serving.load(path).predict(rows)
    found = serving.load(path, column_types={"size": "float"}).predict(rows)
    assert np.allclose(found["prediction"], expected["prediction"], 0, 1e-12)


@pytest.mark.slow
def test_an_imputed_integer_and_mostly_zero_rows_before_xgboost(spark, tmp_path):
    from spark_dist.xgboost import SparkXGBRegressor

    def row(at):
        visits, rare = [1, 2, 3, 4, None][at % 5], None if at % 7 == 0 else float(at % 2)
        return at, visits, rare, float(at % 3 == 0), (visits or 2) + 5.0 * (rare or 0)

    schema = "id long, visits int, rare double, other double, label double"
    frame = spark.createDataFrame(list(map(row, range(70))), schema)
    names = ["filled", "rare", *["other"] * 7]
    stages = [
        f.Imputer(inputCol="visits", outputCol="filled"),
        f.VectorAssembler(inputCols=names, outputCol="all", handleInvalid="keep"),
        f.StandardScaler(inputCol="all", outputCol="features"),
        SparkXGBRegressor(n_estimators=3),
    ]
    for pipeline in (Pipeline, spark_dist.Pipeline):  # the last stage is one of Python
        predictor = assert_serves_as_spark(pipeline(stages=stages).fit(frame), frame, tmp_path)
        assert predictor.predict({"visits": None, "rare": 0, "other": 0})["filled"][0] == 2
