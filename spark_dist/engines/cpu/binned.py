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
from spark_dist.engines.cpu.binned_histograms import add_dense, add_sparse

# Each run of rows reads the columns anew, and takes 16 bytes for each row.
_RUN_ROWS = 1 << 18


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
        self._is_sparse = bins.is_sparse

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
            add_dense(values, *nodes, one.features, start, end, sums, terms)
