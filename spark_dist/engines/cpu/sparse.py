"""Sparse kernels on SciPy's CSR matrices."""

import functools

import numpy as np
from scipy import sparse

from spark_dist.engines.base import Engine
from spark_dist.engines.cpu import sparse_numba as kernels
from spark_dist.engines.cpu.jit.simd import LANES
from spark_dist.engines.cpu.sparse_gram import add_gram
from spark_dist.engines.matrix import ORIGIN_SAMPLE, SCATTER_COST, Matrix, mix_bits, origin_of

# Above this density, BLAS on filled-in columns beats a sparse product for the Gram matrix.
_DENSE_GRAM_DENSITY = 0.03
_FILLED_VALUES = 1 << 20


class SparseMatrix(Matrix):
    """A sparse feature matrix in host memory, stored as a SciPy CSR matrix."""

    def __init__(self, engine: Engine, stored: sparse.csr_matrix) -> None:
        self._engine = engine
        self.stored = stored
        self.height, self.width = stored.shape
        self.stored_values = stored.nnz

    def ready(self) -> "SparseMatrix":
        return self if self.stored.dtype == np.float64 else self._with_values(self._values())

    def dot(self, right: np.ndarray) -> np.ndarray:
        if right.ndim == 1:
            return self.stored @ right
        assert len(right) == self.width  # the kernels check no index
        size = self.height * right.shape[1]
        found = np.empty(size + LANES)
        kernels.times_table(*_arrays(self.stored), _doubles(right), found)
        return found[:size].reshape(self.height, right.shape[1])

    def transposed_dot(self, right: np.ndarray) -> np.ndarray:
        if right.ndim == 1:
            return self._transposed @ right
        found = np.zeros((self.width, right.shape[1]))
        self.add_transposed_dot(found, right)
        return found

    def add_transposed_dot(self, total: np.ndarray, right: np.ndarray) -> None:
        if right.ndim == 1:
            total[:, 0] += self._transposed @ right
        else:
            assert (len(right), *total.shape) == (self.height, self.width, right.shape[1])
            assert total.flags.c_contiguous
            kernels.add_transposed_times_table(*_arrays(self.stored), _doubles(right), total)

    def row_squares(self) -> np.ndarray:
        return self._row_sums(self._values() ** 2)

    def column_squares(self, weights: np.ndarray) -> np.ndarray:
        return self.column_sums(weights)[1]

    def column_sums(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros((self.width, 2))
        kernels.add_column_sums(*_arrays(self.stored), _doubles(weights), sums)
        return sums[:, 0], sums[:, 1]

    def add_gram(self, total: np.ndarray, weights: np.ndarray | None) -> None:
        per_row = self.stored_values / max(self.height, 1)
        if SCATTER_COST * per_row**2 < self.width**2:
            factors = np.ones(self.height) if weights is None else _doubles(weights)
            add_gram(*_arrays(_sorted(self.stored)), factors, total)
            return
        rows = (self.ready() if weights is None else self.row_scaled(np.sqrt(weights))).stored
        counts = np.bincount(rows.indices, minlength=self.width)
        is_common = counts >= _DENSE_GRAM_DENSITY * self.height
        if 2 * np.count_nonzero(is_common) <= self.width:
            _add_gram_in_parts(total, rows, np.flatnonzero(is_common), np.flatnonzero(~is_common))
            return
        step = max(1, _FILLED_VALUES // self.width)
        for start in range(0, self.height, step):
            self._engine.matrix(rows[start : start + step].toarray()).add_gram(total, None)

    def add_by_group(self, total: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> None:
        groups = np.ascontiguousarray(groups, np.int64)
        kernels.add_by_group(*_arrays(self.stored), groups, _doubles(weights), total)

    def squared_distances(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        facing = points[self._per_value(groups), self.stored.indices]
        elsewhere = np.einsum("ij,ij->i", points, points)[groups] - self._row_sums(facing**2)
        return self._row_sums((self._values() - facing) ** 2) + elsewhere.clip(min=0)

    def fingerprints(self, multipliers: np.ndarray) -> np.ndarray:
        bits = mix_bits((self._values() + 0.0).view(np.int64))
        return self._with_values(bits).stored @ multipliers

    def take(self, rows: np.ndarray) -> "SparseMatrix":
        return SparseMatrix(self._engine, self.stored[rows])

    def shifted(self, origin: np.ndarray) -> "SparseMatrix":
        return SparseMatrix(self._engine, shift_csr(self.stored, origin))

    def row_scaled(self, factors: np.ndarray) -> "SparseMatrix":
        return self._with_values(self._values() * self._per_value(factors))

    def squared(self) -> "SparseMatrix":
        return self._with_values(self._values() ** 2)

    def filled(self) -> np.ndarray:
        return self.ready().stored.toarray()

    def on_host(self) -> sparse.csr_matrix:
        return self.stored

    def estimate_origin(self) -> np.ndarray:
        return csr_origin(self.stored)

    @functools.cached_property
    def _transposed(self) -> sparse.csc_matrix:
        return self.stored.T

    def _values(self) -> np.ndarray:
        return self.stored.data.astype(np.float64, copy=False)

    def _per_value(self, per_row: np.ndarray) -> np.ndarray:
        return np.repeat(per_row, np.diff(self.stored.indptr))

    def _row_sums(self, values: np.ndarray) -> np.ndarray:
        return self._with_values(values).stored @ np.ones(self.width)

    def _with_values(self, values: np.ndarray) -> "SparseMatrix":
        parts = (values, self.stored.indices, self.stored.indptr)
        return SparseMatrix(self._engine, sparse.csr_matrix(parts, shape=self.stored.shape))


def _arrays(matrix: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and starts, as kernels take them."""
    columns, starts = (
        np.ascontiguousarray(part, np.int32).view(np.uint32)
        for part in (matrix.indices, matrix.indptr)
    )
    return _doubles(matrix.data), columns, starts


def _doubles(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float64)


def _sorted(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    return matrix if matrix.has_sorted_indices else matrix.sorted_indices()


def _add_gram_in_parts(
    total: np.ndarray, rows: sparse.csr_matrix, common: np.ndarray, rare: np.ndarray
) -> None:
    """total += X.T X, by dense products for the `common` columns and sparse ones for the `rare`."""
    scattered = rows[:, rare]
    product = (scattered.T @ scattered).tocoo()
    total[rare[product.row], rare[product.col]] += product.data
    if not len(common):
        return
    among_common, across = np.zeros((len(common),) * 2), np.zeros((len(rare), len(common)))
    crowded, step = rows[:, common], max(1, _FILLED_VALUES // len(common))
    for start in range(0, rows.shape[0], step):
        filled = crowded[start : start + step].toarray()
        among_common += filled.T @ filled
        across += scattered[start : start + step].T @ filled
    total[np.ix_(common, common)] += among_common
    total[np.ix_(rare, common)] += across
    total[np.ix_(common, rare)] += across.T


def shift_csr(matrix: sparse.csr_matrix, origin: np.ndarray) -> sparse.csr_matrix:
    if not origin.any():
        return matrix
    if not matrix.has_canonical_format:  # the kernels count on one entry for a column, in order
        matrix = matrix.copy()
        matrix.sum_duplicates()
    values, columns, starts = _arrays(matrix)
    filled, shifted = np.flatnonzero(origin), np.empty(len(values))
    changed = kernels.subtract_stored(values, columns, _doubles(origin), shifted)
    parts = shifted, matrix.indices, matrix.indptr
    if lacking := matrix.shape[0] * len(filled) - changed:
        size = len(values) + lacking
        parts = np.empty(size), np.empty(size, np.int32), np.zeros(len(starts), np.int32)
        ended, new = (
            np.append(filled, 2**32 - 1).astype(np.uint32),
            (one.view(np.uint32) for one in parts[1:]),
        )
        kernels.fill_columns(
            shifted, columns, starts, ended, -_doubles(origin[filled]), parts[0], *new
        )
    found = sparse.csr_matrix(parts, matrix.shape)
    found.has_canonical_format = True
    return found


def csr_origin(matrix: sparse.csr_matrix) -> np.ndarray:
    sample = matrix[:ORIGIN_SAMPLE]
    counts = np.bincount(sample.indices, minlength=matrix.shape[1])
    common = np.flatnonzero(2 * counts > sample.shape[0])
    row = np.zeros(matrix.shape[1])
    row[common] = origin_of(sample[:, common].toarray())
    return row
