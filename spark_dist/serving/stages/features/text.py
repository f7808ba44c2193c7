"""Feature stages of text: the tokenizers, `StopWordsRemover`, the term counters and `Word2Vec`."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.features.base import refuse, refuse_nulls
from spark_dist.algorithms.features.text import HashingTF, Vocabulary
from spark_dist.algorithms.word2vec.columns import document_vectors
from spark_dist.engines.tables import Tokens
from spark_dist.serving.columns import Column, Labels
from spark_dist.serving.conversion import tokens_of
from spark_dist.serving.folder import SavedStage, matrix_of_lists
from spark_dist.serving.stages.features import java_case, java_regex
from spark_dist.serving.stages.registry import unsupported
from spark_dist.serving.steps import Field, Step, step_of

# Java has its own rules of lower case for these languages.
_SPECIAL_CASING = ("az", "lt", "tr")


def tokenizer(stage: SavedStage) -> list[Step]:
    space = java_regex.translate(r"\s")
    return _tokenizing(stage, lambda text: _split(space, java_case.lower(text)), 0)


def regex_tokenizer(stage: SavedStage) -> list[Step]:
    try:
        pattern = java_regex.translate(stage.text("pattern"))
    except java_regex.Untranslatable as why:
        raise unsupported(stage, f"its pattern is {stage.text('pattern')!r}, and {why}") from None
    cut = functools.partial(_split, pattern) if stage.flag("gaps") else pattern.findall
    tokenize = (lambda text: cut(java_case.lower(text))) if stage.flag("toLowercase") else cut
    return _tokenizing(stage, tokenize, stage.integer("minTokenLength"))


def _split(pattern: re.Pattern[str], text: str) -> list[str]:
    """Java's `split`, which drops the empty strings at the end, unless nothing matched."""
    parts = pattern.split(text)
    if len(parts) > 1:
        while parts and not parts[-1]:
            parts.pop()
    return parts


def _tokenizing(stage: SavedStage, tokenize: Callable[[str], list[str]], least: int) -> list[Step]:
    def is_too_short(term: str) -> bool:
        return len(term.encode("utf-16-le")) < 2 * least  # Java counts UTF-16 units

    def apply(column: Labels) -> list[Column]:
        refuse(column.is_null, lambda _: "holds a null")
        texts = column.values
        tokens = tokens_of([tokenize(str(texts[at])) for at in column.codes], column.is_null)
        return [_without(is_too_short, tokens) if least else tokens]

    ((name, output),) = stage.column_pairs()
    return [Step(stage.name, (Field(name, "string"),), (Field(output, "tokens"),), apply)]


def stop_words_remover(stage: SavedStage) -> Iterator[Step]:
    ignores_case, locale = not stage.flag("caseSensitive"), stage.column("locale")
    if ignores_case and locale.partition("_")[0] in _SPECIAL_CASING:
        raise unsupported(stage, f"Python lacks the lower case of its locale, {locale}")
    fold = java_case.lower if ignores_case else str
    words = set(map(fold, stage.params["stopWords"]))

    def apply(column: Tokens) -> list[Column]:
        refuse_nulls(column)
        return [_without(lambda term: fold(term) in words, column)]

    for name, output in stage.column_pairs():
        yield Step(stage.name, (Field(name, "tokens"),), (Field(output, "tokens"),), apply)


def _without(is_unwanted: Callable[[str], bool], column: Tokens) -> Tokens:
    """The documents without some terms. A null term stays."""
    unwanted = np.array([*map(is_unwanted, column.terms.dictionary.to_pylist()), False])
    stays = ~unwanted[column.terms.codes]
    starts = np.append(0, stays.cumsum())[column.starts]
    return Tokens(column.terms.take(np.flatnonzero(stays)), starts, column.is_null)


class TermIndex:
    """The positions of a vocabulary's terms. A lookup's cost does not grow with the vocabulary."""

    def __init__(self, terms: list[str]) -> None:
        self._positions: dict[str | None, int] = {term: at for at, term in enumerate(terms)}

    def of(self, column: Tokens) -> np.ndarray:
        """The position of each of the documents' terms, or -1."""
        distinct = [*column.terms.dictionary.to_pylist(), None]
        return np.array([self._positions.get(term, -1) for term in distinct])[column.terms.codes]


def count_vectorizer(stage: SavedStage) -> Iterator[Step]:
    terms: pa.Array = stage.row()["vocabulary"].values
    vocabulary = Vocabulary(terms, stage.number("minTF"), stage.flag("binary"))
    index, ((name, output),) = TermIndex(terms.to_pylist()), stage.column_pairs()
    yield Step(
        stage.name,
        (Field(name, "tokens"),),
        (Field(output, "vector"),),
        lambda column: [vocabulary.count(column, index.of(column))],
    )


def hashing_tf(stage: SavedStage) -> Iterator[Step]:
    ((name, output),) = stage.column_pairs()
    hashing = HashingTF(stage.integer("numFeatures"), stage.flag("binary"))
    yield step_of(stage.name, hashing, Field(name, "tokens"), Field(output, "vector"))


def word2vec(stage: SavedStage) -> Iterator[Step]:
    table, ((name, output),) = stage.table(), stage.column_pairs()
    index, vectors = TermIndex(table["word"].to_pylist()), matrix_of_lists(table["vector"])

    def apply(column: Tokens) -> list[Column]:
        refuse_nulls(column)
        return [document_vectors(vectors, index.of(column), column)]

    yield Step(stage.name, (Field(name, "tokens"),), (Field(output, "vector"),), apply)
