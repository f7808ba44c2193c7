"""Spark's `CAST`, with ANSI mode on and off."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.column_types.casting import cast_to
from spark_dist.serving.column_types.spark_types import name_of
from spark_dist.serving.sql import decimals, text_values
from spark_dist.serving.sql.conf import Conf, RowError
from spark_dist.serving.sql.expressions import (
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    INT,
    LOCAL_TIMESTAMP,
    LONG,
    NULL,
    STRING,
    TIMESTAMP,
    Expression,
    Untyped,
    call,
    call_each,
    call_numpy,
    constant,
    null_where,
)
from spark_dist.stages import NeedsSpark
from spark_dist.utils import java_text
from spark_dist.utils.sql_conf import ANSI

MICROS = 1_000_000
TIMES = (DATE, LOCAL_TIMESTAMP, TIMESTAMP)
"""From the narrowest to the widest."""

_UTC = datetime.timezone.utc


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def cast(conf: Conf, value: Expression, kind: pa.DataType) -> Expression:
    if isinstance(value, Untyped):
        return value.read_as(kind)
    if (source := value.type) == kind:
        return value
    if source == NULL:
        return constant(None, kind)
    if source == STRING:
        return _from_string(conf, value, kind)
    if kind == STRING:
        return _to_string(conf, value)
    if source in TIMES and kind in TIMES:
        return _between_times(conf, value, kind)
    if source == TIMESTAMP and kind in (LONG, DOUBLE):
        micros = _arrow_cast(value, LONG)
        return call_numpy(lambda one: one // MICROS if kind == LONG else one / MICROS, kind, micros)
    if pa.types.is_integer(source) and kind == TIMESTAMP:
        epoch = datetime.datetime.fromtimestamp(0, _UTC)
        return call_each(lambda one: epoch + datetime.timedelta(seconds=one), kind, value)
    if (source == BOOLEAN or is_number(source)) and (kind == BOOLEAN or is_number(kind)):
        return _between_numbers(conf, value, kind)
    raise NeedsSpark(f"it casts {name_of(source)} to {name_of(kind)}")


def narrowed(conf: Conf, number: int, kind: pa.DataType) -> int | None:
    """The integer in a type that may be too small, where it wraps around unless ANSI mode is on."""
    half = 1 << kind.bit_width - 1
    if -half <= number < half:
        return number
    conf.reject(f"{number} overflows {name_of(kind)}")
    return None if conf.is_trying else (number + half) % (2 * half) - half


def truncated(values: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """Java's cast of doubles to int or long, which stops at the type's limits. NaN is 0."""
    dtype, half = kind.to_pandas_dtype(), 2.0 ** (kind.bit_width - 1)
    is_high = values >= half
    result = np.where(is_high | np.isnan(values), 0, np.maximum(values, -half)).astype(dtype)
    result[is_high] = np.iinfo(dtype).max
    return result


def _arrow_cast(value: Expression, kind: pa.DataType) -> Expression:
    options = pc.CastOptions.unsafe(kind)
    return call(lambda one: pc.call_function("cast", [one], options), kind, value)


def _between_numbers(conf: Conf, value: Expression, kind: pa.DataType) -> Expression:
    source = value.type
    if pa.types.is_decimal(kind):
        digits = kind.precision, kind.scale

        def to_decimal(one: Decimal | float) -> Decimal | None:
            exact = Decimal(repr(one) if isinstance(one, float) else one)
            return decimals.fitted(conf, exact, *digits) if exact.is_finite() else None

        return call_each(to_decimal, kind, value)
    if pa.types.is_decimal(source):
        if pa.types.is_integer(kind):
            return call_each(lambda one: narrowed(conf, int(one), kind), kind, value)
        if kind == FLOAT:
            return call_each(lambda one: text_values.float_in(str(one)), kind, value)
        return call_each(bool if kind == BOOLEAN else float, kind, value)
    is_widening = pa.types.is_integer(source) and source.bit_width < kind.bit_width
    if source == BOOLEAN or is_widening or not pa.types.is_integer(kind):
        return _arrow_cast(value, kind)
    return call(partial(_to_integers, conf, kind), kind, value)


def _to_integers(conf: Conf, kind: pa.DataType, array: pa.Array) -> pa.Array:
    values = (array.fill_null(0) if array.null_count else array).to_numpy()
    half = 1 << kind.bit_width - 1
    if pa.types.is_floating(array.type):
        values = np.trunc(values.astype(float))
        # The largest long rounds to 2**63, which Spark therefore lets through.
        fits = (values >= -float(half)) & (values <= float(half - 1))
        whole = truncated(values, LONG if kind == LONG else INT)
    else:
        fits, whole = (values >= -half) & (values < half), values
    result = pa.array(whole.astype(kind.to_pandas_dtype()))
    if not fits.all():
        conf.reject(f"{array[int(fits.argmin())]} overflows {name_of(kind)}")
        result = null_where(pa.array(~fits), result) if conf.is_trying else result
    return null_where(array.is_null(), result) if array.null_count else result


def _between_times(conf: Conf, value: Expression, kind: pa.DataType) -> Expression:
    if TIMESTAMP not in (value.type, kind):
        if kind == LOCAL_TIMESTAMP:
            return _arrow_cast(value, kind)
        return _arrow_cast(call(partial(pc.floor_temporal, unit="day"), value.type, value), kind)
    if kind == TIMESTAMP:
        return call(partial(_shifted, conf), kind, cast(conf, value, LOCAL_TIMESTAMP))
    return cast(conf, call(partial(_shifted, conf), LOCAL_TIMESTAMP, value), kind)


def _shifted(conf: Conf, times: pa.Array) -> pa.Array:
    """Instants as the session's clocks show them, or the reverse.

    Arrow's own zones know no summer time after 2037, and skip a missing hour otherwise than Java.
    """
    is_instant = times.type == TIMESTAMP
    kind = LOCAL_TIMESTAMP if is_instant else TIMESTAMP
    if times.null_count == len(times):
        return pa.nulls(len(times), kind)
    zone = conf.zone()
    micros = times.view(LONG)
    seconds, places = np.unique(
        micros.fill_null(0).to_numpy() // MICROS * (zone.utcoffset(None) is None),
        return_inverse=True,
    )
    epoch = datetime.datetime.fromtimestamp(0, _UTC).replace(tzinfo=_UTC if is_instant else zone)
    try:
        moments = (epoch + datetime.timedelta(seconds=one) for one in seconds.tolist())
        offsets = [(one.astimezone(zone) if is_instant else one).utcoffset() for one in moments]
    except OverflowError:
        raise RowError("a date is outside the years 1 to 9999") from None
    shift = pa.array(offsets, pa.duration("us")).view(LONG).take(places)
    return (pc.add if is_instant else pc.subtract)(micros, shift).view(kind)


def _from_string(conf: Conf, value: Expression, kind: pa.DataType) -> Expression:
    read = _reader(conf, kind)

    def parse(text: str) -> object:
        if (found := read(text)) is None:
            conf.reject(f"{text!r:.60} is not a valid {name_of(kind)}")
        return found

    return call_each(parse, kind, value)


def _reader(conf: Conf, kind: pa.DataType) -> Callable[[str], object]:
    def integer(text: str) -> int | None:
        found, half = text_values.integer_in(text, conf.is_legacy), 1 << kind.bit_width - 1
        return found if found is not None and -half <= found < half else None

    def decimal(text: str) -> Decimal | None:
        found = text_values.decimal_in(text)
        return None if found is None else decimals.fitted(conf, found, kind.precision, kind.scale)

    def timestamp(text: str) -> datetime.datetime | None:
        if (found := text_values.timestamp_in(text)) is None:
            return None
        if kind == LOCAL_TIMESTAMP:
            return found.replace(tzinfo=None)
        return found.replace(tzinfo=found.tzinfo or conf.zone()).astimezone(_UTC)

    if pa.types.is_timestamp(kind):
        return timestamp
    return {
        BOOLEAN: text_values.boolean_in,
        DATE: text_values.date_in,
        DOUBLE: text_values.double_in,
        FLOAT: text_values.float_in,
    }.get(kind, decimal if pa.types.is_decimal(kind) else integer)


def _to_string(conf: Conf, value: Expression) -> Expression:
    source = value.type
    if source == BOOLEAN or pa.types.is_integer(source):
        return _arrow_cast(value, STRING)
    if pa.types.is_floating(source):
        return call_each(partial(_floating_text, source == FLOAT), STRING, value)
    if pa.types.is_decimal(source):
        return call_each(partial(_decimal_text, conf), STRING, value)
    local = cast(conf, value, LOCAL_TIMESTAMP) if source == TIMESTAMP else value
    return call_each(cast_to(STRING), STRING, local)


def _floating_text(is_float: bool, value: float) -> str:
    if java_text.depends_on_release(value, is_float):
        raise RowError(f"the text of {value} depends on the release of Java. Cast it to a decimal.")
    return java_text.of_float(value) if is_float else java_text.of_double(value)


def _decimal_text(conf: Conf, value: Decimal) -> str:
    plain, scientific = f"{value:f}", str(value)
    if plain != scientific and ANSI not in conf.values:
        raise conf.unclear(f"{plain} may also be written as {scientific}")
    return scientific if conf.is_legacy else plain
