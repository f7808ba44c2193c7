"""Comparisons, three-valued logic, and the expressions that choose among values.

As in Spark, a branch is computed only for the rows that take it, so it raises no error for others.
"""

import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.sql.casts import cast
from spark_dist.serving.sql.coercion import compared, unified
from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.expressions import (
    BOOLEAN,
    DOUBLE,
    FLOAT,
    NULL,
    Batch,
    Expression,
    Function,
    Kernel,
    Untyped,
    call,
    call_with_nulls,
    constant,
    null_where,
)

_FALSE, _TRUE = pa.scalar(False), pa.scalar(True)


def _equal(left: pa.Array, right: pa.Array) -> pa.Array:
    """NaN equals itself."""
    result = pc.equal(left, right)
    if pa.types.is_floating(left.type) and (is_nan := pc.is_nan(right)).true_count:
        return pc.or_(result, pc.and_(pc.is_nan(left), is_nan))
    return result


def _less(left: pa.Array, right: pa.Array) -> pa.Array:
    """NaN is greater than every other number."""
    result = pc.less(left, right)
    if pa.types.is_floating(left.type) and (is_nan := pc.is_nan(right)).true_count:
        return pc.or_(result, pc.and_not(is_nan, pc.is_nan(left)))
    return result


_COMPARISONS: dict[str, Kernel] = {
    "=": _equal,
    "!=": lambda left, right: pc.invert(_equal(left, right)),
    "<": _less,
    ">": lambda left, right: _less(right, left),
    "<=": lambda left, right: pc.invert(_less(right, left)),
    ">=": lambda left, right: pc.invert(_less(left, right)),
}


def compare(operator: str, conf: Conf, left: Expression, right: Expression) -> Expression:
    return call(_COMPARISONS[operator], BOOLEAN, *_comparable(conf, compared(conf, left, right)))


def null_safe_equal(conf: Conf, left: Expression, right: Expression) -> Expression:
    def kernel(one: pa.Array, other: pa.Array) -> pa.Array:
        return pc.coalesce(_equal(one, other), pc.and_(one.is_null(), other.is_null()))

    return call_with_nulls(kernel, BOOLEAN, *_comparable(conf, compared(conf, left, right)))


def is_in(conf: Conf, value: Expression, *members: Expression) -> Expression:
    if isinstance(value, Untyped):
        return functools.reduce(
            functools.partial(connect, True, conf), (compare("=", conf, value, m) for m in members)
        )
    value, *others = _comparable(conf, unified(conf, [value, *members]))
    known = [one.constant.as_py() for one in others if one.constant is not None]
    if len(known) < len(others) or None in known or pa.types.is_floating(value.type):

        def evaluate(batch: Batch) -> pa.Array:
            values = value.evaluate(batch)
            is_open = values.is_valid()
            result = pc.if_else(is_open, _FALSE, pa.scalar(None, BOOLEAN))
            for one in others:
                is_open = pc.and_not(is_open, pc.coalesce(result, _FALSE))
                result = pc.or_kleene(result, _equal(values, one.where(batch, is_open)))
            return result

        return Expression(BOOLEAN, evaluate)
    wanted = pa.array(known, value.type)
    return call(lambda one: null_where(one.is_null(), pc.is_in(one, wanted)), BOOLEAN, value)


def connect(deciding: bool, conf: Conf, left: Expression, right: Expression) -> Expression:
    """`OR`, which a true side decides, or `AND`, which a false one does."""
    left, right = cast(conf, left, BOOLEAN), cast(conf, right, BOOLEAN)

    def evaluate(batch: Batch) -> pa.Array:
        first = left.evaluate(batch)
        is_open = pc.coalesce(pc.invert(first) if deciding else first, _TRUE)
        return (pc.or_kleene if deciding else pc.and_kleene)(first, right.where(batch, is_open))

    return Expression(BOOLEAN, evaluate)


def negate(conf: Conf, value: Expression) -> Expression:
    return call(pc.invert, BOOLEAN, cast(conf, value, BOOLEAN))


def is_null(conf: Conf, value: Expression) -> Expression:
    shown = value.read_as(None) if isinstance(value, Untyped) else value
    return call_with_nulls(pc.is_null, BOOLEAN, shown)


def is_nan(conf: Conf, value: Expression) -> Expression:
    doubles = cast(conf, value, DOUBLE)
    return call_with_nulls(lambda one: pc.coalesce(pc.is_nan(one), _FALSE), BOOLEAN, doubles)


def case(conf: Conf, conditions: Sequence[Expression], values: Sequence[Expression]) -> Expression:
    """There is one value more than there are conditions, for the rows that meet none."""
    *branches, otherwise = unified(conf, values)
    tests = [cast(conf, one, BOOLEAN) for one in conditions]

    def evaluate(batch: Batch) -> pa.Array:
        is_open, taken = pa.repeat(_TRUE, batch.size), []
        for test, branch in zip(tests, branches, strict=True):
            holds = pc.and_(is_open, pc.coalesce(test.where(batch, is_open), _FALSE))
            if holds.true_count == batch.size:
                return branch.evaluate(batch)
            if holds.true_count:
                taken.append((holds, branch.where(batch, holds)))
                is_open = pc.and_not(is_open, holds)
        result = otherwise.where(batch, is_open)
        for holds, chosen in taken:
            result = pc.if_else(holds, chosen, result)
        return result

    return Expression(otherwise.type, evaluate)


def _coalesce(conf: Conf, first: Expression, *others: Expression) -> Expression:
    first, *rest = unified(conf, [first, *others])

    def evaluate(batch: Batch) -> pa.Array:
        result = first.evaluate(batch)
        for one in rest:
            if result.null_count:
                result = pc.coalesce(result, one.where(batch, result.is_null()))
        return result

    return Expression(first.type, evaluate)


def _nanvl(conf: Conf, value: Expression, other: Expression) -> Expression:
    is_float = (
        not isinstance(value, Untyped) and value.type == FLOAT and other.type in (FLOAT, NULL)
    )
    value, other = (cast(conf, one, FLOAT if is_float else DOUBLE) for one in (value, other))
    return case(conf, [is_nan(conf, value)], [other, value])


def _extreme(operator: str, conf: Conf, first: Expression, *others: Expression) -> Expression:
    """`greatest` or `least`, which skip nulls."""

    def better(best: pa.Array, one: pa.Array) -> pa.Array:
        return pc.if_else(pc.coalesce(_COMPARISONS[operator](one, best), best.is_null()), one, best)

    values = unified(conf, [first, *others])
    if values[0].type == NULL:
        return values[0]
    return call_with_nulls(lambda *each: functools.reduce(better, each), values[0].type, *values)


def _comparable(conf: Conf, values: Sequence[Expression]) -> list[Expression]:
    """Arrow compares no untyped nulls."""
    return [cast(conf, one, BOOLEAN) if one.type == NULL else one for one in values]


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("coalesce", "nvl", "ifnull"), _coalesce),
    "greatest": functools.partial(_extreme, ">"),
    "least": functools.partial(_extreme, "<"),
    "if": lambda conf, test, one, other: case(conf, [test], [one, other]),
    "isnan": is_nan,
    "isnull": is_null,
    "isnotnull": lambda conf, value: negate(conf, is_null(conf, value)),
    "nanvl": _nanvl,
    "nullif": lambda conf, one, other: case(
        conf, [compare("=", conf, one, other)], [constant(None, NULL), one]
    ),
    "nvl2": lambda conf, test, one, other: case(conf, [is_null(conf, test)], [other, one]),
}
