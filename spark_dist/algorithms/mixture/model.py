"""The fitted Gaussian mixture, and its densities."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from spark_dist.engines import Array, Engine, Matrix, create_engine
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code
from spark_dist.stages.operations import Largest, Link

EPSILON = float(np.finfo(float).eps)


@register("GaussianMixtureModel")
@dataclass(frozen=True)
class GaussianMixtureModel(Model):
    """A Gaussian mixture by component, after some EM steps.

    `log_likelihood` is the weighted sum before the last update, as in MLlib. `use_fp32` says that
    the last step was in float32. `sizes` count each component's rows.

    MLlib's scores cannot tell components apart where all densities are tiny, so a mixture that
    spark_dist fitted is scored `in_logarithms`. Its covariances are stored by rows to record that.
    MLlib stores them by columns, and keeps either form wherever it copies, saves or loads a model.
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    log_likelihood: float = -np.finfo(float).max
    iterations: int = 0
    use_fp32: bool = False
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0))
    in_logarithms: bool = True
    given_densities: "LogDensities | None" = None

    @property
    def feature_count(self) -> int:
        return self.means.shape[1]

    @property
    def scores_exactly(self) -> bool:
        """MLlib's own need its densities, where rounding decides which variances count as 0."""
        return self.in_logarithms or self.given_densities is not None

    @property
    def symmetric_covariances(self) -> np.ndarray:
        return (self.covariances + self.covariances.transpose(0, 2, 1)) / 2

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "GaussianMixtureModel":
        row = saved.row()
        means = np.stack([tables.vector_of(one) for one in row["mus"].values])
        covariances = np.stack([tables.dense_matrix_of(one) for one in row["sigmas"].values])
        by_rows = row["sigmas"].values[0]["isTransposed"].as_py()
        return cls(tables.list_of(row["weights"]), means, covariances, in_logarithms=by_rows)

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        by_rows, covariances = self.in_logarithms, self.symmetric_covariances
        sigmas = [tables.matrix(one, "mllib", by_rows=by_rows) for one in covariances]
        return Tables.of_row(
            weights=tables.listed(self.weights),
            mus=tables.listed(tables.vectors(self.means, "mllib")),
            sigmas=tables.listed(pa.concat_arrays(sigmas)),
        )

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        logs = self.densities.of(features)
        shares = (Link("softmax") if self.in_logarithms else Responsibilities()).of(logs)
        cluster = Largest(kind="integer").of(shares)
        return {
            "probabilityCol": shares,
            "predictionCol": cluster,
            "logDensityCol": LogSum().of(logs),
        }

    @functools.cached_property
    def densities(self) -> "LogDensities":
        """Those that score rows: the same before and after saving."""
        if self.given_densities:
            return self.given_densities
        return replace(self, covariances=self.symmetric_covariances).log_densities()

    def log_densities(self) -> "LogDensities":
        """With a pseudo-inverse where a covariance is singular, as in MLlib."""
        values, vectors = np.linalg.eigh(self.covariances)
        width = values.shape[1]
        kept = values > EPSILON * width * values.max(axis=1, keepdims=True)
        values = np.where(kept, values, 1.0)
        constants = -0.5 * (width * math.log(2 * math.pi) + np.log(values).sum(axis=1))
        roots = vectors * (kept / np.sqrt(values))[:, None, :]
        return LogDensities(self.means, roots, constants + np.log(self.weights))


def dense_chunks(engine: Engine, features: Matrix, k: int) -> Iterator[tuple[slice, Array]]:
    step = min(max(256, engine.scratch_values // (2 * features.width)), engine.rows_per_chunk(k))
    for start in range(0, features.height, step):
        some = slice(start, start + step)
        yield some, features.sliced(some).filled()


@dataclass(frozen=True, eq=False)
class LogDensities(Operation[Vectors]):
    """For each component, log(weight × density) = constant − ½ |(x − mean) root|²."""

    means: Array
    roots: Array
    constants: Array

    def apply(self, *columns: Vectors) -> Vectors:
        engine, rows = create_engine("numpy"), columns[0].matrix
        found = np.empty((rows.shape[0], len(self.means)))
        for some, x in dense_chunks(engine, engine.matrix(rows), len(self.means)):
            found[some] = self.by_component(engine, x).T
        return Vectors.of(found)

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("Gaussians", self.means, self.roots, self.constants)
        buffers = ", ".join(code.buffer() for _ in range(3))
        return f"{kernel}.logDensities({inputs[0]}, {buffers})"

    def by_component(self, engine: Engine, x: Array) -> Array:
        """A column for each row. This engine holds both the rows and the operation's numbers."""
        squares = engine.zeros(len(self.means) * len(x)).reshape(len(self.means), len(x))
        for j in range(len(self.means)):
            white = (x - self.means[j]) @ self.roots[j]
            squares[j] = engine.xp.einsum("ij,ij->i", white, white)
        return self.constants[:, None] - squares / 2


class Responsibilities(Operation[Vectors]):
    """Shares from log densities. MLlib adds epsilon to each, so a far row gets equal shares."""

    def apply(self, *columns: Vectors) -> Vectors:
        densities = np.exp(columns[0].matrix) + EPSILON
        return Vectors.of(densities / densities.sum(axis=1, keepdims=True))

    def java(self, code: Code, *inputs: str) -> str:
        return f"Gaussians.responsibilities({inputs[0]}, {code.buffer()})"


class LogSum(Operation[Vectors]):
    """The logarithm of a sum, from those of its terms."""

    kind = "number"

    def apply(self, *columns: Vectors) -> Numbers:
        return numbers(np.logaddexp.reduce(columns[0].matrix, axis=1))

    def java(self, code: Code, *inputs: str) -> str:
        return f"Links.logSum({inputs[0]})"
