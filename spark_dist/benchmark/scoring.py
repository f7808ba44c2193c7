"""One thread's time to score a row with a booster: in Spark, by its library, and by compilers."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from pyspark.ml import Transformer
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_dist.benchmark import boosters
from spark_dist.benchmark.datasets import public
from spark_dist.benchmark.datasets.frames import make_frame
from spark_dist.benchmark.neighbors import timed
from spark_dist.cluster.report import table

if TYPE_CHECKING:
    import lightgbm
    import xgboost

ROUNDS = 100
_SETTING = "spark.dist.scoring"
_IN_SPARK = {"compiled": "compiled", "uncompiled": "mllib"}

Predictors: TypeAlias = Iterator[tuple[str, Callable[[], np.ndarray]]]
Results: TypeAlias = dict[str, dict[str, float]]
"""For each way to score: its `microseconds` a row, and its `mean` probability."""


def compare(library: str, spark: SparkSession, ranks: int, repeats: int) -> Results:
    """A classifier with the library's defaults scores the flights that it was fitted on."""
    data = public.Public(public.flights)
    frame = make_frame(spark, data, 1, range(data.rows))  # one partition is one thread
    earlier, found = spark.conf.get(_SETTING, "auto") or "auto", {}

    def record(side: str, seconds: float, mean: float) -> None:
        found[side] = {"microseconds": 1e6 * seconds / data.rows, "mean": mean}
        print(f"{library}, {side}: {found[side]}", file=sys.stderr)

    def warm(work: Callable[[], float]) -> tuple[float, float]:
        work()  # with `timed`'s own, two runs for the JIT compiler
        return timed(repeats, work)

    try:
        model = boosters.Case(library, data, ROUNDS).estimator().fit(frame)
        scan = warm(partial(_mean, frame, _values("features")[0]))[0]
        for side, choice in _IN_SPARK.items():
            spark.conf.set(_SETTING, choice)
            seconds, mean = warm(partial(_mean, model.transform(frame), _values("probability")[1]))
            record(side, seconds - scan, mean)
    finally:
        spark.conf.set(_SETTING, earlier)
        frame.unpersist()
    with tempfile.TemporaryDirectory() as folder:
        for side, predict in _predictors(model, data.sample(data.rows, 0).features, Path(folder)):
            seconds, chances = timed(repeats, predict)
            record(side, seconds, float(chances.mean(dtype=float)))
    return found


def describe(library: str, results: Results) -> str:
    rows = [
        [side, f"{one['microseconds']:.2f}", f"{one['mean']:.9f}"] for side, one in results.items()
    ]
    return table([f"{library}, {ROUNDS} rounds", "µs a row", "mean probability"], rows)


def _values(vectors: str) -> Column:
    return F.unwrap_udt(F.col(vectors))["values"]


def _mean(frame: DataFrame, value: Column) -> float:
    return frame.agg(F.avg(value)).collect()[0][0]


def _predictors(model: Transformer, rows: np.ndarray, folder: Path) -> Predictors:
    """Each has one array in its own precision, so that it converts nothing."""
    if hasattr(model, "get_booster"):
        return _of_xgboost(model.get_booster(), np.ascontiguousarray(rows, np.float32), folder)
    assert hasattr(model, "getLightGBMBooster")
    return _of_lightgbm(model.getLightGBMBooster(), np.ascontiguousarray(rows), folder)


def _of_xgboost(booster: "xgboost.Booster", rows: np.ndarray, folder: Path) -> Predictors:
    booster.set_param({"nthread": 1})
    yield "library", partial(booster.inplace_predict, rows)
    yield from _by_tl2cgen("from_xgboost", booster, rows, folder)


def _of_lightgbm(booster: "lightgbm.Booster", rows: np.ndarray, folder: Path) -> Predictors:
    yield "library", lambda: np.asarray(booster.predict(rows, num_threads=1))
    if find_spec("lleaves"):
        import lleaves

        booster.save_model(path := folder / "model.txt")
        compiled = lleaves.Model(str(path))
        try:
            compiled.compile()
        except (AttributeError, RuntimeError) as error:
            print(f"lleaves 1.3 needs llvmlite 0.44 or older, and failed: {error}", file=sys.stderr)
        else:
            yield "lleaves", partial(compiled.predict, rows, n_jobs=1)
    yield from _by_tl2cgen("from_lightgbm", booster, rows, folder)


def _by_tl2cgen(reader: str, booster: object, rows: np.ndarray, folder: Path) -> Predictors:
    if find_spec("tl2cgen") and shutil.which("gcc"):
        import tl2cgen
        import treelite

        trees, path = getattr(treelite.frontend, reader)(booster), folder / "model.so"
        tl2cgen.export_lib(trees, "gcc", path, {"parallel_comp": 8})
        matrix = tl2cgen.DMatrix(rows, dtype=rows.dtype.name)
        yield "TL2cgen", partial(tl2cgen.Predictor(path, nthread=1).predict, matrix)
