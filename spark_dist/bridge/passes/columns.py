"""The columns that a stage reads, and the passes of the Java package `statistics` over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm_passes import JvmPasses, NotForJvm
from spark_dist.stages import Field


@dataclass(frozen=True)
class Columns:
    """A stage's input `fields`, and the SQL that reads each from the `frame`."""

    frame: DataFrame
    fields: Sequence[Field]
    sql: Sequence[str]

    def passes(self, rows: DataFrame | None = None) -> JvmPasses:
        """Over these columns, or over other `rows` that were made of them."""
        rows = self.frame.selectExpr(*self.sql) if rows is None else rows
        return JvmPasses(rows, (), [one.name for one in self.fields], "statistics")


def not_empty(summaries: list[np.ndarray]) -> list[np.ndarray]:
    if not summaries:
        raise NotForJvm("the DataFrame is empty")
    return summaries
