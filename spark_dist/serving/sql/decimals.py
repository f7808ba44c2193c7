"""Spark's rules for the precision and the scale of decimals."""

import decimal
from decimal import Decimal

import pyarrow as pa

from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.expressions import Expression
from spark_dist.utils.sql_conf import PRECISION_LOSS

MAX_DIGITS = 38
EXACT = decimal.Context(prec=800, rounding=decimal.ROUND_DOWN)
"""It cuts off, so that rounding its results again is as rounding once."""

_LEAST_SCALE = 6
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}


def type_for(kind: pa.DataType) -> pa.DataType:
    """The decimal that holds an integer or a decimal type."""
    return kind if pa.types.is_decimal(kind) else pa.decimal128(_INTEGER_DIGITS[kind.bit_width])


def operand_type(operand: Expression) -> pa.DataType:
    """That of an operator's argument, beside a decimal. A literal has only the digits it needs."""
    kind = operand.type
    if operand.is_literal and pa.types.is_integer(kind) and kind.bit_width > 8:
        assert operand.constant is not None
        return pa.decimal128(len(str(abs(operand.constant.as_py()))))
    return type_for(kind)


def wider(conf: Conf, one: pa.DataType, other: pa.DataType) -> pa.DataType:
    scale, whole = max(one.scale, other.scale), max(_whole(one), _whole(other))
    if conf.version >= (4, 0):  # which gives up places, and not whole digits
        scale = min(scale, MAX_DIGITS - whole)
    return pa.decimal128(min(whole + scale, MAX_DIGITS), scale)


def result_type(conf: Conf, operator: str, left: pa.DataType, right: pa.DataType) -> pa.DataType:
    scale = max(left.scale, right.scale)
    if operator in "+-":
        whole = max(_whole(left), _whole(right)) + 1
    elif operator == "*":
        whole, scale = _whole(left) + _whole(right) + 1, left.scale + right.scale
    elif operator == "/":
        whole = _whole(left) + right.scale
        scale = max(_LEAST_SCALE, left.scale + right.precision + 1)
    else:
        whole = min(_whole(left), _whole(right))
    if operator == "/" or whole + scale > MAX_DIGITS:
        conf.require_default(PRECISION_LOSS)
    if whole + scale <= MAX_DIGITS:
        return pa.decimal128(whole + scale, scale)
    return pa.decimal128(MAX_DIGITS, max(MAX_DIGITS - whole, min(scale, _LEAST_SCALE)))


def rounded(value: Decimal, places: int, rounding: str = decimal.ROUND_HALF_UP) -> Decimal:
    return EXACT.plus(value.quantize(Decimal((0, (1,), -places)), rounding, EXACT))


def fitted(conf: Conf, value: Decimal, precision: int, scale: int) -> Decimal | None:
    """The value as a decimal of this type holds it."""
    limit = 10 ** (precision - scale)
    if value.copy_abs() < limit and (result := rounded(value, scale)).copy_abs() < limit:
        return result
    conf.reject(f"{value:.40g} overflows decimal({precision},{scale})")
    return None


def _whole(kind: pa.DataType) -> int:
    return kind.precision - kind.scale
