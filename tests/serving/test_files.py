"""`spark-dist predict`."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from pyspark.ml import PipelineModel
from pyspark.ml.feature import Binarizer, StringIndexerModel, Tokenizer

from spark_dist.cli import main
from spark_dist.lightgbm import LightGBMRegressor
from spark_dist.serving.files.parquet import read_parquet
from tests.serving.conftest import assert_as_expected

HEADER = "x,Count,word,kind,zip,half,account\n"


def predict(example, source, target, *options):
    return main(["predict", str(example.path), str(source), str(target), *options])


@pytest.mark.parametrize("source", ["in.parquet", "in.csv", "in.tsv", "folder"])
@pytest.mark.parametrize("target", ["out.parquet", "out.csv"])
def test_files_get_sparks_outputs(example, source, target, tmp_path):
    if source.endswith("sv"):
        example.rows.to_csv(tmp_path / source, sep="\t" if "tsv" in source else ",", index=False)
    else:
        partitions = ["kind"] if source == "folder" else None
        example.rows.to_parquet(tmp_path / source, partition_cols=partitions)
    assert predict(example, tmp_path / source, tmp_path / target, "--batch-rows", "50") == 0
    if target == "out.csv":
        found = pd.read_csv(tmp_path / target, converters={"probability": json.loads})
    else:
        found = pd.read_parquet(tmp_path / target)
    assert set(found.columns) > set(example.rows.columns)
    assert_as_expected(found.set_index(found["id"].astype(int)).sort_index(), example.expected)


def test_text_passes_through_unchanged(example, tmp_path):
    text = "\ufeff" + HEADER + "1e0,NA,a,low,1.0,.5,007\r\n 1 ,,unseen,low,1,0.5,008\r\n"
    (tmp_path / "in.csv").write_text(text.replace(",", ";"))
    options = "--delimiter", ";", "--null", "NA", "--columns", "answer", "--batch-rows", "1"
    assert predict(example, tmp_path / "in.csv", tmp_path / "out.csv", *options) == 0
    (row,) = pd.read_csv(tmp_path / "out.csv", sep=";", dtype=str).to_dict("records")
    assert (row["x"], row["account"], list(row)[-1]) == ("1e0", "007", "answer")


def test_a_file_without_rows(example, tmp_path):
    (tmp_path / "in.csv").write_text(HEADER)
    assert predict(example, tmp_path / "in.csv", tmp_path / "out.parquet") == 0
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert found.empty and "prediction" in found


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "in.csv",
            HEADER + "1,1,a,low,1,0.5,a\n1,many,a,low,1,0.5,a",
            "line 3: column 'Count' holds 'many'",
        ),
        ("in.csv", HEADER + "1,1,a,new,1,0.5,a", "column 'kind' holds the unseen label 'new'"),
        ("in.csv", "x:y\n1:2", "Line 1 names these: ['x:y']. If the header is further down"),
        ("in.csv", HEADER + "1,2", "line 2 does not have the 7 fields"),
        ("in.parquet", "not Parquet", "cannot read"),
    ],
)
def test_an_error_leaves_no_output(example, name, text, message, tmp_path, capsys):
    (tmp_path / name).write_text(text)
    assert predict(example, tmp_path / name, tmp_path / "out.csv", "--batch-rows", "1") == 1
    assert message in capsys.readouterr().err
    assert [one.name for one in tmp_path.iterdir()] == [name]


def test_an_output_is_replaced_only_on_request(example, tmp_path):
    source, target = tmp_path / "in.parquet", tmp_path / "out.csv"
    example.rows.to_parquet(source)
    target.write_text("mine")
    assert predict(example, source, target) == 1 and target.read_text() == "mine"
    assert predict(example, source, target, "--overwrite") == 0 and "answer" in target.read_text()


def test_sparks_timestamps_pass_through(spark, example, tmp_path):
    rows = spark.createDataFrame(example.rows[:9].dropna())
    rows = rows.selectExpr("*", "timestamp'9999-12-30 01:02:03' AS until")
    rows.coalesce(1).write.parquet(str(tmp_path / "in"))
    assert predict(example, tmp_path / "in", tmp_path / "out.parquet") == 0
    before, after = (
        one.select("until") for one in (rows, spark.read.parquet(str(tmp_path / "out.parquet")))
    )
    assert (after.dtypes, after.first()) == (before.dtypes, before.first())


def test_string_labels_that_are_equal_as_numbers(spark, tmp_path, capsys):
    model = StringIndexerModel.from_labels(["1.1", "1.10"], "version", "index")
    model.save(str(tmp_path / "model"))
    command = ["predict", *(str(tmp_path / name) for name in ("model", "in.csv", "out.csv"))]
    (tmp_path / "in.csv").write_text("misspelled\n1.1")
    assert main(command) == 1 and "'version' does not exist" in capsys.readouterr().err
    (tmp_path / "in.csv").write_text("version\n1.10\n1.1")
    assert main(command) == 0
    assert pd.read_csv(tmp_path / "out.csv")["index"].tolist() == [1, 0]


def test_a_spreadsheets_export_gets_sparks_outputs(example, tmp_path, capsys):
    rows = example.rows.rename(columns=lambda name: f" {name.upper()} ")
    text = rows.to_csv(sep=";", decimal=",", na_rep="#N/A", index=False).replace(";", "; ")
    text = f"sep=;\nCustomers;;\n\n{text};;;\n".replace("yes", "Yes")
    (tmp_path / "in.csv").write_text(text, "utf-16")
    target = tmp_path / "out.parquet"
    assert predict(example, tmp_path / "in.csv", target, "--encoding", "utf-16") == 0
    found = pd.read_parquet(target)
    assert_as_expected(found.set_index(found["ID"].astype(int)), example.expected)
    assert "above the header on line 4" in capsys.readouterr().out


def test_an_error_names_the_first_row_at_fault(example, tmp_path, capsys):
    rows = example.rows.dropna()[:40].reset_index(drop=True)
    rows.loc[[26, 28], "kind"] = "new"
    rows.to_parquet(tmp_path / "in.parquet")
    rows.to_csv(tmp_path / "in.csv", index=False)
    for name, place in ("in.parquet", "row 27"), ("in.csv", "line 28"):
        assert predict(example, tmp_path / name, tmp_path / "out.csv", "--batch-rows", "20") == 1
        assert f"{name}: {place}: " in capsys.readouterr().err


def test_categories_are_matched_as_the_model_spells_them(spark, tmp_path, capsys):
    labels = [["NA", " Private", "Zu\u0308rich", "Yes", "2D"], [f"2024-01-3{n}" for n in (0, 1)]]
    stages = map(StringIndexerModel.from_labels, labels, ["a", "day"], ["index", "n"], ["keep"] * 2)
    PipelineModel(list(stages)).save(str(tmp_path / "model"))
    command = ["predict", *(str(tmp_path / name) for name in ("model", "in.csv", "out.csv"))]
    (tmp_path / "in.csv").write_text("a,day\nNA,\nNA,01/31/2024")
    assert main(command) == 1 and "line 3 has '01/31/2024' in column" in capsys.readouterr().err
    cells = ["NA", "Private", "Zürich", "YES", "2D", "2d", "N/A", "2.0"]
    (tmp_path / "in.csv").write_text("day, a\n" + "".join(f"2024-01-31, {x}\n" for x in cells))
    assert main([*command, "--batch-rows", "3"]) == 0
    assert pd.read_csv(tmp_path / "out.csv")["index"].tolist() == [0, 1, 2, 3, 4, 5, 5, 5]
    assert capsys.readouterr().out.splitlines()[1:] == ["  unseen values in column 'a': 2 of 8"]


def test_a_nested_field_is_a_column_or_json(spark, tmp_path):
    StringIndexerModel.from_labels(["x", "y"], "user.plan", "out").save(str(tmp_path / "model"))
    paths = [str(tmp_path / name) for name in ("model", "in.csv", "out.csv")]
    for text in "User.Plan\ny\nx", 'user\n{"plan": "y"}\n{"plan": "x"}':
        (tmp_path / "in.csv").write_text(text)
        assert main(["predict", *paths, "--overwrite"]) == 0
        assert pd.read_csv(tmp_path / "out.csv")["out"].tolist() == [1, 0]


def test_lightgbms_strings_are_categories(spark, tmp_path, capsys):
    rows = spark.range(200).selectExpr("id", "IF(id % 2 = 0, 'a', 'b') AS kind", "id % 2 AS label")
    model = LightGBMRegressor(featuresCols=["id", "kind"], numIterations=2).fit(rows)
    model.save(str(tmp_path / "model"))
    (tmp_path / "in.csv").write_text("id,kind\n0,a \n1, b\n2,c\n3,NA")
    assert main(["predict", *(str(tmp_path / x) for x in ("model", "in.csv", "out.csv"))]) == 0
    assert "unseen values in column 'kind': 1 of 4" in capsys.readouterr().out
    expected = [row.prediction for row in sorted(model.transform(rows).collect())[:2]]
    assert list(pd.read_csv(tmp_path / "out.csv")["prediction"][:2]) == pytest.approx(expected)


def test_spaces_stay_where_the_model_tells_them_apart(spark, tmp_path):
    rows = pd.DataFrame({"a": ["x", " x", "x ", " x, y"]})
    rows.to_csv(tmp_path / "in.csv", index=False)
    indexer = StringIndexerModel.from_labels(list(rows["a"]), "a", "out")
    for model in indexer, Tokenizer(inputCol="a", outputCol="out"):
        model.write().overwrite().save(str(tmp_path / "model"))
        paths = (str(tmp_path / name) for name in ("model", "in.csv", "out.parquet"))
        assert main(["predict", *paths, "--overwrite"]) == 0
        expected = [row.asDict() for row in model.transform(spark.createDataFrame(rows)).collect()]
        assert parquet.read_table(tmp_path / "out.parquet").to_pylist() == expected


def test_partition_columns_get_the_types_that_spark_infers(spark, tmp_path):
    columns = {
        "half": "id / 2",
        "odd": "double(ARRAY('NaN', '-Infinity', '1.0E-7')[id])",
        "flag": "id > 0",
        "time": "timestamp_ntz'2024-01-31 01:02:03' + make_dt_interval(0, 0, 0, id / 2)",
        "whole": "IF(id = 0, NULL, id)",
        "long": "id * 10000000000",
        "huge": "id + 90000000000000000001",
        "day": "date_add(date'2024-01-31', int(id))",
        "_text": "concat('a b/c=%+', id)",
    }
    rows = spark.range(3).selectExpr("id", *(f"{sql} AS {name}" for name, sql in columns.items()))
    folder = tmp_path / "above=1" / "rows"
    rows.coalesce(1).write.partitionBy(*columns).parquet(str(folder))
    found = pa.concat_tables(read_parquet(folder, 10, {})).sort_by("id")
    parquet.write_table(found, tmp_path / "flat.parquet")
    expected = spark.read.parquet(str(folder))
    flat = spark.read.parquet(str(tmp_path / "flat.parquet"))
    # Only Spark knows the time zone in which it would read a folder's time.
    assert dict(flat.dtypes) == dict(expected.dtypes) | {"time": "timestamp_ntz"}
    assert repr(sorted(flat.collect())) == repr(sorted(expected.collect()))
    recorded = {
        "half": pa.decimal128(5, 2),
        "odd": pa.float32(),
        "flag": pa.bool_(),
        "whole": pa.int8(),
        "day": pa.string(),
    }
    typed = pa.concat_tables(read_parquet(folder, 10, recorded)).sort_by("id")
    assert {name: typed[name].type for name in recorded} == recorded
    assert typed["half"].to_pylist() == [0, 0.5, 1]
    assert typed["flag"].to_pylist() == [False, True, True]


def test_partition_columns_get_the_types_that_the_model_reads(spark, tmp_path):
    StringIndexerModel.from_labels(["02", "01"], "code", "out").save(str(tmp_path / "code"))
    Binarizer(threshold=0.1, inputCol="x", outputCol="out").save(str(tmp_path / "x"))
    rows = pd.DataFrame({"id": [0, 1], "code": ["01", "02"], "x": [0.1, 0.05], "no": [None] * 2})
    rows.astype({"no": "string"}).to_parquet(tmp_path / "in", partition_cols=["code", "x", "no"])
    for model, options, column, kind, expected in [
        ("code", [], "code", pa.string(), [1, 0]),
        ("x", [], "x", pa.float64(), [0, 0]),
        ("x", ["--type", "x=float"], "x", pa.float32(), [1, 0]),  # as a float, 0.1 is larger
    ]:
        paths = (str(tmp_path / name) for name in (model, "in", "out.parquet"))
        assert main(["predict", *paths, "--overwrite", *options]) == 0
        found = parquet.read_table(tmp_path / "out.parquet").sort_by("id")
        assert (found[column].type, found["out"].to_pylist()) == (kind, expected)
        assert found["no"].null_count == 2
