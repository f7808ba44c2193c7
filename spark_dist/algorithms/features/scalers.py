"""`StandardScaler`, `MinMaxScaler`, `MaxAbsScaler` and `Normalizer`."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spark_dist.algorithms.features.base import (
    Attributes,
    Inputs,
    Stateless,
    Transform,
    matrix_of,
    reduce_over_ranks,
)
from spark_dist.algorithms.moments import Moments, local_moments
from spark_dist.collective import Group
from spark_dist.engines import HostBlock, Rows, create_engine
from spark_dist.engines.matrix import HostMatrix, as_dense, by_density
from spark_dist.engines.tables import Vectors

_LARGEST = np.finfo(np.float64).max


def inverse_or(values: np.ndarray, for_zero: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(values == 0, for_zero, 1 / values)


def with_values(matrix: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    """A matrix with these values in place of the stored ones."""
    return sparse.csr_matrix((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


class ColumnFactors:
    """A factor for each feature. As in MLlib, they multiply only the values that a row stores."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._keep_zeros, self._make_zeros = bool(np.isfinite(values).all()), not values.all()

    def scale(self, column: Vectors) -> Vectors:
        column = column if self._keep_zeros else column.as_stored()
        matrix = matrix_of(column)
        if isinstance(matrix, np.ndarray):
            return column.with_matrix(matrix * self.values, makes_zeros=self._make_zeros)
        return column.with_matrix(with_values(matrix, matrix.data * self.values[matrix.indices]))


@dataclass(frozen=True)
class Scaling(Transform[Vectors]):
    """Subtracts each feature's `center` and divides by its `spread`, if those two are switched on.

    A feature with no spread becomes 0.
    """

    center: np.ndarray
    spread: np.ndarray
    centers: bool
    scales: bool

    def apply(self, *columns: Vectors) -> Vectors:
        (column,) = columns
        matrix = matrix_of(column)
        if not self.centers:
            return self._factors.scale(column) if self.scales else column
        centered = as_dense(matrix) - self.center
        if self.scales:
            centered *= self._factors.values
        return Vectors.of(centered)

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(len(self.center))

    @property
    def dense_width(self) -> int:
        return len(self.center) if self.centers else 1

    @functools.cached_property
    def _factors(self) -> ColumnFactors:
        return ColumnFactors(inverse_or(self.spread, 0.0))


@dataclass(frozen=True)
class StandardScaler:
    """Learns each feature's mean and sample standard deviation. A NaN makes both NaN."""

    with_mean: bool = False
    with_std: bool = True

    def fit(self, inputs: Inputs[Vectors], group: Group) -> Scaling:
        moments = reduce_over_ranks(inputs, group, _moments, Moments.merge)
        with np.errstate(all="ignore"):
            deviations = moments.deviations(sample=True)
        deviations[np.isnan(moments.scatter) & (moments.count > 1)] = np.nan
        return Scaling(moments.mean[:-1], deviations[:-1], self.with_mean, self.with_std)


def _moments(column: Vectors) -> Moments:
    matrix = matrix_of(column)
    rows = Rows.load(create_engine("numpy"), matrix.shape[1], [HostBlock(matrix)])
    return local_moments(rows, full=False)


def _extremes(inputs: Inputs[Vectors], group: Group) -> tuple[np.ndarray, np.ndarray]:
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


@dataclass(frozen=True)
class MinMaxScaler:
    """Learns each feature's range, to map it onto the one from `low` to `high`."""

    low: float = 0.0
    high: float = 1.0
    spark_version: tuple[int, ...] | None = None

    def fit(self, inputs: Inputs[Vectors], group: Group) -> "RangeScaling":
        return RangeScaling(*_extremes(inputs, group), self.low, self.high, self.spark_version)


@dataclass(frozen=True)
class RangeScaling(Transform[Vectors]):
    """Maps each feature's range onto another. A constant feature goes to the middle."""

    least: np.ndarray
    greatest: np.ndarray
    low: float
    high: float
    spark_version: tuple[int, ...] | None = None

    def apply(self, *columns: Vectors) -> Vectors:
        given, ranges = as_dense(matrix_of(columns[0])), self.greatest - self.least
        factors = np.where(ranges == 0, 0.0, (self.high - self.low) / ranges)
        scaled = (given - self.least) * factors + self.low
        flat = np.flatnonzero(factors == 0)
        scaled[:, flat] = np.where(np.isnan(given[:, flat]), np.nan, (self.low + self.high) / 2)
        return Vectors.compressed(by_density(scaled), self.spark_version)

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(len(self.least))

    @property
    def dense_width(self) -> int:
        return len(self.least)


@dataclass(frozen=True)
class MaxAbsScaler:
    """Learns each feature's largest absolute value."""

    def fit(self, inputs: Inputs[Vectors], group: Group) -> "MaxAbsScaling":
        least, greatest = _extremes(inputs, group)
        return MaxAbsScaling(np.maximum(abs(least), abs(greatest)))


@dataclass(frozen=True)
class MaxAbsScaling(Transform[Vectors]):
    """Divides each feature by its `largest` absolute value, unless that is 0."""

    largest: np.ndarray

    def apply(self, *columns: Vectors) -> Vectors:
        return self._factors.scale(columns[0])

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(len(self.largest))

    @functools.cached_property
    def _factors(self) -> ColumnFactors:
        return ColumnFactors(inverse_or(self.largest, 1.0))


@dataclass(frozen=True)
class Normalizer(Stateless[Vectors]):
    """Divides the values that each row stores by its p-norm, unless that is 0."""

    p: float = 2.0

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

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(inputs[0].width)

    def _norms(self, sizes: HostMatrix) -> np.ndarray:
        if self.p == np.inf:
            values = sizes if isinstance(sizes, np.ndarray) else sizes.data
            values[np.isnan(values)] = 0  # MLlib's maximum passes over NaN
            return as_dense(sizes.max(axis=1)).ravel()
        powers = sizes**self.p if isinstance(sizes, np.ndarray) else sizes.power(self.p)
        return np.ravel(powers.sum(axis=1)) ** (1 / self.p)
