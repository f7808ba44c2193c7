"""The ROC and precision-recall curves and their areas, without sorting all ranks' rows together."""

from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.distributed import all_gather_ragged
from spark_dist.collective import Group
from spark_dist.errors import DataError

# The curve is exact while each rank's distinct scores fit its share of this many.
MOST_POINTS = 1 << 21
_LEAST_PER_RANK = 256


@dataclass(frozen=True)
class Curve:
    """Distinct `scores`, descending. The two rows of `weights` are of positives and negatives."""

    scores: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, score: np.ndarray, positive: np.ndarray, weight: np.ndarray) -> "Curve":
        if (weight != weight[:1]).any():
            return cls._sorted(score, np.array([weight * positive, weight * ~positive]))
        distinct, rows = np.unique(score, return_counts=True)  # sort is much faster than argsort
        places = distinct.searchsorted(np.sort(score[positive]))
        positives = np.bincount(places, minlength=len(distinct))
        sums = np.array([positives, rows - positives], float) * weight[:1]
        return cls(distinct[::-1], sums[:, ::-1])

    @classmethod
    def over_ranks(
        cls, score: np.ndarray, positive: np.ndarray, weight: np.ndarray, group: Group
    ) -> "Curve":
        own = cls.of(score, positive, weight)
        if group.size == 1:
            return own
        cuts = _cuts(own.scores[::-1], group)
        places = np.searchsorted(cuts, own.scores, side="right") - 1
        sides = np.array([np.bincount(places, side, len(cuts)) for side in own.weights], float)
        return cls(cuts[::-1], group.all_reduce(sides)[:, ::-1])

    def merge(self, other: "Curve", most_points: int) -> "Curve":
        scores = np.concatenate([self.scores, other.scores])
        both = self._sorted(scores, np.hstack([self.weights, other.weights]))
        return both._grouped(-(-len(both.scores) // most_points))

    def binned(self, bins: int) -> "Curve":
        """Downsampled as MLlib does one partition. With 0 bins it stays whole."""
        return self._grouped(len(self.scores) // bins) if bins else self

    def area(self, name: str) -> float:
        if not self.weights.any():
            raise DataError("there are no rows of positive weight to score")
        true_positives, false_positives = self.weights.cumsum(axis=1)
        recall = true_positives / (true_positives[-1] or 1)
        if name == "areaUnderROC":
            x, y = np.r_[0, false_positives / (false_positives[-1] or 1), 1], np.r_[0, recall, 1]
        else:
            precision = np.divide(
                true_positives,
                true_positives + false_positives,
                out=np.ones(len(true_positives)),
                where=true_positives + false_positives > 0,
            )
            x, y = np.r_[0, recall], np.r_[precision[0], precision]
        return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)

    @classmethod
    def _sorted(cls, scores: np.ndarray, weights: np.ndarray) -> "Curve":
        distinct, places = np.unique(scores, return_inverse=True)
        sums = np.array([np.bincount(places, side, len(distinct)) for side in weights], float)
        return cls(distinct[::-1], sums[:, ::-1])

    def _grouped(self, size: int) -> "Curve":
        """Joins each run of `size` points into one, at the lowest of their scores."""
        if size < 2:
            return self
        firsts = np.arange(0, len(self.scores), size)
        lowest = self.scores[np.minimum(firsts + size, len(self.scores)) - 1]
        return Curve(lowest, np.add.reduceat(self.weights, firsts, axis=1))


def area(
    name: str, score: np.ndarray, positive: np.ndarray, weight: np.ndarray, bins: int, group: Group
) -> float:
    """The area under the curve of all ranks' rows."""
    return Curve.over_ranks(score, positive, weight, group).binned(bins).area(name)


def _cuts(own: np.ndarray, group: Group) -> np.ndarray:
    """All ranks' distinct scores in ascending order, or evenly many of each rank's."""
    most = max(_LEAST_PER_RANK, MOST_POINTS // group.size)
    if len(own) > most:
        own = own[np.linspace(0, len(own) - 1, most).astype(int)]
    return np.unique(all_gather_ragged(own, group))
