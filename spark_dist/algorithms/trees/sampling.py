"""Samples of rows for trees, which depend on the rows' values and not on where the rows are.

A row's random numbers come from a hash of its features and label. Copies of a row share that hash,
and may be on any ranks, so both kinds of sample take account of all ranks' copies.
"""

import numpy as np

from spark_dist.algorithms.randomness import (
    DistinctHashes,
    even_cuts,
    is_drawn,
    odd_multipliers,
    per_row,
    uniform,
)
from spark_dist.collective import Group
from spark_dist.engines import Rows

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
# Numbering takes about 150 bytes for a row, so it takes a part of the hashes at a time.
_ROWS_PER_PASS, _MOST_PASSES = 1 << 16, 32
_PROPOSALS_PER_PASS = 1 << 20


def hashes_of(rows: Rows, label: np.ndarray) -> np.ndarray:
    """An int64 hash of each row's features and label."""
    multipliers = rows.engine.array(odd_multipliers(np.random.default_rng(0), rows.width))
    hashes = per_row(rows, lambda block: block.features.fingerprints(multipliers), "i8")
    return hashes + (uniform((label + 0.0).view(np.uint64)) * 2**52).astype(np.int64)


def sample_weights(
    hashes: np.ndarray, weight: np.ndarray, salt: np.uint64, group: Group, wanted: int, count: int
) -> np.ndarray:
    """Each row's weight in a sample of about `wanted` of all ranks' `count` rows, or else 0.

    A row's copies are drawn together, with a chance in proportion to their number. On each rank,
    one of them then stands for the others.
    """
    share, counted = wanted / count, weight > 0
    # Each rank proposes about as many hashes as are wanted.
    passes = 1 + min(group.size * wanted, count) // _PROPOSALS_PER_PASS
    drawn, chances = _draw(hashes[counted], share, salt, group, passes)
    may_be_drawn = np.flatnonzero(counted & is_drawn(hashes, salt, chances.max(initial=0)))
    stand_ins, totals = np.zeros(len(drawn), np.int64), np.zeros(len(drawn))
    for rows in np.array_split(may_be_drawn, 1 + len(may_be_drawn) // _ROWS_PER_PASS):
        present, places = DistinctHashes(drawn).find(hashes[rows])
        stand_ins[places] = rows[present]
        np.add.at(totals, places, weight[rows[present]])
    found, is_here = np.zeros(len(weight)), totals > 0
    found[stand_ins[is_here]] = (totals * (share / chances))[is_here]
    return found


def _draw(
    hashes: np.ndarray, share: float, salt: np.uint64, group: Group, passes: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `DistinctHashes.draw`, for a part of their range at a time. Sorts `hashes` in place."""
    hashes.sort()
    found = []
    for some in np.split(hashes, even_cuts(hashes, passes)):
        is_first = _starts_run(some)
        copies = np.diff(np.flatnonzero(np.append(is_first, True)))
        found.append(DistinctHashes(some[is_first]).draw(copies, share, salt, group))
    drawn, chances = map(np.concatenate, zip(*found, strict=True))
    return drawn, chances


def keys_of_copies(hashes: np.ndarray, weight: np.ndarray, group: Group) -> np.ndarray:
    """A key for each row, so that its copies are drawn apart. They are numbered by weight."""
    repeated = np.flatnonzero(DistinctHashes(_repeated(hashes, group)).find(hashes)[0])
    most_rows = int(group.all_reduce(len(repeated), "max"))
    passes = min(-(-most_rows // _ROWS_PER_PASS), _MOST_PASSES)
    turns = (uniform(hashes[repeated].view(np.uint64)) * passes).astype(np.uint8)
    keys = hashes.copy()
    for turn in range(passes):
        rows = repeated[turns == turn]
        keys[rows] += _numbers(hashes[rows], weight[rows], group) * _GOLDEN
    return keys


def _repeated(hashes: np.ndarray, group: Group) -> np.ndarray:
    """Those of this rank's hashes that occur twice or more among all ranks', ascending."""
    ordered = np.sort(hashes)
    if group.size == 1:
        is_first = _starts_run(ordered)
        return ordered[:-1][is_first[:-1] & ~is_first[1:]]
    ordered = np.append(ordered[:2], ordered[2:][ordered[2:] != ordered[:-2]])  # two copies suffice
    arrived = group.all_to_all(np.split(ordered, even_cuts(ordered, group.size)))
    found = DistinctHashes(_repeated(np.concatenate(arrived), Group()))
    answers = [found.hashes[np.unique(found.find(part)[1])] for part in arrived]
    return np.concatenate(group.all_to_all(answers))


def _numbers(hashes: np.ndarray, weight: np.ndarray, group: Group) -> np.ndarray:
    """Each row's number among its copies on all ranks."""
    order = _order(hashes, weight)
    firsts = np.flatnonzero(_starts_run(hashes[order]) | _starts_run(weight[order]))
    rows, counts = order[firsts], np.diff(firsts, append=len(order))
    if group.size > 1:
        before = _copies_before_on_all_ranks([hashes[rows], weight[rows], counts], group)
    else:
        before = _copies_before(hashes[rows], counts)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.arange(len(order)) + np.repeat(before - firsts, counts)
    return numbers


def _copies_before_on_all_ranks(runs: list[np.ndarray], group: Group) -> np.ndarray:
    """`runs` are the hashes, weights and sizes of this rank's runs of equal rows, in order."""
    cuts = even_cuts(runs[0], group.size)
    arrived = [group.all_to_all(np.split(part, cuts)) for part in runs]
    hashes, weight, counts = map(np.concatenate, arrived)
    order, before = _order(hashes, weight), np.empty(len(hashes), np.int64)
    before[order] = _copies_before(hashes[order], counts[order])
    ends = np.cumsum([len(part) for part in arrived[0]])
    return np.concatenate(group.all_to_all(np.split(before, ends[:-1])))


def _copies_before(hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each run of rows, the rows in earlier runs of the same hash. `hashes` ascend."""
    starts = counts.cumsum() - counts
    return starts - np.maximum.accumulate(starts * _starts_run(hashes))


def _order(hashes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """By hash, and then by weight. A sort by two keys is much slower."""
    return np.argsort(hashes) if (weight == weight[:1]).all() else np.lexsort([weight, hashes])


def _starts_run(values: np.ndarray) -> np.ndarray:
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return is_first
