"""The kernels of an EM step. The precision of their products is that of their scratch space."""

import math

from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.simd import (
    LANES,
    load,
    load_wide,
    multiply_add,
    splat,
    splat_wide,
    store,
    where_less,
)
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I64, DenseRows
from spark_dist.engines.cpu.vectors import TILE, exp, tile_product


@compiled()
def log_densities(
    x: F64_2D,
    center: F64,
    means: DenseRows,
    triangles: DenseRows,
    constants: F64,
    logs: F64_2D,
    turned: DenseRows,
    deviations: DenseRows,
) -> None:
    """logs[j, i] = constants[j] − ½ |(x[i] − center − means[j]) L_j|².

    `triangles` has each lower triangular L_j in turn, padded to whole tiles. A vector holds one
    feature of several rows, so narrow rows fill it too. `deviations` is scratch space for one
    such group of rows, and `turned` for several.
    """
    width, lanes = deviations.shape
    step = len(turned) // width * lanes
    for first in range(0, len(x), step):
        groups = (min(step, len(x) - first) + lanes - 1) // lanes
        for group in range(groups):
            into = turned[group * width :]
            for lane in range(lanes):
                own = x[min(first + group * lanes + lane, len(x) - 1)]
                for at in range(width):
                    into[at, lane] = own[at] - center[at]
        for j in range(len(means)):
            triangle = triangles[j * width :]
            for group in range(groups):
                for at in range(width):
                    values = load_wide(turned, (group * width + at) * lanes)
                    store(deviations, at * lanes, values - means[j, at])
                squares = splat_wide(means.dtype.type(0))
                for at in range(0, width, TILE):
                    a, b, c, d, e, f = tile_product(triangle, at, deviations, 0, at, width)
                    some = multiply_add(a, a, multiply_add(b, b, c * c))
                    squares = squares + some + multiply_add(d, d, multiply_add(e, e, f * f))
                store(deviations, 0, squares)
                found, constant = logs[j, first + group * lanes :], constants[j]
                for lane in range(lanes):
                    found[lane] = constant - 0.5 * deviations[0, lane]


@compiled()
def to_shares(logs: F64_2D, tops: F64, sums: F64) -> None:
    """Replaces each log density by its ratio to the row's largest, which goes to `tops`."""
    stride = logs.shape[1]
    for lane in range(0, stride, LANES):
        top, whole = load(logs, lane), splat(0.0)
        for j in range(1, len(logs)):
            own = load(logs, j * stride + lane)
            top = where_less(top, own, own, top)
        for j in range(len(logs)):
            share = exp(load(logs, j * stride + lane) - top)
            store(logs, j * stride + lane, share)
            whole = whole + share
        store(tops, lane, top)
        store(sums, lane, whole)


@compiled()
def add_moments(
    x: F64_2D,
    mean: F64,
    shares: F64,
    factors: F64,
    least: float,
    products: DenseRows,
    pulled: DenseRows,
    rows: I64,
) -> float:
    """Adds Σ w (z, 1) zᵀ to the lower triangle of `products`, and returns Σ w.

    z is x − mean, and w a row's share times its factor. Shares up to `least` are passed over.
    The last two arrays are scratch space.
    """
    count, mass, width = 0, 0.0, x.shape[1]
    stride, lanes = pulled.shape[1], 64 // pulled.itemsize
    for row in range(len(x)):
        rows[count] = row
        count += shares[row] > least
    for first in range(0, count, len(pulled)):
        height = min(len(pulled), count - first)
        for at in range(height):
            row = rows[first + at]
            own, into, weight = x[row], pulled[at], shares[row] * factors[row]
            mass, pull = mass + weight, math.sqrt(weight)
            for column in range(width):
                into[column] = pull * (own[column] - mean[column])
            into[width] = pull
        for at in range(0, width + 1, TILE):
            for lane in range(0, min(at + TILE, width), lanes):
                found = tile_product(pulled, at, pulled, lane, 0, height)
                for one in range(TILE):
                    place = (at + one) * stride + lane
                    store(products, place, load_wide(products, place) + found[one])
    return mass
