"""That the benchmarks run and report. They say nothing here about speed."""

import json
from dataclasses import replace

import pytest

from spark_dist.benchmark import collectives, fits
from spark_dist.benchmark.cases import all_cases
from spark_dist.benchmark.frames import Shape
from spark_dist.cli import main


def test_fits(spark, monkeypatch):
    monkeypatch.setattr(fits, "_MOST_WARM_UPS", 0)
    monkeypatch.setattr(fits, "xgboost_like", lambda *_: None)
    quick = {
        "PCA": {},
        "KMeans": {"k": 30, "maxIter": 5},
        "RandomForestClassifier": {"maxDepth": 2},
    }
    cases = {
        name: replace(all_cases()[name], shape=Shape(2000, 8), more=more)
        for name, more in quick.items()
    }
    results = json.loads(json.dumps(fits.compare(spark, cases, 1, 1)))
    assert results["mllib_blas"].endswith("BLAS")
    for case in results["cases"]:
        assert case["ratio"] == case["mllib"]["seconds"] / case["ours"]["seconds"]
        assert case["ours"]["quality"] == pytest.approx(case["mllib"]["quality"], rel=0.05)
        assert case["estimator"] in fits.describe(results)


def test_kernels(engine, tmp_path, capsys):
    sizes = ["--rows", "500", "--features", "8", "--repeats", "1"]
    assert main(["bench-kernels", "--engine", engine, *sizes, "--json", str(tmp_path / "r")]) == 0
    assert json.loads((tmp_path / "r").read_text())["engine"] == engine
    assert engine in capsys.readouterr().out


def test_an_unknown_estimator(capsys):
    assert main(["bench", "Kmeans"]) == 1
    assert "no case is called Kmeans" in capsys.readouterr().err


def test_collectives(spark, monkeypatch):
    monkeypatch.setattr(collectives, "SIZES", {"1 KiB": (1024, 2)})
    results = collectives.compare(spark, 2, 1)
    assert [case["call"] for case in results["cases"]] == ["all_reduce", "broadcast", "all_gather"]
    assert all(case["ratio"] == case["gloo"] / case["tcp"] for case in results["cases"])
    assert "1 KiB" in collectives.describe(results)
