"""`StandardScaler`, `MinMaxScaler`, `MaxAbsScaler` and `Normalizer`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.algorithms.moments import Moments, local_moments
from spark_dist.collective import Group
from spark_dist.engines import HostBlock, Rows, create_engine
from spark_dist.engines.matrix import HostMatrix, as_dense, by_density
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Attributes, FeatureStage, Input, Params, Tables, register, tables
from spark_dist.stages.java import Code, compressed
from spark_dist.stages.params import require
from spark_dist.stages.steps import Operation, Source, matrix_of

_LARGEST = np.finfo(np.float64).max


def inverse_or(values: np.ndarray, for_zero: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(values == 0, for_zero, 1 / values)


def with_values(matrix: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    """A matrix with these values in place of the stored ones."""
    return sparse.csr_matrix((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


@dataclass(frozen=True)
class Scale(Operation[Vectors]):
    """Subtracts any `center` from each feature, and multiplies it by its factor.

    Without a center, only the values that a row stores are multiplied, as in MLlib.
    """

    factors: np.ndarray
    center: np.ndarray | None = None
    ignores_sign_of_zero = True

    def apply(self, *columns: Vectors) -> Vectors:
        (column,), factors = columns, self.factors
        matrix = matrix_of(column, len(factors))
        if self.center is not None:
            centered = as_dense(matrix) - self.center
            centered *= factors
            return Vectors.of(centered)
        column = column if self._keeps_zeros else column.as_stored()
        if isinstance(matrix := column.matrix, np.ndarray):
            return column.with_matrix(matrix * factors, makes_zeros=self._makes_zeros)
        return column.with_matrix(with_values(matrix, matrix.data * factors[matrix.indices]))

    def java(self, code: Code, *inputs: str) -> str:
        if self.center is None and (self.factors == 1).all():
            return inputs[0]  # with neither flag, MLlib passes on even a null
        kernel = code.kernel("Scaling", self.factors, self.center)
        return f"{kernel}.scale({inputs[0]}, {code.buffer()})"

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(len(self.factors))

    @property
    def dense_width(self) -> int:
        return 1 if self.center is None else len(self.center)

    @functools.cached_property
    def _keeps_zeros(self) -> bool:
        return bool(np.isfinite(self.factors).all())

    @functools.cached_property
    def _makes_zeros(self) -> bool:
        return not self.factors.all()


def standardizing(center: np.ndarray, spread: np.ndarray, centers: bool, scales: bool) -> Scale:
    """A feature with no spread becomes 0."""
    factors = inverse_or(spread, 0.0) if scales else np.ones(len(spread))
    return Scale(factors, center if centers else None)


@dataclass(frozen=True)
class Scaler(FeatureStage):
    """A stage whose fields each have a number for each feature, and are saved as vectors."""

    saved_as: ClassVar[tuple[str, ...]]

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Scaler":
        row = saved.row()
        return cls(*(tables.vector_of(row[name]) for name in cls.saved_as))

    def to_tables(self, params: Params) -> Tables:
        own = (getattr(self, one.name) for one in fields(self))
        vectors = (tables.vector(values, compressed_by=params.version) for values in own)
        return Tables.of_row(**dict(zip(self.saved_as, vectors, strict=True)))


@register("StandardScalerModel", estimator="StandardScaler")
@dataclass(frozen=True)
class StandardScalerModel(Scaler):
    """Each feature's sample standard deviation and mean. A NaN makes both NaN."""

    std: np.ndarray
    mean: np.ndarray
    saved_as = ("std", "mean")
    honoured = ("withMean", "withStd")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "StandardScalerModel":
        moments = reduce_over_ranks(inputs[0], group, _moments, Moments.merge)
        return cls.of_moments(
            replace(moments, mean=moments.mean[:-1], scatter=moments.scatter[:-1])
        )

    @classmethod
    def of_moments(cls, moments: Moments) -> "StandardScalerModel":
        """They have no place for a label."""
        with np.errstate(all="ignore"):
            deviations = moments.deviations(sample=True)
        deviations[np.isnan(moments.scatter) & (moments.count > 1)] = np.nan
        return cls(deviations, moments.mean)

    def operation(self, params: Params, at: int, source: Source) -> Scale:
        return standardizing(self.mean, self.std, params.flag("withMean"), params.flag("withStd"))


def _moments(column: Vectors) -> Moments:
    matrix = matrix_of(column)
    rows = Rows.load(create_engine("numpy"), matrix.shape[1], [HostBlock(matrix)])
    return local_moments(rows, full=False)


def _extremes(inputs: Input[Vectors], group: Group) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's least and greatest value. NaN is left out."""

    def of_batch(column: Vectors) -> tuple[np.ndarray, np.ndarray]:
        matrix = matrix_of(column)
        if isinstance(matrix, np.ndarray):
            least = np.fmin.reduce(matrix, axis=0, initial=_LARGEST)
            return least, np.fmax.reduce(matrix, axis=0, initial=-_LARGEST)
        has_zero = np.bincount(matrix.indices, minlength=matrix.shape[1]) < matrix.shape[0]
        least, greatest = np.where(has_zero, 0, _LARGEST), np.where(has_zero, 0, -_LARGEST)
        np.fmin.at(least, matrix.indices, matrix.data)
        np.fmax.at(greatest, matrix.indices, matrix.data)
        return least, greatest

    return reduce_over_ranks(
        inputs, group, of_batch, lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1]))
    )


@register("MinMaxScalerModel", estimator="MinMaxScaler")
@dataclass(frozen=True)
class MinMaxScalerModel(Scaler):
    """Each feature's range."""

    least: np.ndarray
    greatest: np.ndarray
    saved_as = ("originalMin", "originalMax")

    @classmethod
    def check(cls, params: Params) -> None:
        require(params.number("min") < params.number("max"), "min is not below max")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "MinMaxScalerModel":
        return cls(*_extremes(inputs[0], group))

    def operation(self, params: Params, at: int, source: Source) -> "Rescale":
        low, high = params.number("min"), params.number("max")
        return Rescale(self.least, self.greatest, low, high, params.version)


@dataclass(frozen=True)
class Rescale(Operation[Vectors]):
    """Maps each feature's range onto another. A constant feature goes to the middle."""

    least: np.ndarray
    greatest: np.ndarray
    low: float
    high: float
    spark_version: tuple[int, ...]
    ignores_sign_of_zero = True

    def apply(self, *columns: Vectors) -> Vectors:
        given = as_dense(matrix_of(columns[0], len(self.least)))
        factors = self._factors
        scaled = (given - self.least) * factors + self.low
        flat = np.flatnonzero(factors == 0)
        scaled[:, flat] = np.where(np.isnan(given[:, flat]), np.nan, (self.low + self.high) / 2)
        return Vectors.compressed(by_density(scaled), self.spark_version)

    def java(self, code: Code, *inputs: str) -> str:
        kernel, low = code.kernel("Scaling", self._factors, self.least), code.number(self.low)
        middle = code.number((self.low + self.high) / 2)
        scaled = f"{kernel}.rescale({inputs[0]}, {low}, {middle}, {code.buffer()})"
        return compressed(scaled, self.spark_version)

    @property
    def dense_width(self) -> int:
        return len(self.least)

    @functools.cached_property
    def _factors(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            ranges = self.greatest - self.least
            return np.where(ranges == 0, 0.0, (self.high - self.low) / ranges)


@register("MaxAbsScalerModel", estimator="MaxAbsScaler")
@dataclass(frozen=True)
class MaxAbsScalerModel(Scaler):
    """Each feature's largest absolute value, by which it is divided unless that is 0."""

    largest: np.ndarray
    saved_as = ("maxAbs",)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "MaxAbsScalerModel":
        return cls.of_extremes(*_extremes(inputs[0], group))

    @classmethod
    def of_extremes(cls, least: np.ndarray, greatest: np.ndarray) -> "MaxAbsScalerModel":
        return cls(np.maximum(abs(least), abs(greatest)))

    def operation(self, params: Params, at: int, source: Source) -> Scale:
        return Scale(inverse_or(self.largest, 1.0))


@register("Normalizer")
class Normalizer(FeatureStage):
    """Gives each row a p-norm of 1."""

    @classmethod
    def check(cls, params: Params) -> None:
        params.number("p", 1)

    def operation(self, params: Params, at: int, source: Source) -> "Normalize":
        return Normalize(params.number("p"))


@dataclass(frozen=True)
class Normalize(Operation[Vectors]):
    """Divides the values that each row stores by its p-norm, unless that is 0."""

    p: float
    ignores_sign_of_zero = True

    def apply(self, *columns: Vectors) -> Vectors:
        (column,) = columns
        norms = self._norms(abs(matrix_of(column)))
        norms[norms == 0] = 1.0
        column = column if np.isfinite(norms).all() else column.as_stored()
        matrix = column.matrix
        if isinstance(matrix, np.ndarray):
            return column.with_matrix(matrix / norms[:, None])
        divisors = np.repeat(norms, np.diff(matrix.indptr))
        return column.with_matrix(with_values(matrix, matrix.data / divisors))

    def java(self, code: Code, *inputs: str) -> str:
        return f"Scaling.normalize({inputs[0]}, {code.number(self.p)}, {code.buffer()})"

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(inputs[0].width)

    def _norms(self, sizes: HostMatrix) -> np.ndarray:
        if self.p == np.inf:
            values = sizes if isinstance(sizes, np.ndarray) else sizes.data
            values[np.isnan(values)] = 0  # MLlib's maximum passes over NaN
            return as_dense(sizes.max(axis=1)).ravel()
        powers = sizes**self.p if isinstance(sizes, np.ndarray) else sizes.power(self.p)
        return np.ravel(powers.sum(axis=1)) ** (1 / self.p)
