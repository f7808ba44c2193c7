"""The binned training data of one rank, with labels, weights and random numbers for sampling."""

import copy
import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.sampling.copies import numbered_keys
from spark_dist.algorithms.sampling.randomness import per_row, salted
from spark_dist.algorithms.trees.binned.binning import bin_rows
from spark_dist.algorithms.trees.binned.chunking import split
from spark_dist.algorithms.trees.binned.edges import Edges, find_edges
from spark_dist.algorithms.trees.binned.sampling import count_levels, hashes_of
from spark_dist.algorithms.trees.options import TreeOptions
from spark_dist.collective import Group
from spark_dist.engines import Array, Rows, StateStore, require_memory
from spark_dist.engines.binned import BinnedRows, Bins
from spark_dist.utils.snapshots import Snapshots

_BYTES_PER_ROW = 25  # its label, weight, key and validation flag
_BYTES_PER_COLUMN = 40  # its counts in the sample


class Labels(NamedTuple):
    """A chunk's labels and weights. Rows for which the column `validation` is true are held out."""

    label: Array
    weight: Array
    held_out: Array


class Table:
    """A rank's binned rows, in chunks that are kept by `store`, for the kernels of `engine`.

    Building it empties `rows`.
    """

    @classmethod
    def of(cls, rows: Rows, group: Group, options: TreeOptions, snapshots: Snapshots) -> "Table":
        """Builds the table, or reuses that of the last fit of these rows if binned alike."""
        if rows.memo.get("binning") != _binning(options):
            rows.memo.clear()
            rows.memo.update(table=cls(rows, group, options, snapshots), binning=_binning(options))
        return rows.memo["table"]

    def __init__(
        self, rows: Rows, group: Group, options: TreeOptions, snapshots: Snapshots
    ) -> None:
        self.engine, self.width, self._seed = rows.engine.in_float64, rows.width, options.seed
        runs, chunking = split(rows, options)
        self.heights, needed = chunking.heights, chunking.working_bytes
        what = f"binning {self.heights.max():,} rows"
        self.engine.require_device_memory(needed, what)
        on_host = needed if self.engine.free_bytes() is None else 0
        require_memory(rows.engine.budget, on_host + _BYTES_PER_COLUMN * rows.width, what)
        self.store = store = StateStore(self.engine, resident := chunking.resident(), rows.engine)
        self.labels = store.of(map(self._labels_of, runs))
        # Rows of weight 0 are not binned, but their classes count.
        self.largest_label = max(
            (float(block.label.max()) for block in rows.blocks + rows.weightless), default=0.0
        )
        pairs = zip(runs, self.labels, strict=True)
        self._keys = store.of(hashes_of(run, own.label, self.engine) for run, own in pairs)

        def edges() -> Edges:
            weights = store.of(own.weight * ~own.held_out for own in self.labels)
            return find_edges(rows, group, options, weights, self._keys, self._salt(-1))

        self.edges: Edges = snapshots.once(_binning(options), edges, shared=True)
        rows.clear()
        # Each chunk's features are freed once it is binned, which makes room for more bins.
        drained = (runs.pop(0) for _ in self.heights)
        self._bins = store.of(bin_rows(run, self.edges, options.arities) for run in drained)
        store.resident = chunking.resident(resident, self._bytes_of(resident))
        self._binned: dict[int, BinnedRows] = {}
        self._gathered: Table | None = None
        self._is_numbered = False

    @property
    def chunks(self) -> range:
        return range(len(self.heights))

    def require_memory(self, kept: int, temporary: int, what: str, besides: int = 0) -> None:
        """Raises unless there is room for so many bytes for each row, in state and temporaries."""
        resident = self.heights[: int(self.store.resident) + 1].sum()
        needed = int(kept * resident + temporary * self.heights.max()) + besides
        self.engine.require_device_memory(needed, what)
        on_host = needed if self.engine.free_bytes() is None else besides
        require_memory(self.store.budget, on_host, what)

    def number_copies(self, group: Group) -> None:
        """Gives a row's copies keys of their own. All ranks call it before they draw `copies`."""
        if not self._is_numbered:
            where = self.engine.xp.where
            weights = (where(own.held_out, np.inf, own.weight) for own in self.labels)  # not drawn
            self._keys = numbered_keys(self._keys, weights, int(self.heights.sum()), group)
            self._is_numbered, self._gathered = True, None

    def binned(self, chunk: int) -> BinnedRows:
        if chunk in self._binned:
            return self._binned[chunk]
        binned = self.engine.binned(self._bins[chunk])
        if chunk < self.store.resident:
            self._binned[chunk] = binned
        return binned

    @property
    def nbytes(self) -> float:
        """Its size in memory, which is infinite if any chunk has spilled."""
        count = len(self.heights)
        return self._bytes_of(count) if self.store.resident >= count else math.inf

    def gathered(self, group: Group) -> "Table":
        """The table of all ranks' rows as one chunk, on every rank. None may have spilled."""

        def joined(own: Iterable[np.ndarray]) -> np.ndarray:
            """Joins the rows. They travel transposed, so that dense bins stay column-major."""
            parts = [part.T for part in own]
            mine = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
            return np.concatenate(group.all_to_all([mine] * group.size), axis=-1).T

        def placed(own: Iterable[Array]) -> Array:
            return self.engine.array(joined(map(self.engine.to_host, own)))

        if self._gathered is None:
            whole, store = copy.copy(self), StateStore(self.engine, 1)
            labels = Labels(*map(placed, zip(*self.labels, strict=True)))
            whole.store, whole.heights, whole._binned = store, np.array([len(labels.label)]), {}
            whole.labels, whole._keys = store.of([labels]), store.of([placed(self._keys)])
            parts = [own.on_host(self.engine.to_host) for own in self._bins]
            bins = Bins(joined(own.values for own in parts), parts[0].zeros)
            if bins.is_sparse:
                starts = np.append(0, joined(np.diff(own.starts) for own in parts).cumsum())
                bins = bins._replace(starts=starts, columns=joined(own.columns for own in parts))
            whole._bins = store.of([bins])
            self._gathered = whole
        return self._gathered

    def copies(self, chunk: int, trees: Iterable[int], rate: float, bootstrap: bool) -> list[Array]:
        """Each row's count in each of these trees' bootstrap samples or subsamples."""
        engine, is_training = self.engine, ~self.labels[chunk].held_out
        if rate == 1 and not bootstrap:
            return [engine.cast(is_training, "uint8") for _ in trees]
        keys = self._keys[chunk]
        levels = _poisson_levels(rate) if bootstrap else np.array([rate])

        def drawn(salt: np.uint64) -> Array:
            if engine.runs_ahead:
                passed = engine.xp.searchsorted(engine.array(levels), salted(keys, salt))
                passed = engine.cast(passed, "uint8")
            else:
                count_levels(
                    keys, int(salt.view(np.int64)), levels, passed := np.empty(len(keys), np.uint8)
                )
            return (passed if bootstrap else 1 - passed) * is_training

        return [drawn(self._salt(tree)) for tree in trees]

    def _bytes_of(self, chunks: int) -> int:
        """The size of so many of the first chunks."""
        bins = sum(part.nbytes for chunk in range(chunks) for part in self._bins[chunk])
        return bins + _BYTES_PER_ROW * int(self.heights[:chunks].sum())

    def _labels_of(self, rows: Rows) -> Labels:
        column = partial(per_row, rows, engine=self.engine)
        held_out = self.engine.zeros(rows.count, "bool")
        if rows.blocks and "validation" in rows.blocks[0].columns:
            held_out = column(lambda block: block.columns["validation"], "bool")
        return Labels(column(lambda block: block.label), column(lambda b: b.weight), held_out)

    def _salt(self, draw: int) -> np.uint64:
        draws = np.random.default_rng([self._seed % 2**64, draw + 1])
        return draws.integers(2**64, dtype=np.uint64)


def _binning(options: TreeOptions) -> str:
    return f"edges for {options.max_bins} bins and seed {options.seed}"


def _poisson_levels(rate: float) -> np.ndarray:
    """The chances of at most 0, 1, 2... copies."""
    counts = np.arange(12)  # the rate is at most 1, so more copies have a chance below 1e-9
    return np.cumsum(np.exp(-rate) * np.cumprod(np.append(1.0, rate / counts[1:])))
