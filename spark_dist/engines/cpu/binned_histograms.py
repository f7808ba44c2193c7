"""Numba kernels that sum histograms of binned rows. Their arguments are as in `binned_numba`."""

import numpy as np

from spark_dist.engines.cpu.jit.intrinsics import add_one, add_pair
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import (
    F64,
    F64_4D,
    I32,
    I32_2D,
    I64,
    I64_2D,
    U8,
    U32,
    BinIndices,
)

# Features that are summed together. More would not fit the registers, and with fewer, an addition
# waits for the one before it to the same bin.
TILE = 4
_index = np.uintp  # unsigned, to skip Numba's check for negative indices


@compiled()
def add_dense(
    values: BinIndices,
    columns: int,
    rows: U32,
    spans: I64_2D,
    copies: U8,
    weight: F64,
    label: F64,
    classes: int,
    counted: bool,
    features: I32_2D,
    start: int,
    end: int,
    window: int,
    sums: F64_4D,
    terms: F64,
    runs: I64_2D,
    cursors: I64,
) -> None:
    """Fills in the histograms at the places from `start` to `end`.

    It takes a range of the table's rows at a time, and gathers what they add into `terms`. Then
    each `window` of columns serves all the nodes while it is cached. The rest is scratch space.
    """
    _, width, bins, channels = sums.shape
    for slot in range(len(spans)):
        runs[slot, 1] = spans[slot, 0]
    for top in range(0, max(len(copies), 1), len(terms) // 2):
        for slot in range(len(spans)):
            first = runs[slot, 0] = runs[slot, 1]
            runs[slot, 1] += _count_below(rows[first : spans[slot, 1]], top + len(terms) // 2)
        for counts in range(1 + counted):  # the rows' counts take a pass of their own
            at, paired = 0, classes <= 2 and not counts
            for slot in range(len(spans)):
                own, cursors[slot] = rows[runs[slot, 0] : runs[slot, 1]], start
                if counts:
                    for turn in range(len(own)):
                        _keep(terms, at + turn, copies[own[turn]], channels - 1)
                else:
                    _gather(own, copies, weight, label, classes, counted, terms, at)
                at += len(own)
            for beyond in range(window, columns + window, window):
                at = 0
                for slot in range(len(spans)):
                    own = rows[runs[slot, 0] : runs[slot, 1]]
                    chosen, first = features[slot if len(features) > 1 else 0], cursors[slot]
                    last = first
                    while last < end and chosen[last] < beyond:
                        last += 1
                    # Odd features wait for the next window's, to fill a tile.
                    cursors[slot] = last = last if last == end else last - (last - first) % TILE
                    for place in range(first, last, TILE):
                        count = min(TILE, last - place)
                        corner = (slot * width + place) * bins * channels
                        if not (top or counts):
                            _clear(sums, corner, count * bins * channels)
                        tile = (
                            values,
                            len(copies),
                            chosen[place:],
                            own,
                            terms[2 * at :],
                            sums,
                            corner,
                        )
                        if paired and channels == 2 and count == TILE:  # constants speed it up
                            _add_tile(*tile, TILE, 2, True)
                        elif paired:
                            _add_tile(*tile, count, channels, True)
                        else:
                            _add_tile(*tile, count, channels, False)
                    at += len(own)


@subroutine
def _count_below(ascending: np.ndarray, limit: int) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < limit else (low, middle)
    return low


@subroutine
def _gather(
    own: np.ndarray,
    copies: np.ndarray,
    weight: np.ndarray,
    label: np.ndarray,
    classes: int,
    counted: bool,
    terms: np.ndarray,
    at: int,
) -> None:
    """A row's amounts for the first two channels, or else its amount and its class."""
    for turn in range(len(own)):
        row = own[turn]
        mass = copies[row] * weight[row] if counted else np.float64(copies[row])
        second = label[row] if classes > 2 else mass * label[row]
        _keep(terms, at + turn, mass - second if classes == 2 else mass, second)


@subroutine
def _keep(terms: np.ndarray, place: int, first: float, second: float) -> None:
    terms[_index(2 * place)], terms[_index(2 * place + 1)] = first, second


@subroutine
def _clear(sums: np.ndarray, first: int, count: int) -> None:
    cells = sums.flat
    for cell in range(_index(first), _index(first + count)):
        cells[cell] = 0.0


@subroutine
def _add_tile(
    values: np.ndarray,
    height: int,
    chosen: np.ndarray,
    own: np.ndarray,
    terms: np.ndarray,
    sums: np.ndarray,
    corner: int,
    count: int,
    step: int,
    paired: bool,
) -> None:
    last, stride = count - 1, sums.shape[2] * step
    a, b = values[max(chosen[0], 0) * height :], values[max(chosen[min(1, last)], 0) * height :]
    c = values[max(chosen[min(2, last)], 0) * height :]
    d = values[max(chosen[last], 0) * height :]
    for turn in range(len(own)):
        row, first, second = own[turn], terms[_index(2 * turn)], terms[_index(2 * turn + 1)]
        cell = corner if paired else corner + np.int32(second)
        _add(sums, cell + a[row] * step, first, second, paired)
        if count > 1:
            _add(sums, cell + stride + b[row] * step, first, second, paired)
        if count > 2:
            _add(sums, cell + 2 * stride + c[row] * step, first, second, paired)
        if count > 3:
            _add(sums, cell + 3 * stride + d[row] * step, first, second, paired)


@subroutine
def _add(sums: np.ndarray, cell: int, first: float, second: float, paired: bool) -> None:
    if paired:
        add_pair(sums, cell, first, second)
    else:
        add_one(sums, cell, first)


@compiled()
def add_sparse(
    values: BinIndices,
    zeros: I64,
    starts: I64,
    columns: I32,
    rows: U32,
    spans: I64_2D,
    copies: U8,
    weight: F64,
    label: F64,
    classes: int,
    counted: bool,
    features: I32_2D,
    sums: F64_4D,
    places: I32,
    total: F64,
) -> None:
    """`places`, which is all -1, and `total` are scratch space."""
    _, width, bins, channels = sums.shape
    for slot in range(len(sums)):
        chosen, own = features[slot % len(features)], sums[slot]
        _clear(sums, slot * own.size, own.size)
        for place in range(width):
            if chosen[place] >= 0:
                places[chosen[place]] = place
        for channel in range(channels):
            total[channel] = 0
        for turn in range(spans[slot, 0], spans[slot, 1]):
            row = rows[turn]
            mass, times = weight[row] * copies[row], copies[row] if counted else 0
            channel, moment = (int(label[row]), 0.0) if classes else (0, mass * label[row])
            total[channel] += mass
            total[1] += moment
            total[-1] += times
            for entry in range(_index(starts[row]), _index(starts[row + 1])):
                place = places[_index(columns[entry])]
                if place >= 0:
                    own[place, values[entry], channel] += mass
                    own[place, values[entry], 1] += moment
                    own[place, values[entry], -1] += times
        for place in range(width):
            column = max(chosen[place], 0)
            places[column] = -1
            for channel in range(channels):
                present = 0.0
                for value in range(bins):
                    present += own[place, value, channel]
                own[place, zeros[column], channel] += total[channel] - present
