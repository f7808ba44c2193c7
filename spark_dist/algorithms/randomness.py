"""Random numbers for rows, from hashes, so that they do not depend on order or partitioning."""

from collections.abc import Callable

import numpy as np

from spark_dist.engines import Array, Block, HostBlock, Rows
from spark_dist.engines.blocks import merge_blocks


def per_row(rows: Rows, compute: Callable[[Block], Array], dtype: str = "f8") -> np.ndarray:
    """One number for each of this rank's rows, on the host."""
    parts = rows.map(lambda block: rows.engine.to_host(compute(block)))
    return np.concatenate([np.empty(0, dtype), *parts])


def odd_multipliers(draws: np.random.Generator, width: int) -> np.ndarray:
    """For `Matrix.fingerprints`."""
    return draws.integers(-(2**63), 2**63, width) | 1


def sample_of(rows: Rows, share: float, seed: int) -> Rows:
    """About this share of the distinct rows, in few blocks, with their weights but no labels."""
    engine, draws = rows.engine, np.random.default_rng([seed % 2**64, 1])
    multipliers = engine.array(odd_multipliers(draws, rows.width))
    salt = draws.integers(2**64, dtype=np.uint64)

    def pick(block: Block) -> HostBlock:
        keys = engine.to_host(block.features.fingerprints(multipliers)).view(np.uint64)
        chosen = engine.array(np.flatnonzero(uniform(keys + salt) < share))
        weight = engine.to_host(block.weight[chosen])
        return HostBlock(block.features.take(chosen).on_host(), None, weight)

    return Rows.load(engine, rows.width, merge_blocks(rows.map(pick), lambda _: 8 << 20))


def uniform(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, mapped into (0, 1)."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((keys ^ (keys >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
