"""Random mini-batches of documents, which do not depend on their order or partitioning."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

from spark_dist.algorithms.sampling.copies import NUMBERING_BYTES, numbered_keys
from spark_dist.algorithms.sampling.distinct import chunks_of
from spark_dist.algorithms.sampling.hash_buckets import buckets_needed
from spark_dist.algorithms.sampling.randomness import odd_multipliers, per_row, uniform
from spark_dist.collective import Group
from spark_dist.engines import Block, HostBlock, Rows, StateStore
from spark_dist.engines.blocks import merge_blocks

_MOST_DRAWS = 20
_MOST_KEPT_VALUES = 1 << 19


class MiniBatches:
    """Samples with replacement, as MLlib's: a document is drawn a Poisson number of times.

    Its draws come from a hash of its counts, and of its number among its copies on all ranks.
    """

    def __init__(self, rows: Rows, group: Group, rate: float, draws: np.random.Generator) -> None:
        self._engine = engine = rows.engine
        spills = buckets_needed(engine.budget, NUMBERING_BYTES * rows.count) > 1
        store = StateStore(engine.host, resident=int(not spills), owner=engine)
        self._chunks = chunks_of(rows, spills=spills)
        multipliers = engine.array(odd_multipliers(draws, rows.width))
        hashes = store.of(
            per_row(chunk, lambda block: block.features.fingerprints(multipliers), "int64")
            for chunk in self._chunks
        )
        alike = (np.zeros(chunk.count, np.uint8) for chunk in self._chunks)
        self._keys = numbered_keys(hashes, alike, rows.count, group)
        chances = np.cumprod(np.append(np.exp(-rate), rate / np.arange(1, _MOST_DRAWS)))
        self._thresholds = chances.cumsum()
        self._is_small = rate * (rows.stored_values + rows.count) <= _MOST_KEPT_VALUES

    def of(self, salt: np.uint64) -> Callable[[], Iterable[HostBlock]]:
        """A way to read a batch several times. A large one is drawn anew each time."""
        return list(self.draw(salt)).copy if self._is_small else partial(self.draw, salt)

    def draw(self, salt: np.uint64) -> Iterator[HostBlock]:
        """This rank's part of a batch, in CSR blocks. `weight` is how often each was drawn."""
        engine = self._engine

        def drawn() -> Iterator[HostBlock]:
            for block, keys in self._keyed_blocks():
                chances = uniform(keys ^ salt)
                if len(chosen := np.flatnonzero(chances > self._thresholds[0])):
                    counts = block.features.take(engine.array(chosen)).on_host()
                    times = np.searchsorted(self._thresholds, chances[chosen]).astype(float)
                    yield HostBlock(sparse.csr_matrix(counts), {"weight": times})

        return merge_blocks(drawn(), lambda _: 8 << 20)

    def _keyed_blocks(self) -> Iterator[tuple[Block, np.ndarray]]:
        for chunk, keys in zip(self._chunks, self._keys, strict=True):
            ends = np.cumsum([block.features.height for block in chunk.blocks], dtype=int)
            yield from zip(chunk.blocks, np.split(keys.view(np.uint64), ends), strict=False)
