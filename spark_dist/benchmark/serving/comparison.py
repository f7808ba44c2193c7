"""Times two saved pipelines on the flights: in `spark_dist.serving`, and in Spark on one core."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pyarrow import parquet
from pyspark.ml import Pipeline
from pyspark.sql import DataFrame, SparkSession

from spark_dist import pipeline, serving
from spark_dist.benchmark.jobs import programs, sources
from spark_dist.cluster.report import table

_PIPELINES = {"churn": programs.churn_pipeline, "boosting": programs.boosting_pipeline}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def compare(spark: SparkSession, ranks: int, repeats: int) -> dict[str, dict[str, float]]:
    """Each pipeline's figures, in seconds. The executors must see this host's temporary folder."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "flights.parquet")
        parquet.write_table(sources.flights(), file)
        rows = spark.read.parquet(f"file://{file}").coalesce(1).cache()
        found = {
            name: _measure(make(), rows, file, Path(scratch, name), repeats)
            for name, make in _PIPELINES.items()
        }
        rows.unpersist()
        return found


def _measure(
    stock: Pipeline, rows: DataFrame, file: Path, folder: Path, repeats: int
) -> dict[str, float]:
    model = pipeline.Pipeline(stages=stock.getStages()).fit(rows)
    model.save(f"file://{folder}")
    scored, records = model.transform(rows), parquet.read_table(file)
    ours = serving.load(folder, ["prediction"]).predict(records)["prediction"]
    theirs = [row[0] for row in scored.select("prediction").collect()]
    figures = {"rows": len(records), "difference": float(np.abs(ours - theirs).max())}
    for name, added in (
        ("all", scored.drop(*rows.columns)),
        ("prediction", scored[["prediction"]]),
    ):
        timer = timeit.Timer(added.write.format("noop").mode("overwrite").save)
        figures[f"spark_{name}"] = min(timer.repeat(repeats, 1))

    row = json.dumps(records.slice(0, 1).to_pylist()[0])
    command = [sys.executable, "-m", f"{__package__}.server", folder, file, row, str(repeats)]
    start = time.time()
    figures |= json.loads(subprocess.check_output(command, env=os.environ | _ONE_THREAD))  # type: ignore[arg-type]
    figures["ready"] = figures.pop("ready_at") - start
    return figures


def describe(results: Mapping[str, Mapping[str, float]]) -> str:
    single, batches = [], []
    for name, one in results.items():
        latencies = (f"{1e3 * one[form]:.2f}" for form in ("dict", "frame"))
        single.append([name, f"{one['ready']:.2f}", *latencies, f"{one['difference']:.1e}"])
        for columns in ("all", "prediction"):
            spark, ours = one[f"spark_{columns}"], one[columns]
            cells = f"{one['rows']:,.0f}", f"{spark:.2f}", f"{ours:.2f}", f"{spark / ours:.1f}x"
            batches.append([name, columns, *cells])
    heads = ["serving", "ready s", "a dict ms", "a one-row frame ms", "largest difference"]
    batch_heads = ["serving", "columns", "rows", "Spark s", "ours s", "ratio"]
    return f"{table(heads, single)}\n\n{table(batch_heads, batches)}"
