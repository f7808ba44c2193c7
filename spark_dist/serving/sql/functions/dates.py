"""The functions of dates and timestamps. A timestamp is read in the session's time zone."""

import calendar
import datetime
import math
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.sql.casts import cast
from spark_dist.serving.sql.conf import Conf
from spark_dist.serving.sql.expressions import (
    DATE,
    DOUBLE,
    INT,
    LOCAL_TIMESTAMP,
    LONG,
    STRING,
    TIMESTAMP,
    Expression,
    Function,
    Kernel,
    Untyped,
    call,
    call_each,
    constant,
    value_of,
)
from spark_dist.serving.sql.functions import date_patterns
from spark_dist.serving.sql.functions.arithmetic import add_days
from spark_dist.serving.sql.text_values import moment_of
from spark_dist.stages import NeedsSpark
from spark_dist.utils.sql_conf import TIME_PARSER, TIMESTAMP_TYPE

_DAY_SECONDS = 86_400
_USUAL_PATTERN = constant("yyyy-MM-dd HH:mm:ss", STRING)
_DAY_UNITS = {
    **dict.fromkeys(("year", "yyyy", "yy"), "year"),
    **dict.fromkeys(("month", "mon", "mm"), "month"),
    "quarter": "quarter",
    "week": "week",
}


def _clock(conf: Conf, value: Expression) -> Expression:
    """The date and time that the session's clocks show."""
    if isinstance(value, Untyped) or value.type == LOCAL_TIMESTAMP:
        return cast(conf, value, LOCAL_TIMESTAMP)
    return cast(conf, cast(conf, value, TIMESTAMP), LOCAL_TIMESTAMP)


def _of_day(kernel: Kernel) -> Function:
    return lambda conf, value: call(lambda x: kernel(x).cast(INT), INT, cast(conf, value, DATE))


def _of_time(kernel: Kernel) -> Function:
    return lambda conf, value: call(lambda x: kernel(x).cast(INT), INT, _clock(conf, value))


_PARTS: dict[str, Function] = {
    "year": _of_day(pc.year),
    "quarter": _of_day(pc.quarter),
    "month": _of_day(pc.month),
    "day": _of_day(pc.day),
    "dayofweek": _of_day(partial(pc.day_of_week, count_from_zero=False, week_start=7)),
    "hour": _of_time(pc.hour),
    "minute": _of_time(pc.minute),
}
_day_of_year, _week = _of_day(pc.day_of_year), _of_day(pc.iso_week)
_EXTRACTED = _PARTS | {"dow": _PARTS["dayofweek"], "doy": _day_of_year, "week": _week}


def _extract(conf: Conf, field: Expression, value: Expression) -> Expression:
    if (name := _text(field, "field").lower()) not in _EXTRACTED:
        raise NeedsSpark(f"it extracts the field {name!r}")
    return _EXTRACTED[name](conf, value)


def _text(value: Expression, what: str) -> str:
    return str(value_of(value, what))


def _datediff(conf: Conf, end: Expression, start: Expression) -> Expression:
    days = cast(conf, end, DATE), cast(conf, start, DATE)
    return call(lambda one, other: pc.subtract(one.view(INT), other.view(INT)), INT, *days)


def _month_end(day: datetime.date) -> datetime.date:
    return day.replace(day=calendar.monthrange(day.year, day.month)[1])


def _add_months(conf: Conf, day: Expression, months: Expression) -> Expression:
    def shifted(start: datetime.date, count: int) -> datetime.date:
        year, month = divmod(start.year * 12 + start.month - 1 + count, 12)
        first = moment_of(year, month + 1, 1)
        assert first is not None
        last = _month_end(first.date())
        return last.replace(day=min(start.day, last.day))

    return call_each(shifted, DATE, cast(conf, day, DATE), cast(conf, months, INT))


def _months_between(conf: Conf, end: Expression, start: Expression) -> Expression:
    """Whole between equal days of the month, or last ones. Otherwise a month has 31 days."""

    def split(moment: datetime.datetime) -> tuple[datetime.date, int]:
        day = moment.astimezone(conf.zone()).date()
        midnight = datetime.datetime.combine(day, datetime.time(), conf.zone())
        return day, (moment - midnight.astimezone(moment.tzinfo)) // datetime.timedelta(seconds=1)

    def months(*moments: datetime.datetime) -> float:
        (one, seconds), (other, other_seconds) = map(split, moments)
        whole = (one.year - other.year) * 12 + one.month - other.month
        if one.day == other.day or (one == _month_end(one) and other == _month_end(other)):
            return float(whole)
        rest = (one.day - other.day) * _DAY_SECONDS + seconds - other_seconds
        return math.floor((whole + rest / (31 * _DAY_SECONDS)) * 1e8 + 0.5) / 1e8

    return call_each(months, DOUBLE, cast(conf, end, TIMESTAMP), cast(conf, start, TIMESTAMP))


def _make_date(conf: Conf, year: Expression, month: Expression, day: Expression) -> Expression:
    def made(*parts: int) -> datetime.date | None:
        if moment := moment_of(*parts):
            return moment.date()
        conf.reject(f"{'-'.join(map(str, parts))} is not a date")
        return None

    return call_each(made, DATE, *(cast(conf, one, INT) for one in (year, month, day)))


def _trunc(conf: Conf, day: Expression, unit: Expression) -> Expression:
    if (name := _text(unit, "unit").lower()) not in _DAY_UNITS:
        raise NeedsSpark(f"it truncates to the unit {name!r}")
    return call(partial(pc.floor_temporal, unit=_DAY_UNITS[name]), DATE, cast(conf, day, DATE))


def _date_trunc(conf: Conf, unit: Expression, value: Expression) -> Expression:
    name, instant = _text(unit, "unit").lower(), cast(conf, value, TIMESTAMP)
    if name not in ("hour", "minute"):
        day = cast(conf, instant, DATE) if name in ("day", "dd") else _trunc(conf, instant, unit)
        return cast(conf, day, TIMESTAMP)

    def floored(moment: datetime.datetime) -> datetime.datetime:
        local = moment.astimezone(conf.zone()).replace(second=0, microsecond=0)
        return (local.replace(minute=0) if name == "hour" else local).astimezone(moment.tzinfo)

    return call_each(floored, TIMESTAMP, instant)


def _date_format(conf: Conf, value: Expression, pattern: Expression) -> Expression:
    conf.require_default(TIME_PARSER)
    if not isinstance(value, Untyped):
        value = cast(conf, value, TIMESTAMP)
    return call_each(date_patterns.writer(_text(pattern, "pattern")), STRING, _clock(conf, value))


def _parsed(conf: Conf, value: Expression, pattern: str) -> Expression:
    """The local time that text spells in this pattern."""
    conf.require_default(TIME_PARSER)
    read = date_patterns.reader(pattern)

    def parse(text: str) -> datetime.datetime | None:
        if (moment := read(text)) is None:
            conf.reject(f"{text!r:.60} does not match the pattern {pattern!r}")
        return moment

    return call_each(parse, LOCAL_TIMESTAMP, cast(conf, value, STRING))


def _convert(
    kind: pa.DataType, conf: Conf, value: Expression, pattern: Expression | None = None
) -> Expression:
    """`to_date` or `to_timestamp`. A pattern matters only for what is not yet a date or a time."""
    if kind == TIMESTAMP:
        conf.require_default(TIMESTAMP_TYPE)
    if pattern is not None and (isinstance(value, Untyped) or not pa.types.is_temporal(value.type)):
        value = _parsed(conf, value, _text(pattern, "pattern"))
    return cast(conf, value, kind)


def _unix_timestamp(
    conf: Conf, value: Expression, pattern: Expression = _USUAL_PATTERN
) -> Expression:
    if not pa.types.is_temporal(value.type):
        value = _parsed(conf, value, _text(pattern, "pattern"))
    instants = cast(conf, value, TIMESTAMP)
    # Unlike a cast, it rounds towards zero.
    return call(lambda one: pc.divide(one.view(LONG), 1_000_000), LONG, instants)


def _from_unixtime(
    conf: Conf, value: Expression, pattern: Expression = _USUAL_PATTERN
) -> Expression:
    return _date_format(conf, cast(conf, cast(conf, value, LONG), TIMESTAMP), pattern)


FUNCTIONS: dict[str, Function] = {
    **_PARTS,
    **dict.fromkeys(("datediff", "date_diff"), _datediff),
    **dict.fromkeys(("date_part", "datepart", "extract"), _extract),
    "add_months": _add_months,
    "date_add": partial(add_days, 1),
    "date_format": _date_format,
    "date_sub": partial(add_days, -1),
    "date_trunc": _date_trunc,
    "dayofmonth": _PARTS["day"],
    "dayofyear": _day_of_year,
    "from_unixtime": _from_unixtime,
    "last_day": lambda conf, day: call_each(_month_end, DATE, cast(conf, day, DATE)),
    "make_date": _make_date,
    "months_between": _months_between,
    "second": _of_time(pc.second),
    "to_date": partial(_convert, DATE),
    "to_timestamp": partial(_convert, TIMESTAMP),
    "trunc": _trunc,
    "unix_timestamp": _unix_timestamp,
    "weekday": _of_day(pc.day_of_week),
    "weekofyear": _week,
}
