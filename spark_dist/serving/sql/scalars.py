"""Reads a column of the user's rows as exactly the type that a statement takes it to have."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa

from spark_dist.engines.tables import Numbers
from spark_dist.serving import conversion
from spark_dist.serving.column_types.spark_types import is_string_type, name_of
from spark_dist.serving.labels import Labels
from spark_dist.serving.sql import text_values
from spark_dist.serving.sql.conf import RowError
from spark_dist.serving.sql.expressions import BOOLEAN, DATE, LOCAL_TIMESTAMP, STRING, TIMESTAMP
from spark_dist.stages import Field, InvalidValue
from spark_dist.stages.columns import Scalars
from spark_dist.stages.edges import DECLARE_IT

_EXACT_IN_A_DOUBLE = (BOOLEAN, pa.int8(), pa.int16(), pa.int32(), pa.float32(), pa.float64())


def read(values: list | pa.Array, kind: pa.DataType | None) -> Scalars:
    """Without a type, they keep the one that they show. So does a timestamp without a zone."""
    if kind is None:
        return Scalars(_as_shown(values))
    if isinstance(values, pa.Array) and values.type == kind:
        return Scalars(values)
    if pa.types.is_temporal(kind):
        return Scalars(_times(values, kind))
    convert = conversion.from_python if isinstance(values, list) else conversion.from_arrow
    column = convert(
        values, Field("", "number" if kind in _EXACT_IN_A_DOUBLE else "label", type=kind)
    )
    if isinstance(column, Numbers):
        return Scalars(_numbers(column, kind))
    assert isinstance(column, Labels)
    for value in column.values if kind != STRING else ():
        if not _holds(kind, value):
            raise _other_type(value, kind)
    distinct = pa.array([*column.values, None], kind)
    return Scalars(distinct.take(column.codes % len(distinct)))


def _numbers(column: Numbers, kind: pa.DataType) -> pa.Array:
    values = column.values.astype(kind.to_pandas_dtype())
    if (
        not pa.types.is_floating(kind)
        and (others := (values != column.values) > column.is_null).any()
    ):
        raise _other_type(column.values[others.argmax()], kind)
    return pa.array(values, kind, mask=column.is_null if column.is_null.any() else None)


def _holds(kind: pa.DataType, value: object) -> bool:
    if isinstance(value, Decimal) and pa.types.is_decimal(kind):
        return value.copy_abs() < 10 ** (kind.precision - kind.scale)
    return type(value) is int and -(2**63) <= value < 2**63


def _other_type(value: object, kind: pa.DataType) -> InvalidValue:
    return InvalidValue(
        f"holds {value!s:.60}, which is no {name_of(kind)}, and SQL computes otherwise with "
        "another type. Declare that in column_types (--type for spark-dist predict)."
    )


def _as_shown(values: list | pa.Array) -> pa.Array:
    if isinstance(values, list):
        if any(isinstance(one, datetime.date | np.datetime64) for one in values):
            is_timed = any(isinstance(one, datetime.datetime | np.datetime64) for one in values)
            return _times(values, TIMESTAMP if is_timed else DATE)
        try:
            values = pa.array(values)
        except (pa.ArrowException, TypeError):
            raise InvalidValue(f"holds values of several types. {DECLARE_IT}") from None
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count == len(values):
        return pa.nulls(len(values))
    if pa.types.is_timestamp(values.type):
        return values.cast(TIMESTAMP if values.type.tz else LOCAL_TIMESTAMP, safe=False)
    if pa.types.is_date(values.type):
        return values.cast(DATE)
    return values.cast(STRING) if is_string_type(values.type) else values


def _times(values: list | pa.Array, kind: pa.DataType) -> pa.Array:
    if isinstance(values, pa.Array):
        values = _as_shown(values)
        if values.type == kind or (values.type, kind) == (LOCAL_TIMESTAMP, TIMESTAMP):
            return values
        if values.type == STRING:
            encoded = values.dictionary_encode()
            return _times(encoded.dictionary.to_pylist(), kind).take(encoded.indices)
        values = values.to_pylist()
    moments = [_moment(one, kind) for one in values]
    zoned = {one.tzinfo is not None for one in moments if one is not None}
    if len(zoned) > 1:
        raise InvalidValue("holds times both with and without a time zone")
    if kind == DATE:
        return pa.array([one and one.date() for one in moments], DATE)
    return pa.array(moments, TIMESTAMP if True in zoned else LOCAL_TIMESTAMP)


def _moment(value: object, kind: pa.DataType) -> datetime.datetime | None:
    moment = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value
    if moment is None or moment != moment:  # NaN and NaT
        return None
    if isinstance(moment, str):
        try:
            moment = text_values.timestamp_in(moment)
        except RowError:
            moment = None
    elif type(moment) is datetime.date:
        moment = datetime.datetime.combine(moment, datetime.time())
    if not isinstance(moment, datetime.datetime):
        raise InvalidValue(f"holds {value!r:.60}, which is no {name_of(kind)} in the ISO form")
    is_day = moment.time() == datetime.time()
    if (moment.tzinfo and kind != TIMESTAMP) or (kind == DATE and not is_day):
        raise _other_type(value, kind)
    return moment
