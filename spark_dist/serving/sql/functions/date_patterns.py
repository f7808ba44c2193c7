"""Spark's datetime patterns, such as `yyyy-MM-dd`, with English names."""

import datetime
import re
from collections.abc import Callable

from spark_dist.serving.sql.text_values import moment_of
from spark_dist.stages import NeedsSpark

_TOKEN = re.compile(r"(?P<letters>([a-zA-Z])\2*)|'(?P<quoted>[^']+)'(?!')|(?P<plain>[^'\[\]{}#])|.")
# The `calendar` module's names follow the process's locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FIELDS = {"y": "year", "M": "month", "d": "day", "H": "hour", "m": "minute", "s": "second"}

Writer = Callable[[datetime.datetime], str]


def _number(field: str, width: int) -> Writer:
    return lambda moment: f"{getattr(moment, field):0{width}}"


_NUMBERS = ["yyyy", *(letter * count for letter in "MdHms" for count in (1, 2))]
_WRITERS: dict[str, Writer] = {
    **{letters: _number(_FIELDS[letters[0]], len(letters)) for letters in _NUMBERS},
    **dict.fromkeys(("E", "EE", "EEE"), lambda moment: _DAYS[moment.weekday()][:3]),
    "EEEE": lambda moment: _DAYS[moment.weekday()],
    "MMM": lambda moment: _MONTHS[moment.month - 1][:3],
    "MMMM": lambda moment: _MONTHS[moment.month - 1],
    "yy": lambda moment: f"{moment.year % 100:02}",
    "h": lambda moment: f"{moment.hour % 12 or 12}",
    "hh": lambda moment: f"{moment.hour % 12 or 12:02}",
    "a": lambda moment: "AM" if moment.hour < 12 else "PM",
}


def writer(pattern: str) -> Writer:
    parts = [(_WRITERS.get(letters), text) for letters, text in _parts(pattern, list(_WRITERS))]
    return lambda moment: "".join(write(moment) if write else text for write, text in parts)


def reader(pattern: str) -> Callable[[str], datetime.datetime | None]:
    """It gives None for text that does not match."""
    parts, fields, previous = [], [], ""
    for letters, text in _parts(pattern, _NUMBERS):
        if letters:
            if letters[0] in fields or (previous and 1 in (len(previous), len(letters))):
                raise NeedsSpark(f"its pattern {pattern!r} is ambiguous")
            fields.append(letters[0])
        # Java lets a field of one letter take up to 19 digits.
        digits = len(letters) if len(letters) > 1 else "1,19"
        parts.append(rf"(\d{{{digits}}})" if letters else re.escape(text))
        previous = letters
    if ("s" in fields and "m" not in fields) or ("m" in fields and "H" not in fields):
        raise NeedsSpark(f"its pattern {pattern!r} has only part of a time")
    compiled = re.compile("".join(parts), re.ASCII | re.IGNORECASE)

    def read(text: str) -> datetime.datetime | None:
        if not (found := compiled.fullmatch(text)):
            return None
        values = dict(zip(_FIELDS, (1970, 1, 1, 0, 0, 0), strict=True))
        values.update(zip(fields, (min(int(one), 10**6) for one in found.groups()), strict=True))
        return moment_of(*values.values())

    return read


def _parts(pattern: str, known: list[str]) -> list[tuple[str, str]]:
    """Each is either the letters of a field, or text."""
    parts = []
    for token in _TOKEN.finditer(pattern):
        text = token["quoted"] or token["plain"]
        if not text and token[0] not in known:
            raise NeedsSpark(f"its pattern has {token[0]!r}")
        parts.append((token["letters"] or "", text or ""))
    return parts
