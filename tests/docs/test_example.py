"""The example job's reading of CSV files."""

import runpy

import pytest

from tests.support.programs import ROOT

HEADER = "amount.net;`city`;label\n"
ROWS = ["1.200,5; Zürich;yes\n", 'NA;"Paris; Left Bank";no\n', "3;;Yes\n"]
EXPECTED = [(1200.5, "Zürich", "yes"), (None, "Paris; Left Bank", "no"), (3, None, "yes")]


@pytest.fixture
def read(spark, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    job = runpy.run_path(str(ROOT / "examples" / "train.py"))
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


def test_rows_reach_a_cluster_through_the_outputs_folder(spark, tmp_path):
    sources = runpy.run_path(str(ROOT / "examples" / "sources.py"))
    spark.range(3).toPandas().to_parquet(tmp_path / "rows.parquet")
    frame = sources["read_through"](spark, tmp_path / "rows.parquet", f"{tmp_path}/out/model/")
    assert not list((tmp_path / "out").iterdir()) and frame.collect() == [(0,), (1,), (2,)]
