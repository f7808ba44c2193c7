"""F-tests of each feature: against classes by analysis of variance, and against a number.

Both use MLlib's formulas. So an F that is infinite or 0/0 has NaN for its p-value.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.errors import UnsupportedError

MAX_CLASS_SUMS = 1 << 22
"""The most classes times features."""


@dataclass(frozen=True)
class Spread:
    """The means and the sums of squared deviations of the features and, last, of a label.

    `cross` sums each one's deviation times the label's. A constant's sums are exactly 0.
    """

    count: int
    mean: np.ndarray
    scatter: np.ndarray
    cross: np.ndarray

    @classmethod
    def of(cls, matrix: HostMatrix, label: np.ndarray | None = None) -> "Spread":
        height = matrix.shape[0]
        label_mean, across = _centered(np.zeros(height) if label is None else label)
        if isinstance(matrix, np.ndarray):
            mean, deviations = _centered(matrix)
            scatter, cross = np.einsum("ij,ij->j", deviations, deviations), across @ deviations
        else:
            mean, scatter, cross = _sparse_sums(matrix, across)
        own = across @ across
        return cls(
            height, np.append(mean, label_mean), np.append(scatter, own), np.append(cross, own)
        )

    def merge(self, other: "Spread") -> "Spread":
        count, gap = self.count + other.count, other.mean - self.mean
        weighted = gap * (self.count * other.count / count)
        return Spread(
            count,
            self.mean + gap * (other.count / count),
            self.scatter + other.scatter + weighted * gap,
            self.cross + other.cross + weighted * gap[-1],
        )

    @property
    def variances(self) -> np.ndarray:
        """The features' sample variances, which are 0 for one row."""
        return self.scatter[:-1] / max(self.count - 1, 1)

    def p_values(self) -> np.ndarray:
        """Those of each feature's linear regression on the label. It takes three rows."""
        freedom, lengths = self.count - 2, np.sqrt(self.scatter)
        with np.errstate(all="ignore"):
            explained = (self.cross[:-1] / (lengths[:-1] * lengths[-1])) ** 2
            return _upper_tail(explained / (1 - explained) * freedom, 1, freedom)


def _centered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the rows, and their deviations from it."""
    deviations = values - values[0]
    offset = deviations.mean(axis=0)
    deviations -= offset
    return values[0] + offset, deviations


def _sparse_sums(matrix: sparse.csr_matrix, across: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's mean, scatter, and products with the label's deviations, `across`."""
    (height, width), columns = matrix.shape, matrix.indices
    absent = height - np.bincount(columns, minlength=width)
    origin = np.where(absent, 0.0, matrix[:1].toarray()[0])
    mean = origin + np.bincount(columns, matrix.data - origin[columns], width) / height
    deviations, beside = matrix.data - mean[columns], np.repeat(across, np.diff(matrix.indptr))
    scatter = np.bincount(columns, deviations**2, width) + absent * mean**2
    beside_absent = np.where(absent, across.sum() - np.bincount(columns, beside, width), 0.0)
    return mean, scatter, np.bincount(columns, deviations * beside, width) - mean * beside_absent


@dataclass(frozen=True)
class ClassSums:
    """For each of the distinct `labels`, its rows and their sums. `squares` sums over all rows."""

    labels: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    spread: Spread

    @classmethod
    def of(cls, matrix: HostMatrix, label: np.ndarray) -> "ClassSums":
        labels, members = _classes(label, matrix.shape[1])
        if isinstance(matrix, np.ndarray):
            squares = np.einsum("ij,ij->j", matrix, matrix)
        else:
            squares = np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
        counts, sums = members @ np.ones(len(label)), as_dense(members @ matrix)
        return cls(labels, counts, sums, squares, Spread.of(matrix))

    def merge(self, other: "ClassSums") -> "ClassSums":
        labels, members = _classes(np.append(self.labels, other.labels), len(self.squares))
        return ClassSums(
            labels,
            members @ np.append(self.counts, other.counts),
            members @ np.vstack([self.sums, other.sums]),
            self.squares + other.squares,
            self.spread.merge(other.spread),
        )

    def p_values(self) -> np.ndarray:
        """It takes two classes, and more rows than classes."""
        rows, classes = self.spread.count, len(self.labels)
        with np.errstate(all="ignore"):
            correction = self.sums.sum(axis=0) ** 2 / rows
            between = (self.sums**2 / self.counts[:, None]).sum(axis=0) - correction
            within = self.squares - correction - between
            ratios = between / (classes - 1) / (within / (rows - classes))
        ratios[self.spread.variances == 0] = np.nan  # and not what rounding leaves of 0/0
        return _upper_tail(ratios, classes - 1, rows - classes)


def _classes(label: np.ndarray, width: int) -> tuple[np.ndarray, sparse.csc_matrix]:
    """The distinct labels, and the matrix that sums the rows of each."""
    labels, classes = np.unique(label, return_inverse=True)
    if len(labels) * width > MAX_CLASS_SUMS:
        raise UnsupportedError(f"the classes times the features exceed {MAX_CLASS_SUMS:,}")
    parts = np.ones(len(label)), classes, np.arange(len(label) + 1)
    return labels, sparse.csc_matrix(parts, (len(labels), len(label)))


def _upper_tail(ratios: np.ndarray, between: int, within: int) -> np.ndarray:
    return special.fdtrc(between, within, np.where(ratios == np.inf, np.nan, ratios.clip(min=0)))
