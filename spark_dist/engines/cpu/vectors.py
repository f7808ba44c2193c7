"""Subroutines on wide SIMD vectors, which the kernels of several algorithms share."""

import math

import numpy as np

from spark_dist.engines.cpu.jit.kernel import subroutine
from spark_dist.engines.cpu.jit.simd import (
    Vector,
    floor,
    load_wide,
    multiply_add,
    padded,
    power_of_two,
    splat_wide,
    store,
    totals,
    where_less,
)

TILE = 6
"""The vectors that `tile_product` sums at once. They take 12 of AVX2's 16 registers."""

_LOG_2 = math.log(2)
_LEAST_EXPONENT = -708.0
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@subroutine
def exp(x: Vector) -> Vector:
    """For doubles below 709. It is 0 for a NaN, and where the result would be subnormal."""
    twos = floor(multiply_add(x, 1 / _LOG_2, 0.5))
    r, c = multiply_add(twos, -_LOG_2, x), _TAYLOR
    r2 = r * r
    low = c[0] + r * c[1] + r2 * (c[2] + r * c[3] + r2 * (c[4] + r * c[5]))
    high = c[6] + r * c[7] + r2 * (c[8] + r * c[9] + r2 * (c[10] + r * c[11] + r2 * c[12]))
    return where_less(_LEAST_EXPONENT, x, (low + r2 * r2 * r2 * high) * power_of_two(twos), 0.0)


@subroutine
def four(values: np.ndarray, first: int) -> tuple[int, int, int, int]:
    """values[first : first + 4]."""
    at = np.uintp(first)
    return values[at], values[at + np.uintp(1)], values[at + np.uintp(2)], values[at + np.uintp(3)]


@subroutine
def four_dots(
    table: np.ndarray, rows: tuple[int, ...], vectors: np.ndarray, start: int, lanes: int
) -> tuple[float, float, float, float]:
    """The products of four rows with the vector at `start`. All are given by flat indices."""
    p = q = r = s = splat_wide(table.dtype.type(0))
    for lane in range(0, table.shape[1], lanes):
        x = load_wide(vectors, start + lane)
        p = multiply_add(x, load_wide(table, rows[0] + lane), p)
        q = multiply_add(x, load_wide(table, rows[1] + lane), q)
        r = multiply_add(x, load_wide(table, rows[2] + lane), r)
        s = multiply_add(x, load_wide(table, rows[3] + lane), s)
    return totals(p, q, r, s)


@subroutine
def add_four(
    table: np.ndarray,
    rows: tuple[int, ...],
    factors: tuple[float | np.floating, ...],
    sums: np.ndarray,
    start: int,
    lanes: int,
) -> None:
    """Adds four rows, times their factors, to the vector at `start`."""
    for lane in range(0, table.shape[1], lanes):
        part = factors[0] * load_wide(table, rows[0] + lane)
        for one in range(1, 4):
            part = multiply_add(factors[one], load_wide(table, rows[one] + lane), part)
        store(sums, start + lane, load_wide(sums, start + lane) + part)


@subroutine
def tile_product(
    numbers: np.ndarray, column: int, vectors: np.ndarray, start: int, first: int, end: int
) -> tuple[Vector, ...]:
    """Σ numbers[i, column + j] · vectors[i, start:] over i from `first` to `end`, for each j."""
    a = b = c = d = e = f = splat_wide(vectors.dtype.type(0))
    for i in range(first, end):
        x, at = load_wide(vectors, i * vectors.shape[1] + start), np.uintp(i)
        a = multiply_add(numbers[at, np.uintp(column)], x, a)
        b = multiply_add(numbers[at, np.uintp(column + 1)], x, b)
        c = multiply_add(numbers[at, np.uintp(column + 2)], x, c)
        d = multiply_add(numbers[at, np.uintp(column + 3)], x, d)
        e = multiply_add(numbers[at, np.uintp(column + 4)], x, e)
        f = multiply_add(numbers[at, np.uintp(column + 5)], x, f)
    return a, b, c, d, e, f


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.floating] = np.float64) -> np.ndarray:
    """An array that starts a cache line. A vector that straddles two takes twice as long."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def padded_rows(table: np.ndarray, lanes: int, dtype: type[np.floating] = np.float64) -> np.ndarray:
    """An aligned copy, whose rows are padded with zeros to whole vectors."""
    copy = aligned_zeros((len(table), padded(table.shape[1], lanes)), dtype)
    copy[:, : table.shape[1]] = table
    return copy
