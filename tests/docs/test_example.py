"""The example job's reading of CSV files."""

import runpy

import pytest
from pyarrow import parquet
from pyspark.ml import PipelineModel

from spark_dist import cli
from tests.support.programs import ROOT

HEADER = "amount.net;`city`;label\n"
ROWS = ["1.200,5; Zürich;yes\n", 'NA;"Paris; Left Bank";no\n', "3;;Yes\n"]
EXPECTED = [(1200.5, "Zürich", "yes"), (None, "Paris; Left Bank", "no"), (3, None, "yes")]


@pytest.fixture
def job(spark, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return runpy.run_path(str(ROOT / "examples" / "train.py"))


@pytest.fixture
def read(spark, job):
    return lambda *arguments: job["read"](spark, job["parse_arguments"](list(map(str, arguments))))


def test_a_file(read, tmp_path, capsys):
    path = tmp_path / "rows [1] 100%.csv"
    path.write_text("Sales\n" + HEADER + "".join(ROWS), "cp1252")
    frame = read(path, "--encoding", "cp1252", "--separator", ";")
    assert frame.columns == ["amount.net", "`city`", "label"] and frame.collect() == EXPECTED
    assert "above the header on line 2" in capsys.readouterr().out


def test_a_folder_and_a_glob(read, tmp_path):
    for number, row in enumerate(ROWS):
        (tmp_path / f"part-{number}.csv").write_text(HEADER + row, "utf-8")
    (tmp_path / "part-3.csv").touch()
    (tmp_path / "_SUCCESS").write_text("{}")
    assert read(tmp_path, "--format", "csv").collect() == EXPECTED
    frame = read(tmp_path / "part-[02].csv", "--features", "AMOUNT.net")
    assert frame.collect() == [(1200.5, "yes"), (3, "yes")]


@pytest.mark.slow
def test_predict_reads_the_training_file_alike(spark, job, read, tmp_path, capsys):
    if spark.version.startswith("3."):
        pytest.skip("Spark 3.5's StringIndexer finds no label whose name has a dot")
    paths = model, source, target = [str(tmp_path / x) for x in ("model", "in.csv", "out.parquet")]
    rows = "1.022; 2D; yes\n985; 3F; no\n12,5; 3F; Yes\nNA; 2D; no\n" * 8
    (tmp_path / "in.csv").write_text(f"net.amount; deck; is.late\n{rows}")
    arguments = [source, "--label", "is.late"]
    job["main"](job["parse_arguments"]([*arguments, "--output", model]))
    assert cli.main(["predict", *paths]) == 0 and "unseen" not in capsys.readouterr().out
    expected = PipelineModel.load(model).transform(read(*arguments)).collect()
    found = parquet.read_table(target).to_pydict()
    assert found["net__amount_filled"][:3] == [1022, 985, 12.5]
    assert found["label_index"] == [row.label_index for row in expected]
    chances = [row.probability[1] for row in expected]
    assert [one[1] for one in found["probability"]] == pytest.approx(chances, abs=1e-12)


def test_rows_reach_a_cluster_through_the_outputs_folder(spark, tmp_path):
    sources = runpy.run_path(str(ROOT / "examples" / "sources.py"))
    spark.range(3).toPandas().to_parquet(tmp_path / "rows.parquet")
    frame = sources["read_through"](spark, tmp_path / "rows.parquet", f"{tmp_path}/out/model/")
    assert not list((tmp_path / "out").iterdir()) and frame.collect() == [(0,), (1,), (2,)]
