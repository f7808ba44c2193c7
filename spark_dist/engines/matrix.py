"""The `Matrix` interface, for the features of one block, and what its implementations share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

Array = Any
"""An engine's own array: a NumPy array or a torch tensor."""

HostMatrix: TypeAlias = np.ndarray | sparse.csr_matrix

DENSE_SHARE = 0.25
"""A block with at least this share of non-zeros is stored dense."""

SCATTER_COST = 24
"""About how many multiplications BLAS does in the time of one addition at a sparse index."""


class RoughScores(NamedTuple):
    """The scores squares[k] + x·points[k] of some rows x.

    `products` + `squares_fp32` are the scores in float32, and within each row's `errors` of them.
    """

    products: Array
    errors: Array
    squares_fp32: Array
    squares: Array
    points: Array


class Matrix(ABC):
    """The feature matrix X of one block. Stored in the input's precision; results are float64."""

    height: int
    width: int
    stored_values: int
    numpy_row_bytes = 0
    """A row's size in bytes if Numba kernels may use `as_numpy()`, else 0."""
    is_spilled = False

    @property
    def has_gaps(self) -> bool:
        """Whether it is sparse, and leaves some values out."""
        return self.stored_values < self.height * self.width

    def as_numpy(self) -> np.ndarray:
        """The rows as a host array of either precision, which may share memory."""
        return self.on_host()

    def ready(self) -> "Matrix":
        """An equal matrix, already converted, for running several kernels. Do not keep it."""
        return self

    def rebuilt(self, change: Callable[["Matrix"], "Matrix"], width: int) -> "Matrix":
        """`change(self)`, of this width. A spilled matrix applies it each time that it loads."""
        return change(self)

    @abstractmethod
    def dot(self, right: Array) -> Array:
        """X @ right, for a vector or a matrix."""

    @abstractmethod
    def transposed_dot(self, right: Array) -> Array:
        """X.T @ right, for a vector or a matrix."""

    def add_transposed_dot(self, total: Array, right: Array) -> None:
        """total += X.T @ right. `total` has a column for each of `right`'s, or one for a vector."""
        total += self.transposed_dot(right).reshape(total.shape)

    def dot_fp32(self, right: Array) -> Array | None:
        """X @ right in float32, or None where that would save nothing."""
        return None

    def least_scores(self, scores: RoughScores) -> Array:
        """The place of each row's least exact score. Only for dense rows with CUDA kernels."""
        raise NotImplementedError

    def values_fp32(self) -> Array | None:
        """The rows as a dense float32 array, which may share memory; None if they are sparse."""
        return None

    @abstractmethod
    def row_squares(self) -> Array:
        """Each row's squared Euclidean norm."""

    @abstractmethod
    def column_squares(self, weights: Array) -> Array:
        """Each column's weighted sum of squares."""

    def column_sums(self, weights: Array) -> tuple[Array, Array]:
        """Each column's weighted sum, and that of its squares."""
        return self.transposed_dot(weights), self.column_squares(weights)

    @abstractmethod
    def add_gram(self, total: Array, weights: Array | None) -> None:
        """total += X.T diag(weights) X, for weights >= 0. Only the lower triangle is reliable."""

    @abstractmethod
    def add_by_group(self, total: Array, groups: Array, weights: Array) -> None:
        """total[groups[i]] += weights[i] * X[i], for every row i."""

    @abstractmethod
    def squared_distances(self, points: Array, groups: Array) -> Array:
        """The squared distance from each row i to points[groups[i]]."""

    @abstractmethod
    def fingerprints(self, multipliers: Array) -> Array:
        """An int64 hash of each row that is the same for any layout, precision or engine."""

    @abstractmethod
    def take(self, rows: Array) -> "Matrix":
        """The rows at these positions."""

    def sliced(self, rows: slice) -> "Matrix":
        """A range of the rows, which may share memory."""
        return self.take(np.arange(*rows.indices(self.height)))

    @abstractmethod
    def shifted(self, origin: Array) -> "Matrix":
        """X - origin. A sparse matrix fills the columns where origin is not zero."""

    @abstractmethod
    def row_scaled(self, factors: Array) -> "Matrix":
        """Each row times its factor."""

    @abstractmethod
    def squared(self) -> "Matrix":
        """Each value squared. Do not keep."""

    @abstractmethod
    def filled(self) -> Array:
        """The rows as a dense float64 array, which may share memory. Meant for a few rows."""

    def unconverted(self) -> Array:
        """As `filled`, but in float32 if the rows are stored so."""
        return self.filled()

    def entries(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the non-zeros, row by row."""
        found = sparse.csr_matrix(self.on_host()).sorted_indices().tocoo()
        return found.row, found.col, found.data

    @abstractmethod
    def on_host(self) -> HostMatrix:
        """The rows as a NumPy array or a SciPy CSR matrix, which may share memory."""

    @abstractmethod
    def estimate_origin(self) -> np.ndarray:
        """An offset for centering the columns: `origin_of` the first few rows."""


def arrays_of(features: HostMatrix) -> list[np.ndarray]:
    """The arrays in which a host matrix is stored."""
    if isinstance(features, np.ndarray):
        return [features]
    return [features.data, features.indices, features.indptr]


def bytes_of(features: HostMatrix) -> int:
    return sum(part.nbytes for part in arrays_of(features))


def stack(parts: Sequence[HostMatrix]) -> HostMatrix:
    """The rows of all these matrices, which have one layout. A lone one is not copied."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def by_density(matrix: HostMatrix) -> HostMatrix:
    """The same rows, dense or as CSR, as `DENSE_SHARE` says."""
    enough_for_dense = math.ceil(DENSE_SHARE * math.prod(matrix.shape))
    if isinstance(matrix, np.ndarray):
        return matrix if np.count_nonzero(matrix) >= enough_for_dense else sparse.csr_matrix(matrix)
    return matrix.toarray() if matrix.nnz >= enough_for_dense else matrix


def as_dense(matrix: HostMatrix) -> np.ndarray:
    """The rows as an array, which is the matrix itself if that is dense."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


ORIGIN_SAMPLE = 31


def origin_of(sample: np.ndarray) -> np.ndarray:
    """The offset to subtract from each column before squaring, to avoid cancellation.

    It is 0 unless the column is far from zero. It is a value that occurs, so a constant column
    becomes exactly zero.
    """
    middle = (len(sample) - 1) // 2
    median = np.sort(sample, axis=0)[middle]
    spread = np.sort(abs(sample - median), axis=0)[middle]
    return np.where(abs(median) > 16 * spread, median, 0.0).astype(np.float64)


def mix_bits(bits: Array) -> Array:
    """Spread a float64's high bits downwards before hashing. Zero stays zero."""
    return bits ^ (bits >> 29)
