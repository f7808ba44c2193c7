"""Binned rows on a CPU.

Dense bins are stored by column, so a node reads only the features that it needs. Rows are listed in
the order of their nodes, so that each histogram stays in the cache. Threads take different trees or
features, so the results do not depend on the number of threads.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_dist.engines.base import Engine
from spark_dist.engines.binned import BinnedRows, Bins, HistogramRequest, Routes, Targets, Walk
from spark_dist.engines.cpu import binned_classes
from spark_dist.engines.cpu import binned_numba as kernels
from spark_dist.engines.cpu.binned_histograms import add_dense, add_sparse

# The rows of a range take 20 bytes each in the L2 cache, beside a window of its columns. It is
# longer if its nodes would otherwise have too few rows to be worth reading their histograms again.
_RANGE_ROWS, _MAX_RANGE_ROWS, _ROWS_PER_BIN = 1 << 14, 1 << 18, 4
_WINDOW_BYTES = 128 << 10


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
        if self._counts_by_column(wanted, targets):
            shares = self._by_column(wanted, targets, bins)
            self._run([partial(binned_classes.count_classes, *share, sums) for share in shares])
            return sums
        parts = [sums[first:end] for first, end in itertools.pairwise(ends)]
        self._run([partial(self._advanced, one.walk, one.routes) for one in wanted])
        step = width if self._is_sparse else math.ceil(width / max(1, threads // len(wanted)))
        self._run(
            [
                partial(self._add, one, targets, part, start, min(start + step, width))
                for one, part in zip(wanted, parts, strict=True)
                for start in range(0, width, step)
            ]
        )
        return sums

    def gini_gains(
        self, wanted: Sequence[HistogramRequest], targets: Targets, bins: int, min_rows: float
    ) -> np.ndarray | None:
        if not self._counts_by_column(wanted, targets):
            return None
        gains = np.empty((sum(len(one.nodes) for one in wanted), wanted[0].features.shape[1]))
        self._run(
            [
                partial(
                    binned_classes.find_gini_gains, *share, np.empty((3, bins)), min_rows, gains
                )
                for share in self._by_column(wanted, targets, bins)
            ]
        )
        return gains

    def _run(self, jobs: Sequence[Callable[[], object]]) -> None:
        """Deals the jobs to the threads."""
        threads = min(self._engine.num_threads, len(jobs))

        def run_thread(first: int) -> None:
            for job in jobs[first::threads]:
                job()

        self._engine.run_threads([partial(run_thread, first) for first in range(threads)])

    def _counts_by_column(self, wanted: Sequence[HistogramRequest], targets: Targets) -> bool:
        """Whether `binned_classes` applies."""
        is_plain = targets.classes > 0 and not (targets.counted or self._is_sparse)
        fits = self._height << _shift(targets) <= 1 << 31
        return is_plain and fits and wanted[0].features.shape[1] < self._width

    def _by_column(
        self, wanted: Sequence[HistogramRequest], targets: Targets, bins: int
    ) -> list[tuple[np.ndarray | int, ...]]:
        """For each thread, the first arguments of the kernels in `binned_classes`."""
        self._run([partial(self._advanced, one.walk, one.routes) for one in wanted])
        spans, shift = [one.walk.state.spans[one.nodes] for one in wanted], _shift(targets)
        starts = np.append(0, np.diff(np.concatenate(spans)).cumsum())
        packed = np.empty(starts[-1], np.uint32)

        def pack(one: HistogramRequest, own: np.ndarray, first: int) -> None:
            by_row = one.walk.copies, targets.label, shift
            binned_classes.pack_rows(one.walk.state.rows, own, *by_row, packed[starts[first] :])

        firsts = itertools.accumulate(map(len, spans), initial=0)
        self._run([partial(pack, *given) for given in zip(wanted, spans, firsts, strict=False)])
        features = np.concatenate([one.features for one in wanted])
        order = features.astype(np.uint16).argsort(axis=None, kind="stable")  # a radix sort
        given = self._bins.values, self._height, packed, starts, shift, features
        size = binned_classes.TABLES * bins * targets.classes
        shares = np.array_split(order, self._engine.num_threads)
        return [(*given, share, np.zeros(size, np.int32)) for share in shares]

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
        nodes = partition.rows, (spans := partition.spans[one.nodes]), one.walk.copies, *targets
        if self._is_sparse:
            scratch = np.full(self._width, -1, np.int32), np.empty(targets.channels)
            add_sparse(*self._bins, *nodes, one.features, sums, *scratch)
        else:
            count, listed = len(sums), max(int((spans[:, 1] - spans[:, 0]).sum()), 1)
            rows = max(_RANGE_ROWS, _ROWS_PER_BIN * sums.shape[2] * count)
            height = max(1, min(rows * self._height // listed, _MAX_RANGE_ROWS, self._height))
            places = one.features, start, end, max(1, _WINDOW_BYTES // height)
            space = np.empty(2 * height), np.empty_like(spans), np.empty(count, np.int64)
            add_dense(values, self._width, *nodes, *places, sums, *space)


def _shift(targets: Targets) -> int:
    """The bits for a row's class and copies."""
    return binned_classes.COPY_BITS + (targets.classes - 1).bit_length()
