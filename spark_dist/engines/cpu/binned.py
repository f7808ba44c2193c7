"""Binned rows on a CPU.

Dense bins are stored by column, so a node reads only the features that it needs. Rows are listed in
the order of their nodes, so that each histogram stays in the cache. Threads take different trees or
features, so the results do not depend on the number of threads.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_dist.engines.base import Engine
from spark_dist.engines.binned import BinnedRows, Bins, HistogramRequest, Routes, Targets, Walk
from spark_dist.engines.cpu import binned_numba as kernels
from spark_dist.engines.cpu.binned_histograms import (
    COPY_BITS,
    TILE,
    add_dense,
    add_sparse,
    count_classes,
    pack_rows,
)

# Each run of rows reads the columns anew, and takes 16 bytes for each row.
_RUN_ROWS = 1 << 18
# Where nodes differ in their features, they share so much of the columns: about an L2 cache.
import os

_WINDOW_BYTES = int(os.environ.get("WB", 512)) << 10


@dataclass
class _Partition:
    """A walk's state. The rows at node n are `rows[spans[n, 0] : spans[n, 1]]`, and ascend."""

    rows: np.ndarray
    spans: np.ndarray


class NumbaRows(BinnedRows):
    """Binned rows in host memory."""

    def __init__(self, engine: Engine, bins: Bins) -> None:
        self._engine, self._width = engine, len(bins.zeros)
        self._bins = bins._replace(values=bins.values.ravel("F"), zeros=bins.zeros.astype(int))
        self._is_sparse, self._height = bins.is_sparse, bins.height

    def walk(self, copies: np.ndarray) -> Walk:
        rows = np.empty(np.count_nonzero(copies), np.uint32)
        kernels.list_rows(copies, rows)
        return Walk(copies, _Partition(rows, np.array([[0, len(rows)]])))

    def leaves(self, walk: Walk, routes: Routes) -> np.ndarray:
        found, partition = np.full(len(walk.copies), -1, np.int32), self._advanced(walk, routes)
        kernels.mark_leaves(partition.rows, partition.spans, routes.child, found)
        return found

    def squares(
        self, walk: Walk, routes: Routes, targets: Targets, means: np.ndarray
    ) -> np.ndarray:
        totals, partition = np.zeros(len(means)), self._advanced(walk, routes)
        by_row = walk.copies, targets.weight, targets.label, targets.counted
        kernels.add_squares(partition.rows, partition.spans, routes.child, *by_row, means, totals)
        return totals

    def histograms(
        self, wanted: Sequence[HistogramRequest], targets: Targets, bins: int
    ) -> np.ndarray:
        ends = [0, *itertools.accumulate(len(one.nodes) for one in wanted)]
        width, threads = wanted[0].features.shape[1], self._engine.num_threads
        sums = np.empty((ends[-1], width, bins, targets.channels))
        shift = COPY_BITS + (targets.classes - 1).bit_length()
        is_plain = targets.classes and not (targets.counted or self._is_sparse)
        if is_plain and width < self._width and self._height << shift <= 1 << 31:
            self._count_classes(wanted, targets, shift, sums)
            return sums
        parts = [sums[first:end] for first, end in itertools.pairwise(ends)]
        if len(wanted) >= threads or self._is_sparse:

            def run_thread(first: int) -> None:
                for one, part in zip(wanted[first::threads], parts[first::threads], strict=True):
                    self._advanced(one.walk, one.routes)
                    self._add(one, targets, part, 0, width)

            self._engine.run_threads(
                [partial(run_thread, n) for n in range(min(threads, len(wanted)))]
            )
            return sums
        self._engine.run_threads([partial(self._advanced, one.walk, one.routes) for one in wanted])
        step = math.ceil(width / (threads // len(wanted)))
        self._engine.run_threads(
            [
                partial(self._add, one, targets, part, start, min(start + step, width))
                for one, part in zip(wanted, parts, strict=True)
                for start in range(0, width, step)
            ]
        )
        return sums

    def _count_classes(
        self, wanted: Sequence[HistogramRequest], targets: Targets, shift: int, sums: np.ndarray
    ) -> None:
        """Takes a column at a time for all the trees, since each node draws few of them."""
        engine, threads = self._engine, self._engine.num_threads
        states = engine.run_threads(
            [partial(self._advanced, one.walk, one.routes) for one in wanted]
        )
        spans = [state.spans[one.nodes] for state, one in zip(states, wanted, strict=True)]
        starts = np.append(0, np.diff(np.concatenate(spans)).cumsum())
        packed = np.empty(starts[-1], np.uint32)
        firsts = starts[np.cumsum([0, *map(len, spans[:-1])])]
        engine.run_threads(
            [
                partial(
                    pack_rows, state.rows, own, one.walk.copies, targets.label, shift, packed[at:]
                )
                for state, own, one, at in zip(states, spans, wanted, firsts, strict=True)
            ]
        )
        features = np.concatenate([one.features for one in wanted])
        order = features.astype(np.uint16).argsort(axis=None, kind="stable")  # a radix sort
        given = self._bins.values, self._height, packed, starts, shift, features
        engine.run_threads(
            [
                partial(count_classes, *given, some, sums, np.zeros(sums[0, 0].size, np.uint32))
                for some in np.array_split(order, threads)
            ]
        )

    def _advanced(self, walk: Walk, routes: Routes) -> _Partition:
        partition: _Partition = walk.state
        if (known := len(partition.spans)) < len(routes.child):
            rows, spans = partition.rows, np.empty((len(routes.child), 2), np.int64)
            spans[:known] = partition.spans
            kernels.split_nodes(*self._bins, *routes, known, spans, rows, np.empty_like(rows))
            partition.spans = spans
        return partition

    def _add(
        self, one: HistogramRequest, targets: Targets, sums: np.ndarray, start: int, end: int
    ) -> None:
        """Writes to `sums` the histograms of the features at these places."""
        partition, values = one.walk.state, self._bins.values
        nodes = partition.rows, partition.spans[one.nodes], one.walk.copies, *targets
        if self._is_sparse:
            scratch = np.full(self._width, -1, np.int32), np.empty(targets.channels)
            add_sparse(*self._bins, *nodes, one.features, sums, *scratch)
        else:
            terms = np.empty(2 * min(len(partition.rows) + 1, _RUN_ROWS))
            window = max(1, _WINDOW_BYTES * self._width // max(values.nbytes, 1))
            places = one.features, start, end, window if sums.shape[1] < self._width else TILE
            add_dense(values, self._width, *nodes, *places, sums, terms, np.empty(len(sums), int))
