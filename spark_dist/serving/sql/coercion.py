"""The types to which Spark casts arguments that differ in type."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from spark_dist.serving.column_types.spark_types import name_of
from spark_dist.serving.sql import decimals
from spark_dist.serving.sql.casts import TIMES, cast, is_number
from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.expressions import (
    BOOLEAN,
    DOUBLE,
    FLOAT,
    LONG,
    NULL,
    STRING,
    Expression,
    Untyped,
)
from spark_dist.stages import NeedsSpark

_EXACT_IN_A_FLOAT = 2**24


def unified(conf: Conf, values: Sequence[Expression]) -> list[Expression]:
    """The branches of a `CASE`, the members of an `IN` and the like, cast to one type."""
    known = [one.type for one in values if not isinstance(one, Untyped)]
    if not any(one in known for one in (DOUBLE, STRING, BOOLEAN)):  # which decide the type alone
        known = [one.type for one in values]
    if STRING in known and conf.is_legacy:  # then even numbers and dates have a common type
        known.sort(key=lambda one: one != STRING)
    kind = functools.reduce(functools.partial(wider, conf), known)
    return [cast(conf, one, kind) for one in values]


def wider(conf: Conf, one: pa.DataType, other: pa.DataType) -> pa.DataType:
    pair = (one, other)
    if one == other or NULL in pair:
        return other if one == NULL else one
    if STRING in pair:
        return conf.by_mode(STRING, _ansi_reading(other if one == STRING else one))
    if one in TIMES and other in TIMES:
        return max(pair, key=TIMES.index)
    if not (is_number(one) and is_number(other)):
        raise NeedsSpark(f"it mixes {name_of(one)} and {name_of(other)}")
    has_decimal = any(map(pa.types.is_decimal, pair))
    if DOUBLE in pair or (FLOAT in pair and has_decimal):
        return DOUBLE
    if FLOAT in pair:
        return conf.by_mode(FLOAT, DOUBLE)
    if has_decimal:
        return decimals.wider(conf, *map(decimals.type_for, pair))
    return max(pair, key=lambda kind: kind.bit_width)


def compared(conf: Conf, left: Expression, right: Expression) -> list[Expression]:
    """The sides of a comparison, cast to one type."""
    sides = [left, right]
    for one, other in (sides, sides[::-1]):
        # The answer is the same in every type of number, and in both modes.
        if _is_exact_in_a_float(other) and (isinstance(one, Untyped) or one.type == FLOAT):
            return [cast(conf, side, DOUBLE) for side in sides]
    if any(isinstance(one, Untyped) for one in sides):
        return unified(conf, sides)
    types = [left.type, right.type]
    if types.count(STRING) == 1 and NULL not in types:
        other_type = types[1 - types.index(STRING)]
        legacy = DOUBLE if pa.types.is_decimal(other_type) else other_type
        kind = conf.by_mode(legacy, _ansi_reading(other_type))
        return [cast(conf, side, kind) for side in sides]
    if are_decimals(left, right):
        kind = decimals.wider(conf, *map(decimals.operand_type, sides))
        return [cast(conf, side, kind) for side in sides]
    return unified(conf, sides)


def operands(conf: Conf, left: Expression, right: Expression) -> list[Expression]:
    """The sides of an arithmetic operator as numbers, with strings and nulls cast."""
    sides = [left, right]
    if any(not isinstance(one, Untyped) and one.type == DOUBLE for one in sides):
        return [cast(conf, one, DOUBLE) for one in sides]
    for at, other in enumerate((right.type, left.type)):
        if sides[at].type == STRING:
            ansi = _ansi_reading(other) if is_number(other) else DOUBLE
            sides[at] = cast(conf, sides[at], conf.by_mode(DOUBLE, ansi))
        elif sides[at].type == NULL:
            sides[at] = cast(conf, sides[at], other if is_number(other) else DOUBLE)
    if not all(is_number(one.type) for one in sides):
        raise NeedsSpark(f"it computes with {name_of(left.type)} and {name_of(right.type)}")
    return sides


def as_number(conf: Conf, value: Expression) -> Expression:
    """The argument of a function that takes any type of number."""
    return value if is_number(value.type) else cast(conf, value, DOUBLE)


def are_decimals(left: Expression, right: Expression) -> bool:
    """Whether an operator takes both as decimals."""
    types = left.type, right.type
    is_exact = all(pa.types.is_decimal(one) or pa.types.is_integer(one) for one in types)
    return is_exact and any(map(pa.types.is_decimal, types))


def _ansi_reading(other: pa.DataType) -> pa.DataType:
    """The type as which ANSI mode reads a string that meets this one."""
    return LONG if pa.types.is_integer(other) else DOUBLE if is_number(other) else other


def _is_exact_in_a_float(value: Expression) -> bool:
    if value.constant is None or not value.constant.is_valid or not is_number(value.type):
        return False
    number = value.constant.as_py()
    return abs(number) <= _EXACT_IN_A_FLOAT and pa.scalar(float(number), FLOAT).as_py() == number
