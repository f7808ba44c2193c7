"""Numba kernels that place bin edges between a sample's ascending values."""

import numpy as np

from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I64


@compiled()
def find_midpoints(
    values: F64, weights: F64, total: float, limit: int, distinct: F64, masses: F64, cuts: F64
) -> int:
    """Bin edges between all distinct values if `limit` allows, or else at weighted quantiles.

    `distinct` and `masses` are scratch space. Returns the number of `cuts`.
    """
    return _midpoints(values, weights, total, limit, distinct, masses, cuts)


@compiled()
def cut_columns(
    columns: I64,
    values: F64,
    weights: F64,
    total: float,
    height: int,
    limit: int,
    scratch: F64_2D,
    owners: I64,
    cuts: F64,
) -> int:
    """As `find_midpoints`, for several columns' non-zeros. `owners` gets each cut's column."""
    made, first, own, masses = 0, 0, scratch[0], scratch[1]
    while first < len(columns):
        end, negatives, weight = first, 0, 0.0
        while end < len(columns) and columns[end] == columns[first]:
            negatives, weight, end = negatives + (values[end] < 0), weight + weights[end], end + 1
        has_zeros = end - first < height
        own[negatives], masses[negatives] = 0.0, max(total - weight, 0.0)
        for entry in range(first, end):
            place = entry - first + (has_zeros and values[entry] > 0)
            own[place], masses[place] = values[entry], weights[entry]
        filled = own[: end - first + has_zeros]
        count = _midpoints(filled, masses, total, limit, scratch[2], scratch[3], cuts[made:])
        for place in range(made, made + count):
            owners[place] = columns[first]
        made, first = made + count, end
    return made


@subroutine
def _midpoints(
    values: np.ndarray,
    weights: np.ndarray,
    total: float,
    limit: int,
    distinct: np.ndarray,
    masses: np.ndarray,
    cuts: np.ndarray,
) -> int:
    count = 0
    for place in range(len(values)):
        if not count or values[place] != distinct[count - 1]:
            distinct[count], masses[count] = values[place], 0.0
            count += 1
        masses[count - 1] += weights[place]
    made, below, stride = 0, 0.0, total / (limit + 1)
    for place in range(1, count):
        below += masses[place - 1]
        # The margin keeps rounding, which depends on the rows' order, from settling a tie.
        nearest = below + masses[place] / 2 > (made + 1) * stride * (1 + 1e-12)
        if made < limit and (count - 1 <= limit or nearest):
            middle = distinct[place - 1] / 2 + distinct[place] / 2
            cuts[made] = middle if middle < distinct[place] else distinct[place - 1]
            made += 1
    return made
