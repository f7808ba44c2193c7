"""A step: the part of a saved stage that computes some output columns from some inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.features.base import InvalidValue, Transform, matrix_of
from spark_dist.column_names import name_parts
from spark_dist.engines.matrix import HostMatrix
from spark_dist.engines.tables import Vectors
from spark_dist.serving.columns import Column, Kind

T = TypeVar("T")


@dataclass(frozen=True)
class Field:
    """A column's name and kind.

    An indexer's output has the `labels` of its indices. `type` is the column's type in Spark, if
    that is known.
    """

    name: str
    kind: Kind
    labels: Sequence[str] = ()
    type: pa.DataType | None = None


class Cells(NamedTuple):
    """Places in a column: rows, and in each the position of a feature, which is 0 for a number."""

    rows: np.ndarray
    features: np.ndarray

    @classmethod
    def where(cls, mask: np.ndarray) -> "Cells":
        rows = np.flatnonzero(mask)
        return cls(rows, np.zeros_like(rows))


@dataclass(frozen=True)
class Step:
    """A function of columns. It keeps no state between calls, so threads can share it.

    Attributes:
        stage: The name of the stage's class, for messages.
        apply: Gives a column for each output, from at least one row. An output whose name is
            empty is thrown away.
        valid_rows: For a step that drops rows, a mask of those that stay.
        is_optional: Whether the step is skipped for rows that lack its input.
        is_internal: Whether its outputs are left out of the result.
        for_type: For a step whose output has its input's type, gives `apply` for that type.
        edges: The numbers at which its output jumps, as `readings` describes.
        unseen: For a step that looks values up, the cells of each input that it does not know.
    """

    stage: str
    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    apply: Callable[..., Sequence[Column]]
    valid_rows: Callable[..., np.ndarray] | None = None
    is_optional: bool = False
    is_internal: bool = False
    for_type: Callable[[pa.DataType], Callable[..., Sequence[Column]]] | None = None
    edges: np.ndarray | None = None
    unseen: Callable[..., Sequence[Cells]] | None = None

    def with_arrays_of(self, *elements: pa.DataType) -> "Step":
        """The step, with the type of each output's elements."""
        pairs = zip(self.outputs, elements, strict=True)
        return replace(self, outputs=tuple(replace(one, type=pa.list_(of)) for one, of in pairs))


Fold = Callable[[str], str]
"""Gives a name as Spark compared it in the fit: in lower case, unless case was significant."""
Earlier = Mapping[str, Field]
"""The columns that earlier stages write, by their folded names."""


def written_as(name: str, written: Mapping[str, T], fold: Fold) -> T | None:
    """The entry of the column that a Param names, among the folded ones that stages write."""
    return written.get(fold(name)) or written.get(".".join(name_parts(fold(name))))


def step_of(stage: str, transform: Transform, source: Field, output: Field) -> Step:
    """The step that applies a fitted feature stage to one column."""
    return Step(
        stage,
        (source,),
        (output,),
        lambda column: [transform.apply(column)],  # type: ignore[list-item]
        transform.valid_rows if transform.drops_rows else None,
    )


def matrix_with(width: int, column: Vectors) -> HostMatrix:
    """The column's matrix. Raises `InvalidValue` for a null, or for another width."""
    matrix = matrix_of(column)
    if matrix.shape[1] != width:
        raise InvalidValue(f"has {matrix.shape[1]} features, but the model has {width}")
    return matrix
