"""`VectorIndexer`."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.features.base import (
    SKIP_OR_KEEP,
    Attributes,
    Inputs,
    Transform,
    matrix_of,
    reduce_over_ranks,
    refuse,
)
from spark_dist.algorithms.features.distinct_values import DistinctValues
from spark_dist.algorithms.features.scalers import with_values
from spark_dist.collective import Group
from spark_dist.engines.matrix import HostMatrix
from spark_dist.engines.tables import Vectors


@dataclass(frozen=True)
class _Candidates:
    """The values so far of the features that are not yet known to be continuous."""

    distinct: DistinctValues
    is_continuous: np.ndarray


@dataclass(frozen=True)
class VectorIndexer:
    """Takes the features with at most `max_categories` distinct values to be categorical."""

    max_categories: int = 20
    handle_invalid: str = "error"
    describes_unseen: bool = True

    def fit(self, inputs: Inputs[Vectors], group: Group) -> "CategoryIndex":
        found = reduce_over_ranks(inputs, group, self._of_batch, self._merge)
        features, values = found.distinct.columns, found.distinct.values
        order = np.lexsort([values, values != 0, features])  # zero first, to keep rows sparse
        width = len(found.is_continuous)
        return CategoryIndex(
            width, features[order], values[order], self.handle_invalid, self.describes_unseen
        )

    def _of_batch(self, column: Vectors) -> _Candidates:
        matrix = matrix_of(column)
        # The first rows show most continuous features, whose other values then need no sorting.
        first_rows = DistinctValues.of(matrix[: 8 * self.max_categories])
        is_continuous = self._pruned(first_rows, np.zeros(matrix.shape[1], bool)).is_continuous
        left = np.flatnonzero(~is_continuous)
        distinct = DistinctValues.of(matrix[:, left])
        return self._pruned(replace(distinct, columns=left[distinct.columns]), is_continuous)

    def _merge(self, one: _Candidates, other: _Candidates) -> _Candidates:
        both = one.distinct.merge(other.distinct)
        return self._pruned(both, one.is_continuous | other.is_continuous)

    def _pruned(self, distinct: DistinctValues, is_continuous: np.ndarray) -> _Candidates:
        counts = np.bincount(distinct.columns, minlength=len(is_continuous))
        is_continuous = is_continuous | (counts > self.max_categories)
        return _Candidates(distinct.select(~is_continuous[distinct.columns]), is_continuous)


@dataclass(frozen=True)
class CategoryIndex(Transform[Vectors]):
    """Replaces each categorical feature's values by their indices.

    `features` and `values` list the categories, by feature and then by index. A kept unseen value
    gets the next index. As in MLlib, NaN is always unseen, and a sparse row's absent values stay.
    With `describes_unseen`, the output's attributes count that index as a category.
    """

    width: int
    features: np.ndarray
    values: np.ndarray
    handle_invalid: str
    describes_unseen: bool = True

    def apply(self, *columns: Vectors) -> Vectors:
        column = self._as_read(columns[0])
        matrix = column.matrix
        places, features, values = self._categorical_entries(matrix)
        indices = self._indices(features, values)
        if self.handle_invalid != "keep":
            refuse(
                indices < 0,
                lambda at: (
                    f"holds the unseen value {values[at]} at index {features[at]}. {SKIP_OR_KEEP}"
                ),
            )
        stored = matrix.flatten() if isinstance(matrix, np.ndarray) else matrix.data.copy()
        stored[places] = np.where(indices < 0, self._arities[features], indices)
        if isinstance(matrix, np.ndarray):
            makes_zeros = bool(len(self._without_zero))
            return column.with_matrix(stored.reshape(matrix.shape), makes_zeros=makes_zeros)
        return column.with_matrix(with_values(matrix, stored))

    def describe(self, *inputs: Attributes) -> Attributes:
        extra = self.handle_invalid == "keep" and self.describes_unseen
        own = {int(at): int(self._arities[at]) + extra for at in np.flatnonzero(self._arities)}
        return Attributes(self.width, {**inputs[0].arities, **own}, inputs[0].names)

    @property
    def drops_rows(self) -> bool:
        return self.handle_invalid == "skip"

    def valid_rows(self, *columns: Vectors) -> np.ndarray:
        matrix = self._as_read(columns[0]).matrix
        places, features, values = self._categorical_entries(matrix)
        unseen = places[self._indices(features, values) < 0]
        is_valid = np.ones(matrix.shape[0], bool)
        if isinstance(matrix, np.ndarray):
            is_valid[unseen // self.width] = False
        else:
            is_valid[matrix.indptr.searchsorted(unseen, "right") - 1] = False
        return is_valid

    @functools.cached_property
    def _arities(self) -> np.ndarray:
        return np.bincount(self.features, minlength=self.width)

    @functools.cached_property
    def _without_zero(self) -> np.ndarray:
        """The categorical features in which 0 is unseen."""
        return np.setdiff1d(self.features, self.features[self.values == 0])

    def _as_read(self, column: Vectors) -> Vectors:
        """The rows as Spark stores them, if they may hold an unseen 0. Any other 0 stays 0."""
        matrix, features = matrix_of(column), self._without_zero
        if not len(features) or (isinstance(matrix, np.ndarray) and matrix[:, features].all()):
            return column
        return column.as_stored()

    def _categorical_entries(self, matrix: HostMatrix) -> tuple[np.ndarray, ...]:
        """Their places among the stored values, their features, and their values."""
        if isinstance(matrix, np.ndarray):
            starts = self.width * np.arange(len(matrix))
            places = np.add.outer(starts, np.flatnonzero(self._arities)).ravel()
            return places, places % self.width, matrix.ravel()[places]
        places = np.flatnonzero(self._arities[matrix.indices])
        return places, matrix.indices[places], matrix.data[places]

    def _indices(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each value's index among its feature's categories, or -1."""
        if not len(values):
            return np.empty(0, np.int64)
        levels = np.unique(self.values)

        def keys(of_features: np.ndarray, of_values: np.ndarray) -> np.ndarray:
            return of_features.astype(np.int64) * (len(levels) + 1) + levels.searchsorted(of_values)

        known = keys(self.features, self.values)
        order = np.argsort(known)
        found = order[known[order].searchsorted(keys(features, values)).clip(max=len(order) - 1)]
        is_seen = (self.features[found] == features) & (self.values[found] == values)
        return np.where(is_seen, found - (self._arities.cumsum() - self._arities)[features], -1)
