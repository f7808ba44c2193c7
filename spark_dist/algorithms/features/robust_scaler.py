"""`RobustScaler`."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_dist.algorithms.features.quantiles import quantile_ranks, streamed_quantiles
from spark_dist.algorithms.features.scalers import Scale, Scaler, standardizing
from spark_dist.collective import Group
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Input, InvalidValue, Params, Source, register
from spark_dist.stages.params import require
from spark_dist.stages.steps import matrix_of

# A pass sorts whole features, with about this many values on a rank.
_VALUES_PER_PASS = 1 << 22
_MOST_FEATURES_PER_PASS = 1 << 14
_BYTES_PER_FEATURE = 160


@register("RobustScalerModel", estimator="RobustScaler")
@dataclass(frozen=True)
class RobustScalerModel(Scaler):
    """Each feature's range between two quantiles, and its median. NaN is left out."""

    spread: np.ndarray
    median: np.ndarray
    saved_as = ("range", "median")
    honoured = ("withCentering", "withScaling")

    @classmethod
    def check(cls, params: Params) -> None:
        lower, upper = params.number("lower"), params.number("upper")
        require(0 < lower < upper < 1, "lower and upper are out of range")
        params.number("relativeError", 0, 1)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "RobustScalerModel":
        (column,), error = inputs, params.number("relativeError")
        probabilities = cls.probabilities(params)
        width = column.attributes.width
        column.workspace.require(_BYTES_PER_FEATURE * width, f"RobustScaler of {width:,} features")
        own = column.reduce(_count_signs, operator.add)
        own = np.zeros((4, width), np.int64) if own is None else own
        negative, zero, positive, _ = group.all_reduce(own)
        counts = negative + zero + positive
        if not counts.all():
            raise InvalidValue(f"has no value but NaN at index {counts.argmin()}")
        # Most features of sparse rows have all three quantiles among their zeros.
        ranks = quantile_ranks(counts, probabilities, error)
        among_zeros = (ranks > negative[:, None]) & (ranks <= (negative + zero)[:, None])
        found, stored = np.zeros((width, 3)), group.all_reduce(own[3], "max")
        for features in _passes(np.flatnonzero(~among_zeros.all(axis=1)), stored):
            columns_of, zeros = partial(_non_zeros, features), own[1, features]
            found[features] = streamed_quantiles(
                column, columns_of, zeros, probabilities, error, group
            )
        return cls.of_quantiles(found)

    @staticmethod
    def probabilities(params: Params) -> np.ndarray:
        return np.array([params.number("lower"), 0.5, params.number("upper")])

    @classmethod
    def of_quantiles(cls, found: np.ndarray) -> "RobustScalerModel":
        """From each feature's quantiles at the `probabilities`."""
        with np.errstate(invalid="ignore"):
            return cls(found[:, 2] - found[:, 0], found[:, 1].copy())

    def operation(self, params: Params, at: int, source: Source) -> Scale:
        centers, scales = params.flag("withCentering"), params.flag("withScaling")
        return standardizing(self.median, self.spread, centers, scales)


def _count_signs(column: Vectors) -> np.ndarray:
    """Each feature's numbers of negative, zero and positive values, and of all but its zeros."""
    matrix = matrix_of(column)
    negative, positive, non_zero = (
        np.ravel(mask.sum(axis=0)) for mask in (matrix < 0, matrix > 0, matrix != 0)
    )
    return np.array([negative, matrix.shape[0] - non_zero, positive, non_zero], np.int64)


def _passes(features: np.ndarray, stored: np.ndarray) -> Iterator[np.ndarray]:
    sizes = np.maximum(stored[features], _VALUES_PER_PASS // _MOST_FEATURES_PER_PASS)
    numbers = np.cumsum(sizes) // _VALUES_PER_PASS
    return (features[numbers == number] for number in np.unique(numbers))


def _non_zeros(features: np.ndarray, column: Vectors) -> list[np.ndarray]:
    """A batch's non-zero values of each of these features."""
    chosen = column.matrix[:, features]
    if isinstance(chosen, np.ndarray):
        return [values[values != 0] for values in chosen.T]
    by_column = chosen.tocsc()
    by_column.eliminate_zeros()
    return np.split(by_column.data, by_column.indptr[1:-1])
