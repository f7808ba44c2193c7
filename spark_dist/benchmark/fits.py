"""Whole fits, ours and MLlib's, on the same cached frame in the same run."""

import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_dist import __version__
from spark_dist.benchmark.data import sample
from spark_dist.benchmark.quality import MEASURES
from spark_dist.benchmark.rivals import xgboost_like
from spark_dist.bridge.persistence import stock_class
from spark_dist.bridge.registry import estimators
from spark_dist.cluster.report import table
from spark_dist.cluster.survey import survey

_VALUES_PER_BATCH = 1 << 21
_WARM_UP_SHARE = 10
_WARM_UP_SECONDS = 10
_MOST_WARM_UPS = 10

VARIANTS = {"DeepForest": ("RandomForestClassifier", {"numTrees": 50, "maxDepth": 13})}
"""Further cases: an estimator, and what differs from its usual Params."""


@dataclass(frozen=True)
class Side:
    """One library on one case. The JVM's peak heap is known in local mode only."""

    seconds: float
    all_seconds: list[float]
    quality: float
    jvm_peak_heap: int | None
    first_warm_up_seconds: float | None


def make_frame(
    spark: SparkSession, rows: int, width: int, partitions: int, first: int = 0
) -> DataFrame:
    """Cached, with `features`, a real `target` and a binary `label`."""

    def generate(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        step = max(1, _VALUES_PER_BATCH // width)
        for batch in batches:
            for start in range(0, batch.num_rows, step):
                count = min(step, batch.num_rows - start)
                part = sample(count, width, batch[0][start].as_py())
                offsets = pa.array(range(0, (count + 1) * width, width), pa.int32())
                features = pa.ListArray.from_arrays(offsets, part.features.reshape(-1))
                yield pa.record_batch([features, part.target, part.label], ["x", "target", "label"])

    made = spark.range(first, first + rows, numPartitions=partitions).mapInArrow(
        generate, "x array<double>, target double, label double"
    )
    frame = made.select(array_to_vector(F.col("x")).alias("features"), "target", "label").cache()
    frame.count()
    return frame


def compare(
    spark: SparkSession, names: Sequence[str], rows: int, width: int, partitions: int, repeats: int
) -> dict[str, Any]:
    frame = make_frame(spark, rows, width, partitions)
    # Other rows, which also serve as the held-out ones.
    warm_up = make_frame(
        spark, max(rows // _WARM_UP_SHARE, min(rows, 1000)), width, partitions, rows
    )
    try:
        cases = [_case(name, frame, warm_up, repeats) for name in names]
    finally:
        frame.unpersist()
        warm_up.unpersist()
    return {
        "spark_dist": __version__,
        "spark": spark.version,
        "master": spark.sparkContext.master,
        "cores": sum(executor.cores for executor in survey(spark.sparkContext).executors),
        "mllib_blas": _mllib_blas(spark),
        **{"rows": rows, "features": width, "partitions": partitions, "repeats": repeats},
        "cases": cases,
    }


def _case(name: str, frame: DataFrame, warm_up: DataFrame, repeats: int) -> dict[str, Any]:
    estimator_name, more = VARIANTS.get(name, (name, {}))
    ours = estimators()[estimator_name]
    params = {**ours.spec.benchmark, **more}
    if "regression" in ours.spec.task:
        params["labelCol"] = "target"
    measure, quality = MEASURES[ours.spec.task]
    judged_on = warm_up if measure.startswith("held-out") else frame
    contenders = {"mllib": stock_class(ours)(**params), "ours": ours(**params)}
    if rival := xgboost_like(contenders["mllib"], frame.sparkSession):
        contenders["xgboost"] = rival
    sides, models = {}, {}
    for side, estimator in contenders.items():
        first = _warm_up(estimator, warm_up)
        pools = _reset_heap(frame.sparkSession)
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            models[side] = estimator.fit(frame)
            seconds.append(time.perf_counter() - start)
        heap = sum(pool.getPeakUsage().getUsed() for pool in pools) or None
        sides[side] = Side(
            statistics.median(seconds), seconds, quality(models[side], judged_on), heap, first
        )
    report = models["ours"].fitReport
    return {
        "estimator": name,
        "params": params,
        "measure": measure,
        "ratio": sides["mllib"].seconds / sides["ours"].seconds,
        **{side: asdict(result) for side, result in sides.items()},
        "fit_report": asdict(report),
    }


def _warm_up(estimator: Any, frame: DataFrame) -> float | None:
    """The JVM compiles a path only after it has run for a while. Returns the first fit's time."""
    start, first = time.monotonic(), None
    for _ in range(_MOST_WARM_UPS):
        estimator.fit(frame)
        first = first or time.monotonic() - start
        if time.monotonic() > start + first + _WARM_UP_SECONDS or first > 3 * _WARM_UP_SECONDS:
            break
    return first


def _reset_heap(spark: SparkSession) -> list[Any]:
    """Collects the other side's garbage. Returns the heap's pools if tasks run in this JVM."""
    jvm: Any = spark._jvm
    jvm.java.lang.System.gc()
    if not spark.sparkContext._jsc.isLocal():
        return []
    pools = jvm.java.lang.management.ManagementFactory.getMemoryPoolMXBeans()
    heap = [pool for pool in pools if pool.getType().name() == "HEAP"]
    for pool in heap:
        pool.resetPeakUsage()
    return heap


def _mllib_blas(spark: SparkSession) -> str:
    """As loaded on an executor. JNIBLAS is the system's native library; the others are Java."""
    asked = "java_method('dev.ludovic.netlib.blas.BLAS', 'getInstance')"
    found = spark.range(1, numPartitions=1).selectExpr(asked).collect()[0][0]
    return found.partition("@")[0].rpartition(".")[2]


def describe(results: dict[str, Any]) -> str:
    def megabytes(count: int | None) -> str:
        return "-" if count is None else f"{count / 1e6:,.0f}"

    times, memory = [], []
    for case in results["cases"]:
        mllib, ours = case["mllib"], case["ours"]
        times.append(
            [
                *(case["estimator"], f"{mllib['seconds']:.2f}", f"{ours['seconds']:.2f}"),
                *(f"{case['ratio']:.1f}x", case["measure"]),
                *(f"{mllib['quality']:.8g}", f"{ours['quality']:.8g}"),
            ]
        )
        if rival := case.get("xgboost"):
            ratio = f"{rival['seconds'] / ours['seconds']:.1f}x"
            times.append(
                [
                    "(xgboost.spark)",
                    f"{rival['seconds']:.2f}",
                    "",
                    ratio,
                    "",
                    f"{rival['quality']:.8g}",
                    "",
                ]
            )
        report = case["fit_report"]
        rank: dict = max(report["ranks"], key=lambda rank: rank["peak_memory"], default={})
        sizes = rank.get("data_bytes"), rank.get("peak_memory")
        heaps = mllib["jvm_peak_heap"], ours["jvm_peak_heap"]
        memory.append([case["estimator"], report["route"], *map(megabytes, (*sizes, *heaps))])
    native = "native" if results["mllib_blas"] == "JNIBLAS" else "not native: install OpenBLAS"
    title = (
        "{rows:,} x {features:,} doubles in {partitions} partitions; Spark {spark} on {master}, "
        "{cores} cores; median of {repeats} fits\nMLlib's BLAS: {mllib_blas}".format(**results)
    )
    time_heads = ["", "MLlib s", "ours s", "ratio", "quality (lower is better)", "MLlib", "ours"]
    memory_heads = ["MB", "route", "rank's data", "rank's peak", "JVM, MLlib", "JVM, ours"]
    return f"{title} ({native})\n\n{table(time_heads, times)}\n\n{table(memory_heads, memory)}"
