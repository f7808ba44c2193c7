"""The Gram matrix of sparse rows, of which a few columns are often nearly full."""

import numpy as np

from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import LANES, load, multiply_add, padded, splat, store
from spark_dist.engines.cpu.jit.types import F64, F64_2D, U32

_TILE = 32  # the rows whose common columns are multiplied together
_SAMPLE_ROWS, _COMMON_SHARE = 256, 0.25


def add_gram(
    values: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    total: np.ndarray,
) -> None:
    """Adds Xᵀ diag(weights) X to the lower triangle of `total`. Columns ascend in each row."""
    width, sampled = len(total), min(_SAMPLE_ROWS, len(weights))
    counts = np.bincount(columns[: starts[sampled]], minlength=width)
    lanes = padded(int(np.count_nonzero(counts > _COMMON_SHARE * sampled)))
    common = np.argsort(-counts, kind="stable")[:lanes].astype(np.uint32)
    slots = np.full(width, lanes, np.uint32)
    slots[common] = np.arange(len(common))
    rare = np.empty(_TILE * int(np.diff(starts).max(initial=0)) + 1, np.uint32)
    scratch = np.empty((_TILE, lanes + 1)), rare, np.zeros((width, lanes))
    _add_gram(values, columns, starts, weights, common, slots, *scratch, total)


@subroutine
def _add_tile_gram(tile: F64_2D, height: int, common: U32, across: F64_2D) -> None:
    """The products among the common columns, in blocks of 4 x `LANES` that stay in registers."""
    lanes = tile.shape[1] - 1
    for lane in range(0, lanes, LANES):
        for line in range(lane, len(common), 4):
            a = b = c = d = splat(0.0)
            for row in range(height):
                own, facing = tile[row, line:], load(tile, row * (lanes + 1) + lane)
                a, b = multiply_add(own[0], facing, a), multiply_add(own[1], facing, b)
                c, d = multiply_add(own[2], facing, c), multiply_add(own[3], facing, d)
            for step, sums in enumerate((a, b, c, d)):
                if line + step < len(common):
                    at = common[line + step] * lanes + lane
                    store(across, at, sums + load(across, at))


@compiled()
def _add_gram(
    values: F64,
    columns: U32,
    starts: U32,
    weights: F64,
    common: U32,
    slots: U32,
    tile: F64_2D,
    rare: U32,
    across: F64_2D,
    total: F64_2D,
) -> None:
    """Fills the `common` columns in, a `tile` at a time, and multiplies them into `across`.

    `slots` has each column's place in the tile: for all others, the last. `rare` is for the
    positions of a tile's other entries, and a row's last slot then says where its own end.
    """
    lanes, one = across.shape[1], np.uintp(1)
    for first in range(0, len(weights), _TILE):
        height, count = min(_TILE, len(weights) - first), np.uintp(0)
        tile[:] = 0
        for row in range(height):
            own, root = tile[row], np.sqrt(weights[first + row])
            for entry in range(np.uintp(starts[first + row]), np.uintp(starts[first + row + 1])):
                slot = slots[columns[entry]]
                own[slot], rare[count] = root * values[entry], entry
                count += np.uintp(slot == lanes)
            own[lanes] = count
        _add_tile_gram(tile, height, common, across)
        begin = np.uintp(0)
        for row in range(height):
            weight, end = weights[first + row], np.uintp(tile[row, lanes])
            root = np.sqrt(weight)
            for place in range(begin, end):
                line, value = columns[rare[place]], values[rare[place]]
                for lane in range(0, lanes, LANES):
                    at, facing = line * lanes + lane, load(tile, row * (lanes + 1) + lane)
                    store(across, at, multiply_add(root * value, facing, load(across, at)))
                into, scaled = total[line], weight * value
                for other in range(begin, place + one):
                    into[columns[rare[other]]] += scaled * values[rare[other]]
            begin = end
    for column in range(len(across)):
        for slot in range(min(len(common), slots[column] + 1)):
            partner = int(common[slot])
            total[max(column, partner), min(column, partner)] += across[column, slot]
