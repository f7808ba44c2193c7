"""A fitted LDA model, which scores documents as `LocalLDAModel` does."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.lda.backends import MakeInference, host_inference
from spark_dist.algorithms.lda.inference import Inference, TermCounts
from spark_dist.algorithms.lda.initial_gamma import GAMMA_SHAPE, initial_gamma
from spark_dist.collective import Group
from spark_dist.engines.matrix import HostMatrix, arrays_of
from spark_dist.engines.tables import Vectors
from spark_dist.errors import DataError, UnsupportedError
from spark_dist.stages import FeatureStage, Input, Model, Read, Schema, Tables, register, tables
from spark_dist.stages.java import Code, require_small
from spark_dist.stages.params import Params, require
from spark_dist.stages.steps import Operation, Source, Step, matrix_of, refuse

VALUES_PER_PIECE = 1 << 21
"""The most stored counts, and values of gamma, that one call of `posterior` gets."""


class Documents(NamedTuple):
    """`TermCounts` without SciPy."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


@register("LocalLDAModel", estimator="LDA")
@dataclass(frozen=True, eq=False)
class TopicModel(Model, FeatureStage):
    """What MLlib saves of a model.

    Attributes:
        topics: λ, its `topicsMatrix`, with a row for each term and a column for each topic.
        alpha: Its `docConcentration`, with a value for each topic.
        eta: Its `topicConcentration`.
        gamma_shape: Its `gammaShape`.
    """

    topics: np.ndarray
    alpha: np.ndarray
    eta: float
    gamma_shape: float = GAMMA_SHAPE
    honoured = ("keepLastCheckpoint",)  # only EM reads it

    @property
    def feature_count(self) -> int:
        return len(self.topics)

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        from spark_dist.algorithms.lda import online

        require(params.text("optimizer").lower() == "online", "its optimizer is not 'online'")
        options, interval = online.Options.of(params), params.integer("checkpointInterval")
        alpha = options.alpha or ()
        is_valid = (
            options.k > 1
            and min(options.max_iter, options.eta or 0, *alpha) >= 0
            and min(options.offset, options.decay, options.rate) > 0
            and options.rate <= 1
            and (options.alpha is None or len(alpha) in (1, options.k))
            and (interval >= 1 or interval == -1)
        )
        require(is_valid, "one of its Params is out of range")
        schema.read(params.text("featuresCol"), "vector")
        schema.write(params.text("topicDistributionCol"), "vector")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "TopicModel":
        from spark_dist.algorithms.lda import online

        (column,) = inputs
        if not column.attributes.width:
            raise UnsupportedError("LDA's vocabulary is empty")
        for batch in column.batches():
            _counts_of(batch)
        with column.rows() as rows:
            return online.fit(rows, group, online.Options.of(params))

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "TopicModel":
        row = saved.row()
        topics = np.ascontiguousarray(tables.dense_matrix_of(row["topicsMatrix"]))
        alpha = tables.vector_of(row["docConcentration"])
        if topics.shape != (row["vocabSize"].as_py(), len(alpha)):
            raise saved.damaged("data")
        return cls(topics, alpha, row["topicConcentration"].as_py(), row["gammaShape"].as_py())

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(
            vocabSize=len(self.topics),
            topicsMatrix=tables.matrix(self.topics),
            docConcentration=tables.vector(self.alpha),
            topicConcentration=float(self.eta),
            gammaShape=float(self.gamma_shape),
        )

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        return {"topicDistributionCol": InferTopics(self).of(features)}

    @functools.cached_property
    def totals(self) -> np.ndarray:
        return self.topics.sum(axis=0)

    @functools.cached_property
    def start(self) -> np.ndarray:
        return initial_gamma(len(self.alpha), self.gamma_shape)

    @property
    def term_weights(self) -> np.ndarray:
        return Inference(self.topics, self.totals, self.alpha, self.start).weights

    def topic_distributions(
        self, counts: TermCounts | np.ndarray, make: MakeInference = Inference
    ) -> np.ndarray:
        """What `transform` gives: each document's shares of the topics, or zeros if it is empty."""
        parts = [np.empty((0, len(self.alpha)))]
        for documents in self.pieces(counts):
            _, own, inference = self.inference_for(documents, make)
            gamma = inference.posterior(own).gamma
            shares, has_terms = np.zeros_like(gamma), is_not_empty(documents)
            shares[has_terms] = gamma[has_terms] / gamma[has_terms].sum(axis=1, keepdims=True)
            parts.append(shares)
        return np.concatenate(parts)

    def inference_for(
        self, documents: Documents, make: MakeInference
    ) -> tuple[np.ndarray, Documents, Inference]:
        """The terms that occur, the documents renumbered to those, and inference over them."""
        terms, indices = np.unique(documents.indices, return_inverse=True)
        inference = make(self.topics[terms], self.totals, self.alpha, self.start)
        return terms, documents._replace(indices=indices), inference

    def pieces(self, counts: TermCounts | np.ndarray) -> Iterator[Documents]:
        """Runs of documents, checked, whose inference takes bounded memory."""
        if isinstance(counts, np.ndarray):
            rows, columns = counts.nonzero()
            starts = np.searchsorted(rows, np.arange(len(counts) + 1))
            counts = Documents(counts[rows, columns], columns, starts)
        if not are_counts(counts.data).all():
            raise DataError("a document's counts must be finite and not negative")
        if (last := counts.indices.max(initial=-1)) >= len(self.topics):
            raise DataError(f"a document has term {last}, and the model has {len(self.topics)}")
        return split(counts, len(self.alpha))


@dataclass(frozen=True)
class InferTopics(Operation[Vectors]):
    """Each document's shares of the topics."""

    model: TopicModel

    def apply(self, *columns: Vectors) -> Vectors:
        counts = _counts_of(columns[0])
        make = host_inference()
        return Vectors.of(self.model.topic_distributions(counts, make))

    def java(self, code: Code, *inputs: str) -> str:
        model = self.model
        require_small(model.topics.nbytes)
        kernel = code.kernel("Topics", model.term_weights, model.alpha, model.start)
        return f"{kernel}.shares({inputs[0]}, {code.buffer('Topics.Document')}, {code.buffer()})"

    @property
    def dense_width(self) -> int:
        return len(self.model.alpha)


def _counts_of(column: Vectors) -> HostMatrix:
    values = arrays_of(matrix_of(column))[0].ravel()
    refuse(~are_counts(values), lambda at: f"holds {values[at]}, which is not a count")
    return column.matrix


def split(counts: TermCounts, k: int) -> Iterator[Documents]:
    """Runs of documents of about `VALUES_PER_PIECE`."""
    starts = counts.indptr
    piece = (starts[:-1] + 2 * k * np.arange(len(starts) - 1)) // VALUES_PER_PIECE
    for first, end in pairwise([*np.flatnonzero(np.diff(piece, prepend=-1)), len(piece)]):
        stored = slice(starts[first], starts[end])
        own = starts[first : end + 1] - starts[first]
        yield Documents(counts.data[stored], counts.indices[stored], own)


def are_counts(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values >= 0)


def is_not_empty(counts: TermCounts) -> np.ndarray:
    """Whether each document has a count other than 0."""
    return np.diff(np.append(0, np.cumsum(counts.data != 0))[counts.indptr]) > 0
