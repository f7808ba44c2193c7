"""`VectorIndexer`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from spark_dist.algorithms.features.distinct_values import DistinctValues
from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.algorithms.features.scalers import with_values
from spark_dist.collective import Group
from spark_dist.engines.matrix import HostMatrix
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Attributes, FeatureStage, Input, Params, Tables, edges, register
from spark_dist.stages.arities import BINARY
from spark_dist.stages.java import Code, literal
from spark_dist.stages.params import HANDLINGS
from spark_dist.stages.steps import SKIP_OR_KEEP, Cells, Skipping, Source, matrix_of, refuse

# From this release, the metadata counts the category for unseen values (SPARK-58293).
_DESCRIBES_UNSEEN = (4, 3)


@register("VectorIndexerModel", estimator="VectorIndexer")
@dataclass(frozen=True)
class VectorIndexerModel(FeatureStage):
    """The categories of the features that have few values, by feature and then by index."""

    width: int
    features: np.ndarray
    values: np.ndarray

    @classmethod
    def check(cls, params: Params) -> None:
        params.choice("handleInvalid", HANDLINGS)
        params.integer("maxCategories", 2)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "VectorIndexerModel":
        search = _Search(params.integer("maxCategories"))
        found = reduce_over_ranks(inputs[0], group, search.of_batch, search.merge)
        return cls.of_values(len(found.is_continuous), found.distinct)

    @classmethod
    def of_values(cls, width: int, categories: DistinctValues) -> "VectorIndexerModel":
        features, values = categories.columns, categories.values
        order = np.lexsort([values, values != 0, features])  # zero first, to keep rows sparse
        return cls(width, features[order], values[order])

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "VectorIndexerModel":
        row = saved.row()
        maps = row["categoryMaps"].as_py()
        listed = [(feature, at, value) for feature, pairs in maps for value, at in pairs]
        features, _, values = np.array(sorted(listed)).reshape(-1, 3).T
        return cls(row["numFeatures"].as_py(), features.astype(int), values.copy())

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        maps: dict[int, list[tuple[float, int]]] = {}
        for position, value in zip(self.features.tolist(), self.values.tolist(), strict=True):
            own = maps.setdefault(position, [])
            own.append((value, len(own)))
        kind = pa.map_(pa.int32(), pa.map_(pa.float64(), pa.field("value", pa.int32(), False)))
        return Tables.of_row(numFeatures=self.width, categoryMaps=pa.array([[*maps.items()]], kind))

    def operation(self, params: Params, at: int, source: Source) -> "IndexCategories":
        handling = params.text("handleInvalid")
        describes_unseen = params.version >= _DESCRIBES_UNSEEN
        return IndexCategories(self.width, self.features, self.values, handling, describes_unseen)


@dataclass(frozen=True)
class _Candidates:
    """The values so far of the features that are not yet known to be continuous."""

    distinct: DistinctValues
    is_continuous: np.ndarray


@dataclass(frozen=True)
class _Search:
    """Finds the features with at most `max_categories` distinct values."""

    max_categories: int

    def of_batch(self, column: Vectors) -> _Candidates:
        matrix = matrix_of(column)
        # The first rows show most continuous features, whose other values then need no sorting.
        first_rows = DistinctValues.of(matrix[: 8 * self.max_categories])
        is_continuous = self._pruned(first_rows, np.zeros(matrix.shape[1], bool)).is_continuous
        left = np.flatnonzero(~is_continuous)
        distinct = DistinctValues.of(matrix[:, left])
        return self._pruned(replace(distinct, columns=left[distinct.columns]), is_continuous)

    def merge(self, one: _Candidates, other: _Candidates) -> _Candidates:
        both = one.distinct.merge(other.distinct)
        return self._pruned(both, one.is_continuous | other.is_continuous)

    def _pruned(self, distinct: DistinctValues, is_continuous: np.ndarray) -> _Candidates:
        counts = np.bincount(distinct.columns, minlength=len(is_continuous))
        is_continuous = is_continuous | (counts > self.max_categories)
        return _Candidates(distinct.select(~is_continuous[distinct.columns]), is_continuous)


@dataclass(frozen=True)
class IndexCategories(Skipping[Vectors]):
    """Replaces each categorical feature's values by their indices.

    `features` and `values` list the categories, by feature and then by index. A kept unseen value
    gets the next index. As in MLlib, NaN is always unseen, and a sparse row's absent values stay.
    With `describes_unseen`, the output's attributes count that index as a category.
    """

    width: int
    features: np.ndarray
    values: np.ndarray
    handle_invalid: str
    describes_unseen: bool
    ignores_sign_of_zero = True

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

    def java(self, code: Code, *inputs: str) -> str:
        keeps = literal(self.handle_invalid == "keep")
        return f"{self._kernel(code)}.apply({inputs[0]}, {keeps}, {code.buffer()})"

    def java_valid(self, code: Code, *inputs: str) -> str:
        return f"{self._kernel(code)}.knows({inputs[0]})"

    def describe(self, *inputs: Attributes) -> Attributes:
        extra = self.handle_invalid == "keep" and self.describes_unseen
        own = {int(at): int(self._arities[at]) + extra for at in np.flatnonzero(self._arities)}
        own |= {at: BINARY for at, arity in own.items() if arity == 2 and not extra}
        return Attributes(self.width, {**inputs[0].arities, **own}, inputs[0].names)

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

    @property
    def edges(self) -> np.ndarray:
        return edges.around(edges.from_floats(self.values))

    def unseen(self, *columns: Vectors) -> list[Cells]:
        found = sparse.coo_matrix(replace(self, handle_invalid="keep").apply(*columns).matrix)
        is_unseen = (found.data == self._arities[found.col]) & (found.data > 0)
        return [Cells(found.row[is_unseen], found.col[is_unseen])]

    @functools.cached_property
    def _arities(self) -> np.ndarray:
        return np.bincount(self.features, minlength=self.width)

    @functools.cached_property
    def _without_zero(self) -> np.ndarray:
        """The categorical features in which 0 is unseen."""
        return np.setdiff1d(self.features, self.features[self.values == 0])

    def _kernel(self, code: Code) -> str:
        starts = np.append(0, self._arities.cumsum()).astype(np.int32)
        order = np.lexsort([self.values, self.features])
        indices = (order - starts[self.features[order]]).astype(np.int32)
        return code.kernel("Categories", starts, self.values[order] + 0.0, indices)

    def _as_read(self, column: Vectors) -> Vectors:
        """The rows as Spark stores them, if they may hold an unseen 0. Any other 0 stays 0."""
        matrix, features = matrix_of(column, self.width), self._without_zero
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
