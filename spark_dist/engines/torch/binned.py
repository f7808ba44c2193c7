"""Histogram kernels for torch devices. Sums are in fixed point, so their order cannot matter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from spark_dist.engines.base import Engine
from spark_dist.engines.binned import BinnedRows, Bins, HistogramRequest, Routes, Targets, Walk
from spark_dist.engines.torch.precision import power_of_two_below

# About how many temporary values a row, or a row's feature, takes while it is added to a histogram.
_VALUES_PER_ROW, _VALUES_PER_CELL = 8, 2

_Terms = list[tuple[torch.Tensor, torch.Tensor]]
"""What rows add to histograms: pairs of each row's channel and its amount, in fixed point."""


@dataclass
class _Positions:
    """A walk's state: each row's node, or -1, in a tree of this depth.

    `units` are those of each channel's sums. They hold for the whole tree, so that a histogram
    found by subtraction has no trace of the rows taken away.
    """

    nodes: torch.Tensor
    depth: int = 0
    units: torch.Tensor | None = None


class TorchRows(BinnedRows):
    """Binned rows on a torch device, which kernels take a span of rows at a time."""

    def __init__(self, engine: Engine, bins: Bins) -> None:
        self._engine, self._width, self._is_sparse = engine, len(bins.zeros), bins.is_sparse
        self._values, (self._zeros,) = self._placed(bins.values), self._longs(bins.zeros)
        step, height = engine.rows_per_chunk(_VALUES_PER_ROW), bins.height
        self._spans = [slice(at, min(at + step, height)) for at in range(0, height, step)]
        if bins.is_sparse:
            self._starts = bins.starts
            rows = torch.repeat_interleave(
                self._longs(np.diff(bins.starts))[0], output_size=len(self._values)
            )
            self._keys = rows.mul_(self._width).add_(self._placed(bins.columns))

    def walk(self, copies: torch.Tensor) -> Walk:
        return Walk(copies, _Positions((copies > 0).int().sub_(1)))

    def leaves(self, walk: Walk, routes: Routes) -> torch.Tensor:
        return self._advance(walk.state, routes)

    def squares(
        self, walk: Walk, routes: Routes, targets: Targets, means: np.ndarray
    ) -> torch.Tensor:
        engine, leaves = self._engine, self.leaves(walk, routes).clip(min=0)  # -1 has no copies
        totals, apart = engine.zeros(len(means)), targets.label - engine.array(means)[leaves]
        engine.add_at(totals, leaves, walk.copies * targets.weight * (apart * apart))
        return totals

    def histograms(
        self, wanted: Sequence[HistogramRequest], targets: Targets, bins: int
    ) -> torch.Tensor:
        counts = [len(one.nodes) for one in wanted]
        shape = sum(counts), wanted[0].features.shape[1], bins, targets.channels
        sums = self._values.new_empty(shape, dtype=torch.float64)
        for one, own in zip(wanted, sums.split(counts), strict=True):
            slots = np.full(len(one.routes.child) + 1, -1)  # the last is for rows with no copies
            slots[one.nodes] = np.arange(len(one.nodes))
            state, fixed = one.walk.state, torch.zeros_like(own, dtype=torch.int64)
            self._advance(state, one.routes)
            if state.units is None:
                state.units = self._units(targets, one.walk.copies)
            slot_of, features = self._longs(slots, one.features)
            self._add_rows(one.walk, targets, slot_of, features, fixed)
            torch.mul(fixed, state.units, out=own)
        return sums

    def _placed(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        if isinstance(array, torch.Tensor):
            return array
        return self._engine.array(array.astype(np.int32) if array.dtype == np.uint16 else array)

    def _longs(self, *arrays: np.ndarray) -> list[torch.Tensor]:
        """The arrays as int64 tensors, from one upload."""
        joined = self._engine.array(np.concatenate(arrays, axis=None, dtype=np.int64))
        parts = joined.split([one.size for one in arrays])
        return [part.view(one.shape) for part, one in zip(parts, arrays, strict=True)]

    def _advance(self, positions: _Positions, routes: Routes) -> torch.Tensor:
        """Moves the rows down by as many levels as the tree has gained, without a device sync."""
        levels, positions.depth = (depth := _depth_of(routes.child)) - positions.depth, depth
        if levels:
            self._descend(positions.nodes, routes, levels)
        return positions.nodes

    def _descend(self, nodes: torch.Tensor, routes: Routes, levels: int) -> None:
        feature, cut, child, sets = self._longs(*routes)
        for span in self._spans:
            at = nodes[span]
            rows = self._engine.arange(len(at)) + span.start
            for _ in range(levels):
                own = at.clip(min=0).long()
                values, cuts, lefts = self._bins_at(rows, feature[own]), cut[own], child[own]
                left = values <= cuts
                if len(sets):
                    left = torch.where(cuts >= 0, left, sets[(~cuts).clip(min=0), values] > 0)
                at.copy_(torch.where((at >= 0) & (lefts > 0), lefts + ~left, at))

    def _bins_at(self, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        if not self._is_sparse:
            return self._values[rows, columns].long()
        if not len(self._keys):
            return self._zeros[columns]
        places, found = _look_up(self._keys, rows * self._width + columns)
        return torch.where(found, self._values[places].long(), self._zeros[columns])

    def _units(self, targets: Targets, copies: torch.Tensor) -> torch.Tensor:
        """Each channel's unit, a power of two in which none of its sums reaches 2⁶¹."""
        sizes = self._engine.zeros(targets.channels)
        for span in self._spans:
            for channels, amounts in _amounts(targets, span, copies[span]):
                sizes[channels] += amounts.abs().sum()
        return power_of_two_below(sizes) * 2.0**-60

    def _add_rows(
        self,
        walk: Walk,
        targets: Targets,
        slot_of: torch.Tensor,
        features: torch.Tensor,
        sums: torch.Tensor,
    ) -> None:
        """Adds the histograms to `sums`, in fixed point. `slot_of` has each node's place, or -1."""
        features = features.expand(len(sums), -1)
        for span in self._spans:
            slot, terms = slot_of[walk.state.nodes[span]], []
            for channels, amounts in _amounts(targets, span, walk.copies[span] * (slot >= 0)):
                is_class = channels.stop - channels.start > 1
                own = targets.label[span].long() if is_class else slot * 0 + channels.start
                terms.append((own, (amounts / walk.state.units[channels.start]).round_().long()))
            sums += self._sums(span, slot, features, terms, sums.shape)

    def _sums(
        self,
        span: slice,
        slot: torch.Tensor,
        features: torch.Tensor,
        terms: _Terms,
        shape: torch.Size,
    ) -> torch.Tensor:
        """The histograms of a span's rows, in fixed point. `slot` is each row's node, or -1."""
        count, _, bins, channels = shape
        sums = slot.new_zeros(shape)
        for rows, cells in self._cells(span, slot, features, bins):
            for channel, amounts in terms:
                places = torch.add(channel[rows], cells, alpha=channels).view(-1)
                sums.view(-1).index_add_(0, places, amounts[rows].expand_as(cells).reshape(-1))
        if self._is_sparse:
            totals = slot.new_zeros(count * channels)
            for channel, amounts in terms:
                totals.index_add_(0, slot.clip(min=0) * channels + channel, amounts)
            absent = totals.view(count, 1, 1, channels) - sums.sum(dim=2, keepdim=True)
            places = self._zeros[features.clip(min=0)][:, :, None, None].expand_as(absent)
            sums.scatter_add_(2, places, absent)
        return sums

    def _cells(
        self, span: slice, slot: torch.Tensor, features: torch.Tensor, bins: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield batches of the span's rows, with the cells (before channels) that each adds to."""
        engine, (count, width) = self._engine, features.shape
        if not self._is_sparse:
            values, features = self._values[span], features.clip(min=0)
            firsts = engine.arange(width) * bins
            for rows in engine.positions(slot >= 0).split(
                engine.rows_per_chunk(_VALUES_PER_CELL * width)
            ):
                own, column = slot[rows], rows[:, None]
                cells = own[:, None] * (width * bins) + firsts
                yield column, cells.add_(values[column, features[own]])
            return
        stride, step = self._width + 1, engine.rows_per_chunk(_VALUES_PER_ROW)
        listed = engine.arange(count)[:, None] * stride + features % stride  # padding sorts last
        entries = slice(self._starts[span.start], self._starts[span.stop])
        for keys, values in zip(
            self._keys[entries].split(step), self._values[entries].split(step), strict=True
        ):
            rows = keys // self._width - span.start
            places, found = _look_up(listed.view(-1), slot[rows] * stride + keys % self._width)
            kept = engine.positions(found)
            yield rows[kept], (places * bins + values)[kept]


def _amounts(
    targets: Targets, span: slice, copies: torch.Tensor
) -> Iterator[tuple[slice, torch.Tensor]]:
    """What each row adds, and to which channel. Of several channels, it is that of its class."""
    mass = targets.weight[span] * copies
    yield slice(0, targets.classes or 1), mass
    if not targets.classes:
        yield slice(1, 2), mass * targets.label[span]
    if targets.counted:
        yield slice(targets.channels - 1, targets.channels), copies.double()


def _depth_of(child: np.ndarray) -> int:
    """The depth of a tree whose nodes are numbered level by level."""
    depth, first, end = 0, 0, 1
    while end < len(child):
        depth, first, end = depth + 1, end, end + 2 * int(np.count_nonzero(child[first:end]))
    return depth


def _look_up(ordered: torch.Tensor, keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    places = torch.searchsorted(ordered, keys).clip(max=len(ordered) - 1)
    return places, ordered[places] == keys
