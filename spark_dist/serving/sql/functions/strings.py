"""The functions of strings. Positions count characters, from 1."""

import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.algorithms.features.text.java_regex import Untranslatable, translate
from spark_dist.serving.sql.casts import cast
from spark_dist.serving.sql.conf import Conf, RowError
from spark_dist.serving.sql.expressions import (
    BOOLEAN,
    INT,
    STRING,
    Expression,
    Function,
    call,
    call_each,
    call_with_nulls,
    value_of,
)
from spark_dist.stages import NeedsSpark

_MAX_PADDING = 10_000
_EMPTY = pa.scalar("")


def concat(conf: Conf, first: Expression, *others: Expression) -> Expression:
    parts = (cast(conf, one, STRING) for one in (first, *others))
    return call(lambda *arrays: pc.binary_join_element_wise(*arrays, _EMPTY), STRING, *parts)


def like(conf: Conf, value: Expression, pattern: Expression, escape: str = "\\") -> Expression:
    wildcards, parts = {"%": ".*", "_": "."}, []
    for token in re.findall(f"{re.escape(escape)}.?|.", _text(conf, pattern, "pattern"), re.DOTALL):
        if token[0] == escape and token[1:] not in (*wildcards, escape):
            raise NeedsSpark(f"its pattern has the invalid escape {token!r}")
        parts.append(wildcards.get(token) or f"\\x{{{ord(token[-1]):x}}}")
    options = pc.MatchSubstringOptions(rf"(?s)\A{''.join(parts)}\z")
    matches = partial(pc.match_substring_regex, options=options)
    return call(matches, BOOLEAN, cast(conf, value, STRING))


def rlike(conf: Conf, value: Expression, pattern: Expression) -> Expression:
    search = _regex(conf, pattern).search
    return call_each(lambda text: bool(search(text)), BOOLEAN, cast(conf, value, STRING))


def _regexp_replace(
    conf: Conf, value: Expression, pattern: Expression, replacement: Expression
) -> Expression:
    if re.search(r"[$\\]", new := _text(conf, replacement, "replacement")):
        raise NeedsSpark("its replacement has a $ or a backslash")
    return call_each(partial(_regex(conf, pattern).sub, new), STRING, cast(conf, value, STRING))


def _regex(conf: Conf, pattern: Expression) -> re.Pattern[str]:
    try:
        return translate(_text(conf, pattern, "pattern"))
    except Untranslatable as why:
        raise NeedsSpark(f"its pattern needs Java: {why}") from None


def _text(conf: Conf, value: Expression, what: str) -> str:
    return str(value_of(cast(conf, value, STRING), what))


def _concat_ws(conf: Conf, separator: Expression, *parts: Expression) -> Expression:
    """It skips nulls. Arrow's kernel for that loses the rows in which all are null."""

    def kernel(*arrays: pa.Array) -> pa.Array:
        rows = zip(*(one.to_pylist() for one in arrays), strict=True)
        joined = [
            None if between is None else between.join(one for one in row if one is not None)
            for between, *row in rows
        ]
        return pa.array(joined, STRING)

    return call_with_nulls(kernel, STRING, *(cast(conf, x, STRING) for x in (separator, *parts)))


def _each(
    function: Callable[..., object], kind: pa.DataType, *takes: pa.DataType, optional: int = 0
) -> Function:
    """A function of Python values of the types that it `takes`, the last of which are optional."""

    def compiled(conf: Conf, *arguments: Expression) -> Expression:
        if not len(takes) - optional <= len(arguments) <= len(takes):
            raise NeedsSpark(f"it is not served with {len(arguments)} arguments")
        return call_each(function, kind, *map(partial(cast, conf), arguments, takes))

    return compiled


def _substring(text: str, position: int, length: int = 2**31 - 1) -> str:
    start = position - 1 if position > 0 else len(text) + position if position else 0
    return text[max(start, 0) : max(start + length, 0)]


def _trim(strip: Callable[[str, str], str]) -> Function:
    """Without the characters, which come first, it trims only spaces."""
    return _each(
        lambda *a: strip(a[-1], a[0] if a[1:] else " "), STRING, STRING, STRING, optional=1
    )


def _pad(is_left: bool, text: str, length: int, filler: str = " ") -> str:
    if length > _MAX_PADDING:
        raise RowError(f"serving pads to at most {_MAX_PADDING:,} characters, not {length:,}")
    if (missing := length - len(text)) <= 0:
        return text[: max(length, 0)]
    padding = (filler * (missing // max(len(filler), 1) + 1))[:missing]
    return padding + text if is_left else text + padding


def _substring_index(text: str, delimiter: str, count: int) -> str:
    if not (delimiter and count):
        return ""
    at = -1 if count > 0 else len(text) - len(delimiter) + 1
    for _ in range(abs(count)):  # matches may overlap
        if count > 0:
            at = text.find(delimiter, at + 1)
        else:
            at = text.rfind(delimiter, 0, max(at - 1 + len(delimiter), 0))
        if at < 0:
            return text
    return text[:at] if count > 0 else text[at + len(delimiter) :]


def _split_part(text: str, delimiter: str, number: int) -> str:
    if not number:
        raise RowError("split_part has no part 0")
    parts = text.split(delimiter) if delimiter else [text]
    return parts[number - (number > 0)] if abs(number) <= len(parts) else ""


def _translate(text: str, old: str, new: str) -> str:
    table = {ord(one): new[at : at + 1] for at, one in reversed(list(enumerate(old)))}
    return text.translate(table)


def _replace(text: str, old: str, new: str = "") -> str:
    return text.replace(old, new) if old else text


# Arrow maps one character to one, where Java and Python make SS of ß.
lower = _each(str.lower, STRING, STRING)
_TWO, _SIZED = (STRING, STRING), (STRING, INT)

FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("lower", "lcase"), lower),
    **dict.fromkeys(("upper", "ucase"), _each(str.upper, STRING, STRING)),
    **dict.fromkeys(("length", "len", "char_length", "character_length"), _each(len, INT, STRING)),
    **dict.fromkeys(("substring", "substr"), _each(_substring, STRING, *_SIZED, INT, optional=1)),
    "concat": concat,
    "concat_ws": _concat_ws,
    "contains": _each(str.__contains__, BOOLEAN, *_TWO),
    "endswith": _each(str.endswith, BOOLEAN, *_TWO),
    "instr": _each(lambda text, part: text.find(part) + 1, INT, *_TWO),
    "left": _each(lambda text, count: text[: max(count, 0)], STRING, *_SIZED),
    "locate": _each(lambda part, text: text.find(part) + 1, INT, *_TWO),
    "lpad": _each(partial(_pad, True), STRING, *_SIZED, STRING, optional=1),
    "ltrim": _trim(str.lstrip),
    "regexp_like": rlike,
    "regexp_replace": _regexp_replace,
    "replace": _each(_replace, STRING, *_TWO, STRING, optional=1),
    "reverse": _each(lambda text: text[::-1], STRING, STRING),
    "right": _each(lambda text, count: text[-count:] if count > 0 else "", STRING, *_SIZED),
    "rpad": _each(partial(_pad, False), STRING, *_SIZED, STRING, optional=1),
    "rtrim": _trim(str.rstrip),
    "split_part": _each(_split_part, STRING, *_TWO, INT),
    "startswith": _each(str.startswith, BOOLEAN, *_TWO),
    "substring_index": _each(_substring_index, STRING, *_TWO, INT),
    "translate": _each(_translate, STRING, *_TWO, STRING),
    "trim": _trim(str.strip),
}
