"""Reads text as Spark's casts do. Each reader gives None for text that Spark finds invalid."""

import datetime
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np

from spark_dist.serving.sql.conf import RowError, zone_named

_JAVA_BLANKS = "".join(map(chr, range(33)))
_BLANKS = _JAVA_BLANKS + "\x7f"
_NUMERAL = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_INTEGER = re.compile(r"([+-]?)0*(\d{0,19})(\.\d*)?", re.ASCII)
_FLOATING = re.compile(rf"({_NUMERAL})[dDfF]?|([+-]NaN|(?i:nan|[+-]?inf(?:inity)?))", re.ASCII)
_DECIMAL = re.compile(_NUMERAL)
_BOOLEANS = dict.fromkeys(("t", "true", "y", "yes", "1"), True)
_BOOLEANS |= dict.fromkeys(("f", "false", "n", "no", "0"), False)
_DAY = r"([+-]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)"
_DATE = re.compile(rf"{_DAY}(?:[ T].*)?)?)?", re.ASCII | re.DOTALL)
_TIME = r"(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))? *(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?)?"
_TIMESTAMP = re.compile(rf"{_DAY}(?:[ T]{_TIME})?)?)?", re.ASCII)
# Spark also reads a time of today, and many spellings of zones.
_OTHER_TIMESTAMP = re.compile(r"[+-]?\d{4,}-\d+-\d+[ T]\d|T\d|\d+:\d", re.ASCII)
_SPECIAL_DAYS = ("epoch", "now", "today", "tomorrow", "yesterday")


def integer_in(text: str, cuts_places: bool) -> int | None:
    text = text.strip(_BLANKS)
    found = _INTEGER.fullmatch(text)
    if not found or text in ("", "+", "-") or (found[3] and not cuts_places):
        return None
    return int(found[1] + (found[2] or "0"))


def double_in(text: str) -> float | None:
    text = text.strip(_JAVA_BLANKS)
    if found := _FLOATING.fullmatch(text):
        return float(found[1] or found[2])
    if re.match(r"[+-]?0[xX].*[pP]", text):
        raise _unsupported(text, "hexadecimal number")
    return None


def float_in(text: str) -> float | None:
    if (double := double_in(text)) is None:
        return None
    near = np.float32(double)
    other = np.nextafter(near, np.float32(np.inf if double > float(near) else -np.inf))
    if np.isfinite(near) and (float(near) + float(other)) / 2 == double:
        # Rounding to a double has made a tie, which the text's further digits may break.
        excess = Fraction(Decimal(text.strip(_JAVA_BLANKS).rstrip("dDfF"))) - Fraction(double)
        if excess:
            return float(max(near, other) if excess > 0 else min(near, other))
    return float(near)


def decimal_in(text: str) -> Decimal | None:
    text = text.strip(_JAVA_BLANKS)
    if not _DECIMAL.fullmatch(text):
        return None
    if re.search(r"[eE][+-]?0*\d{4}", text):
        raise _unsupported(text, "decimal")
    return Decimal(text)


def boolean_in(text: str) -> bool | None:
    return _BOOLEANS.get(text.strip(_BLANKS).lower())


def date_in(text: str) -> datetime.date | None:
    found = _DATE.fullmatch(_plain_day(text))
    moment = found and moment_of(*(int(one or 1) for one in found.groups()))
    return moment.date() if moment else None


def timestamp_in(text: str) -> datetime.datetime | None:
    """It has a `tzinfo` only if the text names a zone."""
    if not (found := _TIMESTAMP.fullmatch(text := _plain_day(text))):
        if _OTHER_TIMESTAMP.match(text):
            raise _unsupported(text, "timestamp")
        return None
    *parts, fraction, zone = found.groups()
    day, time = [int(one or 1) for one in parts[:3]], [int(one or 0) for one in parts[3:]]
    moment = moment_of(*day, *time, int((fraction or "")[:6].ljust(6, "0")))
    if moment is None or zone is None:
        return moment
    return moment.replace(tzinfo=named) if (named := zone_named(zone)) else None


def moment_of(year: int, *rest: int) -> datetime.datetime | None:
    """None if there is no such day or time."""
    is_held = datetime.MINYEAR <= year <= datetime.MAXYEAR
    try:
        moment = datetime.datetime(year if is_held else 2000, *rest)  # type: ignore[arg-type]
    except ValueError:
        return None
    if not is_held:
        raise RowError(f"the year {year} is outside 1 to 9999")
    return moment


def _plain_day(text: str) -> str:
    if (text := text.strip(_BLANKS)).lower() in _SPECIAL_DAYS:
        raise _unsupported(text, "date")
    return text


def _unsupported(text: str, what: str) -> RowError:
    return RowError(f"serving does not read a {what} that is spelled as {text!r:.60}")
