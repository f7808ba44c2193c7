"""The rows of a host's passes in float32: filled in, and joined into fewer blocks."""

import math
from dataclasses import replace

import numpy as np

from spark_dist.engines import Block, Rows, free_memory
from spark_dist.engines.blocks import always
from spark_dist.engines.matrix import as_dense, stack

_RUN_VALUES = 1 << 20
_LEAST_RUNS = 16  # a run is one thread's work
# From this share of non-zeros, sparse rows are multiplied sooner if they are filled in.
_FILLED_FROM = 0.08
_MOST_FILLED_VALUES = 1 << 23  # each thread fills a whole block in at once


class Float32Rows:
    """Runs of blocks. A pass visits the `leaders`, and calls `read` for each one's whole run.

    Runs are kept once converted if there is ample room, which changes no result. The solver has
    yet to allocate its `reserved` bytes.
    """

    def __init__(self, rows: Rows, reserved: int) -> None:
        self._engine = rows.engine
        limit = min(_RUN_VALUES, rows.count * rows.width / _LEAST_RUNS)
        self._runs = [run.blocks for run in rows.split(limit, _filled_values)]
        self.leaders = Rows(rows.engine, rows.width, (run[0] for run in self._runs))
        self._kept: dict[int, Block] = {}
        size = 4 * rows.count * (rows.width + 4)
        has_room = size + max(size, reserved) <= free_memory(rows.engine.budget)
        self._keeps = has_room and rows.resident_values == rows.stored_values

    def read(self, leader: Block) -> Block:
        if leader.index in self._kept:
            return self._kept[leader.index]
        if _filled_values(leader) == math.inf:
            return leader
        run = self._runs[leader.index]
        joined = replace(
            leader,
            features=self._engine.matrix(stack([*map(_filled, run)])),
            read_label=always(np.concatenate([block.label for block in run])),
            read_weight=always(np.concatenate([block.weight for block in run])),
        )
        if self._keeps:
            self._kept[leader.index] = joined
        return joined


def _filled(block: Block) -> np.ndarray:
    features = block.features
    values = features.on_host() if features.has_gaps else features.unconverted()
    return as_dense(values.astype(np.float32, copy=False))


def _filled_values(block: Block) -> float:
    """Infinite for a block that stays sparse, and so alone."""
    features = block.features
    size = features.height * features.width
    is_worth_filling = _FILLED_FROM * size <= features.stored_values and size <= _MOST_FILLED_VALUES
    return size if is_worth_filling or not features.has_gaps else math.inf
