"""What a metric needs to know of some rows. Summaries merge, and do not grow with the rows."""

from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.moments import Moments
from spark_dist.algorithms.selection import auc, metrics
from spark_dist.algorithms.selection.auc import Curve
from spark_dist.algorithms.selection.confusion import Confusion
from spark_dist.algorithms.selection.metrics import Metric
from spark_dist.collective import Group
from spark_dist.engines.tables.table import merge_pairwise

# A curve that will be binned is thinned to this many points on the way.
_POINTS_BEFORE_BINNING = 1 << 18


@dataclass(frozen=True)
class _Errors:
    """The moments of the prediction and the label, then Σ w |y − ŷ| and Σ w (y − ŷ)²."""

    moments: Moments
    sums: np.ndarray

    @classmethod
    @np.errstate(all="ignore")  # as in MLlib, a NaN makes the metric NaN
    def of(cls, label: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> "_Errors":
        both, total = np.array([predicted, label]), weight.sum()
        if not weight.all():
            both, weight = both[:, weight > 0], weight[weight > 0]
        mean = both @ weight / (total or 1.0)
        scatter = (both - mean[:, None]) ** 2 @ weight
        misses = abs(both[0] - both[1])
        moments = Moments(len(weight), total, weight @ weight, mean, scatter)
        return cls(moments, np.array([weight @ misses, weight @ misses**2]))

    @classmethod
    def from_flat(cls, flat: np.ndarray) -> "_Errors":
        return cls(Moments(int(flat[0]), flat[1], flat[2], flat[3:5], flat[5:7]), flat[7:])

    def merge(self, other: "_Errors") -> "_Errors":
        return _Errors(self.moments.merge(other.moments), self.sums + other.sums)

    def with_other_ranks(self, group: Group) -> "_Errors":
        own = self.moments
        flat = np.r_[own.count, own.weight, own.squared_weight, own.mean, own.scatter, self.sums]
        return merge_pairwise(map(_Errors.from_flat, group.all_gather(flat)), _Errors.merge)


Summary = _Errors | Curve | Confusion | np.ndarray
"""The array is that of the log loss: the sums of the weights and of the weighted losses."""


def most_points(metric: Metric) -> int:
    """The most points that a merged curve keeps."""
    wanted = max(_POINTS_BEFORE_BINNING, 64 * metric.bins) if metric.bins else np.inf
    return int(min(wanted, auc.MOST_POINTS))


def summarize(
    metric: Metric, label: np.ndarray, predicted: np.ndarray, weight: np.ndarray
) -> Summary:
    """For the log loss, `predicted` is the probability of the label."""
    if metric.name in metrics.REGRESSION:
        return _Errors.of(label, predicted, weight)
    if metric.name in metrics.BINARY:
        return Curve.of(predicted, label > 0.5, weight)
    if metric.name != "logLoss":
        return Confusion.of(label, predicted, weight)
    losses = -np.log(predicted.clip(metric.eps, 1 - metric.eps))
    return np.array([weight.sum(), weight @ losses])


def from_flat(metric: Metric, flat: np.ndarray) -> Summary:
    """A summary as the Java package `metrics` writes it."""
    if metric.name in metrics.REGRESSION:
        return _Errors.from_flat(flat)
    if metric.name == "logLoss":
        return flat
    table = flat.reshape(-1, 3).T
    return Curve(table[0], table[1:]) if metric.name in metrics.BINARY else Confusion.of(*table)


def merge(metric: Metric, one: Summary, other: Summary) -> Summary:
    if isinstance(one, _Errors) and isinstance(other, _Errors):
        return one.merge(other)
    if isinstance(one, Curve) and isinstance(other, Curve):
        return one.merge(other, most_points(metric))
    if isinstance(one, Confusion) and isinstance(other, Confusion):
        return one.merge(other)
    assert isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return one + other


def over_ranks(metric: Metric, own: Summary, group: Group) -> Summary:
    """The summary of all ranks' rows, on every rank."""
    if isinstance(own, np.ndarray):
        return group.all_reduce(own)
    if isinstance(own, Curve):
        return own.with_other_ranks(group, most_points(metric))
    return own.with_other_ranks(group)


def finish(metric: Metric, summary: Summary) -> float:
    if isinstance(summary, Curve):
        return summary.binned(metric.bins).area(metric.name)
    if isinstance(summary, Confusion):
        return summary.metric(metric.name, metric.beta, metric.label)
    if isinstance(summary, np.ndarray):
        return float(summary[1] / metrics.positive(summary[0]))
    moments, total = summary.moments, metrics.positive(summary.moments.weight)
    if metric.name == "mae":
        return float(summary.sums[0] / total)
    return metrics.from_squares(
        metric,
        total=total,
        squared_weight=moments.squared_weight,
        mean=moments.mean[1],
        spread=moments.scatter[1],
        errors=summary.sums[1],
        explained=moments.scatter[0] + total * (moments.mean[0] - moments.mean[1]) ** 2,
    )
