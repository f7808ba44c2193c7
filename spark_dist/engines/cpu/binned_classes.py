"""Numba kernels that count unweighted classes in the features that nodes have drawn.

The nodes of many trees take turns at one column, while it is in the cache. Their rows are `packed`,
each node's from its place in `starts` on. `order` lists flat places in `features`, by column.
"""

import numpy as np

from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import (
    F64,
    F64_2D,
    F64_4D,
    I32,
    I32_2D,
    I64,
    I64_2D,
    U8,
    U32,
    BinIndices,
)

COPY_BITS = 4  # a sample has at most 12 copies of a row
# A large node's rows take turns at so many tables, or each addition to a common bin would wait.
TABLES, _LARGE_NODE = 4, 256
_index = np.uintp  # unsigned, to skip Numba's check for negative indices


@compiled()
def pack_rows(rows: U32, spans: I64_2D, copies: U8, label: F64, shift: int, packed: U32) -> None:
    """Lists the nodes' rows. In its lowest `shift` bits, each has its class and its copies."""
    for slot in range(len(spans)):
        own = rows[spans[slot, 0] : spans[slot, 1]]
        for turn in range(len(own)):
            row = own[turn]
            packed[turn] = row << shift | np.int32(label[row]) << COPY_BITS | copies[row]
        packed = packed[len(own) :]


@subroutine
def _count(
    column: np.ndarray, own: np.ndarray, shift: int, by_bin: int, by_class: int, counts: np.ndarray
) -> None:
    """Adds rows to the first of the tables in `counts`, which has these strides."""
    size, classes = _index(len(counts) // TABLES), _index((1 << (shift - COPY_BITS)) - 1)
    turns = _index(TABLES - 1 if len(own) >= _LARGE_NODE else 0)
    for turn in range(_index(len(own))):
        entry = _index(own[turn])
        cell = column[entry >> _index(shift)] * _index(by_bin) + (turn & turns) * size
        cell += (entry >> _index(COPY_BITS) & classes) * _index(by_class)
        counts[cell] += np.int32(entry & _index((1 << COPY_BITS) - 1))
    for table in range(1, TABLES if turns else 1):
        other = counts[table * np.intp(size) :]
        for at in range(size):
            counts[at] += other[at]
        for at in range(size):
            other[at] = 0


@compiled()
def count_classes(
    values: BinIndices,
    height: int,
    packed: U32,
    starts: I64,
    shift: int,
    features: I32_2D,
    order: I64,
    counts: I32,
    sums: F64_4D,
) -> None:
    """Fills in the histograms. `counts` are zeros, and are left so."""
    width, size, cells = features.shape[1], len(counts) // TABLES, sums.flat
    for place in order:
        slot = place // width
        column = values[max(features[slot, place - slot * width], 0) * height :]
        _count(column, packed[starts[slot] : starts[slot + 1]], shift, sums.shape[3], 1, counts)
        for cell in range(size):
            cells[_index(place * size + cell)], counts[cell] = counts[cell], 0


@compiled()
def find_gini_gains(
    values: BinIndices,
    height: int,
    packed: U32,
    starts: I64,
    shift: int,
    features: I32_2D,
    order: I64,
    counts: I32,
    sides: F64_2D,
    min_rows: float,
    gains: F64_2D,
) -> None:
    """Each feature's largest gain from a cut with `min_rows` on both sides, or 0.

    `sides` is scratch space. By bin, it gets the rows on the left, and each side's Σ class².
    """
    width, bins = features.shape[1], sides.shape[1]
    lefts, left_squares, right_squares = sides[0], sides[1], sides[2]
    for place in order:
        slot = place // width
        column = values[max(features[slot, place - slot * width], 0) * height :]
        _count(column, packed[starts[slot] : starts[slot + 1]], shift, 1, bins, counts)
        for value in range(bins):
            lefts[value] = left_squares[value] = right_squares[value] = 0
        for first in range(0, len(counts) // TABLES, bins):
            own, found = counts[first : first + bins], np.int32(0)
            for value in range(bins):
                found = np.int32(found | own[value])
            if not found:
                continue
            total = 0
            for value in range(bins):
                total += own[value]
                own[value] = total
            for value in range(bins):
                left, own[value] = np.float64(own[value]), 0
                lefts[value] += left
                left_squares[value] += left * left
                right_squares[value] += (total - left) * (total - left)
        rows, squares = lefts[bins - 1], left_squares[bins - 1]
        for value in range(bins):
            left, right = lefts[value], rows - lefts[value]
            purity = (left_squares[value] * right + right_squares[value] * left) / (left * right)
            lefts[value] = purity if (left >= min_rows) & (right >= min_rows) else 0.0
        best = 0.0
        for value in range(bins):
            best = max(best, lefts[value])
        gains[slot, place - slot * width] = (best - squares / rows) / rows if best else 0.0
