"""Means, variances and covariances in one pass, accurate however far the data lies from zero."""

from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.teamwork import sum_over_rows
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Rows
from spark_dist.engines.rows import NARROW_GRAM_WIDTH
from spark_dist.errors import DataError

MAX_GRAM_WIDTH = 4096
"""The widest data for which a width x width matrix is formed, as in MLlib."""


@dataclass(frozen=True)
class Moments:
    """Weighted moments of the features and, in the last place, of the label (0 if there is none).

    `scatter` is Σ w (x − mean)(x − mean)ᵀ, or only its diagonal.
    """

    count: int
    weight: float
    squared_weight: float
    mean: np.ndarray
    scatter: np.ndarray

    def deviations(self, *, sample: bool) -> np.ndarray:
        """Standard deviations: exactly 0 for a column that is constant but for rounding."""
        spread = self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()
        divisor = self.weight - (self.squared_weight / self.weight if sample else 0.0)
        if self.count < 2 or divisor <= 0:
            return np.zeros_like(self.mean)
        deviations = np.sqrt(spread.clip(min=0) / divisor)
        return np.where(deviations > 2 * np.finfo(float).eps * abs(self.mean), deviations, 0.0)

    def distant_origin(self, deviations_away: float) -> np.ndarray:
        """The features' means where they are that far from zero, and 0 elsewhere.

        Subtracting it removes the offsets that cancel digits. Such columns are nearly full
        already, so sparse rows stay sparse.
        """
        distant = abs(self.mean) > deviations_away * self.deviations(sample=False)
        return np.where(distant, self.mean, 0.0)[:-1]

    def merge(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        weight = self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * (other.weight / weight)
        scatter = self._scatter_about(mean)
        scatter += other._scatter_about(mean)
        squared_weight = self.squared_weight + other.squared_weight
        return Moments(self.count + other.count, weight, squared_weight, mean, scatter)

    def checked(self) -> "Moments":
        if not self.count:
            raise DataError("there are no rows of positive weight to train on")
        if not np.isfinite(self.scatter).all():
            raise DataError("the features, labels or weights are so large that squares overflow")
        return self

    def _scatter_about(self, point: np.ndarray) -> np.ndarray:
        scatter = _own_product(self.mean - point, self.scatter.ndim)
        scatter *= self.weight
        scatter += self.scatter
        return scatter


def moments_of(rows: Rows, group: Group, *, full: bool) -> Moments:
    """The moments of all ranks' rows."""
    own = local_moments(rows, full=full)
    if group.size == 1:
        return own.checked()
    # Measured from one of the ranks' means, so that a constant column's mean stays exact.
    reference = group.all_reduce(np.where(own.count, own.mean, -np.inf), "max")
    if np.isneginf(reference).all():
        return own.checked()
    sums = group.all_reduce(
        np.r_[own.count, own.weight, own.squared_weight, own.weight * (own.mean - reference)]
    )
    mean = reference + sums[3:] / sums[1]
    scatter = group.all_reduce(own._scatter_about(mean))
    return Moments(int(sums[0]), sums[1], sums[2], mean, scatter).checked()


def local_moments(rows: Rows, *, full: bool) -> Moments:
    """The moments of these rows alone. Sums are taken about a rough origin, then recentred."""
    engine, width = rows.engine, rows.width
    typical = np.zeros(width + 1)
    if rows.blocks:
        first = rows.blocks[0]
        typical[:-1] = first.features.rough_origin()
        if first.label is not None:
            typical[-1] = np.quantile(engine.to_host(first.label), 0.5, method="lower")
    origin = engine.array(typical[:-1]) if typical[:-1].any() else None

    def add(block: Block, sizes: Array, firsts: Array, by_label: Array, seconds: Array) -> None:
        x = (block.features if origin is None else block.features.shifted(origin)).ready()
        weight = block.weight
        sizes[0] += x.height
        sizes[1] += weight.sum()
        sizes[2] += weight @ weight
        firsts[:-1] += x.transposed_dot(weight)
        if full:
            x.add_gram(seconds, weight if block.weighted else None)
        else:
            seconds += x.column_squares(weight)
        if block.label is not None:
            label = block.label - typical[-1]
            firsts[-1] += weight @ label
            by_label[-1] += (weight * label) @ label
            if full:
                by_label[:-1] += x.transposed_dot(weight * label)

    shapes = [(3,), (width + 1,), (width + 1,), (width, width) if full else (width,)]
    parallel = not full or width <= NARROW_GRAM_WIDTH
    sizes, firsts, by_label, seconds = sum_over_rows(rows, None, shapes, add, parallel=parallel)
    scatter = _bordered(seconds, by_label) if full else np.append(seconds, by_label[-1])
    del seconds
    offset = firsts / (sizes[1] or 1.0)
    scatter -= _own_product(offset * np.sqrt(sizes[1]), scatter.ndim)
    return Moments(int(sizes[0]), sizes[1], sizes[2], typical + offset, scatter)


def _bordered(lower: np.ndarray, border: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this lower triangle and this last row."""
    whole = np.empty((len(border), len(border)))
    whole[:-1, :-1] = lower.T
    np.copyto(whole[:-1, :-1], lower, where=np.tri(len(lower), dtype=bool))
    whole[-1] = whole[:, -1] = border
    return whole


def _own_product(vector: np.ndarray, dimensions: int) -> np.ndarray:
    return np.outer(vector, vector) if dimensions == 2 else vector * vector
