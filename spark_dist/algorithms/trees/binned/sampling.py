"""Samples of rows for trees, which depend on the rows' values and not on where the rows are.

A row's random numbers come from a hash of its features and label. Copies of a row share that hash,
and may be on any ranks, so both kinds of sample take account of all ranks' copies.
"""

import itertools

import numpy as np

from spark_dist.algorithms.sampling.copies import starts_run
from spark_dist.algorithms.sampling.distinct import DistinctHashes, Totals
from spark_dist.algorithms.sampling.hash_buckets import common_buckets
from spark_dist.algorithms.sampling.randomness import (
    even_cuts,
    is_drawn,
    odd_multipliers,
    per_row,
    salted,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Engine, Rows, RowState
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import F64, I64, U8

_ROWS_PER_PASS, _PROPOSALS_PER_PASS = 1 << 16, 1 << 20
_SORT_BYTES = 56  # for each row of a bucket


def hashes_of(rows: Rows, label: Array, engine: Engine) -> Array:
    """An int64 hash of each row's features and label. It and `label` are in `engine`'s memory."""
    multipliers = rows.engine.array(odd_multipliers(np.random.default_rng(0), rows.width))
    hashes = per_row(rows, lambda block: block.features.fingerprints(multipliers), "int64", engine)
    of_label = salted((label + 0.0).view(engine.xp.int64), np.uint64(0))
    return hashes + engine.cast(of_label * 2**52, "int64")


def weighted_sample(
    hashes: RowState[Array],
    weights: RowState[Array],
    count: int,
    salt: np.uint64,
    group: Group,
    share: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, among this rank's `count` rows, and the weights in a sample of this share.

    Rows of weight 0 are left out. A row's copies are drawn together, with a chance in proportion to
    their number. On each rank, one of them then stands for the others.
    """
    engine, buckets = hashes.store.engine, common_buckets(hashes, count, _SORT_BYTES, group)
    pairs = zip(buckets.gather(hashes), buckets.gather(one > 0 for one in weights), strict=True)
    found = [_draw(buckets.engine, own[counted], share, salt, group) for own, counted in pairs]
    drawn, chances = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(drawn)
    sample, chances = DistinctHashes(engine.array(drawn[order]), engine), chances[order]
    stand_ins, totals = engine.zeros(len(drawn), "int64"), engine.zeros(len(drawn))
    step, first = engine.rows_per_chunk(8) if engine.runs_ahead else _ROWS_PER_PASS, 0
    for own, weight in zip(hashes, weights, strict=True):
        is_likely = (weight > 0) & is_drawn(own, salt, float(chances.max(initial=0)))
        may_be_drawn = engine.positions(is_likely)
        for start in range(0, len(may_be_drawn), step):
            present, places = sample.find(own[rows := may_be_drawn[start : start + step]])
            stand_ins[places] = first + rows[present]
            engine.add_at(totals, places, weight[rows[present]])
        first += len(own)
    masses = engine.to_host(totals) * (share / chances)
    return engine.to_host(stand_ins)[masses > 0], masses[masses > 0]


def _draw(
    engine: Engine, hashes: Array, share: float, salt: np.uint64, group: Group
) -> tuple[np.ndarray, np.ndarray]:
    """As `Totals.draw`, for a part of their range at a time. It may overwrite `hashes`."""
    # Each rank proposes about as many hashes as are wanted.
    proposals = min(group.size * share, 1) * group.all_reduce(len(hashes))
    hashes, found = engine.sorted(hashes), []
    cuts = even_cuts(hashes, 1 + int(proposals) // _PROPOSALS_PER_PASS, engine)
    for start, end in itertools.pairwise([0, *cuts, len(hashes)]):
        firsts = engine.positions(starts_run(some := hashes[start:end]))
        copies = engine.xp.diff(engine.xp.concatenate([firsts, engine.arange(1) + len(some)]))
        totals = Totals([(DistinctHashes(some[firsts], engine), engine.cast(copies, "float64"))])
        found.append(totals.draw(share, salt, group))
    drawn, chances = map(np.concatenate, zip(*found, strict=True))
    return drawn, chances


@subroutine
def mixed_bits(state: np.uint64) -> np.uint64:
    """SplitMix64's output function, but for its last step, which changes only the lower bits."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@compiled()
def count_levels(keys: I64, salt: int, levels: F64, passed: U8) -> None:
    """How many of the ascending `levels` are below each key's `salted` number."""
    for row in range(len(keys)):
        bits = mixed_bits(np.uint64(keys[row]) + np.uint64(salt))
        chance = (np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
        count = 0
        for level in range(min(len(levels), 4)):
            count += chance > levels[level]
        while 4 <= count < len(levels) and chance > levels[count]:
            count += 1
        passed[row] = count
