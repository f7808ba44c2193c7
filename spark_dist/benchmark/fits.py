"""Whole fits, ours and MLlib's, on the same cached frame in the same run."""

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spark_dist import __version__
from spark_dist.benchmark.cases import Case
from spark_dist.benchmark.frames import make_frame
from spark_dist.benchmark.rivals import xgboost_like
from spark_dist.cluster.report import table
from spark_dist.cluster.survey import survey

_WARM_UP_SHARE = 10
_WARM_UP_SECONDS = 10
_MOST_WARM_UPS = 10


@dataclass(frozen=True)
class Side:
    """One library on one case. The JVM's peak heap is known in local mode only."""

    seconds: float
    all_seconds: list[float]
    quality: float
    jvm_peak_heap: int | None
    first_warm_up_seconds: float | None


def compare(
    spark: SparkSession, cases: Mapping[str, Case], partitions: int, repeats: int
) -> dict[str, Any]:
    results = []
    for shape, alike in itertools.groupby(cases.items(), lambda item: item[1].shape):
        frame = make_frame(spark, shape, partitions, range(shape.rows))
        # Other rows, which also serve as the held-out ones.
        others = max(shape.rows // _WARM_UP_SHARE, min(shape.rows, 1000))
        warm_up = make_frame(spark, shape, partitions, range(shape.rows, shape.rows + others))
        try:
            results += [_compare(name, case, frame, warm_up, repeats) for name, case in alike]
        finally:
            frame.unpersist()
            warm_up.unpersist()
    return {
        "spark_dist": __version__,
        "spark": spark.version,
        "master": spark.sparkContext.master,
        "cores": sum(executor.cores for executor in survey(spark.sparkContext).executors),
        "mllib_blas": _mllib_blas(spark),
        **{"partitions": partitions, "repeats": repeats, "cases": results},
    }


def _compare(
    name: str, case: Case, frame: DataFrame, warm_up: DataFrame, repeats: int
) -> dict[str, Any]:
    judged_on = warm_up if case.measure.name.startswith("held-out") else frame
    contenders = {"mllib": case.contender(ours=False), "ours": case.contender(ours=True)}
    if rival := xgboost_like(contenders["mllib"], frame.sparkSession):
        contenders["xgboost"] = rival
    sides, models, recommending = {}, {}, {}
    for side, estimator in contenders.items():
        light = case.contender(ours=side == "ours", warming=True) if case.tuned else estimator
        first = _warm_up(light, warm_up)
        pools = _reset_heap(frame.sparkSession)
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            models[side] = estimator.fit(frame)
            seconds.append(time.perf_counter() - start)
        heap = sum(pool.getPeakUsage().getUsed() for pool in pools) or None
        quality = case.measure.of(models[side], judged_on)
        sides[side] = Side(statistics.median(seconds), seconds, quality, heap, first)
        if case.shape.kind == "ratings":
            recommending[side] = _recommending_seconds(models[side])
    return {
        "estimator": name,
        "size": str(case.shape),
        "params": case.params,
        "measure": case.measure.name,
        "ratio": sides["mllib"].seconds / sides["ours"].seconds,
        **{side: asdict(result) for side, result in sides.items()},
        "recommending": recommending,
        "fit_report": asdict(models["ours"].fitReport),
    }


def _recommending_seconds(model: Any) -> float:
    model.recommendForUserSubset(model.userFactors.limit(500).toDF("user", "_"), 10).collect()
    start = time.perf_counter()
    model.recommendForAllUsers(10).write.format("noop").mode("overwrite").save()
    return time.perf_counter() - start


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

    def beside(name: str, theirs: float, ours: float) -> list[str]:
        return [name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}x"]

    times, memory = [], []
    for case in results["cases"]:
        mllib, ours = case["mllib"], case["ours"]
        qualities = case["measure"], f"{mllib['quality']:.8g}", f"{ours['quality']:.8g}"
        times.append([*beside(case["estimator"], mllib["seconds"], ours["seconds"]), *qualities])
        if rival := case.get("xgboost"):
            seconds = beside("(xgboost.spark)", rival["seconds"], ours["seconds"])
            times.append([*seconds, "", f"{rival['quality']:.8g}", ""])
        if both := case["recommending"]:
            times.append([*beside("(top 10 for all)", both["mllib"], both["ours"]), "", "", ""])
        report = case["fit_report"]
        rank: dict = max(report["ranks"], key=lambda rank: rank["peak_memory"], default={})
        sizes = rank.get("data_bytes"), rank.get("peak_memory")
        heaps = mllib["jvm_peak_heap"], ours["jvm_peak_heap"]
        memory.append(
            [case["estimator"], case["size"], report["route"], *map(megabytes, (*sizes, *heaps))]
        )
    native = "native" if results["mllib_blas"] == "JNIBLAS" else "not native: install OpenBLAS"
    title = (
        "{partitions} partitions; Spark {spark} on {master}, "
        "{cores} cores; median of {repeats} fits\nMLlib's BLAS: {mllib_blas}".format(**results)
    )
    time_heads = ["", "MLlib s", "ours s", "ratio", "quality (lower is better)", "MLlib", "ours"]
    memory_heads = ["MB", "size", "route", "rank's data", "rank's peak", "JVM, MLlib", "JVM, ours"]
    return f"{title} ({native})\n\n{table(time_heads, times)}\n\n{table(memory_heads, memory)}"
