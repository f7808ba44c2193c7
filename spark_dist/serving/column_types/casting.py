"""Casts values to a column's type, as Spark does.

A float or a decimal rounds. A number that Spark's cast would cut off or overflow, such as 2.5 in a
column of integers, stays as it is, since `transform` would score it so. NaN, which is how pandas
writes a null, is a null in a type that has no NaN.
"""

import datetime
import decimal
import functools
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from spark_dist.engines.tables import Numbers
from spark_dist.serving.column_types.values import CastText, Label
from spark_dist.stages import InvalidValue
from spark_dist.utils import java_text

Cast: TypeAlias = Callable[[object], Label | None]

_NUMERAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?|[+-]?inf(?:inity)?|nan", re.A)
_FLAGS = {"true": 1.0, "false": 0.0}
_BOOLEANS = _FLAGS | dict.fromkeys(("t", "yes", "y"), 1.0) | dict.fromkeys(("f", "no", "n"), 0.0)
_WIDE = decimal.Context(prec=80, rounding=decimal.ROUND_HALF_UP)
_DECIMAL_LIMIT = 10**38


class NotANumber(InvalidValue):
    """Text that spells no value of a column's type."""


def number_in(text: str) -> Decimal | None:
    """The number that the text spells, if any."""
    text = text.strip().lower()
    return Decimal(text) if _NUMERAL.fullmatch(text) else None


def double_in(text: str, kind: pa.DataType | None) -> float:
    """The number, or the boolean, that the text spells in a column of this type."""
    words = _BOOLEANS if kind is not None and pa.types.is_boolean(kind) else _FLAGS
    word = text.strip().lower()
    return words[word] if word in words else float(_number(text))


def doubles_in(texts: pa.Array, kind: pa.DataType | None) -> pa.Array:
    """`double_in` of each string."""
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:  # Arrow takes neither spaces nor words
        distinct = texts.cast(pa.large_string()).dictionary_encode()
        doubles = [double_in(one, kind) for one in distinct.dictionary.to_pylist()]
        return pa.array(doubles, pa.float64()).take(distinct.indices)


def cast_numbers(column: Numbers, kind: pa.DataType | None) -> Numbers:
    """The numbers that a column of this type would hold."""
    if kind is None or pa.types.is_float64(kind):
        return column
    values = cast_doubles(column.values, kind)
    return Numbers(values, column.is_null if pa.types.is_floating(kind) else np.isnan(values))


def cast_doubles(values: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """The doubles, rounded to the type. They are not copied if it does not round."""
    if pa.types.is_float32(kind):
        return values.astype(np.float32).astype(float)
    if not pa.types.is_decimal(kind):
        return values
    # From 2**53 units on, a double has no digit to spare.
    is_finer = (values.round(kind.scale) != values) & (abs(values) < 2**53 / 10**kind.scale)
    rounded = values.copy()
    rounded[is_finer] = list(map(cast_to(kind), values[is_finer].tolist()))
    return rounded


@functools.cache
def cast_to(kind: pa.DataType) -> Cast:
    """The cast of one Python value, which keeps all the digits of an integer or a decimal."""
    if pa.types.is_string(kind):
        return _to_string
    if pa.types.is_floating(kind):
        return functools.partial(_to_floating, kind.to_pandas_dtype())
    if pa.types.is_decimal(kind):
        return functools.partial(_to_decimal, Decimal(1).scaleb(-kind.scale))
    return _to_integer


def _number(value: object) -> Decimal | float | int:
    if isinstance(value, str):
        if (number := number_in(value)) is None:
            raise NotANumber(f"holds {value!r:.60}, which is not a number")
        return number
    if not isinstance(value, float | int | Decimal):
        raise InvalidValue(f"must hold numbers, not {value!r:.60}")
    return value


def _to_floating(precision: type[np.floating], value: object) -> float:
    return float(precision(float(_number(value))))


def _to_integer(value: object) -> Label | None:
    if type(value) is int:
        return value
    if (number := _number(value)) != number:
        return None
    return int(number) if abs(number) != math.inf and number == int(number) else number


def _to_decimal(unit: Decimal, value: object) -> Decimal | None:
    number = _number(value)
    exact = Decimal(repr(number) if isinstance(number, float) else number)
    if exact.is_nan():
        return None
    if exact.copy_abs() >= _DECIMAL_LIMIT:
        return exact
    return _WIDE.plus(_WIDE.quantize(exact, unit))  # a decimal has no negative zero


def _to_string(value: object) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return CastText("true" if value else "false")
    if not isinstance(value, float | int | Decimal | datetime.date):
        raise InvalidValue(f"must hold strings, not {value!r:.60}")
    if value != value:
        return None
    if isinstance(value, datetime.datetime):
        return CastText(_timestamp_text(value))
    if isinstance(value, float):
        return CastText(java_text.of_double(value))
    return CastText(f"{value:f}" if isinstance(value, Decimal) else value)


def _timestamp_text(value: datetime.datetime) -> str:
    if value.tzinfo is not None:
        raise InvalidValue(
            f"must hold strings, and the text of {value} depends on Spark's time zone. Pass it as "
            "text, or as a time in that zone without `tzinfo`."
        )
    return value.isoformat(" ", "microseconds").rstrip("0").rstrip(".")
