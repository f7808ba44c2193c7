"""Exact quantiles of all ranks' values. Ranks exchange only counts, to find each digit in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features.reductions import reduce_in_pieces
from spark_dist.collective import Group
from spark_dist.engines.tables import Numbers, Stored
from spark_dist.engines.tables.stored import in_memory
from spark_dist.stages.inputs import Batch, Input

_SIGN = np.uint64(1 << 63)
_DIGIT_BITS = 4


def sort_keys(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these float64 values, with -0.0 before 0.0, as Java has it."""
    bits = values.view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _values_of(keys: np.ndarray) -> np.ndarray:
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def quantile_ranks(
    counts: np.ndarray, probabilities: np.ndarray, relative_error: float
) -> np.ndarray:
    """The rank, from 1, of each quantile in each column of `counts` values, as MLlib picks it."""
    counts = counts[:, None]
    ranks = np.where(probabilities >= 1 - relative_error, counts, np.ceil(probabilities * counts))
    return np.where(probabilities <= relative_error, 1, ranks).astype(np.int64)


def local_quantiles(
    columns: np.ndarray, probabilities: np.ndarray, relative_error: float
) -> np.ndarray:
    """As `streamed_quantiles`, of a matrix that has a row for each column's values."""
    ranks = quantile_ranks((~np.isnan(columns)).sum(axis=1), probabilities, relative_error)
    return np.take_along_axis(np.sort(columns), ranks - 1, axis=1)  # NaN is sorted last


@dataclass(frozen=True)
class _Run:
    """Some of each column's values, as sorted keys."""

    keys: list[np.ndarray]

    @classmethod
    def of(cls, batches: Sequence[Sequence[np.ndarray]]) -> "_Run":
        columns = map(np.concatenate, zip(*batches, strict=True))
        return cls([np.sort(sort_keys(values[~np.isnan(values)])) for values in columns])

    @property
    def nbytes(self) -> int:
        return sum(own.nbytes for own in self.keys)


def streamed_quantiles(
    inputs: Input[Batch],
    columns_of: Callable[[Batch], Sequence[np.ndarray]],
    zeros: np.ndarray,
    probabilities: np.ndarray,
    relative_error: float,
    group: Group,
) -> np.ndarray:
    """The quantiles by column and probability. NaN is left out, and no values give NaN.

    The `columns_of` each batch are sorted in runs, which may spill. Each column has as many more
    `zeros` on this rank as that array says.
    """
    workspace, runs = inputs.workspace, []
    piece_bytes = workspace.piece_bytes()

    def sized(batch: Batch) -> tuple[list[Sequence[np.ndarray]], int]:
        columns = columns_of(batch)
        return [columns], sum(values.nbytes for values in columns)

    rest = reduce_in_pieces(
        inputs,
        sized,
        lambda one, other: (one[0] + other[0], one[1] + other[1]),
        lambda held: held[1] > piece_bytes,
        lambda held: runs.append(workspace.store(_Run.of(held[0]))),
    )
    if rest:
        runs.append(in_memory(_Run.of(rest[0])))
    return _select(runs, zeros, probabilities, relative_error, group)


def column_quantiles(
    inputs: Input[Numbers],
    values_of: Callable[[Numbers], np.ndarray],
    probabilities: np.ndarray,
    relative_error: float,
    group: Group,
) -> np.ndarray:
    """`streamed_quantiles` of one column of numbers."""
    no_zeros = np.zeros(1, np.int64)
    return streamed_quantiles(
        inputs, lambda batch: [values_of(batch)], no_zeros, probabilities, relative_error, group
    )[0]


def _select(
    runs: Sequence[Stored[_Run]],
    zeros: np.ndarray,
    probabilities: np.ndarray,
    relative_error: float,
    group: Group,
) -> np.ndarray:
    lengths = (np.array([len(own) for own in run.read().keys], np.int64) for run in runs)
    counts = group.all_reduce(sum(lengths, zeros))
    ranks = quantile_ranks(counts, probabilities, relative_error)
    found = np.zeros(ranks.shape, np.uint64)
    digits = np.arange(1, 1 << _DIGIT_BITS, dtype=np.uint64)
    for shift in np.arange(64 - _DIGIT_BITS, -1, -_DIGIT_BITS).astype(np.uint64):
        bounds = found[..., None] + (digits << shift)
        below = zeros[:, None, None] * (bounds > _SIGN)
        for run in runs:
            pairs = zip(run.read().keys, bounds, strict=True)
            below += np.array([own.searchsorted(some) for own, some in pairs])
        below = group.all_reduce(below)
        found += (below < ranks[..., None]).sum(axis=2).astype(np.uint64) << shift
    return np.where(counts[:, None] > 0, _values_of(found), np.nan)
