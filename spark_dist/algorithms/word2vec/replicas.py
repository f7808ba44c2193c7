"""Copies of the model that threads and ranks train apart, and merge after each round.

Adding up the copies' changes d_i to a row would overshoot where they all made the same move, as
they do for frequent words. Averaging them, as MLlib does, would slow the rows where each learnt
something else. So a row moves by

    min(1, 1.5 Σ |d_i|² / |Σ d_i|²) · Σ d_i

which is the sum of orthogonal changes, and 1.5 times the mean of equal ones. That over-relaxation
helps rows that have further to go, and being below 2 it lets the others converge.
"""

from functools import partial

import numpy as np

from spark_dist.algorithms.word2vec import kernels
from spark_dist.collective import Group
from spark_dist.engines import Engine
from spark_dist.engines.cpu.jit.simd import WIDE_LANES
from spark_dist.engines.cpu.vectors import padded_rows

_BYTES_PER_EXCHANGE, _BYTES_IN_CACHE = 32 << 20, 256 << 10


class Replicas:
    """A rank's `copies` of the `model`, each with a mask of the rows that it has `touched`.

    After `merge`, every rank has the same `model`. A lone copy is the model itself.
    """

    def __init__(self, model: np.ndarray, count: int, engine: Engine, group: Group) -> None:
        self._engine, self._group = engine, group
        self._is_alone = count == group.size == 1
        aligned = partial(padded_rows, lanes=WIDE_LANES, dtype=np.float32)
        self.model = aligned(model)
        self.copies = [self.model if self._is_alone else aligned(model) for _ in range(count)]
        self.touched = np.zeros((count, len(model)), np.uint8)

    def merge(self) -> None:
        if self._is_alone:
            return
        rows = np.flatnonzero(self._group.all_reduce(self.touched.max(axis=0), "max"))
        if self._group.size == 1:
            shares = np.array_split(rows, self._engine.num_threads)
            self._engine.run_threads([partial(self._merge_locally, some) for some in shares])
        else:
            for some in self._pieces(rows, _BYTES_PER_EXCHANGE):
                self._merge_over_ranks(some)
        self.touched[:] = 0

    def _pieces(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        return np.array_split(rows, 1 + len(rows) * self.model[0].nbytes // size)

    def _merge_locally(self, rows: np.ndarray) -> None:
        for some in self._pieces(rows, _BYTES_IN_CACHE):
            self._add(some, sums := np.empty((len(some), self.model.shape[1] + 1), np.float32))
            self._apply(some, sums)

    def _merge_over_ranks(self, rows: np.ndarray) -> None:
        sums = np.empty((len(rows), self.model.shape[1] + 1), np.float32)
        shares = [np.array_split(whole, self._engine.num_threads) for whole in (rows, sums)]
        self._engine.run_threads([partial(self._add, *one) for one in zip(*shares, strict=True)])
        self._group.all_reduce(sums, inplace=True)
        self._engine.run_threads([partial(self._apply, *one) for one in zip(*shares, strict=True)])

    def _add(self, rows: np.ndarray, sums: np.ndarray) -> None:
        sums[:] = 0
        for touched, copy in zip(self.touched, self.copies, strict=True):
            kernels.add_changes(rows, touched, copy, self.model, sums)

    def _apply(self, rows: np.ndarray, sums: np.ndarray) -> None:
        kernels.apply_changes(rows, sums, self.model)
        for copy in self.copies:
            kernels.copy_rows(rows, self.model, copy)
