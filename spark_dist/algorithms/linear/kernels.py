"""Kernels for the parts of a pass that NumPy would do in many steps."""

import numpy as np

from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import (
    LANES,
    Vector,
    load,
    minimum,
    multiply_add,
    splat,
    store,
    total,
    where_less,
)
from spark_dist.engines.cpu.jit.types import F64, F64_2D, DenseRows
from spark_dist.engines.cpu.vectors import exp

SOFTMAX_TILE = 64
"""The rows that `softmax_slopes` transposes at a time."""


@subroutine
def _log1p(x: Vector) -> Vector:
    """For x from 0 to 1, by the series of 2 artanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    square, series = ratio * ratio, splat(0.0)
    for term in range(16):
        series = multiply_add(series, square, 2 / (31 - 2 * term))
    return ratio * series


@subroutine
def _logistic(margins: Vector, label: Vector, weight: Vector) -> tuple[Vector, Vector]:
    """The weighted losses and their derivatives."""
    sign = 1.0 - 2.0 * label
    against = sign * margins
    small = exp(minimum(0.0 - against, against))
    losses = where_less(against, 0.0, splat(0.0), against) + _log1p(small)
    wrong = where_less(0.0, against, splat(1.0), small) / (1.0 + small)
    return weight * losses, weight * sign * wrong


@compiled()
def logistic_slopes(
    products: F64, intercepts: F64, label: F64, weight: F64, last: F64_2D, by_intercepts: F64
) -> float:
    """Turns `products` into derivatives, adds those to `by_intercepts`, and returns the loss.

    `last` is scratch for the rows that do not fill a vector: 3 x `LANES` zeros.
    """
    whole = len(label) // LANES * LANES
    losses = sums = splat(0.0)
    for at in range(0, whole, LANES):
        loss, slopes = _logistic(
            load(products, at) + intercepts[0], load(label, at), load(weight, at)
        )
        store(products, at, slopes)
        losses, sums = losses + loss, sums + slopes
    for at in range(whole, len(label)):
        last[0, at - whole], last[1, at - whole] = products[at] + intercepts[0], label[at]
        last[2, at - whole] = weight[at]
    loss, slopes = _logistic(load(last, 0), load(last, LANES), load(last, 2 * LANES))
    store(last, 0, slopes)
    for at in range(whole, len(label)):
        products[at] = last[0, at - whole]
    by_intercepts[0] += total(sums + slopes)
    return total(losses + loss)


@subroutine
def _class_of(label: float, classes: int) -> int:
    """Labels have been checked, but a stray one must not reach outside an array."""
    return max(0, min(int(label), classes - 1))


@compiled()
def softmax_slopes(
    products: DenseRows,
    intercepts: F64,
    label: F64,
    weight: F64,
    tile: F64_2D,
    sums: F64,
    by_intercepts: F64,
) -> float:
    """Turns `products` into the cross-entropy's derivatives, and adds those to `by_intercepts`.

    Returns the weighted losses less the weighted logarithms of `sums`, which it fills to a whole
    number of vectors. `tile` is scratch, with a row for each class and one for the weights.
    """
    classes, loss = len(intercepts), 0.0
    for first in range(0, len(label), SOFTMAX_TILE):
        height = min(SOFTMAX_TILE, len(label) - first)
        for row in range(height):
            own, truth = products[first + row], _class_of(label[first + row], classes)
            # Measured from the true class's margin, the largest is the loss's main part.
            level = own[truth] + intercepts[truth]
            for one in range(classes):
                tile[one, row] = level - (own[one] + intercepts[one])
            tile[classes, row] = weight[first + row]
        tile[:, height:] = 0
        parts = splat(0.0)
        for lane in range(0, height, LANES):
            least, powers, weights = (
                splat(0.0),
                splat(0.0),
                load(tile, tile.size - SOFTMAX_TILE + lane),
            )
            for at in range(lane, classes * SOFTMAX_TILE, SOFTMAX_TILE):
                least = minimum(least, load(tile, at))
            for at in range(lane, classes * SOFTMAX_TILE, SOFTMAX_TILE):
                gap = least - load(tile, at)
                power = where_less(gap, 1.0, exp(gap), gap)  # `exp` would make 0 of a NaN
                store(tile, at, power)
                powers = powers + power
            parts, factors = parts - weights * least, weights / powers
            store(sums, first + lane, powers)
            for at in range(lane, classes * SOFTMAX_TILE, SOFTMAX_TILE):
                store(tile, at, factors * load(tile, at))
        loss += total(parts)
        for row in range(height):
            tile[_class_of(label[first + row], classes), row] -= weight[first + row]
        for one in range(classes):
            parts = splat(0.0)
            for lane in range(0, height, LANES):
                parts = parts + load(tile, one * SOFTMAX_TILE + lane)
            by_intercepts[one] += total(parts)
            for row in range(height):
                products[np.uintp(first + row), one] = tile[one, row]
    return loss


@compiled()
def standardize(values: F64_2D, offset: F64, factors: F64, design: DenseRows) -> None:
    """The design matrix: (values + offset) · factors, and a last column of ones."""
    for row in range(len(values)):
        own, into = values[row], design[row]
        for feature in range(len(own)):
            into[feature] = (own[feature] + offset[feature]) * factors[feature]
        into[len(own)] = 1


@compiled()
def unstandardize(table: F64_2D, factors: F64, columns: F64_2D) -> None:
    """columns[j, k] = table[k, j] · factors[j]."""
    for feature in range(len(factors)):
        for output in range(len(table)):
            columns[feature, output] = table[output, feature] * factors[feature]


@compiled()
def add_standardized(
    by_features: F64_2D, by_one: F64, offset: F64, factors: F64, table: F64_2D
) -> None:
    """table[k, j] += (by_features[j, k] + by_one[k] · offset[j]) · factors[j]."""
    for feature in range(len(factors)):
        shift, factor = offset[feature], factors[feature]
        for output in range(len(table)):
            table[output, feature] += (
                by_features[feature, output] + by_one[output] * shift
            ) * factor
