"""Random numbers for rows, from hashes, so that they do not depend on order or partitioning."""

from collections.abc import Callable

import numpy as np

from spark_dist.collective import Group
from spark_dist.engines import Array, Block, HostBlock, Rows
from spark_dist.engines.blocks import merge_blocks
from spark_dist.snapshots import Snapshots

_HASHES_AT_A_TIME = 1 << 14  # so that the temporaries stay in the cache


def per_row(rows: Rows, compute: Callable[[Block], Array], dtype: str = "f8") -> np.ndarray:
    """One number for each of this rank's rows, on the host."""
    parts = rows.map(lambda block: rows.engine.to_host(compute(block)))
    return np.concatenate([np.empty(0, dtype), *parts])


def odd_multipliers(draws: np.random.Generator, width: int) -> np.ndarray:
    """Random odd hash multipliers, for `Matrix.fingerprints`."""
    return draws.integers(-(2**63), 2**63, width) | 1


class DistinctHashes:
    """The distinct int64 hashes of a rank's rows, in ascending order."""

    def __init__(self, hashes: np.ndarray) -> None:
        self.hashes = hashes

    def find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these hashes this rank has, and their places in `self.hashes`."""
        places = np.searchsorted(self.hashes, hashes)
        present = places < len(self.hashes)
        present[present] = self.hashes[places[present]] == hashes[present]
        return present, places[present]

    def totals_over_ranks(self, hashes: np.ndarray, own: np.ndarray, group: Group) -> np.ndarray:
        """For each of these hashes, the sum of every rank's `own` totals."""
        found = np.zeros(len(hashes))
        present, places = self.find(hashes)
        found[present] = own[places]
        return group.all_reduce(found)

    def draw(
        self, own: np.ndarray, rate: float, salt: np.uint64, group: Group
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sample of all ranks' hashes, ascending, and the chance that each had.

        That is `rate` times the sum of every rank's `own` totals for the hash, and at most 1.
        """
        # If all ranks' copies together are drawn, some rank holds at least its part of them.
        nominated = self.hashes[is_drawn(self.hashes, salt, group.size * rate * own)]
        padded = np.zeros(int(group.all_reduce(len(nominated), "max")) + 1, np.int64)
        padded[: len(nominated)] = nominated
        hashes = np.unique(np.concatenate(group.all_gather(padded)))
        chances = (rate * self.totals_over_ranks(hashes, own, group)).clip(max=1)
        drawn = is_drawn(hashes, salt, chances)
        return hashes[drawn], chances[drawn]


class DistinctRows(DistinctHashes):
    """A rank's rows, grouped by a hash of their features, so that copies count as one row.

    `positions` has the first row with each of the `hashes`.
    """

    def __init__(self, rows: Rows, multipliers: np.ndarray) -> None:
        placed = rows.engine.array(multipliers)
        every = per_row(rows, lambda block: block.features.fingerprints(placed), "i8")
        hashes, self.positions, self._groups = np.unique(
            every, return_index=True, return_inverse=True
        )
        super().__init__(hashes)

    def totals(self, per_copy: np.ndarray) -> np.ndarray:
        """Adds up a number for each row into one for each distinct row."""
        return np.bincount(self._groups, per_copy, len(self.hashes)).astype(float)


def is_drawn(hashes: np.ndarray, salt: np.uint64, chances: np.ndarray | float) -> np.ndarray:
    """Whether each hash's random number is below its chance."""
    drawn, chances = np.empty(len(hashes), bool), np.broadcast_to(chances, len(hashes))
    for start in range(0, len(hashes), _HASHES_AT_A_TIME):
        some = slice(start, start + _HASHES_AT_A_TIME)
        drawn[some] = uniform(hashes[some].view(np.uint64) + salt) < chances[some]
    return drawn


def even_cuts(hashes: np.ndarray, parts: int) -> np.ndarray:
    """Where to split ascending int64 hashes, into equal parts of the range of all hashes."""
    bounds = [(part << 64) // parts - 2**63 for part in range(1, parts)]
    return np.searchsorted(hashes, np.array(bounds, np.int64))


def sample_of(rows: Rows, group: Group, share: float, seed: int, snapshots: Snapshots) -> Rows:
    """A weighted sample of about this share of the rows, in few blocks and without labels.

    A distinct row's chance is in proportion to the total weight of its copies on all ranks. Its
    weight in the sample is divided by that chance, so sums are unbiased, and multiplied by `share`.
    """
    engine, draws = rows.engine, np.random.default_rng([seed % 2**64, 1])
    distinct = DistinctRows(rows, odd_multipliers(draws, rows.width))
    salt = draws.integers(2**64, dtype=np.uint64)
    own = distinct.totals(per_row(rows, lambda block: block.weight))

    def draw() -> tuple[np.ndarray, np.ndarray]:
        count, total = group.all_reduce(np.array([rows.count, own.sum()]))
        return distinct.draw(own, share * count / total, salt, group)

    hashes, chances = snapshots.once("sample", draw)
    present, places = distinct.find(hashes)
    weights = np.zeros(rows.count)
    weights[distinct.positions[places]] = share * own[places] / chances[present]
    starts = np.cumsum([0, *(block.features.height for block in rows.blocks)])

    def pick(block: Block) -> HostBlock:
        weight = weights[starts[block.index] : starts[block.index + 1]]
        chosen = np.flatnonzero(weight)
        features = block.features.take(engine.array(chosen)).on_host()
        return HostBlock(features, {"weight": weight[chosen]})

    return Rows.load(engine, rows.width, merge_blocks(rows.map(pick), lambda _: 8 << 20))


def uniform(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, mapped into (0, 1)."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((keys ^ (keys >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


def uniform_on_device(keys: Array) -> Array:
    """The same numbers as `uniform`, from the same bits in an int64 tensor."""

    def shifted(values: Array, bits: int) -> Array:
        return (values >> bits) & ((1 << (64 - bits)) - 1)  # without the copies of the sign

    keys = (keys ^ shifted(keys, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    keys = (keys ^ shifted(keys, 27)) * (0x94D049BB133111EB - 2**64)
    return (shifted(keys ^ shifted(keys, 31), 12).double() + 0.5) / 2.0**52
