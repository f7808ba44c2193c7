"""`LDA` and `Word2Vec` as feature stages, each of which turns a document into a dense vector."""

from dataclasses import dataclass

from spark_dist.algorithms.features.base import (
    Attributes,
    Inputs,
    InvalidValue,
    Transform,
    matrix_of,
    refuse_nulls,
)
from spark_dist.algorithms.features.counting import positions_in
from spark_dist.algorithms.lda import online
from spark_dist.algorithms.lda.backends import host_inference
from spark_dist.algorithms.lda.topic_model import TopicModel, are_counts
from spark_dist.algorithms.word2vec import training
from spark_dist.algorithms.word2vec.columns import document_vectors
from spark_dist.collective import Group
from spark_dist.engines.matrix import HostMatrix, arrays_of
from spark_dist.engines.tables import Tokens, Vectors
from spark_dist.errors import UnsupportedError


@dataclass(frozen=True)
class Topics:
    """Learns LDA's topics, in the training engine."""

    options: online.Options

    def fit(self, inputs: Inputs[Vectors], group: Group) -> "TopicDistributions":
        if not inputs.attributes[0].width:
            raise UnsupportedError("LDA's vocabulary is empty")
        for batch in inputs.batches():
            _counts_of(batch)
        with inputs.rows() as rows:
            return TopicDistributions(online.fit(rows, group, self.options))


@dataclass(frozen=True)
class TopicDistributions(Transform[Vectors]):
    """Infers each document's shares of the topics."""

    result: TopicModel

    def apply(self, *columns: Vectors) -> Vectors:
        counts = _counts_of(columns[0])
        make = host_inference(counts.size * self.dense_width)
        return Vectors.of(self.result.topic_distributions(counts, make))

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(self.dense_width)

    @property
    def dense_width(self) -> int:
        return len(self.result.alpha)


def _counts_of(column: Vectors) -> HostMatrix:
    matrix = matrix_of(column)
    if not are_counts(arrays_of(matrix)[0]).all():
        raise InvalidValue("holds a count that is negative or not finite")
    return matrix


@dataclass(frozen=True)
class WordVectors:
    """Learns Word2Vec's vectors, on the host."""

    options: training.Options

    def fit(self, inputs: Inputs[Tokens], group: Group) -> "MeanWordVectors":
        corpus = training.Corpus(inputs.batches, inputs.host)
        return MeanWordVectors(training.fit(corpus, group, self.options))


@dataclass(frozen=True)
class MeanWordVectors(Transform[Tokens]):
    """Averages the vectors of each document's words."""

    result: training.Result

    def apply(self, *columns: Tokens) -> Vectors:
        (column,) = columns
        refuse_nulls(column)
        words = positions_in(self.result.words, column.terms)
        return document_vectors(self.result.vectors, words, column)

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(self.dense_width)

    @property
    def dense_width(self) -> int:
        return self.result.vectors.shape[1]
