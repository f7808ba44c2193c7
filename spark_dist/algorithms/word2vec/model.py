"""`Word2VecModel`, which turns a document into the mean of its words' vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_dist.collective import Group
from spark_dist.engines.tables import Tokens, Vectors
from spark_dist.stages import FeatureStage, Input, Params, Tables, register, tables
from spark_dist.stages.dictionary import Dictionary
from spark_dist.stages.java import Code, require_small
from spark_dist.stages.params import require
from spark_dist.stages.steps import Operation, Source, refuse_nulls

_SCRATCH_VALUES = 1 << 18


@register("Word2VecModel", estimator="Word2Vec")
@dataclass(frozen=True)
class Word2VecModel(FeatureStage):
    """The words, the most frequent first, and a float32 row of `vectors` for each."""

    words: pa.Array
    vectors: np.ndarray
    takes = "tokens"
    reads_metadata = False
    honoured = ("seed",)

    @classmethod
    def check(cls, params: Params) -> None:
        for name in ("vectorSize", "windowSize", "numPartitions", "maxSentenceLength"):
            params.integer(name, 1)
        for name in ("minCount", "maxIter"):
            params.integer(name, 0)
        require(params.number("stepSize") > 0, "stepSize is out of range")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "Word2VecModel":
        from spark_dist.algorithms.word2vec import training  # it imports this module

        corpus = training.Corpus(inputs[0].batches, inputs[0].workspace.host)
        return training.fit(corpus, group, training.Options.of(params))

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Word2VecModel":
        table = saved.table()
        return cls(table["word"].combine_chunks(), tables.matrix_of_lists(table["vector"]))

    def to_tables(self, params: Params) -> Tables:
        words, size = self.vectors.shape
        starts = np.arange(words + 1, dtype=np.int32) * size
        vectors = pa.ListArray.from_arrays(starts, self.vectors.ravel())
        return Tables({"data": pa.table({"word": self.words.cast(pa.string()), "vector": vectors})})

    def operation(self, params: Params, at: int, source: Source) -> "AverageWords":
        return AverageWords(Dictionary(self.words), self.vectors)


@dataclass(frozen=True)
class AverageWords(Operation[Tokens]):
    """The `mean_vectors` of documents. Spark stores only an empty one's as sparse."""

    words: Dictionary
    vectors: np.ndarray

    def apply(self, *columns: Tokens) -> Vectors:
        (column,) = columns
        refuse_nulls(column)
        means = mean_vectors(self.vectors, self.words.positions(column.terms), column.starts)
        if (has_words := np.diff(column.starts) > 0).all():
            return Vectors.of(means)
        entries = np.broadcast_to(has_words[:, None], means.shape)
        return Vectors(means, column.is_null, sparse_below=1, entries=entries)

    def java(self, code: Code, *inputs: str) -> str:
        require_small(self.vectors.nbytes)
        vectors = self.vectors.astype(np.float32, copy=False)
        kernel = code.kernel("WordVectors", vectors, self.dense_width)
        return f"{kernel}.mean({inputs[0]}, {self.words.java(code)}, {code.buffer()})"

    @property
    def dense_width(self) -> int:
        return self.vectors.shape[1]

    def prepare(self) -> None:
        self.words.prepare()


def mean_vectors(vectors: np.ndarray, words: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The mean of each document's word vectors, in float64.

    Document i has the `words` from `starts[i]` to `starts[i + 1]`, as rows of `vectors`. An unknown
    word is -1, and counts as a vector of zeros. An empty document gives zeros.
    """
    lengths = np.diff(starts)
    sums = np.zeros((len(lengths), vectors.shape[1]))
    known = starts[0] + np.flatnonzero(words[starts[0] : starts[-1]] >= 0)
    step = max(1, _SCRATCH_VALUES // vectors.shape[1])
    for at in range(0, len(known), step):
        some = known[at : at + step]
        documents, firsts = np.unique(np.searchsorted(starts, some, "right") - 1, return_index=True)
        sums[documents] += np.add.reduceat(vectors[words[some]].astype(float), firsts)
    sums *= 1 / np.maximum(lengths, 1)[:, None]
    return sums
