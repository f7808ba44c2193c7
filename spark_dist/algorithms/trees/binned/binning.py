"""Binning: each feature's value is replaced by the number of its bin."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from spark_dist.algorithms.trees.binned import device_binning
from spark_dist.algorithms.trees.binned.edges import Edges
from spark_dist.engines import Block, Rows
from spark_dist.engines.binned import Bins
from spark_dist.engines.cpu.jit.intrinsics import prefetch
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import LANES, at_most, first_lane, load, padded, splat
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I32, I64, BinIndices
from spark_dist.errors import DataError

_TILE_ROWS = 64  # their bins fill a cache line of each column


def bin_rows(rows: Rows, edges: Edges, arities: Mapping[int, int]) -> Bins:
    """The rows' bins, in the engine's memory."""
    if not rows.engine.runs_ahead:
        return _bin_on_host(rows, edges, arities)
    for block in rows.blocks:
        if device_binning.has_bad_categories(rows, block, arities):
            _check_categories(block.features.on_host(), arities)
    return device_binning.bin_on_device(rows, edges)


def _bin_on_host(rows: Rows, edges: Edges, arities: Mapping[int, int]) -> Bins:
    kind, trees = _bin_type(edges), _search_trees(edges)
    zeros = (edges.edges < 0).sum(axis=1).astype(kind)
    starts = np.cumsum([0, *(block.features.height for block in rows.blocks)])
    dense = np.empty((0 if edges.is_sparse else rows.count, len(zeros)), kind, order="F")

    def convert(block: Block) -> tuple[np.ndarray, ...]:
        features, first = block.features.on_host(), int(starts[block.index])
        place = slice(first, first + block.features.height)
        _check_categories(features, arities)
        if not (edges.is_sparse or sparse.issparse(features)):
            features, table = np.ascontiguousarray(features), (edges.columns, *trees)
            rows.engine.map_on_host(
                lambda own: bin_dense(features[own], *table, dense.ravel("F"), first + own.start),
                len(features),
            )
            return ()
        some = sparse.csr_matrix(features)[:, edges.columns]
        some.sort_indices()
        values = np.empty(some.nnz, kind)
        bin_entries(some.data.astype(float), some.indices.astype(np.int32), *trees, values)
        if edges.is_sparse:
            return values, some.indices.astype(np.int32), np.diff(some.indptr)
        dense[place] = zeros
        dense[place][some.tocoo().row, some.indices] = values
        return ()

    parts = rows.map(convert)
    if not edges.is_sparse:
        return Bins(dense, zeros)
    nothing = np.empty(0, kind), np.empty(0, np.int32), np.zeros(1, np.int64)
    values, columns, lengths = (np.concatenate(some) for some in zip(nothing, *parts, strict=True))
    return Bins(values, zeros, lengths.cumsum(), columns)


def _bin_type(edges: Edges) -> np.dtype:
    return np.dtype(np.uint8 if edges.edges.shape[1] <= 256 else np.uint16)


def _check_categories(features: np.ndarray | sparse.csr_matrix, arities: Mapping[int, int]) -> None:
    if not arities:
        return
    columns, limits = np.array(list(arities.items())).T
    some = features[:, columns]
    if isinstance(some, np.ndarray):
        values, places = some, np.broadcast_to(np.arange(len(columns)), some.shape)
    else:
        values, places = some.data, some.indices
    bad = (values < 0) | (values >= limits[places]) | (values != np.floor(values))
    if bad.any():
        place = places[bad][0]
        raise DataError(
            f"feature {columns[place]} holds {values[bad][0]}, but its metadata makes it "
            f"categorical, with whole values from 0 to {limits[place] - 1}"
        )


def _search_trees(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's edges as a search tree whose nodes are vectors, and where its levels start.

    Level 0 has all the edges, and each later one the last of every node below it. A key is the next
    number after its edge, or NaN for padding, so that no value is beyond the last bin.
    """
    keys = np.where(edges.edges < np.inf, np.nextafter(edges.edges, np.inf), np.nan)
    levels: list[np.ndarray] = []
    while not levels or levels[-1].shape[1] > LANES:
        levels.append(np.full((len(keys), padded(keys.shape[1])), np.nan))
        levels[-1][:, : keys.shape[1]] = keys
        keys = levels[-1][:, LANES - 1 :: LANES]
    return np.concatenate(levels, axis=1), np.cumsum([0, *(one.shape[1] for one in levels[:-1])])


@subroutine
def _descended(keys: np.ndarray, level: int, node: int, value: float) -> int:
    """The node of the level below, or finally the bin. `level` is where this one starts."""
    below = at_most(load(keys, level + LANES * node), splat(value))
    return LANES * node + first_lane(~below)


@subroutine
def _bin_of(value: float, keys: np.ndarray, levels: np.ndarray, feature: int) -> int:
    node = 0
    for depth in range(len(levels) - 1, -1, -1):
        node = _descended(keys, feature * keys.shape[1] + levels[np.uintp(depth)], node, value)
    return node


@compiled()
def bin_dense(
    features: F64_2D, columns: I64, keys: F64_2D, levels: I64, out: BinIndices, start: int
) -> None:
    """Writes the bins into the column-major table `out`, from its row `start` on."""
    (height, width), cells = features.shape, features.flat
    for top in range(0, height, _TILE_ROWS):
        end, coming = min(top + _TILE_ROWS, height), (top + _TILE_ROWS) * width
        for j in range(len(columns)):
            for _ in range(_TILE_ROWS // 8):  # the next tile, in the order of its memory
                prefetch(features, coming)
                coming += 8
            bins, whole = out[j * (len(out) // len(columns)) + start :], end - (end - top) % 4
            for row in range(top, whole, 4):  # four searches overlap
                at, step = np.uintp(row * width + columns[j]), np.uintp(width)
                w, x = cells[at], cells[at + step]
                y, z = cells[at + step + step], cells[at + step + step + step]
                a = b = c = d = 0
                for depth in range(len(levels) - 1, -1, -1):
                    level = j * keys.shape[1] + levels[np.uintp(depth)]
                    a, b = _descended(keys, level, a, w), _descended(keys, level, b, x)
                    c, d = _descended(keys, level, c, y), _descended(keys, level, d, z)
                bins[np.uintp(row)], bins[np.uintp(row + 1)] = a, b
                bins[np.uintp(row + 2)], bins[np.uintp(row + 3)] = c, d
            for row in range(whole, end):
                bins[row] = _bin_of(features[row, columns[j]], keys, levels, j)


@compiled()
def bin_entries(values: F64, columns: I32, keys: F64_2D, levels: I64, out: BinIndices) -> None:
    for entry in range(len(values)):
        out[entry] = _bin_of(values[entry], keys, levels, np.int64(columns[entry]))
