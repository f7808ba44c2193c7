"""The columns that a loaded model's steps read and write."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from spark_dist.engines.tables import Numbers, Tokens, Vectors, arrow

Label: TypeAlias = str | int | float | Decimal

Kind: TypeAlias = Literal[
    "number",
    "typed number",
    "integer",
    "float",
    "vector",
    "number or vector",
    "string",
    "label",
    "numeric label",
    "tokens",
    "array",
]
"""What a column holds.

A `typed number` is read with the type that its rows show. An `integer` or a `float` is an output
of 32 bits. A `label` is a string or a number that is looked up, and for a `numeric label` all that
are known are numbers. An `array` is an output that has a NumPy array for each row: a matrix of
doubles, unless its field has a type.
"""


@dataclass(frozen=True)
class TypedNumbers(Numbers):
    """Numbers with the type that they came in."""

    type: pa.DataType

    def take(self, rows: np.ndarray) -> "TypedNumbers":
        return TypedNumbers(self.values[rows], self.is_null[rows], self.type)


class CastText(str):
    """The text of a value that was given for a column of strings, and was none."""


class Cell(str):
    """A file's text, in a column that may be one of strings or of numbers."""


@dataclass(frozen=True)
class Labels:
    """A dictionary-encoded column of strings or numbers, as Python values. A null's code is -1."""

    codes: np.ndarray
    values: Sequence[Label]

    @classmethod
    def of(cls, array: pa.Array) -> "Labels":
        codes, distinct = arrow.dictionary_encode(array)
        return cls(codes, distinct.to_pylist())

    @property
    def is_null(self) -> np.ndarray:
        return self.codes < 0

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(self.codes[rows], self.values)

    def mapped(self, positions: list[int]) -> np.ndarray:
        """Each row's entry in `positions`, which has one for each of the values; -1 for a null."""
        return np.array([*positions, -1])[self.codes]


Column: TypeAlias = Numbers | Vectors | Labels | Tokens | np.ndarray


def numbers(values: np.ndarray) -> Numbers:
    """A column without nulls."""
    return Numbers(values.astype(np.float64, copy=False), np.zeros(len(values), bool))


def arrays(rows: Sequence[object] | np.ndarray) -> np.ndarray:
    """An `array` column, with these values for its rows."""
    return np.fromiter(rows, object, len(rows))
