"""`Tokenizer`, `RegexTokenizer` and `StopWordsRemover`."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features.text import java_case, java_regex
from spark_dist.engines.tables import Strings, Tokens, arrow
from spark_dist.stages import Fitted, Operation, Params, Read, Step, register
from spark_dist.stages.columns import GivenLabels
from spark_dist.stages.java import Code
from spark_dist.stages.steps import refuse_nulls

# Java has its own rules of lower case for these languages.
_SPECIAL_CASING = ("az", "lt", "tr")
_AT_SPACES = {"pattern": r"\s", "gaps": True, "toLowercase": True, "minTokenLength": 0}


@register("Tokenizer", "RegexTokenizer")
class Tokenizer(Fitted):
    """Splits text into terms. The plain one does so at each space, in lower case."""

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        own = params.updated(**_AT_SPACES) if params.class_name == "Tokenizer" else params
        flags = own.flag("gaps"), own.flag("toLowercase")
        tokenize = Tokenize(own.text("pattern"), *flags, own.integer("minTokenLength"))
        yield own.text("outputCol"), tokenize.of(read(own.text("inputCol"), "string"))


@dataclass(frozen=True)
class Tokenize(Operation[Strings | GivenLabels]):
    """A Java pattern's matches, or with `gaps` what lies between them, of at least some length."""

    pattern: str
    gaps: bool
    lowers: bool
    least_length: int
    kind = "tokens"

    def apply(self, *columns: Strings | GivenLabels) -> Tokens:
        (column,) = columns
        refuse_nulls(column)
        texts = column.values
        documents = [self._terms(str(texts[at])) for at in column.codes]
        tokens = arrow.tokens_of(documents, column.is_null)
        return _without(self._is_too_short, tokens) if self.least_length else tokens

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("Tokenizer", self.pattern, self.gaps, self.lowers, self.least_length)
        return f"{kernel}.apply({inputs[0]}, {code.buffer('Terms')})"

    @property
    def needs_spark(self) -> str | None:
        try:
            _ = self._translated
        except java_regex.Untranslatable as why:
            return f"its pattern is {self.pattern!r}, and {why}"
        return None

    @functools.cached_property
    def _translated(self) -> re.Pattern[str]:
        return java_regex.translate(self.pattern)

    def _terms(self, text: str) -> list[str]:
        text = java_case.lower(text) if self.lowers else text
        if not self.gaps:
            return self._translated.findall(text)
        # Java's `split` drops the empty strings at the end, unless nothing matched.
        if len(parts := self._translated.split(text)) > 1:
            while parts and not parts[-1]:
                parts.pop()
        return parts

    def _is_too_short(self, term: str) -> bool:
        return len(term.encode("utf-16-le")) < 2 * self.least_length  # Java counts UTF-16 units


@register("StopWordsRemover")
class StopWordsRemover(Fitted):
    """Removes the `stopWords` from documents."""

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        locale = None if params.flag("caseSensitive") else params.column("locale")
        remove = RemoveTerms(tuple(params.texts("stopWords")), locale)
        for name, output in params.column_pairs():
            yield output, remove.of(read(name, "tokens"))


@dataclass(frozen=True)
class RemoveTerms(Operation[Tokens]):
    """Removes the `words`. With a `locale`, terms are compared in its lower case."""

    words: tuple[str, ...]
    locale: str | None
    kind = "tokens"

    def apply(self, *columns: Tokens) -> Tokens:
        refuse_nulls(columns[0])
        return _without(lambda term: self._fold(term) in self._folded, columns[0])

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("StopWords", self.words, self.locale)
        return f"{kernel}.apply({inputs[0]}, {code.buffer('Terms')})"

    @property
    def needs_spark(self) -> str | None:
        is_special = (self.locale or "").partition("_")[0] in _SPECIAL_CASING
        return f"Python lacks the lower case of its locale, {self.locale}" if is_special else None

    @functools.cached_property
    def _folded(self) -> frozenset[str]:
        return frozenset(map(self._fold, self.words))

    def _fold(self, term: str) -> str:
        return term if self.locale is None else java_case.lower(term)


def _without(is_unwanted: Callable[[str], bool], column: Tokens) -> Tokens:
    """The documents without some terms. A null term stays."""
    unwanted = np.array([*map(is_unwanted, column.terms.values), False])
    stays = ~unwanted[column.terms.codes]
    starts = np.append(0, stays.cumsum())[column.starts]
    return Tokens(column.terms.take(np.flatnonzero(stays)), starts, column.is_null)
