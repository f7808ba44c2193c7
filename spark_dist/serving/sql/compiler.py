"""Turns sqlglot's tree into a typed `Expression`, and refuses whatever is not listed here."""

import decimal
import inspect
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import pyarrow as pa
from sqlglot import exp

from spark_dist.serving.column_types import spark_types
from spark_dist.serving.sql import text_values
from spark_dist.serving.sql.casts import cast
from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.decimals import MAX_DIGITS
from spark_dist.serving.sql.expressions import (
    BOOLEAN,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    NULL,
    STRING,
    TIMESTAMP,
    Expression,
    Function,
    constant,
)
from spark_dist.serving.sql.functions import arithmetic, dates, logic, mathematics, strings
from spark_dist.serving.sql.parsing import CALL_MARK, column_name, text_of
from spark_dist.stages import NeedsSpark
from spark_dist.utils.sql_conf import EXPONENTS, NEGATIVE_SCALES, TIMESTAMP_TYPE

_NUMBER = re.compile(r"(-?[\d.]+(e[+-]?\d+)?)([lsydf]|bd)?", re.ASCII)
_SUFFIXES = {"l": LONG, "s": pa.int16(), "y": pa.int8()}
_CAST_FUNCTIONS = "boolean tinyint smallint int bigint float double string date timestamp"
_TYPE_NAMES = {"text": "string", "timestamptz": "timestamp", "timestampntz": "timestamp_ntz"}
_TYPE_NAMES |= {"timestampltz": "timestamp_ltz"}


def _cast_named(name: str, conf: Conf, value: Expression) -> Expression:
    if name == "timestamp":
        conf.require_default(TIMESTAMP_TYPE)
    return cast(conf, value, spark_types.from_name(name))


def _try_divide(conf: Conf, left: Expression, right: Expression) -> Expression:
    return arithmetic.divide(Conf(conf.values, conf.version, is_trying=True), left, right)


def _round(rounding: str, conf: Conf, *arguments: Expression) -> Expression:
    if not 1 <= len(arguments) <= 2:
        raise NeedsSpark(f"it is not served with {len(arguments)} arguments")
    conf.require_default(NEGATIVE_SCALES)
    return arithmetic.round_to(rounding, conf, *arguments)


FUNCTIONS: dict[str, Function] = {
    **dates.FUNCTIONS,
    **logic.FUNCTIONS,
    **mathematics.FUNCTIONS,
    **strings.FUNCTIONS,
    **{name: partial(_cast_named, name) for name in _CAST_FUNCTIONS.split()},
    **dict.fromkeys(("ceil", "ceiling"), partial(arithmetic.to_whole, decimal.ROUND_CEILING)),
    "abs": partial(arithmetic.signed, "abs"),
    "bround": partial(_round, decimal.ROUND_HALF_EVEN),
    "floor": partial(arithmetic.to_whole, decimal.ROUND_FLOOR),
    "mod": partial(arithmetic.remainder, False),
    "pmod": partial(arithmetic.remainder, True),
    "round": partial(_round, decimal.ROUND_HALF_UP),
    "try_divide": _try_divide,
}
_ARITHMETIC: dict[type, Function] = {
    exp.Add: partial(arithmetic.arithmetic, "+"),
    exp.Sub: partial(arithmetic.arithmetic, "-"),
    exp.Mul: partial(arithmetic.arithmetic, "*"),
    exp.Div: arithmetic.divide,
    exp.IntDiv: arithmetic.integer_divide,
    exp.Mod: FUNCTIONS["mod"],
}
_COMPARISONS: dict[type, Function] = {
    exp.EQ: partial(logic.compare, "="),
    exp.NEQ: partial(logic.compare, "!="),
    exp.LT: partial(logic.compare, "<"),
    exp.LTE: partial(logic.compare, "<="),
    exp.GT: partial(logic.compare, ">"),
    exp.GTE: partial(logic.compare, ">="),
    exp.NullSafeEQ: logic.null_safe_equal,
    exp.NullSafeNEQ: lambda conf, *sides: logic.negate(conf, logic.null_safe_equal(conf, *sides)),
    exp.RegexpLike: strings.rlike,
}
_BINARY: dict[type, Function] = {
    **_ARITHMETIC,
    **_COMPARISONS,
    exp.And: partial(logic.connect, False),
    exp.Or: partial(logic.connect, True),
    exp.DPipe: strings.concat,
}
_PREDICATES = (*_COMPARISONS, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike)


class Compiler:
    """Compiles expressions. `column` gives the one that a name stands for."""

    def __init__(self, conf: Conf, column: Callable[[str], Expression]) -> None:
        self._conf, self._column = conf, column

    def compile(self, node: exp.Expr) -> Expression:
        conf = self._conf
        _refuse_unclear_order(node)
        if type(node) in _BINARY:
            return _BINARY[type(node)](conf, self.compile(node.this), self.compile(node.expression))
        match node:
            case exp.Column() if not node.is_star:
                return self._column(column_name(node))
            case exp.Paren():
                return self.compile(node.this)
            case exp.Null():
                return constant(None, NULL)
            case exp.Boolean():
                return constant(node.this, BOOLEAN)
            case exp.Literal():
                return constant(node.this, STRING) if node.is_string else self._number(node.this)
            case exp.Neg() if isinstance(node.this, exp.Literal) and not node.this.is_string:
                return self._number(f"-{node.this.this}")
            case exp.Neg():
                return arithmetic.signed("negate", conf, self.compile(node.this))
            case exp.Not():
                return logic.negate(conf, self.compile(node.this))
            case exp.Anonymous():
                return self._call(node)
            case exp.Cast():
                return self._cast(node)
            case exp.Case():
                return self._case(node)
        result = self._predicate(node)
        return logic.negate(conf, result) if node.args.get("negate") else result

    def _predicate(self, node: exp.Expr, escape: str = "\\") -> Expression:
        conf = self._conf
        match node:
            case exp.Is() if isinstance(node.expression, exp.Null):
                return logic.is_null(conf, self.compile(node.this))
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                return logic.null_safe_equal(conf, *map(self.compile, (node.this, node.expression)))
            case exp.In() if node.expressions:
                return logic.is_in(conf, *map(self.compile, (node.this, *node.expressions)))
            case exp.Between():
                value, low, high = (self.compile(node.args[x]) for x in ("this", "low", "high"))
                tests = (
                    logic.compare(">=", conf, value, low),
                    logic.compare("<=", conf, value, high),
                )
                return logic.connect(False, conf, *tests)
            case exp.Like() | exp.ILike():
                value, pattern = self.compile(node.this), self.compile(node.expression)
                if isinstance(node, exp.ILike):
                    value, pattern = strings.lower(conf, value), strings.lower(conf, pattern)
                return strings.like(conf, value, pattern, escape)
            case exp.Escape() if len(node.expression.name) == 1:
                result = self._predicate(node.this, node.expression.name)
                return logic.negate(conf, result) if node.this.args.get("negate") else result
        raise NeedsSpark(f"it has {_describe(node)}")

    def _call(self, node: exp.Anonymous) -> Expression:
        name = node.name.removeprefix(CALL_MARK)
        if name not in FUNCTIONS:
            raise NeedsSpark(
                f"it calls {name}, which is not one of the deterministic, row-wise functions that "
                "serving has"
            )
        arguments = [self._conf, *map(self.compile, node.expressions)]
        try:
            try:
                inspect.signature(FUNCTIONS[name]).bind(*arguments)
            except TypeError:
                raise NeedsSpark(f"it is not served with {len(arguments) - 1} arguments") from None
            return FUNCTIONS[name](*arguments)
        except NeedsSpark as why:
            raise NeedsSpark(f"in {text_of(node)}, {why}") from None

    def _cast(self, node: exp.Cast) -> Expression:
        name = node.to.this.name.lower()
        name = _TYPE_NAMES.get(name, name)
        if name == "decimal" and node.to.expressions:
            name += f"({','.join(one.name for one in node.to.expressions)})"
        try:
            kind = spark_types.from_name(name)
        except ValueError:
            kind = NULL
        if (
            not spark_types.is_scalar_type(kind)
            or node.args.get("format")
            or node.to.args.get("collate")
        ):
            raise NeedsSpark(f"it casts to {text_of(node.to)}")
        # The literal TIMESTAMP '...' is parsed as a cast too.
        if kind == TIMESTAMP and name == "timestamp":
            self._conf.require_default(TIMESTAMP_TYPE)
        conf = self._conf.with_ansi(is_trying=True) if node.args.get("safe") else self._conf
        result = cast(conf, self.compile(node.this), kind)
        if result.is_literal:  # a cast is no literal, even to the same type
            assert result.constant is not None
            return constant(result.constant.as_py(), kind)
        return result

    def _case(self, node: exp.Case) -> Expression:
        tests = [self.compile(one.this) for one in node.args["ifs"]]
        if node.this:
            subject = self.compile(node.this)
            tests = [logic.compare("=", self._conf, subject, one) for one in tests]
        values = [*(one.args["true"] for one in node.args["ifs"]), node.args.get("default")]
        return logic.case(self._conf, tests, [self.compile(one or exp.Null()) for one in values])

    def _number(self, text: str) -> Expression:
        if not (found := _NUMBER.fullmatch(text.lower())):
            raise NeedsSpark(f"it has the number {text:.40}")
        digits, exponent, suffix = found.groups()
        if suffix == "f":
            return constant(text_values.float_in(digits), FLOAT)
        if exponent and not suffix:
            self._conf.require_default(EXPONENTS)
        if suffix == "d" or (exponent and not suffix):
            return constant(float(digits), DOUBLE)
        value = Decimal(digits)
        if suffix != "bd" and "." not in digits:
            for kind in [_SUFFIXES[suffix]] if suffix else [INT, LONG]:
                if -(half := 1 << kind.bit_width - 1) <= value < half:
                    return constant(int(value), kind, is_literal=True)
        _, figures, power = value.as_tuple()
        assert isinstance(power, int)
        if (precision := max(len(figures) + max(power, 0), -power)) > MAX_DIGITS:
            raise NeedsSpark(f"it has the number {text:.40}")
        return constant(value, pa.decimal128(precision, max(-power, 0)))


def _refuse_unclear_order(node: exp.Expr) -> None:
    """Where sqlglot, or another release of Spark, may group operators otherwise."""
    clashing: tuple[type, ...] = ()
    if isinstance(node, _PREDICATES):
        clashing = (*_PREDICATES, exp.Not, exp.Escape)
    elif isinstance(node, exp.DPipe):
        clashing = (exp.Add, exp.Sub)
    elif type(node) in _ARITHMETIC:
        clashing = (exp.DPipe, exp.Not, *_PREDICATES)
    if isinstance(node.this, clashing) or isinstance(node.expression, clashing):
        raise NeedsSpark(f"{text_of(node)} needs parentheses")


def _describe(node: exp.Expr) -> str:
    if node.find(exp.Select):
        return "a subquery"
    return f"the {'window' if isinstance(node, exp.Window) else 'expression'} {text_of(node)}"
