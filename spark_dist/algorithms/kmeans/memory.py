"""The working memory of k-means on the host."""

import numpy as np

from spark_dist.algorithms.kmeans.bounds import uses_elkan
from spark_dist.engines import Rows, StateStore, free_memory, require_memory
from spark_dist.engines.cpu.jit.simd import WIDE_LANES

# The centers, their means, moves and sums, the search's copies, and those of the last step.
_CENTER_COPIES = 10
_STATE_BYTES_PER_ROW = 32  # its squared length, and its bounds
_TEMPORARY_BYTES_PER_ROW = 64
_TEMPORARIES_PER_VALUE = 5  # of a sparse block


def model_bytes(
    rows: Rows, k: int, *, candidates: int, cosine: bool, copies_in_transit: int
) -> int:
    """The peak: in Lloyd's iteration, or while k-means|| merges the cells of its `candidates`.

    `copies_in_transit` counts the copies of the centers that collectives and checkpoints make.
    """
    vectors = max(k * (_CENTER_COPIES + cosine + copies_in_transit), 2 * (candidates + k))
    among_candidates = 3 * candidates * (k + candidates * (rows.width > candidates))
    values = (vectors + 4) * rows.width + among_candidates
    features = [block.features for block in rows.blocks]
    if rows.engine.free_bytes() is None:
        sparse = [one for one in features if one.has_gaps]
        values += _TEMPORARIES_PER_VALUE * max((one.stored_values for one in sparse), default=0)
        values += cosine * sum(one.stored_values for one in sparse if not one.is_spilled)
    return 8 * values


def state_store(rows: Rows, k: int, besides: int, what: str) -> StateStore:
    """A store by block, whose state spills unless it fits `besides` the model's bytes."""
    engine, features = rows.engine, [block.features for block in rows.blocks]
    if engine.free_bytes() is not None:  # on a device, it cannot spill
        engine.require_device_memory(_STATE_BYTES_PER_ROW * rows.count, what)
        require_memory(engine.budget, besides, what)
        return StateStore(engine)
    sizes = [
        one.height * (_STATE_BYTES_PER_ROW + 4 * (k + WIDE_LANES) * uses_elkan(one, k))
        for one in features
    ]
    tallest = max((one.height for one in features), default=0)
    besides += engine.num_threads * (_TEMPORARY_BYTES_PER_ROW * tallest + max(sizes, default=0))
    require_memory(engine.budget, besides, what)
    room = (free_memory(engine.budget) - besides) / 2  # the rest is for drawing the first centers
    return StateStore(engine, int((np.cumsum(sizes) <= room).sum()))
