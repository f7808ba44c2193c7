"""`CountVectorizer`, `HashingTF` and `IDF`."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from spark_dist.algorithms.features import counting, hashing
from spark_dist.algorithms.features.counting import Counts
from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.algorithms.features.scalers import Scale
from spark_dist.collective import Group
from spark_dist.engines.tables import Tokens, Vectors, Workspace
from spark_dist.errors import SettingError, UnsupportedError
from spark_dist.stages import Attributes, FeatureStage, Input, Params, Tables, register, tables
from spark_dist.stages.dictionary import Dictionary
from spark_dist.stages.java import Code, literal
from spark_dist.stages.steps import Operation, Source, matrix_of, refuse_nulls


def _term_counts(column: Tokens, indices: np.ndarray, width: int) -> sparse.csr_matrix:
    """How often each document has each index. There is one for each term, and -1 is left out."""
    refuse_nulls(column)
    is_known = indices >= 0
    starts = np.append(0, is_known.cumsum())[column.starts]
    parts = np.ones(starts[-1]), indices[is_known], starts
    counts = sparse.csr_matrix(parts, shape=(len(starts) - 1, width))
    counts.sum_duplicates()
    return counts


@register("CountVectorizerModel", estimator="CountVectorizer")
@dataclass(frozen=True)
class CountVectorizerModel(FeatureStage):
    """The most frequent terms, among those in `minDF` to `maxDF` documents.

    A limit below 1 is a share of the documents. Ties are in Java's order of strings.
    """

    terms: pa.Array
    takes = "tokens"
    reads_metadata = False
    honoured = ("binary",)

    @classmethod
    def check(cls, params: Params) -> None:
        for name, least in {"vocabSize": 1, "minDF": 0, "maxDF": 0, "minTF": 0}.items():
            params.number(name, least)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "CountVectorizerModel":
        (column,), size = inputs, params.integer("vocabSize")
        own = column.reduce(lambda batch: len(batch.is_null), operator.add) or 0
        limits = _limits(params, int(group.all_reduce(own)))
        best = [Counts.empty(2)]
        for totals in counting.sharded_counts(column, _count_terms, group, rows=2):
            best.append(_within(totals, *limits))
            if sum(len(part.strings) for part in best) > 2 * size:
                best = [_most_frequent(best, size, column.workspace)]
        kept = _most_frequent(best, size, column.workspace)
        if group.size > 1:
            kept = _most_frequent([counting.gather_counts(kept, group)], size, column.workspace)
        return cls(*group.broadcast_object_list([kept.strings]))

    @classmethod
    def of_counts(cls, params: Params, totals: Counts, documents: int) -> "CountVectorizerModel":
        """From every term's occurrences and documents."""
        eligible = _within(totals, *_limits(params, documents))
        return cls(_top(eligible, params.integer("vocabSize")).strings)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "CountVectorizerModel":
        return cls(saved.row()["vocabulary"].values)

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(vocabulary=tables.listed(self.terms))

    def operation(self, params: Params, at: int, source: Source) -> "CountTerms":
        return CountTerms(Dictionary(self.terms), params.number("minTF"), params.flag("binary"))


def _limits(params: Params, documents: int) -> tuple[float, float]:
    """The least and the most documents that a term may be in."""
    limits = map(params.number, ("minDF", "maxDF"))
    least, most = (one if one >= 1 else one * documents for one in limits)
    if most < least:
        raise SettingError(f"maxDF is {most:g} documents, fewer than minDF's {least:g}")
    return least, most


def _within(totals: Counts, least: float, most: float) -> Counts:
    return totals.take(np.flatnonzero((totals.counts[1] >= least) & (totals.counts[1] <= most)))


def _most_frequent(parts: list[Counts], size: int, workspace: Workspace) -> Counts:
    workspace.require(3 * sum(part.nbytes for part in parts), "CountVectorizer's vocabulary")
    return _top(Counts.joined(parts), size)


def _top(counts: Counts, size: int) -> Counts:
    return counts.take(counts.frequency_order(descending=True, as_in_java=True)[:size])


def _count_terms(column: Tokens) -> Counts:
    """Each term's occurrences and documents."""
    if column.terms.is_null.any():
        raise UnsupportedError(
            "a document has a null term, which MLlib would put in its vocabulary"
        )
    width = len(column.terms.dictionary)
    matrix = _term_counts(column, column.terms.codes, width)
    occurrences = np.bincount(column.terms.codes, minlength=width)
    counts = np.array([occurrences, np.bincount(matrix.indices, minlength=width)])
    return Counts(column.terms.dictionary, counts).take(np.flatnonzero(occurrences))


@dataclass(frozen=True)
class CountTerms(Operation[Tokens]):
    """Counts each document's `terms`. Counts under `min_tf`, a share if below 1, are left out."""

    terms: Dictionary
    min_tf: float
    binary: bool

    def apply(self, *columns: Tokens) -> Vectors:
        (column,) = columns
        counts = _term_counts(column, self.terms.positions(column.terms), len(self.terms.strings))
        least: float | np.ndarray = self.min_tf
        if self.min_tf < 1:
            least = np.repeat(self.min_tf * np.diff(column.starts), np.diff(counts.indptr))
        counts.data = np.where(counts.data < least, 0.0, 1.0 if self.binary else counts.data)
        counts.eliminate_zeros()
        return Vectors.of(counts)

    def java(self, code: Code, *inputs: str) -> str:
        options = f"{self.terms.java(code)}, {code.number(self.min_tf)}, {literal(self.binary)}"
        return f"TermCounts.count({inputs[0]}, {options}, {code.buffer()})"

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(len(self.terms.strings))

    def prepare(self) -> None:
        self.terms.prepare()


@register("HashingTF")
class HashingTF(FeatureStage):
    """Counts terms without a vocabulary."""

    takes = "tokens"
    reads_metadata = False
    honoured = ("binary",)

    @classmethod
    def check(cls, params: Params) -> None:
        params.integer("numFeatures", 1)

    def operation(self, params: Params, at: int, source: Source) -> "HashTerms":
        return HashTerms(params.integer("numFeatures"), params.flag("binary"))


@dataclass(frozen=True)
class HashTerms(Operation[Tokens]):
    """Counts each document's terms by their hashes, modulo the `width`."""

    width: int
    binary: bool

    def apply(self, *columns: Tokens) -> Vectors:
        (column,) = columns
        hashes = np.append(hashing.murmur3(column.terms.dictionary), hashing.SEED)  # then a null's
        counts = _term_counts(column, (hashes % self.width)[column.terms.codes], self.width)
        if self.binary:
            counts.data[:] = 1.0
        return Vectors.of(counts)

    def java(self, code: Code, *inputs: str) -> str:
        options = f"{code.number(self.width)}, {literal(self.binary)}"
        return f"TermCounts.hash({inputs[0]}, {options}, {code.buffer()})"

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(self.width)


@register("IDFModel", estimator="IDF")
@dataclass(frozen=True)
class IDFModel(FeatureStage):
    """Each term's log((documents + 1) / (its documents + 1)), or 0 for too rare a term."""

    weights: np.ndarray
    frequencies: np.ndarray
    documents: int

    @classmethod
    def check(cls, params: Params) -> None:
        params.integer("minDocFreq", 0)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "IDFModel":
        def count(column: Vectors) -> np.ndarray:
            matrix = matrix_of(column)
            return np.append(np.ravel((matrix > 0).sum(axis=0)), matrix.shape[0])

        totals = reduce_over_ranks(inputs[0], group, count, lambda one, other: one + other)
        return cls.of_counts(params, totals[:-1], int(totals[-1]))

    @classmethod
    def of_counts(cls, params: Params, frequencies: np.ndarray, documents: int) -> "IDFModel":
        is_kept = frequencies >= params.integer("minDocFreq")
        weights = np.where(is_kept, np.log((documents + 1) / (frequencies + 1)), 0.0)
        return cls(weights, frequencies * is_kept, documents)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "IDFModel":
        row = saved.row()
        return cls(
            tables.vector_of(row["idf"]), tables.list_of(row["docFreq"]), row["numDocs"].as_py()
        )

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(
            idf=tables.vector(self.weights),
            docFreq=tables.listed(self.frequencies.astype(np.int64)),
            numDocs=pa.array([self.documents]),
        )

    def operation(self, params: Params, at: int, source: Source) -> Scale:
        return Scale(self.weights)
