"""The columns that steps read and write, and what is known of them before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

import numpy as np

from spark_dist.engines.tables import Numbers, Stored, Strings, Tokens, Vectors

if TYPE_CHECKING:
    import pyarrow as pa

    from spark_dist.stages.dictionary import Dictionary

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
    "scalar",
]
"""What a column holds.

A `typed number` is read with the type that its rows show. An `integer` or a `float` is an output
of 32 bits. A `label` is a string or a number that is looked up, and for a `numeric label` all that
are known are numbers. An `array` is an output that has a NumPy array for each row: a matrix of
doubles, unless its field has a type. A `scalar` is a value of SQL, which keeps its exact type.
"""

Storage: TypeAlias = str | int
"""How Spark stores a number: `double`, `float`, `integer`, or a decimal's number of places."""


@dataclass(frozen=True)
class LabelPiece:
    """Some consecutive labels of a categorical column."""

    strings: "pa.Array"

    @property
    def nbytes(self) -> int:
        return self.strings.get_total_buffer_size()


@dataclass(frozen=True)
class Attributes:
    """What MLlib's column metadata says of a column. A number counts as a vector of width 1.

    Attributes:
        width: The length of a vector, or 0 if only its rows show it.
        arities: The number of values of each categorical feature, by its position.
        names: Some features' names by position, for messages.
        labels: The strings that a categorical number's values stand for, in pieces.
    """

    width: int = 1
    arities: Mapping[int, int] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    labels: Sequence[Stored[LabelPiece]] = ()


@dataclass(frozen=True)
class Field:
    """A column, by its name and the kind as which it is read.

    Attributes:
        labels: The strings among which its values are looked up, if it is one of categories.
        type: Its type in Spark, if that is known.
        storage: That of its numbers, if that is known.
        number: Tells apart a pipeline's columns of the same name.
    """

    name: str
    kind: Kind = "number"
    labels: Sequence[str] = ()
    type: "pa.DataType | None" = None
    storage: Storage | None = None
    number: int = 0
    attributes: Attributes = field(default_factory=Attributes, compare=False)

    def __hash__(self) -> int:
        return hash(self.name)  # quickly, since fields are the keys of every batch


@dataclass(frozen=True)
class TypedNumbers(Numbers):
    """Numbers with the storage that they came in."""

    storage: Storage

    def take(self, rows: np.ndarray) -> "TypedNumbers":
        return TypedNumbers(self.values[rows], self.is_null[rows], self.storage)


@dataclass(frozen=True)
class Scalars:
    """A column of any of SQL's plain types, such as bigint, decimal or date."""

    array: "pa.Array"

    @property
    def is_null(self) -> np.ndarray:
        return self.array.is_null().to_numpy(zero_copy_only=False)

    def take(self, rows: np.ndarray) -> "Scalars":
        return Scalars(self.array.take(rows))


class GivenLabels(Protocol):
    """A dictionary-encoded column of the Python values that were passed for strings or numbers."""

    @property
    def codes(self) -> np.ndarray: ...

    @property
    def values(self) -> Sequence[object]: ...

    @property
    def is_null(self) -> np.ndarray: ...

    def take(self, rows: np.ndarray) -> "GivenLabels": ...

    def positions_in(self, dictionary: "Dictionary") -> np.ndarray:
        """Each row's position, or -1 for a null or an unseen value."""


Column: TypeAlias = Numbers | Strings | Tokens | Vectors | GivenLabels | Scalars | np.ndarray


def numbers(values: np.ndarray) -> Numbers:
    """A column without nulls."""
    return Numbers(values.astype(np.float64, copy=False), np.zeros(len(values), bool))


def arrays(rows: Sequence[object] | np.ndarray) -> np.ndarray:
    """An `array` column, with these values for its rows."""
    return np.fromiter(rows, object, len(rows))
