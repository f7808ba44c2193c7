"""The kernels of the assignment step, in which a score is |c|² − 2 x·c."""

import math
from typing import TypeVar

import numpy as np

from spark_dist.engines.cpu.dense_numba import squared_gap
from spark_dist.engines.cpu.jit.intrinsics import prefetch
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import (
    WIDE_LANES,
    at_most,
    first_lane,
    least,
    load_wide,
    minimum,
    splat_wide,
    store,
    where_less,
)
from spark_dist.engines.cpu.jit.types import F32_2D, F64, F64_2D, I64, DenseRows
from spark_dist.engines.cpu.vectors import TILE, tile_product

A = TypeVar("A", np.ndarray, float)

# Margins for the rounding of float32, in which lower bounds are kept.
_BELOW, ABOVE = 1 - 2.0**-21, 1 + 2.0**-21
_LEAST, MOST = 1e-30, 1e38
_LINE_BYTES, _LINES_AHEAD = 64, 32


def rounding_error(lengths: A, largest: float, width: int, rounding: float) -> A:
    """A bound for a score, given |x| times the length of the longest center, and its square."""
    return (2 * (width + 4) * lengths + 2 * largest) * rounding


_rounding_error = subroutine(rounding_error)


@subroutine
def error_of(square: float, largest: float, width: int) -> float:
    """For a score in float32, and the row's own square, which is added in float64."""
    own = _rounding_error(math.sqrt(square * largest), largest, width, 2.0**-24)
    return own + square * (width + 4) * 2.0**-53


@compiled()
def two_least(
    products: F64_2D,
    center_squares: F64,
    errors: F64,
    squares: F64,
    center: I64,
    upper: F64,
    others: F64,
) -> None:
    """Each row's first least score, with bounds on its squared distance and on all the others."""
    for row in range(len(products)):
        best, lowest, second = 0.0, np.inf, np.inf
        for other in range(len(center_squares)):  # without a branch, which would be mispredicted
            score = products[row, other] + center_squares[other]
            second = min(second, max(score, lowest))
            best, lowest = max(best, other * np.float64(score < lowest)), min(lowest, score)
        center[row] = best
        upper[row] = max(lowest + squares[row] + errors[row], 0.0)
        others[row] = max(second + squares[row] - errors[row], 0.0)


@compiled()
def loosen(center: I64, upper: F64, others: F64, own_move: F64, other_move: F64) -> None:
    """Widens Hamerly's bounds, which are squared, by the centers' moves."""
    for row in range(len(center)):
        own = np.uintp(center[row])
        upper[row] = (math.sqrt(upper[row]) + own_move[own]) ** 2
        others[row] = max(math.sqrt(others[row]) - other_move[own], 0.0) ** 2


@compiled(reorders=True)
def move_rows(
    values: DenseRows, weights: F64, old: I64, new: I64, sums: F64_2D, masses: F64, counts: F64
) -> None:
    """Takes the rows that change cluster out of the `old` one's sums, and enters them anew."""
    for row in range(len(values)):
        if old[row] != new[row]:
            for cluster, sign in ((new[row], 1.0), (old[row], -1.0)):
                own, into, weight = values[row], sums[cluster], sign * weights[row]
                for at in range(len(own)):
                    into[at] += weight * own[at]
                masses[cluster] += weight
                counts[cluster] += sign


@subroutine
def stored_bound(square: float, travelled: float) -> np.float32:
    """Elkan's lower bound, from that on a squared distance."""
    distance = np.sqrt(np.float32(max(square, 0.0)))
    return np.float32(min((distance + travelled) * _BELOW - _LEAST, MOST))


@subroutine
def copy_row(values: np.ndarray, row: int, copy: np.ndarray) -> None:
    own = values[row]
    for at in range(len(own)):
        copy[at] = own[at]


@subroutine
def prefetch_row(values: np.ndarray, row: int) -> None:
    line, width = _LINE_BYTES // values.itemsize, values.shape[1]
    for at in range(row * width, row * width + min(width, _LINES_AHEAD * line), line):
        prefetch(values, at)


@subroutine
def _first_at_most(scores: np.ndarray, limit: float) -> int:
    found = 0
    for lane in range(len(scores) - WIDE_LANES, -1, -WIDE_LANES):
        bits = at_most(load_wide(scores, lane), limit)
        found = lane + first_lane(bits) if bits else found
    return found


@subroutine
def _least_of(scores: np.ndarray) -> tuple[float, float]:
    """The least and the next."""
    firsts = seconds = splat_wide(np.float32(np.inf))
    for lane in range(0, len(scores), WIDE_LANES):
        x = load_wide(scores, lane)
        firsts, seconds = minimum(x, firsts), minimum(where_less(x, firsts, firsts, x), seconds)
    first = least(firsts)
    bits = at_most(firsts, first)
    return first, first if bits & (bits - 1) else least(where_less(first, firsts, firsts, seconds))


@compiled()
def search_rows(
    values: DenseRows,
    squares: F64,
    rows: I64,
    table: F32_2D,
    centers: F64_2D,
    largest: float,
    center: I64,
    upper: F64,
    others: F64,
    travelled: F64,
    lower: F32_2D,
    tile: F32_2D,
    scores: F32_2D,
) -> None:
    """As `two_least`, for these `rows`, in float32. Near ties are settled in float64.

    `table` has −2c in a column for each center, and then |c|², of which `largest` is the most. If
    `lower` has rows, Elkan's bounds are reset too. The last two arrays are scratch space, and
    the last column of `tile` is 1.
    """
    for first in range(0, len(rows), len(tile)):
        count = min(len(tile), len(rows) - first)
        for at in range(count):
            prefetch_row(values, rows[min(first + at + 2, len(rows) - 1)])
            copy_row(values, rows[first + at], tile[at])
        for lane in range(0, table.shape[1], WIDE_LANES):
            for at in range(0, count, TILE):
                found = tile_product(tile.T, at, table, lane, 0, len(table))
                for one in range(TILE):
                    store(scores, (at + one) * table.shape[1] + lane, found[one])
        for at in range(count):
            row, own = np.uintp(rows[first + at]), scores[at]
            error = error_of(squares[row], largest, len(table))
            lowest, second = _least_of(own)
            best = _first_at_most(own, lowest)
            if second <= lowest + 2 * error:
                nearest, second = np.inf, lowest
                for other in range(len(centers)):
                    if own[other] <= lowest + 2 * error:
                        square = squared_gap(values, row, centers, other)
                        if square < nearest:
                            best, nearest = other, square
            center[row], upper[row] = best, max(lowest + squares[row] + error, 0.0)
            others[row] = max(second + squares[row] - error, 0.0)
            if len(lower):
                bounds, rest = lower[row], squares[row] - error
                for other in range(len(centers)):
                    bounds[other] = stored_bound(own[other] + rest, travelled[other])
                bounds[best], upper[row] = np.inf, math.sqrt(upper[row])
