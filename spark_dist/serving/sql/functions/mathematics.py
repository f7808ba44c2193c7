"""The mathematical functions, which take and give doubles."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.sql.casts import cast
from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.expressions import (
    DOUBLE,
    Expression,
    Function,
    Kernel,
    call,
    call_numpy,
    constant,
    null_where,
)


def _arrow(kernel: Kernel) -> Function:
    return lambda conf, value: call(kernel, DOUBLE, cast(conf, value, DOUBLE))


def _numpy(function: Callable[[np.ndarray], np.ndarray]) -> Function:
    return lambda conf, value: call_numpy(function, DOUBLE, cast(conf, value, DOUBLE))


def _of_two(kernel: Kernel) -> Function:
    return lambda conf, a, b: call(kernel, DOUBLE, cast(conf, a, DOUBLE), cast(conf, b, DOUBLE))


def _logarithm(kernel: Kernel, bound: float = 0.0) -> Function:
    """It is null from its bound downwards, even in ANSI mode."""
    limit = pa.scalar(bound)
    return _arrow(lambda values: null_where(pc.less_equal(values, limit), kernel(values)))


_ln = _logarithm(pc.ln)


def _log(conf: Conf, first: Expression, value: Expression | None = None) -> Expression:
    if value is None:
        return _ln(conf, first)
    return call_numpy(lambda base, one: one / base, DOUBLE, _ln(conf, first), _ln(conf, value))


def _power(bases: pa.Array, exponents: pa.Array) -> pa.Array:
    """C makes 1 of 1 to any power, where Java has NaN for a power that is not finite."""
    result, is_odd = pc.power(bases, exponents), pc.invert(pc.is_finite(exponents))
    if not is_odd.true_count:
        return result
    return pc.if_else(pc.and_(is_odd, pc.equal(pc.abs(bases), 1.0)), math.nan, result)


FUNCTIONS: dict[str, Function] = {
    **{name: _arrow(getattr(pc, name)) for name in ("exp", "sqrt", "sin", "cos", "tan")},
    **{name: _arrow(getattr(pc, name)) for name in ("asin", "acos", "atan")},
    **{name: _numpy(getattr(np, name)) for name in ("cbrt", "expm1", "rint", "degrees")},
    **{name: _numpy(getattr(np, name)) for name in ("radians", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("sign", "signum"), _numpy(lambda one: np.where(one == 0, one, np.sign(one)))),
    **dict.fromkeys(("pow", "power"), _of_two(_power)),
    # Adding zero turns -0.0 into 0.0, as Spark does.
    "atan2": _of_two(lambda y, x: pc.atan2(pc.add(y, 0.0), pc.add(x, 0.0))),
    "hypot": lambda conf, a, b: call_numpy(
        np.hypot, DOUBLE, cast(conf, a, DOUBLE), cast(conf, b, DOUBLE)
    ),
    "ln": _ln,
    "log": _log,
    "log10": _logarithm(pc.log10),
    "log1p": _logarithm(pc.log1p, -1.0),
    "log2": lambda conf, value: _log(conf, constant(2.0, DOUBLE), value),
    "e": lambda conf: constant(math.e, DOUBLE),
    "pi": lambda conf: constant(math.pi, DOUBLE),
}
