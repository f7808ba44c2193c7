"""The benchmark's made-up rows as cached DataFrames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_dist.benchmark.data import ratings, sample

_VALUES_PER_BATCH = 1 << 21
# Small enough for MLlib's Gaussian densities not to vanish.
_SMALL = 0.1


@dataclass(frozen=True)
class Shape:
    """`kind` is features, small features or ratings. Ratings have no `width`."""

    rows: int
    width: int
    kind: str = "features"

    def __str__(self) -> str:
        return (
            f"{self.rows:,} ratings"
            if self.kind == "ratings"
            else f"{self.rows:,} x {self.width:,}"
        )


def make_frame(spark: SparkSession, shape: Shape, partitions: int, numbers: range) -> DataFrame:
    """The rows with these numbers, which may lie beyond the shape's own.

    They have `features`, a real `target` and a binary `label`; or `user`, `item` and `rating`.
    """
    width, scale = shape.width, _SMALL if shape.kind == "small features" else 1.0

    def features(count: int, first: int) -> pa.RecordBatch:
        part = sample(count, width, first)
        offsets = pa.array(range(0, (count + 1) * width, width), pa.int32())
        values = pa.ListArray.from_arrays(offsets, scale * part.features.reshape(-1))
        return pa.record_batch([values, part.target, part.label], ["x", "target", "label"])

    def generate(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        step = max(1, _VALUES_PER_BATCH // max(width, 1))
        for batch in batches:
            for start in range(0, batch.num_rows, step):
                count, first = min(step, batch.num_rows - start), batch[0][start].as_py()
                if shape.kind == "ratings":
                    columns = list(ratings(count, shape.rows, first))
                    yield pa.record_batch(columns, ["user", "item", "rating"])
                else:
                    yield features(count, first)

    numbered = spark.range(numbers.start, numbers.stop, numPartitions=partitions)
    if shape.kind == "ratings":
        frame = numbered.mapInArrow(generate, "user int, item int, rating float")
    else:
        made = numbered.mapInArrow(generate, "x array<double>, target double, label double")
        frame = made.select(array_to_vector(F.col("x")).alias("features"), "target", "label")
    frame.cache().count()
    return frame
