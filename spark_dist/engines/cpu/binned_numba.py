"""Numba kernels that keep binned rows in the order of their nodes.

`values` is flat, and column after column if dense. A span is the start and the end of a node's part
of `rows`. The other arguments are the fields of `Bins`, `Routes` and `Targets`.
"""

import numpy as np

from spark_dist.engines.cpu.jit.intrinsics import copy_values
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import F64, I32, I64, I64_2D, U8, U32, BinIndices, Bool2D

_index = np.uintp  # unsigned, to skip Numba's check for negative indices


@compiled()
def list_rows(copies: U8, rows: U32) -> None:
    """Fills `rows` with those that have copies. It is as long as they are many."""
    if len(rows) == len(copies):
        for row in range(len(rows)):
            rows[row] = row
        return
    at, count = _index(0), _index(0)
    while count < _index(len(rows)):
        rows[count] = at
        at, count = at + _index(1), count + _index(copies[at] > 0)


@compiled()
def split_nodes(
    values: BinIndices,
    zeros: I64,
    starts: I64,
    columns: I32,
    feature: I32,
    cut: I32,
    child: I32,
    sets: Bool2D,
    known: int,
    spans: I64_2D,
    rows: U32,
    spare: U32,
) -> None:
    """A stable partition of each node whose children are not among the first `known` nodes."""
    for node in range(len(child)):
        if child[node] < known:
            continue
        first, end, limit = _index(spans[node, 0]), _index(spans[node, 1]), cut[node]
        column, lefts = _index(feature[node] * (len(values) // len(zeros))), first
        if len(starts):
            for turn in range(first, end):
                value = _sparse_bin(values, zeros, starts, columns, rows[turn], feature[node])
                goes_left = value <= _index(limit) if limit >= 0 else sets[~limit, value]
                lefts = _send(rows, spare, turn, lefts, goes_left)
        elif limit >= 0:
            for turn in range(first, end):
                lefts = _send(rows, spare, turn, lefts, values[column + rows[turn]] <= limit)
        else:
            is_left = sets[~limit]
            for turn in range(first, end):
                lefts = _send(rows, spare, turn, lefts, is_left[values[column + rows[turn]]])
        copy_values(rows, lefts, spare, 0, end - lefts)
        left = child[node]
        spans[left, 0], spans[left, 1] = first, lefts
        spans[left + 1, 0], spans[left + 1, 1] = lefts, end


@subroutine
def _send(
    rows: np.ndarray, spare: np.ndarray, turn: np.uintp, lefts: np.uintp, goes_left: bool
) -> np.uintp:
    """Writes the row to both sides, since a processor cannot predict a branch on its side."""
    rows[lefts] = spare[turn - lefts] = rows[turn]
    return lefts + _index(goes_left)


@subroutine
def _sparse_bin(
    values: np.ndarray,
    zeros: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    row: int,
    column: int,
) -> np.uintp:
    """A binary search whose only branches depend on the row's length."""
    low, count = starts[row], starts[row + 1] - starts[row]
    while count > 1:
        half = count >> 1
        low += half & ((columns[_index(low + half)] - column - 1) >> 63)
        count -= half
    is_stored = count and columns[_index(low)] == column
    return _index(values[_index(low)]) if is_stored else _index(zeros[column])


@compiled()
def mark_leaves(rows: U32, spans: I64_2D, child: I32, found: I32) -> None:
    for node in range(len(child)):
        if not child[node]:
            for turn in range(_index(spans[node, 0]), _index(spans[node, 1])):
                found[rows[turn]] = node


@compiled()
def add_squares(
    rows: U32,
    spans: I64_2D,
    child: I32,
    copies: U8,
    weight: F64,
    label: F64,
    counted: bool,
    means: F64,
    totals: F64,
) -> None:
    """Adds up each leaf's squared deviations from its mean."""
    for node in range(len(child)):
        if not child[node]:
            total, mean = 0.0, means[node]
            for turn in range(_index(spans[node, 0]), _index(spans[node, 1])):
                row = rows[turn]
                apart = label[row] - mean
                total += copies[row] * (weight[row] if counted else 1.0) * (apart * apart)
            totals[node] = total
