"""The arithmetic operators, and the functions that round."""

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.column_types.spark_types import name_of
from spark_dist.serving.sql import decimals
from spark_dist.serving.sql.casts import cast, narrowed, truncated
from spark_dist.serving.sql.coercion import are_decimals, as_number, operands, unified
from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.decimals import EXACT, MAX_DIGITS
from spark_dist.serving.sql.expressions import (
    DATE,
    DOUBLE,
    INT,
    LONG,
    Batch,
    Expression,
    Function,
    Untyped,
    call,
    call_each,
    call_numpy,
    column_at,
    null_where,
    value_of,
)
from spark_dist.stages import NeedsSpark

_KERNELS = {"+": "add", "-": "subtract", "*": "multiply"}
_MAX_PLACES = 300


def arithmetic(operator: str, conf: Conf, left: Expression, right: Expression) -> Expression:
    """`+`, `-` or `*`."""
    if _is_date(right) and operator == "+":
        left, right = right, left
    if _is_date(left) and operator != "*" and pa.types.is_integer(right.type):
        return add_days(1 if operator == "+" else -1, conf, left, right)
    left, right = operands(conf, left, right)
    if are_decimals(left, right):
        exact = getattr(EXACT, _KERNELS[operator])
        return _of_decimals(conf, operator, exact, left, right)(left, right)
    return _checked(conf, _KERNELS[operator], *unified(conf, [left, right]))


def add_days(sign: int, conf: Conf, day: Expression, days: Expression) -> Expression:
    def kernel(dates: pa.Array, counts: pa.Array) -> pa.Array:
        return (pc.add if sign > 0 else pc.subtract)(dates.view(INT), counts).view(DATE)

    return call(kernel, DATE, cast(conf, day, DATE), cast(conf, days, INT))


def divide(conf: Conf, left: Expression, right: Expression) -> Expression:
    """`/`, which gives a double unless it divides decimals."""
    known = [one.type for one in (left, right) if not isinstance(one, Untyped)]
    if len(known) == 2 or any(map(pa.types.is_decimal, known)):
        left, right = operands(conf, left, right)
        if are_decimals(left, right):
            return _division(conf, _of_decimals(conf, "/", EXACT.divide, left, right), left, right)
    left, right = cast(conf, left, DOUBLE), cast(conf, right, DOUBLE)
    return _division(conf, partial(call, pc.divide, DOUBLE), left, right)


def integer_divide(conf: Conf, left: Expression, right: Expression) -> Expression:
    """`DIV`, which rounds towards zero."""
    left, right = operands(conf, left, right)
    if not all(pa.types.is_integer(one.type) for one in (left, right)):
        raise NeedsSpark("DIV is served only for integers")

    def quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        if ((top == np.iinfo(np.int64).min) & (bottom == -1)).any():
            conf.reject("the quotient overflows bigint")
        return (top - _remainders(top, bottom)) // bottom

    left, right = cast(conf, left, LONG), cast(conf, right, LONG)
    return _division(conf, partial(call_numpy, quotient, LONG), left, right)


def remainder(is_positive: bool, conf: Conf, left: Expression, right: Expression) -> Expression:
    """`%`, which has the dividend's sign, or `pmod`."""
    left, right = operands(conf, left, right)

    def of_decimals(top: Decimal, bottom: Decimal) -> Decimal:
        rest = EXACT.remainder(top, bottom)
        return (
            EXACT.remainder(EXACT.add(rest, bottom), bottom) if is_positive and rest < 0 else rest
        )

    def of_others(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        rest = _remainders(top, bottom)
        if not is_positive:
            return rest
        total = rest.astype(np.int32) + bottom if top.itemsize < 4 else rest + bottom  # as in Java
        return np.where(rest < 0, _remainders(total, bottom), rest).astype(top.dtype)

    if are_decimals(left, right):
        return _division(conf, _of_decimals(conf, "%", of_decimals, left, right), left, right)
    left, right = unified(conf, [left, right])
    return _division(conf, partial(call_numpy, of_others, left.type), left, right)


def signed(kernel: str, conf: Conf, value: Expression) -> Expression:
    """Arrow's `abs` or `negate`."""
    return _checked(conf, kernel, as_number(conf, value))


def to_whole(rounding: str, conf: Conf, value: Expression) -> Expression:
    """`floor` or `ceil`."""
    kind = DOUBLE if isinstance(value, Untyped) else value.type
    if pa.types.is_decimal(kind):
        whole = pa.decimal128(min(kind.precision - kind.scale + bool(kind.scale), MAX_DIGITS))
        return call_each(lambda one: decimals.rounded(one, 0, rounding), whole, value)
    if kind == LONG:
        return value
    function = np.floor if rounding == decimal.ROUND_FLOOR else np.ceil

    def longs(values: np.ndarray) -> np.ndarray:
        is_large = (values >= 2.0**63) | (values < -(2.0**63))
        if conf.version >= (4, 0) and is_large.any():
            conf.reject(f"{values[is_large.argmax()]} overflows bigint")
        return truncated(function(values), LONG)

    return call_numpy(longs, LONG, cast(conf, value, DOUBLE))


def round_to(
    rounding: str, conf: Conf, value: Expression, scale: Expression | None = None
) -> Expression:
    """`round` or `bround`. They round the digits that a double prints, so 2.675 is a tie."""
    value = as_number(conf, value)
    places = 0 if scale is None else value_of(cast(conf, scale, INT), "number of places")
    assert isinstance(places, int)
    if abs(places) > _MAX_PLACES:
        raise NeedsSpark(f"it rounds to more than {_MAX_PLACES} places")
    kind, rounded = value.type, partial(decimals.rounded, places=places, rounding=rounding)
    if pa.types.is_decimal(kind):
        whole, kept = max(kind.precision - kind.scale, -places) + 1, max(0, min(kind.scale, places))
        digits, strict = (min(whole + kept, MAX_DIGITS), kept), conf.with_ansi()
        return call_each(
            lambda one: decimals.fitted(strict, rounded(one), *digits),
            pa.decimal128(*digits),
            value,
        )
    if pa.types.is_floating(kind):
        return call_each(
            lambda one: float(rounded(Decimal(repr(one)))) if math.isfinite(one) else one,
            kind,
            value,
        )
    return call_each(lambda one: narrowed(conf, int(rounded(Decimal(one))), kind), kind, value)


def _is_date(value: Expression) -> bool:
    return not isinstance(value, Untyped) and value.type == DATE


def _checked(conf: Conf, name: str, *arguments: Expression) -> Expression:
    """One of Arrow's kernels. Integers that overflow wrap around, unless ANSI mode is on."""
    kind = arguments[0].type

    def kernel(*arrays: pa.Array) -> pa.Array:
        try:
            return pc.call_function(f"{name}_checked", arrays)
        except pa.ArrowInvalid:
            conf.reject(f"the result overflows {name_of(kind)}")
            return pc.call_function(name, arrays)

    return call(kernel, kind, *arguments)


def _of_decimals(
    conf: Conf, operator: str, function: Callable[..., Decimal], left: Expression, right: Expression
) -> Function:
    """The operator, with the result type that these arguments give it."""
    kind = decimals.result_type(conf, operator, *map(decimals.operand_type, (left, right)))
    digits = kind.precision, kind.scale
    return partial(call_each, lambda *pair: decimals.fitted(conf, function(*pair), *digits), kind)


def _remainders(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    # The processor traps on the least integer divided by -1.
    return np.fmod(top, bottom if top.dtype.kind == "f" else np.where(bottom == -1, 1, bottom))


def _division(conf: Conf, operator: Function, left: Expression, right: Expression) -> Expression:
    """An operator that never sees a zero divisor. As in Spark, the divisor is computed first."""
    if right.constant is not None and right.constant.as_py():
        return operator(left, right)
    inner = operator(column_at(0, left.type), column_at(1, right.type))
    zero = pa.scalar(0, right.type)

    def kernel(divisors: pa.Array, dividends: pa.Array) -> pa.Array:
        is_zero = pc.equal(divisors, zero)
        if is_zero.true_count and pc.and_(is_zero, dividends.is_valid()).true_count:
            conf.reject("it divides by zero")
        return inner.evaluate(Batch([dividends, null_where(is_zero, divisors)], len(divisors)))

    return call(kernel, inner.type, right, left)
