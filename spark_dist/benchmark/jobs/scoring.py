"""An ordinary `pyspark.ml` program that only scores, and knows nothing of spark_dist.

Spark runs this file. Its arguments are a saved pipeline, a Parquet folder, and a folder for its
output.
"""

import contextlib
import functools
import json
import operator
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F


@contextlib.contextmanager
def timing(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - start


def write(scored: DataFrame, path: str) -> None:
    probability = vector_to_array(F.col("probability"))[1].alias("probability")
    scored.select("id", "prediction", probability).write.parquet(path)


def columns_named(stage: Transformer, *params: str) -> set[str]:
    values = [
        stage.getOrDefault(one) for one in params if stage.hasParam(one) and stage.isDefined(one)
    ]
    return {name for value in values for name in ([value] if isinstance(value, str) else value)}


def columns_read(model: PipelineModel) -> set[str]:
    """The columns on which the last stage's features depend."""
    needed = columns_named(model.stages[-1], "featuresCol")
    for stage in reversed(model.stages[:-1]):
        if needed & columns_named(stage, "outputCol", "outputCols"):
            needed |= columns_named(stage, "inputCol", "inputCols")
    return needed


def scan_and_write(rows: DataFrame, columns: set[str], path: str) -> None:
    """Writes three columns like the scores. They depend on all `columns`, so none is pruned."""
    terms = [
        F.coalesce(F.octet_length(name) if kind == "string" else F.col(name), F.lit(0.0))
        for name, kind in rows.dtypes
        if name in columns
    ]
    total = functools.reduce(operator.add, terms)
    rows = rows.select("id", (1 / (1 + F.abs(total))).alias("probability"))
    prediction = (F.col("probability") > 0.5).cast("double").alias("prediction")
    rows.select("id", prediction, "probability").write.parquet(path)


def main(saved: str, data: str, output: str) -> None:
    spark = SparkSession.builder.getOrCreate()
    rows = spark.read.parquet(f"file://{data}")
    rows.count()

    steps: dict[str, float] = {}
    with timing(steps, "load"):
        model = PipelineModel.load(f"file://{saved}")
    with timing(steps, "plan"):
        scored = model.transform(rows)
    with timing(steps, "write"):
        write(scored, f"file://{output}/scores")

    afterwards: dict[str, float] = {}
    with timing(afterwards, "plan and write again"):
        write(model.transform(rows), f"file://{output}/again")
    columns = columns_read(model)
    scan_and_write(rows, columns, f"file://{output}/warm-up")
    with timing(afterwards, "scan and write alone"):
        scan_and_write(rows, columns, f"file://{output}/alone")
    written = spark.read.parquet(f"file://{output}/scores")
    (means,) = written.select(F.avg("probability"), F.avg("prediction")).collect()

    found = {"seconds": sum(steps.values()), "steps": steps, "afterwards": afterwards}
    found |= {"quality": {"mean probability": means[0], "mean prediction": means[1]}}
    Path(output, "result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
