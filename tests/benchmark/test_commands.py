"""That the benchmarks run and report. They say nothing here about speed."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import spark_dist
from spark_dist.benchmark import boosters, collectives, fits, floors, traffic
from spark_dist.benchmark.datasets import public
from spark_dist.benchmark.datasets.synthetic import Shape
from spark_dist.benchmark.fits.cases import all_cases
from spark_dist.benchmark.jobs import JOBS, programs, tutorials
from spark_dist.cli import main
from tests.support.cgroups import cgroup_or_skip


@pytest.mark.slow
def test_fits(spark, monkeypatch):
    monkeypatch.setattr(fits, "_MOST_WARM_UPS", 0)
    monkeypatch.setattr(fits, "xgboost_like", lambda *_: None)
    quick = {
        "PCA": {},
        "KMeans": {"k": 30, "maxIter": 5},
        "RandomForestClassifier": {"maxDepth": 2},
    }
    cases = {
        name: replace(all_cases()[name], data=Shape(2000, 8), more=more)
        for name, more in quick.items()
    }
    results = json.loads(json.dumps(fits.compare(spark, cases, 1, 1)))
    assert results["mllib_blas"].endswith("BLAS")
    for case in results["cases"]:
        assert case["ours"]["quality"] == pytest.approx(case["mllib"]["quality"], rel=0.05)
        assert case["estimator"] in fits.describe(results)
        assert min(*case["floor"].values(), case["scikit_learn"]["seconds"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LDA", "Word2Vec"])
def test_text_cases(spark, monkeypatch, name):
    monkeypatch.setattr(fits, "_MOST_WARM_UPS", 0)
    case = all_cases()[name]
    case = replace(case, data=case.data.resized(600, 200), more={"maxIter": 2})
    results = fits.compare(spark, {name: case}, 2, 1)
    (found,) = results["cases"]
    assert found["ours"]["quality"] == pytest.approx(found["mllib"]["quality"], rel=0.05)
    assert found["measure"] in fits.describe(results)


@pytest.mark.slow
def test_sparse_rows_from_parquet(spark, monkeypatch, tmp_path):
    monkeypatch.setattr(fits, "_MOST_WARM_UPS", 0)
    shape = Shape(2000, 2**12, "hashed")
    case = replace(all_cases()["SparseLogistic"], data=shape, more={"maxIter": 5})
    results = fits.compare(spark, {"sparse": case}, 2, 1, str(tmp_path), peers=False)
    assert "from Parquet" in fits.describe(results) and not list(tmp_path.iterdir())
    assert sum(rank["rows"] for rank in results["cases"][0]["fit_report"]["ranks"]) == 2000


def test_floors_are_work_over_rate():
    rates = floors.Rates(doubles=1e9, floats=2e9, memory=4e9)
    sizes = 10**6, 30, 240 * 10**6, 9, rates
    assert floors.arithmetic_seconds("LinearRegression", {}, *sizes) == pytest.approx(0.900009)
    assert floors.arithmetic_seconds("LogisticRegression", {}, *sizes) == pytest.approx(0.6)


def test_a_ranks_traffic_hardly_grows_with_the_ranks(monkeypatch):
    monkeypatch.setattr(traffic, "CASES", {"k-means": traffic.CASES["k-means"]})
    monkeypatch.setattr(traffic, "_ROWS", 2048)
    results = traffic.count([2, 16, 32])
    two, some, many = results["k-means"].values()
    sums = 8 * (100 * 256 + 202)
    assert two["iteration"][1] == pytest.approx(sums, rel=0.01)
    assert many["iteration"][1] == pytest.approx(2 * sums * 31 / 32, rel=0.01)
    assert (some["iteration"][0], many["iteration"][0], many["connections"]) == (6, 15, 5)
    assert many["fit"][1] < 1.1 * some["fit"][1]
    assert "32 ranks" in traffic.describe(results)


@pytest.mark.slow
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
    assert "1 KiB" in collectives.describe(results)


@pytest.fixture
def few_flights(monkeypatch):
    draws, names = np.random.default_rng(0), programs
    numbers = {name: draws.normal(size=300) for name in (*names.NUMBERS, "arr_delay")}
    categories = {name: draws.choice(["a", "b", None], 300) for name in names.CATEGORIES}
    records = pd.DataFrame(numbers | categories).eval("arr_delay = 15 + arr_delay + dep_delay")
    monkeypatch.setattr(public, "flight_records", lambda: records)
    return records


@pytest.mark.slow
def test_the_tutorials_programs(spark, few_flights, tmp_path):
    JOBS["elbow"].write_data(tmp_path / "data", None)
    job = tutorials.Job(spark.read.parquet(str(tmp_path / "data")), tmp_path)
    assert (job.numbers, job.categories) == (programs.NUMBERS, programs.CATEGORIES)
    spark_dist.install(summary=False)
    try:
        for program in tutorials.PROGRAMS.values():
            program(job)
    finally:
        spark_dist.uninstall()
    assert job.quality["logistic AUC"] > 0.7 and 0 < job.quality["silhouette, k=8"] < 1
    assert job.quality["RMSE"] == pytest.approx(few_flights["dep_delay"].clip(0).std(), rel=0.3)


@pytest.mark.slow
def test_a_job_that_only_scores(few_flights, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    flags = ["--repeats", "1", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    flags += ["--conf", "spark.driver.memory=1g", "--json", str(tmp_path / "out.json")]
    assert main(["bench", "jobs/nightly-1000-rows", *flags]) == 0
    found = json.loads((tmp_path / "out.json").read_text())["jobs"]["nightly-1000-rows"]
    assert found["ours"]["quality"] == pytest.approx(found["stock"]["quality"], abs=1e-9)
    late = (few_flights["arr_delay"] > public.LATE_MINUTES).mean()
    assert found["ours"]["quality"]["mean probability"] == pytest.approx(late, abs=0.05)
    assert [*found["ours"]["steps"]] == ["load", "plan", "write"]
    assert "afterwards: scan and write alone" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.usefixtures("few_flights")
def test_jobs_in_a_container(monkeypatch, tmp_path, capsys):
    with cgroup_or_skip(1 << 30):
        flags = ["--repeats", "1", "--container", "2g", "--conf", "spark.ui.enabled=false"]
    flags += ["--conf", "spark.dist.driverData=0", "--conf", "spark.driver.memory=1g"]
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    assert main(["bench", "jobs/1000-rows", *flags, "--json", str(tmp_path / "out.json")]) == 0
    found = json.loads((tmp_path / "out.json").read_text())["jobs"]["1000-rows"]
    assert found["ours"]["quality"] == pytest.approx(found["stock"]["quality"], abs=1e-3)
    assert found["ours"]["route"] == "barrier" and "summary" in capsys.readouterr().out
    assert 0 < found["ours"]["python_memory"] < found["ours"]["peak_memory"] < (2048 + 384) << 20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["boosters/xgboost-dense", "booster-quality/lightgbm-flights"])
def test_boosters(spark, name):
    rows = Shape(3000, 4).sample(3000, 0)
    data = public.Public(lambda: public.Table(replace(rows, features=rows.features.round(1))))
    case = replace(boosters.CASES[name], data=data, rounds=3)
    results = json.loads(json.dumps(boosters.compare(spark, {name: case}, 2, 1, peers=False)))
    assert "2,400 x 4" in boosters.describe(results)
    if quality := results[name].get("quality"):
        assert list(quality.values()) == pytest.approx([quality["alone"]] * 4, abs=0.002)
    else:
        assert min(results[name][key] for key in ("peak_memory", "alone_peak_memory")) > 1e7
