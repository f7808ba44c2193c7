"""Translates the Java regular expressions whose meaning Python's `re` can keep exactly."""

import re
import string
from typing import NoReturn

_LINE_ENDS = r"\n\r\x85\u2028\u2029"
_POSIX = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "ASCII": r"\x00-\x7f",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "Punct": re.escape(string.punctuation),
    "Blank": r" \t",
    "Cntrl": r"\x00-\x1f\x7f",
    "XDigit": "0-9a-fA-F",
    "Space": r"\s",
}
# One character: escaped punctuation, a control character, or a code that is not half of a pair.
_ESCAPED = r"\\[^a-zA-Z0-9]|\\[tnrfa]|\\x[0-9a-fA-F]{2}|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}"
_CLASS = r"\\[dDsSwW]|\\p\{\w+\}"
_TOKEN = re.compile(
    rf"""(?P<set>\[\^?(?:\\.|[^\\\[\]])+\])
       | (?P<class>{_CLASS})
       | (?P<escaped>{_ESCAPED})
       | (?P<look>\(\?<?[=!])
       | (?P<group>\(\?:|\((?!\?))
       | (?P<quantifier>(?:[*+?]|\{{\d+(?:,\d*)?\}})(?:\?|(?![*+{{])))
       | (?P<plain>[^\\\[({{*+?])""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(
    rf"""(?P<class>{_CLASS})
       | (?P<first>{_ESCAPED}|(?!&&)[^\\])(?:-(?P<last>{_ESCAPED}|(?!&&)[^\\]))?""",
    re.VERBOSE | re.DOTALL,
)
_ANCHORS = {"^": r"\A", "$": rf"(?=(?:\r\n|(?<!\r)\n|[{_LINE_ENDS[2:]}])?\Z)"}


class Untranslatable(Exception):
    """A pattern that Python could read otherwise than Java does."""


def translate(pattern: str) -> re.Pattern[str]:
    """Compiles a Java pattern. The result has no groups, and never matches an empty string."""
    exact, loose, at = [], [], 0
    while at < len(pattern):
        token = _TOKEN.match(pattern, at) or _refuse(pattern[at:])
        text, at = token[0], token.end()
        exact.append(_translated(text, token.lastgroup))
        # In the loose pattern, whatever consumes no text always holds.
        loose.append("(?:|" if token.lastgroup == "look" else "" if text in _ANCHORS else exact[-1])
    try:
        compiled, can_be_empty = re.compile("".join(exact), re.ASCII), re.match("".join(loose), "")
    except re.error as error:
        raise Untranslatable(f"Python cannot read it ({error.msg})") from None
    if can_be_empty:
        raise Untranslatable("it can match an empty string, after which Python goes on otherwise")
    return compiled


def _translated(text: str, kind: str | None) -> str:
    if kind == "set":
        negation = "^" if text.startswith("[^") else ""
        return f"[{negation}{_members(text[1 + len(negation) : -1])}]"
    if kind == "class":
        return f"[{_class_members(text)}]"
    if kind == "group":
        return "(?:"
    if text == ".":
        return f"[^{_LINE_ENDS}]"
    return _ANCHORS.get(text, text)


def _members(body: str) -> str:
    parts, at = [], 0
    while at < len(body):
        member = _MEMBER.match(body, at) or _refuse(body[at:])
        at = member.end()
        if member["first"]:
            ends = filter(None, [member["first"], member["last"]])
            parts.append("-".join(end if len(end) > 1 else re.escape(end) for end in ends))
        else:
            parts.append(_class_members(member[0]))
    return "".join(parts) or _refuse("[^]")


def _class_members(text: str) -> str:
    return (_POSIX.get(text[3:-1]) or _refuse(text)) if text.startswith(r"\p") else text


def _refuse(rest: str) -> NoReturn:
    raise Untranslatable(f"Python reads it otherwise than Java, from {rest[:12]!r} on")
