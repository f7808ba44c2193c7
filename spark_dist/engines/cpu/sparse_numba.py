"""Kernels for CSR matrices, where SciPy has none or a slow one.

Each takes a matrix's `values`, `columns` and `starts`. Indices come as unsigned integers, which
spares Numba its check for negative ones.
"""

import numpy as np

from spark_dist.engines.cpu.jit.intrinsics import add_one, add_pair
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import LANES, load, multiply_add, splat, store
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I64, U32


@compiled()
def times_table(values: F64, columns: U32, starts: U32, right: F64_2D, found: F64) -> None:
    """found = X right, flattened. Whole vectors are written, so `found` needs one to spare."""
    count = right.shape[1]
    for row in range(len(starts) - 1):
        for lane in range(0, count, LANES):
            sums, to = splat(0.0), row * count + lane
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                at = columns[entry] * count + lane
                if at + LANES <= right.size:
                    sums = multiply_add(values[entry], load(right, at), sums)
                else:  # a whole vector would reach past the table
                    store(found, to, sums)
                    for one in range(count - lane):
                        found[to + one] += values[entry] * right[columns[entry], lane + one]
                    sums = load(found, to)
            store(found, to, sums)


@subroutine
def _scatter_last(
    values: F64, columns: U32, starts: U32, right: F64_2D, total: F64_2D, few: int
) -> None:
    """For the last `few` columns of the result. They are fewer than a vector holds."""
    count = total.shape[1]
    lane, end = count - few, count - 1
    for row in range(len(right)):
        own = right[row]
        a, b, c = own[lane], own[min(lane + 1, end)], own[min(lane + 2, end)]
        d, e, f = own[min(lane + 3, end)], own[min(lane + 4, end)], own[min(lane + 5, end)]
        odd = own[end]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            at, value = columns[entry] * count + lane, values[entry]
            if few >= 2:
                add_pair(total, at, value * a, value * b)
            if few >= 4:
                add_pair(total, at + 2, value * c, value * d)
            if few >= 6:
                add_pair(total, at + 4, value * e, value * f)
            if few % 2:
                add_one(total, at + few - 1, value * odd)


@compiled()
def add_transposed_times_table(
    values: F64, columns: U32, starts: U32, right: F64_2D, total: F64_2D
) -> None:
    """total += Xᵀ right."""
    count = total.shape[1]
    for row in range(len(right) if count >= LANES else 0):
        for lane in range(0, count - LANES + 1, LANES):
            own = load(right, row * count + lane)
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                at = columns[entry] * count + lane
                store(total, at, multiply_add(values[entry], own, load(total, at)))
    if count % LANES:
        _scatter_last(values, columns, starts, right, total, count % LANES)


@compiled()
def add_column_sums(values: F64, columns: U32, starts: U32, weights: F64, sums: F64_2D) -> None:
    """Adds each column's weighted sum, and that of its squares, to its row of `sums`."""
    for row in range(len(weights)):
        weight = weights[row]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            weighted = weight * values[entry]
            add_pair(sums, 2 * columns[entry], weighted, weighted * values[entry])


@compiled()
def add_by_group(
    values: F64, columns: U32, starts: U32, groups: I64, weights: F64, total: F64_2D
) -> None:
    for row in range(len(weights)):
        into, weight = total[groups[row]], weights[row]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            into[columns[entry]] += weight * values[entry]


@compiled()
def subtract_stored(values: F64, columns: U32, origin: F64, found: F64) -> int:
    """Subtracts the origin from the stored values. Returns how many of them that changes."""
    changed = 0
    for entry in range(len(values)):
        facing = origin[columns[entry]]
        found[entry] = values[entry] - facing
        changed += facing != 0
    return changed


@compiled()
def fill_columns(
    values: F64,
    columns: U32,
    starts: U32,
    filled: U32,
    fillers: F64,
    new_values: F64,
    new_columns: U32,
    new_starts: U32,
) -> None:
    """Copies the rows, with a filler for each `filled` column that one lacks. Columns ascend.

    `filled` ends with a number above all columns.
    """
    one, to = np.uintp(1), np.uintp(0)
    for row in range(len(starts) - 1):
        due = np.uintp(0)
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column = columns[entry]
            while filled[due] <= column:
                new_values[to], new_columns[to] = fillers[due], filled[due]
                to += np.uintp(filled[due] < column)
                due += one
            new_values[to], new_columns[to] = values[entry], column
            to += one
        for rest in range(due, np.uintp(len(fillers))):
            new_values[to], new_columns[to] = fillers[rest], filled[rest]
            to += one
        new_starts[row + 1] = to
