"""The operation that keeps some of a vector's features."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spark_dist.engines.tables import Vectors
from spark_dist.stages import Attributes, InvalidValue, Operation
from spark_dist.stages.java import Code
from spark_dist.stages.steps import matrix_of


@dataclass(frozen=True, eq=False)
class Select(Operation[Vectors]):
    """The features at these distinct `positions`, in their order. A sparse row stays sparse.

    It goes on storing its zeros, unless this `drops_zeros`. The input must have any given `width`.
    """

    positions: np.ndarray
    drops_zeros: bool = False
    width: int | None = None

    def apply(self, *columns: Vectors) -> Vectors:
        (column,) = columns
        matrix, last = matrix_of(column, self.width), self.positions.max(initial=-1)
        if last >= matrix.shape[1]:
            raise InvalidValue(f"has {matrix.shape[1]} features, so none has the index {last}")
        if not isinstance(matrix, np.ndarray):
            return Vectors.of(self._of_sparse(column.as_stored().matrix))
        chosen = matrix.take(self.positions, axis=1)
        if column.sparse_below is None:
            return Vectors.of(chosen)
        if self.drops_zeros or column.entries is None:
            entries = chosen != 0
        else:
            entries = column.entries[:, self.positions]
        return Vectors(chosen, column.is_null, np.inf, dense_rows(column) | entries)

    def java(self, code: Code, *inputs: str) -> str:
        order = np.argsort(self.positions).astype(np.int32)
        kernel = code.kernel("Selection", self.positions.astype(np.int32), order, self.drops_zeros)
        return f"{kernel}.apply({inputs[0]}, {code.buffer()})"

    def describe(self, *inputs: Attributes) -> Attributes:
        (given,), pairs = inputs, list(enumerate(self.positions.tolist()))
        arities = {at: given.arities[old] for at, old in pairs if old in given.arities}
        names = {at: given.names[old] for at, old in pairs if old in given.names}
        return Attributes(len(pairs), arities, names)

    def input_features(self, features: np.ndarray) -> np.ndarray:
        return self.positions[features]

    def _of_sparse(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        chosen = matrix[:, self.positions]
        chosen.sort_indices()
        return without_sparse_zeros(chosen, matrix) if self.drops_zeros else chosen


def dense_rows(column: Vectors) -> np.ndarray:
    """For an array with `sparse_below`, a column that marks the rows that are dense in Spark."""
    entries = column.matrix != 0 if column.entries is None else column.entries
    return entries.sum(axis=1, keepdims=True) >= column.sparse_below


def without_sparse_zeros(made: sparse.csr_matrix, given: sparse.csr_matrix) -> sparse.csr_matrix:
    """The rows that were `made`, storing zeros only where the `given` row is dense."""
    is_dense = np.diff(given.indptr) == given.shape[1]
    stays = (made.data != 0) | np.repeat(is_dense, np.diff(made.indptr))
    starts = np.append(0, stays.cumsum())[made.indptr]
    return sparse.csr_matrix((made.data[stays], made.indices[stays], starts), made.shape)
