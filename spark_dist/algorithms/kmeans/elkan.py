"""The kernel of Elkan's bounds. A row's lower bound is infinite for its own center and padding."""

import math

import numpy as np

from spark_dist.algorithms.kmeans.kernels import (
    ABOVE,
    MOST,
    copy_row,
    error_of,
    prefetch_row,
    stored_bound,
)
from spark_dist.engines.cpu.dense_numba import squared_gap
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import (
    WIDE_LANES,
    at_most,
    first_lane,
    load_wide,
    multiply_add,
    splat_wide,
    total,
)
from spark_dist.engines.cpu.jit.types import F32, F32_2D, F64, F64_2D, I64, DenseRows
from spark_dist.engines.cpu.vectors import four, four_dots


@subroutine
def _near(lower: np.ndarray, row: int, behind: np.ndarray, lane: int, upper: float) -> int:
    """A bit for each center of this vector that may be within `upper` of the row."""
    reach = load_wide(behind, lane) + np.float32(min(upper * ABOVE, MOST))
    return at_most(load_wide(lower, row * len(behind) + lane), reach)


@compiled()
def elkan_assign(
    values: DenseRows,
    squares: F64,
    centers: F64_2D,
    doubled: F32_2D,
    center_squares: F64,
    largest: float,
    travelled: F64,
    behind: F32,
    own_move: F64,
    center: I64,
    upper: F64,
    lower: F32_2D,
    first: int,
    end: int,
    doubted: I64,
    rivals: I64,
    scores: F64,
    narrow: F32,
) -> int:
    """Finds these rows' nearest centers, and returns how many distances that took.

    `doubled` is −2 `centers`, and `behind` is `travelled` rounded up. Both are padded with zeros to
    whole vectors, as is `narrow`. The last four arrays are scratch space.
    """
    count, stride = 0, doubled.shape[1]
    for row in range(first, end):
        upper[row] += own_move[center[row]]
        near = 0
        for lane in range(0, len(behind), WIDE_LANES):
            near |= _near(lower, row, behind, lane, upper[row])
        doubted[count] = row
        count += near != 0
    measured = 0
    for turn in range(count):
        row, best = doubted[turn], center[doubted[turn]]
        copy_row(values, row, narrow)
        prefetch_row(values, doubted[min(turn + 2, count - 1)])
        error, products = (
            error_of(squares[row], largest, values.shape[1]),
            splat_wide(np.float32(0)),
        )
        for lane in range(0, stride, WIDE_LANES):
            products = multiply_add(
                load_wide(narrow, lane), load_wide(doubled, best * stride + lane), products
            )
        scores[0] = lowest = total(products) + center_squares[best] + squares[row]
        rivals[0], found, reach, second = best, 1, math.sqrt(max(lowest + error, 0.0)), np.inf
        for start in range(0, len(behind), 64):
            near = 0
            for lane in range(start, min(start + 64, len(behind)), WIDE_LANES):
                near |= _near(lower, row, behind, lane, reach) << (lane - start)
            while near:
                rivals[np.uintp(found)], near = start + first_lane(near), near & (near - 1)
                found += 1
        rivals[found] = rivals[found + 1] = rivals[found + 2] = best  # they are taken in fours
        for at in range(1, found, 4):
            a, b, c, d = some = four(rivals, at)
            starts = a * stride, b * stride, c * stride, d * stride
            dots = four_dots(doubled, starts, narrow, 0, WIDE_LANES)
            for one in range(4):
                scores[np.uintp(at + one)] = (
                    dots[one] + center_squares[np.uintp(some[one])] + squares[row]
                )
        for at in range(found):
            other, score = np.uintp(rivals[at]), scores[at]
            lower[row, other] = stored_bound(score - error, travelled[other])
            second = min(second, max(score, lowest)) if at else second
            best, lowest = rivals[at] if score < lowest else best, min(lowest, score)
        if second <= lowest + 2 * error:
            nearest = np.inf
            for at in range(found):
                square = squared_gap(values, row, centers, rivals[at])
                if square < nearest or (square == nearest and rivals[at] < best):
                    best, nearest = rivals[at], square
        center[row], upper[row] = best, math.sqrt(max(lowest + error, 0.0))
        lower[row, best], measured = np.inf, measured + found
    return measured
