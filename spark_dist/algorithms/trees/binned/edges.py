"""The bin edges of the features: quantiles of a sample of all ranks' rows, as in MLlib."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from spark_dist.algorithms.sampling.randomness import rows_at
from spark_dist.algorithms.trees.binned.midpoints import cut_columns, find_midpoints
from spark_dist.algorithms.trees.binned.sampling import weighted_sample
from spark_dist.algorithms.trees.options import TreeOptions
from spark_dist.collective import Group
from spark_dist.engines import Array, Engine, Matrix, Rows, RowState, require_memory
from spark_dist.errors import DataError

_SampledBlock: TypeAlias = tuple[np.ndarray | sparse.csr_matrix, np.ndarray]

_MIN_SAMPLE = 10_000
_ROWS_PER_BIN, _MAX_SAMPLE = 200, 1_000_000
_MAX_GPU_SAMPLE = 100_000  # one of its threads walks through a whole column
_VALUES_AT_A_TIME = 1 << 20
# Below this share of non-zeros, five bytes for each beat one byte for every cell.
SPARSE_SHARE = 0.1


@dataclass(frozen=True)
class Edges:
    """The bin edges of `columns`, the features that can be split.

    A value's bin is the number of `edges` below it.

    Each row of `edges` is padded with infinity, to a power of two. Arity 0 means continuous.
    `rows` and `weight` are the totals of the training rows.
    """

    columns: np.ndarray
    edges: np.ndarray
    arities: np.ndarray
    is_sparse: bool
    rows: int
    weight: float

    @property
    def counts(self) -> np.ndarray:
        return 1 + np.isfinite(self.edges).sum(axis=1)


def find_edges(
    rows: Rows,
    group: Group,
    options: TreeOptions,
    row_weights: RowState[Array],
    hashes: RowState[Array],
    salt: np.uint64,
) -> Edges:
    """Finds the bin edges. Rows of weight 0 are left out; the `hashes` decide the sample."""
    if (last := max(options.arities, default=0)) >= rows.width:
        raise DataError(f"the metadata describes feature {last}, of only {rows.width}")
    sums = np.sum([(int((one > 0).sum()), float(one.sum())) for one in row_weights], axis=0)
    count, total, stored, all_rows = group.all_reduce(np.r_[sums, rows.stored_values, rows.count])
    if not count:
        raise DataError("there are no rows of positive weight to train on")
    wanted = np.clip(
        min(options.max_bins, _ROWS_PER_BIN) * options.max_bins, _MIN_SAMPLE, _MAX_SAMPLE
    )
    if count > wanted:
        chosen, weights = weighted_sample(
            hashes, row_weights, rows.count, salt, group, wanted / count
        )
    else:
        chosen, weights = _every_row(row_weights)
    limit = int(min(options.max_bins, count)) - 1
    height, mass = group.all_reduce(np.array([len(chosen), weights.sum()]))
    sampled = rows.stored_values * len(chosen) / max(rows.count, 1)
    in_transit = min(_VALUES_AT_A_TIME, stored * height / all_rows)
    needed = 8 * (sampled + 3 * in_transit)
    require_memory(rows.engine.budget, needed, "the sample for the trees' bin edges")
    sample = rows_at(rows, chosen, weights)
    if 2 * stored >= all_rows * rows.width:
        table = _cuts_of_full_columns(sample, rows, group, mass, limit)
        owners, cuts = np.nonzero(table < np.inf)[0], table[table < np.inf]
    else:
        parts = [(some.on_host(), own) for some, own in sample]
        batches = _sampled_columns(parts, rows.width, group)
        found = (_cuts_of_columns(*batch, mass, height, limit) for batch in batches)
        owners, cuts = map(np.concatenate, zip(*found, strict=True))
    arities = np.zeros(rows.width, int)
    arities[list(options.arities)] = list(options.arities.values())
    usable, edges = _table_of(owners, cuts, arities)
    is_sparse = bool(stored < SPARSE_SHARE * all_rows * len(usable))
    return Edges(usable, edges, arities[usable], is_sparse, int(count), float(total))


def _table_of(
    owners: np.ndarray, cuts: np.ndarray, arities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that can be split, and their edges. The cuts' columns, `owners`, ascend."""
    counts = np.where(arities > 0, arities - 1, np.bincount(owners, minlength=len(arities)))
    usable = np.flatnonzero(counts) if counts.any() else np.zeros(1, int)  # a root needs its totals
    places = np.arange(1 << int(counts.max()).bit_length())
    is_edge, is_categorical = places < counts[usable, None], arities[usable, None] > 0
    edges = np.where(is_edge, places + 0.5, np.inf)
    edges[is_edge & ~is_categorical] = cuts[arities[owners] == 0] + 0.0  # never -0.0
    return usable, edges


def _every_row(row_weights: RowState[Array]) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights of the rows of any weight."""
    positions, weights, first = [], [], 0
    for own in map(row_weights.store.engine.to_host, row_weights):
        positions.append(first + np.flatnonzero(own))
        weights.append(own[own > 0])
        first += len(own)
    return np.concatenate(positions), np.concatenate(weights)


def _cuts_of_full_columns(
    sample: Iterable[tuple[Matrix, np.ndarray]], rows: Rows, group: Group, mass: float, limit: int
) -> np.ndarray:
    """Each column's edges, padded with infinity."""
    engine, width = rows.engine, rows.width
    # A GPU takes over only from a lone rank, since all ranks must exchange the same arrays.
    if engine.has_cuda_kernels and group.size == 1:
        sample = list(sample)
        height = sum(len(own) for _, own in sample)
        if height <= _MAX_GPU_SAMPLE and height * width <= engine.scratch_values:
            return _cuts_on_gpu(engine, sample, mass, limit)
    parts = [(some.on_host(), own) for some, own in sample]
    own = np.concatenate([np.empty(0), *(weights for _, weights in parts)])
    sizes = np.concatenate(group.all_gather(np.array([len(own)])))
    place = slice(at := sizes[: group.rank].sum(), at + len(own))  # ranks fill their own
    weights = np.zeros(sizes.sum())
    weights[place] = own
    weights = group.all_reduce(weights)
    step, alike = max(1, _VALUES_AT_A_TIME // max(len(weights), 1)), (weights == weights[:1]).all()
    cuts = np.full((width, min(limit, len(weights))), np.inf)

    def fill(table: np.ndarray, own_cuts: np.ndarray, some: slice) -> None:
        for column, row in zip(table[some], own_cuts[some], strict=True):
            if alike:  # sort is much faster than argsort
                ordered = np.sort(column), weights
            else:
                ordered = column[order := np.argsort(column)], weights[order]
            find_midpoints(*ordered, mass, limit, *np.empty((2, len(column))), row)

    for first in range(0, width, step):
        table = np.zeros((min(step, width - first), len(weights)))
        some = (taken[:, first : first + step] for taken, _ in parts)
        filled = [one if isinstance(one, np.ndarray) else one.toarray() for one in some]
        table[:, place] = np.concatenate([np.empty((0, len(table))), *filled]).T
        turns = slice((group.rank - first) % group.size, None, group.size)
        table, own_cuts = group.all_reduce(table)[turns], cuts[first : first + step][turns]
        rows.engine.map_on_host(partial(fill, table, own_cuts), len(table))
    return group.all_reduce(cuts, "min")


def _cuts_on_gpu(
    engine: Engine, sample: list[tuple[Matrix, np.ndarray]], mass: float, limit: int
) -> np.ndarray:
    from spark_dist.engines.cuda.trees import find_midpoints

    table = engine.xp.concatenate([some.filled() for some, _ in sample]).T
    weights = engine.array(np.concatenate([own for _, own in sample]))
    cuts = find_midpoints(table, weights, engine.array(np.array([mass])), limit)
    return engine.to_host(cuts)


def _sampled_columns(
    parts: list[_SampledBlock], width: int, group: Group
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The column, value and weight of the non-zeros in all ranks' chosen rows, in batches.

    They ascend by column, and then by value.
    """
    own_counts = np.zeros(width, np.int64)
    for taken, _ in parts:
        own_counts += np.asarray((taken != 0).sum(axis=0)).ravel()
    counts = group.all_reduce(own_counts)
    firsts = np.unique((counts.cumsum() - counts) // _VALUES_AT_A_TIME, return_index=True)[1]
    shares = np.array(group.all_gather(np.add.reduceat(own_counts, firsts)))
    for first, end, sizes in zip(firsts, [*firsts[1:], width], shares.T, strict=True):
        entries, at = np.zeros((3, sizes.sum())), sizes[: group.rank].sum()  # ranks fill their own
        for taken, weights in parts:
            some = sparse.coo_matrix(taken[:, first:end])
            some.eliminate_zeros()
            entries[:, at : at + some.nnz] = some.col, some.data, weights[some.row]
            at += some.nnz
        columns, values, weights = group.all_reduce(entries)
        order = np.argsort(values)
        order = order[
            np.argsort(columns.astype(np.min_scalar_type(end - first))[order], kind="stable")
        ]
        yield first + columns[order].astype(np.int64), values[order], weights[order]


def _cuts_of_columns(
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    total: float,
    height: float,
    limit: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of a batch of `_sampled_columns`, and their columns."""
    owners, cuts = np.empty_like(columns), np.empty_like(values)
    scratch = np.empty((4, min(len(values), int(height)) + 1))
    made = cut_columns(columns, values, weights, total, int(height), limit, scratch, owners, cuts)
    return owners[:made].copy(), cuts[:made].copy()
