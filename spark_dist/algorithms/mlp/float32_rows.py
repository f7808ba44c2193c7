"""The rows of a host's passes in float32: filled in, and joined into fewer blocks."""

import math
from dataclasses import replace

import numpy as np

from spark_dist.engines import Block, Rows, free_memory
from spark_dist.engines.blocks import always
from spark_dist.engines.matrix import as_dense

_RUN_VALUES = 1 << 20
# From this share of non-zeros, sparse rows are multiplied sooner if they are filled in.
_FILLED_FROM = 0.08


class Float32Rows:
    """Runs of blocks. A pass visits the `leaders`, and calls `read` for each one's whole run.

    Runs are kept once converted if there is ample room, which changes no result.
    """

    def __init__(self, rows: Rows) -> None:
        self._engine = rows.engine
        self._runs = [run.blocks for run in rows.split(_RUN_VALUES, _filled_values)]
        self.leaders = Rows(rows.engine, rows.width, (run[0] for run in self._runs))
        self._kept: dict[int, Block] = {}
        has_room = 8 * rows.count * (rows.width + 4) <= free_memory(rows.engine.budget)
        self._keeps = has_room and rows.resident_values == rows.stored_values

    def read(self, leader: Block) -> Block:
        if leader.index in self._kept:
            return self._kept[leader.index]
        if _filled_values(leader) == math.inf:
            return leader
        run = self._runs[leader.index]
        joined = replace(
            leader,
            features=self._engine.matrix(np.concatenate([*map(_filled, run)], dtype=np.float32)),
            read_label=always(np.concatenate([block.label for block in run])),
            read_weight=always(np.concatenate([block.weight for block in run])),
        )
        if self._keeps:
            self._kept[leader.index] = joined
        return joined


def _filled(block: Block) -> np.ndarray:
    features = block.features
    return (
        as_dense(features.on_host().astype(np.float32))
        if features.has_gaps
        else features.unconverted()
    )


def _filled_values(block: Block) -> float:
    """Infinite for a block that stays sparse, and so alone."""
    size = block.features.height * block.features.width
    return size if block.features.stored_values >= _FILLED_FROM * size else math.inf
