"""The distinct values of each column of a matrix, with their counts."""

from dataclasses import dataclass

import numpy as np

from spark_dist.engines.matrix import HostMatrix


@dataclass(frozen=True)
class DistinctValues:
    """Distinct pairs of a column and a value, sorted by both. All NaN are one value, the last."""

    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, matrix: HostMatrix) -> "DistinctValues":
        """A sparse matrix's absent values count as zeros."""
        height, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            by_column = np.add(matrix.T, 0.0, order="C", dtype=np.float64)  # without -0.0
            by_column.sort(axis=1)
            values = by_column.ravel()
            is_first = _differs(values)
            is_first[::height] = True
            firsts = np.flatnonzero(is_first)
            return cls(firsts // height, values[firsts], np.diff(firsts, append=len(values)))
        stored = cls(matrix.indices, matrix.data + 0.0, np.ones(matrix.nnz, np.int64))
        return stored.with_zeros(height, width)

    @classmethod
    def of_pairs(cls, columns: np.ndarray, values: np.ndarray) -> "DistinctValues":
        every = cls(columns, values + 0.0, np.ones(len(values), np.int64))
        return every.merge(every.select(np.zeros(len(values), bool)))

    def merge(self, other: "DistinctValues") -> "DistinctValues":
        columns = np.concatenate([self.columns, other.columns])
        values = np.concatenate([self.values, other.values])
        levels = np.unique(values)
        keys = columns.astype(np.int64) * len(levels) + levels.searchsorted(values)
        order = np.argsort(keys, kind="stable")  # which merges sorted runs in linear time
        columns, values = columns[order], values[order]
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        totals = np.append(0, np.concatenate([self.counts, other.counts])[order].cumsum())
        return DistinctValues(
            columns[firsts], values[firsts], np.diff(totals[firsts], append=totals[-1])
        )

    def with_zeros(self, height: int, width: int) -> "DistinctValues":
        """With a 0 for each of a matrix's values that it lacks. Its pairs may be in any order."""
        absent = height - np.bincount(self.columns, self.counts, width).astype(np.int64)
        columns = np.flatnonzero(absent)
        return DistinctValues(columns, np.zeros(len(columns)), absent[columns]).merge(self)

    def select(self, mask: np.ndarray) -> "DistinctValues":
        return DistinctValues(self.columns[mask], self.values[mask], self.counts[mask])


def _differs(ordered: np.ndarray) -> np.ndarray:
    """Whether each value is not the one before it."""
    differs = np.ones(len(ordered), bool)
    differs[1:] = (ordered[1:] != ordered[:-1]) & ~(np.isnan(ordered[1:]) & np.isnan(ordered[:-1]))
    return differs
