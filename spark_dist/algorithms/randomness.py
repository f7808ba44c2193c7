"""Random numbers for rows, from hashes, so that they do not depend on order or partitioning."""

from collections.abc import Callable

import numpy as np

from spark_dist.engines import Array, Block, Rows


def per_row(rows: Rows, compute: Callable[[Block], Array], dtype: str = "f8") -> np.ndarray:
    """One number for each of this rank's rows, on the host."""
    parts = rows.map(lambda block: rows.engine.to_host(compute(block)))
    return np.concatenate([np.empty(0, dtype), *parts])


def uniform(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, mapped into (0, 1)."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((keys ^ (keys >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
