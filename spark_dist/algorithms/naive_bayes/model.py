"""The fitted naive Bayes model."""

from dataclasses import dataclass, field

import numpy as np

from spark_dist.engines.matrix import arrays_of, as_dense
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.java import Code, literal
from spark_dist.stages.operations import Affine, Link, classified
from spark_dist.stages.steps import refuse

_DENSE_VALUES = 1 << 20


@register("NaiveBayesModel")
@dataclass(frozen=True)
class NaiveBayesModel(Model):
    """MLlib's `pi`, `theta` and, for the gaussian kind, `sigma`. A fit also knows its `labels`."""

    pi: np.ndarray
    theta: np.ndarray
    sigma: np.ndarray | None
    labels: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def feature_count(self) -> int:
        return self.theta.shape[1]

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "NaiveBayesModel":
        row, is_gaussian = saved.row(), params.text("modelType") == "gaussian"
        sigma = tables.dense_matrix_of(row["sigma"]) if is_gaussian else None
        return cls(tables.vector_of(row["pi"]), tables.dense_matrix_of(row["theta"]), sigma)

    def to_tables(self, params: Params) -> Tables:
        no_sigma = tables.matrix(np.empty((0, 0)))
        return Tables.of_row(
            pi=tables.vector(self.pi, compressed_by=params.version),
            theta=tables.compressed_matrix(self.theta),
            sigma=no_sigma if self.sigma is None else tables.compressed_matrix(self.sigma),
        )

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        with np.errstate(all="ignore"):
            raw = self._raw(params, features)
        return classified(params, len(self.theta), raw, Link("softmax").of(raw))

    def _raw(self, params: Params, features: Source) -> Step:
        if self.sigma is not None:
            constants = self.pi - np.log(self.sigma).sum(axis=1) / 2
            return GaussianScores(self.theta, 1 / self.sigma, constants).of(features)
        kind = params.text("modelType")
        counts = ValidCounts(kind).of(features)
        if kind == "complement":
            return Link("log softmax").of(Affine(self.theta.T).of(counts))
        absent = np.log1p(-np.exp(self.theta)) if kind == "bernoulli" else np.zeros((1, 1))
        return Affine((self.theta - absent).T, self.pi + absent.sum(axis=1)).of(counts)


@dataclass(frozen=True)
class ValidCounts(Operation[Vectors]):
    """Passes on the rows that this kind of model can take, and refuses others."""

    model_type: str

    def apply(self, *columns: Vectors) -> Vectors:
        values, kind = arrays_of(columns[0].matrix)[0].ravel(), self.model_type
        is_valid = (values == 0) | (values == 1) if kind == "bernoulli" else values >= 0
        refuse(~is_valid, lambda at: f"holds {values[at]}, which {kind} naive Bayes cannot take")
        return columns[0]

    def java(self, code: Code, *inputs: str) -> str:
        return f"Bayes.counts({inputs[0]}, {literal(self.model_type == 'bernoulli')})"


@dataclass(frozen=True)
class GaussianScores(Operation[Vectors]):
    """For each class, its constant less half of Σ precision × (x − mean)²."""

    means: np.ndarray
    precisions: np.ndarray
    constants: np.ndarray

    def apply(self, *columns: Vectors) -> Vectors:
        rows = columns[0].matrix
        squares = np.empty((rows.shape[0], len(self.means)))
        step = max(1, _DENSE_VALUES // rows.shape[1])
        for start in range(0, len(squares), step):
            dense = as_dense(rows[start : start + step])
            for at, mean in enumerate(self.means):
                squares[start : start + step, at] = (dense - mean) ** 2 @ self.precisions[at]
        return Vectors.of(self.constants - squares / 2)

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("Bayes", self.means, self.precisions, self.constants)
        return f"{kernel}.scores({inputs[0]}, {code.buffer()}, {code.buffer()})"
