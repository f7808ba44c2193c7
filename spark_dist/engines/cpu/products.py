"""Dense products that BLAS is slow at: those with a thin side, and Gram matrices of few rows.

It spends most of their time copying an operand, or reading and writing the result.
"""

import numpy as np

from spark_dist.engines.cpu.jit.intrinsics import copy_values, prefetch
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.processors import host_cpus
from spark_dist.engines.cpu.jit.simd import load_wide, multiply_add, padded, store
from spark_dist.engines.cpu.jit.types import F64_2D, DenseRows
from spark_dist.engines.cpu.vectors import aligned_zeros, padded_rows

# With more columns in the result, or fewer values in all, BLAS is quicker.
_MOST_COLUMNS, _LEAST_VALUES = 64, 1 << 13
_TILE_ROWS = 5
# The rows of a tall matrix that are summed at a time. Each is a stream for the prefetcher.
_RUN = 24
_GRAM_RUN = 256  # two vectors of so many rows stay in the first cache


def is_thin(tall: np.ndarray, other: np.ndarray) -> bool:
    """Whether the functions here suit a product of these two."""
    if other.ndim != 2 or tall.dtype != other.dtype or tall.size < _LEAST_VALUES:
        return False
    count = other.shape[1]
    fills_vectors = count >= 8 or (count > 1 and tall.shape[1] >= 128)
    return fills_vectors and count <= _MOST_COLUMNS and len(tall) >= 4 * _TILE_ROWS


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, for a tall `left`."""
    left = np.ascontiguousarray(left)
    depth, count = right.shape
    assert left.shape[1] == depth  # the kernel checks no index
    aligned = padded_rows(right, 64 // right.itemsize, right.dtype.type)
    found = np.zeros((len(left), aligned.shape[1]), right.dtype)
    _add_product(left, depth, 1, aligned, depth, depth, has_32_registers(), found)
    return found[:, :count]


def transposed_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left.T @ right, for two tall matrices."""
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    depth, count = right.shape
    assert len(left) == depth
    found = aligned_zeros((left.shape[1], padded(count, 64 // right.itemsize)), right.dtype.type)
    # A vector reads on into the next rows, so the last ones are left to NumPy.
    safe = max(0, depth + (count - found.shape[1]) // count)
    _add_product(left, 1, left.shape[1], right, safe, _RUN, has_32_registers(), found)
    found = found[:, :count]
    if safe < depth:
        found += left[safe:].T @ right[safe:]
    return found


def add_gram(total: np.ndarray, values: np.ndarray, part: int = 0, parts: int = 1) -> None:
    """Adds values.T @ values to `total`'s lower triangle, in one of `parts` sets of columns."""
    dtype, lanes = values.dtype.type, 2 * 64 // values.itemsize
    run = -(-len(values) // max(1, round(len(values) / _GRAM_RUN))) or 1
    tiles = np.empty((-(-len(total) // _TILE_ROWS), run * _TILE_ROWS), dtype)
    scratch = aligned_zeros((run + _TILE_ROWS, lanes), dtype)
    _add_gram(np.ascontiguousarray(values), part, parts, tiles, scratch[:run], scratch[run:], total)


def has_32_registers() -> bool:
    """Whether the processor has AVX-512, whose registers hold a tile of two vectors."""
    return host_cpus()[0] == "x86-64-v4"


@subroutine
def _add_tile(
    left: np.ndarray,
    row_step: int,
    depth_step: int,
    right: np.ndarray,
    first: int,
    end: int,
    found: np.ndarray,
    row: int,
    column: int,
    is_double: bool,
) -> None:
    """Five rows by one vector, or two, in registers. Past the last row, that one is repeated."""
    lanes, width, last = 64 // right.itemsize, found.shape[1], len(found) - 1
    r1, r2, r3, r4 = min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last)
    o0, o1, o2 = row * width + column, r1 * width + column, r2 * width + column
    o3, o4, more = r3 * width + column, r4 * width + column, lanes * is_double
    a0, a1, a2 = load_wide(found, o0), load_wide(found, o1), load_wide(found, o2)
    a3, a4 = load_wide(found, o3), load_wide(found, o4)
    b0, b1 = load_wide(found, o0 + more), load_wide(found, o1 + more)
    b2, b3 = load_wide(found, o2 + more), load_wide(found, o3 + more)
    b4 = load_wide(found, o4 + more)
    for at in range(first, end):
        if depth_step == 1:  # the next tile's rows follow this one's
            prefetch(left, (row + _TILE_ROWS) * row_step + _TILE_ROWS * at)
        elif row < _TILE_ROWS and right.shape[1] > 2 * lanes:
            prefetch(right, (at + _RUN) * right.shape[1] + column)
            prefetch(right, (at + _RUN) * right.shape[1] + column + more)
        x, own = load_wide(right, at * right.shape[1] + column), at * depth_step
        f0, f1 = left[np.uintp(own + row * row_step)], left[np.uintp(own + r1 * row_step)]
        f2, f3 = left[np.uintp(own + r2 * row_step)], left[np.uintp(own + r3 * row_step)]
        f4 = left[np.uintp(own + r4 * row_step)]
        a0, a1, a2 = multiply_add(f0, x, a0), multiply_add(f1, x, a1), multiply_add(f2, x, a2)
        a3, a4 = multiply_add(f3, x, a3), multiply_add(f4, x, a4)
        if is_double:
            x = load_wide(right, at * right.shape[1] + column + lanes)
            b0, b1, b2 = multiply_add(f0, x, b0), multiply_add(f1, x, b1), multiply_add(f2, x, b2)
            b3, b4 = multiply_add(f3, x, b3), multiply_add(f4, x, b4)
    for to, a, b in ((o0, a0, b0), (o1, a1, b1), (o2, a2, b2), (o3, a3, b3), (o4, a4, b4)):
        if is_double:
            store(found, to + lanes, b)
        store(found, to, a)


@compiled()
def _add_product(
    left: DenseRows,
    row_step: int,
    depth_step: int,
    right: DenseRows,
    depth: int,
    run: int,
    may_double: bool,
    found: DenseRows,
) -> None:
    """found[i] += Σ left[i · row_step + p · depth_step] · right[p], over p below `depth`."""
    lanes, width, flat = 64 // right.itemsize, found.shape[1], left.reshape(left.size)
    doubled = width // (2 * lanes) * 2 * lanes * may_double
    for first in range(0, depth, run):
        end = min(first + run, depth)
        for row in range(0, len(found), _TILE_ROWS):
            for at in range(0, doubled, 2 * lanes):
                _add_tile(flat, row_step, depth_step, right, first, end, found, row, at, True)
            for at in range(doubled, width, lanes):
                _add_tile(flat, row_step, depth_step, right, first, end, found, row, at, False)


@compiled()
def _add_gram(
    values: DenseRows,
    part: int,
    parts: int,
    tiles: DenseRows,
    panel: DenseRows,
    found: DenseRows,
    total: F64_2D,
) -> None:
    """A run of rows is copied, by columns, into `tiles` and one `panel` after another."""
    width, lanes = len(total), 2 * 64 // values.itemsize
    for first in range(0, len(values), len(panel)):
        depth = min(len(panel), len(values) - first)
        for at in range(depth):
            own = values[first + at]
            for tile in range(len(tiles)):
                for step in range(_TILE_ROWS):
                    value = own[np.uintp(min(tile * _TILE_ROWS + step, width - 1))]
                    tiles[tile, np.uintp(at * _TILE_ROWS + step)] = value
        for column in range(part * lanes, width, parts * lanes):
            count = min(lanes, width - column)
            for at in range(depth):
                copy_values(panel, at * lanes, values, (first + at) * width + column, count)
            for tile in range(column // _TILE_ROWS, len(tiles)):
                rows = range(tile * _TILE_ROWS, min((tile + 1) * _TILE_ROWS, width))
                for row in rows:
                    for lane in range(0, lanes + 1, 8):
                        prefetch(total, row * width + column + lane)
                found[:] = 0
                _add_tile(tiles[tile], 1, _TILE_ROWS, panel, 0, depth, found, 0, 0, True)
                for step, row in enumerate(rows):
                    into, own = total[row, column:], found[step]
                    for lane in range(count):
                        into[lane] += own[lane]
