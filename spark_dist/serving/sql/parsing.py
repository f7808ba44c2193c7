"""Parses a statement with sqlglot, and refuses all but a `SELECT` of `__THIS__`, row by row.

sqlglot translates between dialects, so it rewrites calls and literals. They are marked among the
tokens, and so reach the compiler as they were written.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from spark_dist.serving.sql.conf import Conf
from spark_dist.stages import NeedsSpark
from spark_dist.utils.column_names import is_plain, name_parts, quote
from spark_dist.utils.sql_conf import DOUBLE_QUOTES, ESCAPES, QUOTED_PATTERNS

CALL_MARK = "call:"
"""Starts the name of every function, so that sqlglot knows none."""
MAX_LENGTH = 1_000_000

_TABLE = "__THIS__"
_COLUMN_PARTS = ("this", "table", "db", "catalog")
# The words before a parenthesis that make no call, or one with a syntax of its own.
_SYNTAX = (
    "all|and|any|as|between|by|case|cast|decimal|dec|distinct|div|else|except|exists|filter"
    "|from|ilike|in|join|like|not|numeric|on|or|over|regexp|rlike|select|some|tablesample|then|try_cast|union"
    "|using|values|varchar|char|when|where|for|both|leading|trailing"
)
_FUNCTION = re.compile(rf"(?!(?:{_SYNTAX})$)[a-z_]\w*", re.IGNORECASE)
_TRIMS = {"both": "trim", "leading": "ltrim", "trailing": "rtrim"}
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([01][0-7]{2})|(.))", re.DOTALL)
_ESCAPED = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPED |= {"%": r"\%", "_": r"\_"}
_CLAUSES = {
    "group": "GROUP BY",
    "joins": "a join",
    "laterals": "LATERAL VIEW",
    "order": "ORDER BY",
    "sort": "SORT BY",
    "windows": "a window",
    "with_": "WITH",
}


@dataclass(frozen=True)
class Select:
    """A statement. Its columns are named as in a Param: `user.age`, with backticks if need be.

    Attributes:
        computed: Each column that it makes, by its name.
        kept: The columns that it lists as they are.
        has_star: Whether it also keeps all others, but for those `dropped`.
    """

    computed: list[tuple[str, exp.Expr]]
    kept: list[str]
    has_star: bool
    dropped: list[str]
    condition: exp.Expr | None


def parse(statement: str, conf: Conf) -> Select:
    query = _query(statement, conf)
    for clause, value in query.args.items():
        if value and clause not in ("expressions", "from_", "where", "hint"):
            raise NeedsSpark(f"it has {_CLAUSES.get(clause, clause.rstrip('_').upper())}")
    _resolve_identifiers(query)
    _drop_qualifiers(query)
    computed, kept, has_star = [], [], False
    dropped: list[str] = []
    for item in query.expressions:
        star = item.this if isinstance(item, exp.Column) and not item.table else item
        if isinstance(star, exp.Star) and not any(star.args.get(x) for x in ("replace", "rename")):
            has_star = True
            dropped += map(_whole_column, star.args.get("except_") or ())
        elif isinstance(item, exp.Alias):
            computed.append((item.alias, item.this))
        elif not isinstance(item, exp.Column) or item.is_star:
            computed.append(("", item))
        elif item.table:
            computed.append((item.name, item))
        else:
            kept.append(item.name)
    where = query.args.get("where")
    return Select(computed, kept, has_star, dropped, where and where.this)


def column_name(column: exp.Column) -> str:
    return ".".join(one.name if is_plain(one.name) else quote(one.name) for one in column.parts)


def text_of(node: exp.Expr) -> str:
    """The start of the node's SQL, for messages."""

    copy = node.copy()
    for division in copy.find_all(exp.Div):
        division.set("safe", False)  # or else it is written with a NULLIF
    text = copy.sql(normalize_functions=False, comments=False).replace(CALL_MARK, "")
    if not any(one.args.get("safe") for one in copy.find_all(exp.TryCast)):
        text = text.replace("TRY_CAST(", "CAST(")
    return text if len(text) <= 80 else f"{text[:77]}..."


def _query(statement: str, conf: Conf) -> exp.Select:
    if len(statement) > MAX_LENGTH:
        raise NeedsSpark(f"its statement is longer than {MAX_LENGTH:,} characters")
    if "${" in statement:
        raise NeedsSpark("it has a ${variable}")
    spark = Dialect.get_or_raise("spark")
    try:
        tokens = _with_commas(_marked(spark.tokenize(statement), statement, conf))
        # sqlglot would take any other statement as a command, and log it.
        if not tokens or tokens[0].token_type != TokenType.SELECT:
            raise NeedsSpark(f"it starts with {tokens[0].text if tokens else ''!r}, and not SELECT")
        query, *others = filter(None, spark.parser().parse(tokens, statement))
    except SqlglotError as error:
        words = re.sub(r"\x1b\[\d+m|\s+", " ", str(error))
        raise NeedsSpark(f"its statement cannot be parsed: {words:.200}") from None
    if others or not isinstance(query, exp.Select):
        raise NeedsSpark(f"it has {'several statements' if others else query.key.upper()}")
    return query


def _marked(tokens: list[Token], statement: str, conf: Conf) -> Iterator[Token]:
    previous = None
    for at, token in enumerate(tokens):
        source, kind = statement[token.start : token.end + 1], token.token_type
        after = tokens[at + 1].token_type if at + 1 < len(tokens) else None
        if previous and previous.token_type == TokenType.NUMBER and previous.start == token.start:
            continue  # the suffix of 1L, of which sqlglot makes a cast
        if kind == TokenType.DOT and after == TokenType.NUMBER:
            continue
        if after == TokenType.FROM and _follows_extract(tokens, at):  # as extract('year', day)
            token.token_type, tokens[at + 1].token_type = TokenType.STRING, TokenType.COMMA
        elif kind == TokenType.NUMBER:
            token.text = "0." + source if statement[token.start - 1] == "." else source
        elif kind in (TokenType.STRING, TokenType.RAW_STRING):
            if after == TokenType.STRING:  # releases of Spark differ on 'it''s'
                raise NeedsSpark(f"it has two strings in a row, after {source:.40}")
            token.token_type, token.text = TokenType.STRING, _string(source, conf)
        elif kind == TokenType.IDENTIFIER and not re.fullmatch(r"[\w ]+", token.text):
            conf.require_default(QUOTED_PATTERNS)
        elif after == TokenType.L_PAREN and _FUNCTION.fullmatch(source):
            token.token_type, token.text = TokenType.VAR, CALL_MARK + source.lower()
        previous = token
        yield token


def _with_commas(tokens: Iterable[Token]) -> list[Token]:
    """Makes plain calls of `trim(LEADING 'a' FROM s)` and `substring(s FROM 2 FOR 1)`."""
    result: list[Token] = []
    opened: list[int] = []  # the positions of the parentheses that are still open
    for token in tokens:
        kind = token.token_type
        if kind == TokenType.L_PAREN and result:
            opened.append(len(result))
        elif kind == TokenType.R_PAREN:
            del opened[-1:]
        elif kind in (TokenType.FROM, TokenType.FOR) and opened:
            call, first = result[opened[-1] - 1], opened[-1] + 1
            if call.text.startswith(CALL_MARK) and result[-1].token_type != TokenType.DISTINCT:
                name = call.text.removeprefix(CALL_MARK)
                if name not in ("trim", "substring", "substr"):
                    raise NeedsSpark(f"it calls {name} with {kind.name}")
                if name == "trim" and first < len(result) and _is_side(result[first]):
                    call.text = CALL_MARK + _TRIMS[result.pop(first).text.lower()]
                if first == len(result):  # as in trim(BOTH FROM s)
                    continue
                token.token_type = TokenType.COMMA
        result.append(token)
    return result


def _is_side(token: Token) -> bool:
    return token.token_type == TokenType.VAR and token.text.lower() in _TRIMS


def _follows_extract(tokens: list[Token], at: int) -> bool:
    return at >= 2 and tokens[at - 2].text == f"{CALL_MARK}extract"


def _string(source: str, conf: Conf) -> str:
    if source.endswith('"'):
        conf.require_default(DOUBLE_QUOTES)
    if _TABLE in source:
        raise NeedsSpark(f"it has {_TABLE} in a string, which Spark replaces by a random name")
    if "\\" in source:
        conf.require_default(ESCAPES)
    if source[0] in "rR":
        return source[2:-1]

    def unescaped(found: re.Match[str]) -> str:
        if found[4]:
            return _ESCAPED.get(found[4], found[4])
        return chr(int(found[3], 8) if found[3] else int(found[1] or found[2], 16))

    try:  # two escapes may make one character
        return (
            _ESCAPE.sub(unescaped, source[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16")
        )
    except (OverflowError, ValueError):
        raise NeedsSpark(f"{source:.40} has an invalid escape") from None


def _resolve_identifiers(query: exp.Select) -> None:
    """Makes a column of each `IDENTIFIER('name')`, which `as_sql` spells in hexadecimal."""
    for call in list(query.find_all(exp.Anonymous)):
        if call.name != f"{CALL_MARK}identifier":
            continue
        match call.expressions:
            case [exp.Literal() as text] if text.is_string:
                parts = name_parts(text.this)
            case [exp.Anonymous(expressions=[exp.HexString() as digits]) as inner] if (
                inner.name == f"{CALL_MARK}string"
            ):
                parts = name_parts(bytes.fromhex(digits.this).decode())
            case _:
                continue
        if 0 < len(parts) <= len(_COLUMN_PARTS):
            call.replace(_column([exp.to_identifier(one) for one in parts]))


def _column(parts: Sequence[exp.Expr]) -> exp.Column:
    return exp.Column(**dict(zip(_COLUMN_PARTS, reversed(parts), strict=False)))


def _drop_qualifiers(query: exp.Select) -> None:
    """Checks the table, and takes its name off the columns."""
    if not (source := query.args.get("from_")):
        raise NeedsSpark(f"it does not select from {_TABLE}")
    table = source.this
    if isinstance(table, exp.Subquery):
        raise NeedsSpark("it has a subquery")
    parts = {key for key, value in table.args.items() if value} - {"this", "alias"}
    if (
        not isinstance(table, exp.Table)
        or table.name != _TABLE
        or parts
        or table.alias_column_names
    ):
        raise NeedsSpark(f"it selects from {text_of(table)}, and not from {_TABLE} alone")
    for column in list(query.find_all(exp.Column)):
        first, *rest = column.parts
        if rest and first.name.lower() == table.alias_or_name.lower():
            column.replace(_column(rest))


def _whole_column(node: exp.Expr) -> str:
    if not isinstance(node, exp.Column) or len(name_parts(column_name(node))) > 1:
        raise NeedsSpark(f"it drops the nested field {text_of(node)}")
    return node.name
