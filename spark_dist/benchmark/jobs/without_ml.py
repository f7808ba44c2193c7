"""The floors of `programs.py`: each program's scans and writes, with all of its ML taken out.

Spark runs this file. Its arguments are a program's name, its Parquet folder, and an output folder.
"""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F


class Scans(NamedTuple):
    """A scan of the training rows for each fit, and of the held-out rows for each metric."""

    fits: int
    metrics: int
    writes: bool = True


PROGRAMS = {
    "churn": Scans(fits=1, metrics=2),
    "boosting": Scans(fits=1, metrics=1),
    "tuned": Scans(fits=1, metrics=2),
    "segments": Scans(fits=2, metrics=1),
    "forest": Scans(fits=1, metrics=1),
    "text": Scans(fits=1, metrics=1),
    "topics": Scans(fits=3, metrics=1, writes=False),
}


def run(scans: Scans, rows: DataFrame, output: str) -> None:
    training, held_out = rows.where("NOT held_out"), rows.where("held_out")
    for frame in [training] * scans.fits + [held_out] * scans.metrics:
        frame.write.format("noop").mode("append").save()
    if scans.writes:
        # It depends on every column, as a prediction does, so that Spark reads them.
        prediction = F.hash(*rows.columns).cast("double").alias("prediction")
        held_out.select("id", prediction).write.parquet(f"file://{output}/predictions")


def main(program: str, data: str, output: str) -> None:
    rows = SparkSession.builder.getOrCreate().read.parquet(f"file://{data}")
    rows.count()
    start = time.perf_counter()
    run(PROGRAMS[program], rows, output)
    found = {"seconds": time.perf_counter() - start, "steps": {}, "quality": {}}
    Path(output, "result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
