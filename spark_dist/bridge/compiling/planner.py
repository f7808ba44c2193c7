"""What a run needs of Spark, which a classic session and one of Connect each give in their way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from pyspark.ml import Transformer
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField

from spark_dist.compiler import encode
from spark_dist.stages import Fitted, Params, Step
from spark_dist.stages.columns import Storage

Transform = Callable[[DataFrame], DataFrame]

_STORAGES: dict[str, Storage] = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint", "boolean"), "integer"),
    "float": "float",
    "double": "double",
}


@dataclass(frozen=True)
class PlannedColumn:
    """A field that a planner holds under this `number`.

    Either a `step` makes it, or it is the frame's own and its number is its position. `nominal` has
    the position of each nominal feature, and then its number of categories.
    """

    number: int
    name: str
    type: str
    width: int
    has_labels: bool
    nominal: Sequence[int] = ()
    step: Step | None = None

    @property
    def arities(self) -> dict[int, int]:
        return dict(zip(self.nominal[::2], self.nominal[1::2], strict=True))

    @property
    def storage(self) -> Storage | None:
        if self.type.startswith("decimal"):
            return int(self.type[:-1].partition(",")[2])
        return _STORAGES.get(self.type)


@dataclass(frozen=True)
class Layout:
    """How `Planner.java` makes a frame's columns with a program.

    Attributes:
        inputs: For each scorer, the positions of the columns that it reads, and their casts.
        filter: The scorer that says whether a row stays, if any may be dropped.
        columns: Each one's field, and unless it is the frame's own, its scorer, its output, and
            whether it sorts as equal in rows whose inputs do.
        fragile: The scorers that the optimizer must not copy to the other side of a join.
    """

    inputs: Sequence[Sequence[tuple[int, str]]]
    filter: int | None
    columns: Sequence[Sequence[int]]
    fragile: Sequence[int]

    def encoded(self) -> bytes:
        columns = [np.array(one, np.int32) for one in self.columns]
        fragile = np.array(self.fragile, np.int32)
        return encode([self.inputs, -1 if self.filter is None else self.filter, columns, fragile])


class Planner(Protocol):
    """Holds the fields of one run, and adds its compiled columns to the `frame`."""

    frame: DataFrame

    def of(self, frame: DataFrame) -> "Planner":
        """One for a new run in the same session."""

    def params(self, stage: Transformer) -> Params:
        """As MLlib's `transform` would find them."""

    def fitted(self, stage: Transformer, params: Params) -> Fitted:
        """Raises `NotCompilable` if the stage's numbers cannot be had."""

    def describe(self, frame: DataFrame) -> list[PlannedColumn]:
        """Numbers the fields of its own frame, which comes first, or of what a stage made."""

    def probe(
        self, stage: Transformer, transform: Transform, fields: Sequence[int]
    ) -> list[PlannedColumn]:
        """Describes what the stage's uncompiled `transform` makes of these fields, without rows."""

    def field(self, number: int) -> StructField:
        """With all its metadata."""

    def labels(self, field: int) -> list[str]:
        """Those in its metadata."""

    def scored(self, program: bytes, layout: Layout) -> DataFrame:
        """Raises `NotCompilable` if the program cannot be sent."""
