"""Typed expressions over a batch of Arrow arrays, and the ways to build one from others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.sql.conf import RowError
from spark_dist.stages import NeedsSpark

BOOLEAN, INT, LONG = pa.bool_(), pa.int32(), pa.int64()
FLOAT, DOUBLE, STRING, NULL = pa.float32(), pa.float64(), pa.string(), pa.null()
DATE, TIMESTAMP, LOCAL_TIMESTAMP = pa.date32(), pa.timestamp("us", "UTC"), pa.timestamp("us")

Kernel: TypeAlias = Callable[..., pa.Array]

# With fewer rows, finding the distinct values takes longer than it saves.
_FEW_ROWS = 32


class Batch(NamedTuple):
    """The columns that an expression reads. Each has `size` rows."""

    columns: Sequence[pa.Array]
    size: int

    def where(self, mask: pa.Array) -> "Batch":
        return Batch([one.filter(mask) for one in self.columns], mask.true_count)


ONE_ROW = Batch((), 1)


class Expression:
    """A function of a batch, whose result has a known type.

    Attributes:
        constant: Its value, if that is the same in every row.
        is_literal: Whether the statement spells that value out.
        is_safe: Whether it is cheap and cannot fail, so that it may run on any row.
    """

    def __init__(
        self, kind: pa.DataType, evaluate: Callable[[Batch], pa.Array], is_safe: bool = False
    ) -> None:
        self._type, self.evaluate, self.is_safe = kind, evaluate, is_safe
        self.constant: pa.Scalar | None = None
        self.is_literal = False

    @property
    def type(self) -> pa.DataType:
        return self._type

    def where(self, batch: Batch, mask: pa.Array) -> pa.Array:
        """Its values in the rows of the mask, which has no nulls. The other rows raise no error."""
        count = mask.true_count
        if self.is_safe or count == batch.size:
            return self.evaluate(batch)
        if not count:
            return pa.nulls(batch.size, self.type)
        chosen = mask.to_numpy(zero_copy_only=False)
        return self.evaluate(batch.where(mask)).take(pa.array(chosen.cumsum() - 1, mask=~chosen))


Function: TypeAlias = Callable[..., Expression]
"""Builds an expression from others."""


class UnknownType(Exception):
    """The answer depends on the type of the column with this name."""


class Untyped(Expression):
    """A column whose type is not known. `read_as` gives it where that makes no difference."""

    def __init__(self, name: str, read_as: Callable[[pa.DataType | None], Expression]) -> None:
        self.name, self.read_as = name, read_as
        self.constant, self.is_literal = None, False

    @property
    def type(self) -> pa.DataType:
        raise UnknownType(self.name)


def constant(value: object, kind: pa.DataType, is_literal: bool = False) -> Expression:
    one = pa.array([value], kind)
    result = Expression(
        kind, lambda batch: one if batch.size == 1 else pa.repeat(one[0], batch.size), is_safe=True
    )
    result.constant, result.is_literal = one[0], is_literal
    return result


def column_at(position: int, kind: pa.DataType) -> Expression:
    return Expression(kind, lambda batch: batch.columns[position], is_safe=True)


def value_of(expression: Expression, what: str) -> object:
    """The value of an argument that must be a constant."""
    if expression.constant is None or not expression.constant.is_valid:
        raise NeedsSpark(f"its {what} is not a constant")
    return expression.constant.as_py()


def call(kernel: Kernel, kind: pa.DataType, *arguments: Expression) -> Expression:
    """A kernel that gives null for a null. As in Spark, arguments after a null are not computed."""

    def evaluate(batch: Batch) -> pa.Array:
        arrays: list[pa.Array] = []
        wanted = None
        for one in arguments:
            if arrays and arrays[-1].null_count:
                is_valid = arrays[-1].is_valid()
                wanted = is_valid if wanted is None else pc.and_(wanted, is_valid)
            arrays.append(one.evaluate(batch) if wanted is None else one.where(batch, wanted))
        return kernel(*arrays)

    return _folded(Expression(kind, evaluate), arguments)


def call_with_nulls(kernel: Kernel, kind: pa.DataType, *arguments: Expression) -> Expression:
    """A kernel that needs all its arguments, even beside a null."""
    result = Expression(kind, lambda batch: kernel(*(one.evaluate(batch) for one in arguments)))
    return _folded(result, arguments)


def call_each(
    function: Callable[..., object], kind: pa.DataType, *arguments: Expression
) -> Expression:
    """A function of each row's Python values, none of which is null."""
    varying = [at for at, one in enumerate(arguments) if one.constant is None]

    def each_row(arrays: Sequence[pa.Array]) -> pa.Array:
        try:
            rows = zip(*(one.to_pylist() for one in arrays), strict=True)
            return pa.array([None if None in row else function(*row) for row in rows], kind)
        except OverflowError:
            raise RowError("a date is outside the years 1 to 9999") from None

    def kernel(*arrays: pa.Array) -> pa.Array:
        if len(varying) != 1 or len(arrays[0]) < _FEW_ROWS:
            return each_row(arrays)
        encoded = arrays[varying[0]].dictionary_encode()
        distinct = [one[: len(encoded.dictionary)] for one in arrays]
        distinct[varying[0]] = encoded.dictionary
        return each_row(distinct).take(encoded.indices)

    return call(kernel, kind, *arguments)


def call_numpy(
    function: Callable[..., np.ndarray], kind: pa.DataType, *arguments: Expression
) -> Expression:
    """A function of NumPy arrays of numbers. A row with a null, which it sees as 1, stays null."""

    def kernel(*arrays: pa.Array) -> pa.Array:
        if not any(one.null_count for one in arrays):
            return pa.array(function(*(one.to_numpy() for one in arrays)), kind)
        is_null = np.any([one.is_null().to_numpy(zero_copy_only=False) for one in arrays], axis=0)
        filled = (np.where(is_null, 1, one.fill_null(1).to_numpy()) for one in arrays)
        return pa.array(function(*filled), kind, mask=is_null)

    return call(kernel, kind, *arguments)


def null_where(mask: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with nulls where the mask is true."""
    if not mask.true_count:
        return values
    return pc.if_else(mask.fill_null(False), pa.scalar(None, values.type), values)


def _folded(result: Expression, arguments: Sequence[Expression]) -> Expression:
    if any(one.constant is None for one in arguments):
        return result
    try:
        with np.errstate(all="ignore"):
            return constant(result.evaluate(ONE_ROW)[0].as_py(), result.type)
    except (RowError, OverflowError):  # it may be in a branch that no row takes
        return result
