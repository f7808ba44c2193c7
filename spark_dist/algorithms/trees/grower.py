"""The histogram-based tree grower, which grows a batch of trees level by level.

The ranks sum their histograms. Each gets the same bits, and so makes the same splits by itself.
If a parent's histogram was kept, only the smaller child's is summed, and its sibling's is found by
subtraction.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.distributed import Progress, from_rank_zero
from spark_dist.algorithms.trees.binned.table import Table
from spark_dist.algorithms.trees.builder import TreeBuilder
from spark_dist.algorithms.trees.device_splits import best_splits_on_device
from spark_dist.algorithms.trees.options import MAX_NODES, TreeOptions
from spark_dist.algorithms.trees.split_kernels import Rules, subtract_siblings
from spark_dist.algorithms.trees.splits import (
    FeatureSubset,
    Splits,
    best_features,
    best_splits,
    draw_features,
    kinds_of,
)
from spark_dist.algorithms.trees.tree import Tree
from spark_dist.collective import Group
from spark_dist.engines import Array, Engine, RowState, free_memory
from spark_dist.engines.binned import BinnedRows, HistogramRequest, Routes, Targets, Walk
from spark_dist.errors import SettingError

# Histograms are summed this much at a time: more only misses the cache.
_CHUNK_BYTES = 16 << 20
# The rounding error of a histogram found by subtraction, as a share of the root's sums.
_RESIDUE = 1e-14
# For each row: in each tree that grows, in each whose classes are counted, and in a draw.
_WALK_BYTES, _LISTED_BYTES, _DRAW_BYTES = 5, 4, 24
# The temporaries of the split search on a device, in histograms.
_SEARCH_COPIES = 8
_SCREENING_BYTES = 48  # for each feature of each node


class FitTarget(NamedTuple):
    """The targets of some trees. Labels are relative to `center`, and about `scale` in size.

    `layout` has the channels of every chunk's targets, and no rows.
    """

    targets: RowState[Targets]
    layout: Targets
    center: float = 0.0
    scale: float = 1.0


class GrownTree(NamedTuple):
    """A finished tree, with the `routes` that send binned rows down it."""

    tree: Tree
    routes: Routes


class Grower:
    """Grows trees on one binned table. Every rank has one, and computes its rows' histograms."""

    def __init__(
        self, table: Table, group: Group, options: TreeOptions, progress: Progress
    ) -> None:
        self.table, self.group, self.options, self.progress = table, group, options, progress
        self.counts = table.edges.counts
        self.bins, usable = int(self.counts.max()), len(self.counts)
        self.places = np.full(table.width, -1, np.int32)
        self.places[table.edges.columns] = np.arange(usable)
        self.per_node = options.features_per_node(table.width)
        every = np.arange(usable, dtype=np.int32)[None]
        self.all_features = FeatureSubset(every, every) if self.per_node >= table.width else None
        self.nodes, self.room = 0, int(group.all_reduce(_room(table.engine, options), "min"))
        self._walks: RowState[list[Walk]] = table.store.of([])
        self._batch: tuple[Sequence[int], bool] = (), False

    def grow(
        self, numbers: Sequence[int], fit_target: FitTarget, bootstrap: bool = False
    ) -> list[GrownTree]:
        """Grows the trees with these numbers, and returns them on every rank."""
        table, engine = self.table, self.table.engine
        self._walks, self._batch = table.store.of([]), (numbers, bootstrap)
        node_bytes = self.node_bytes(fit_target.layout)
        # A node's histograms, a chunk's part of them, and the copy in transit.
        least = (1 + (len(table.chunks) > 1) + (self.group.size > 1)) * node_bytes
        temporary = max(_DRAW_BYTES, _LISTED_BYTES * len(numbers) * bool(fit_target.layout.classes))
        table.require_memory(_WALK_BYTES * len(numbers), temporary, "growing trees", least)
        engine.require_device_memory((3 + _SEARCH_COPIES) * node_bytes, "searching for splits")
        return _Batch(self, numbers, fit_target).grow()

    def summed(self, of_chunk: Callable[[int, BinnedRows, list[Walk]], Array]) -> Array:
        """The sum over all ranks' chunks, each of which has a walk for each tree of the batch."""
        table, total = self.table, None
        for chunk in table.chunks:
            binned = table.binned(chunk)
            own = self.walks_in(chunk, binned)
            part = of_chunk(chunk, binned, own)
            total = part if total is None else table.engine.xp.add(total, part, out=total)
            self._walks[chunk] = own
            del binned, own, part  # before the next chunk's are made
        return self.group.all_reduce(total, inplace=True) if self.group.size > 1 else total

    def node_bytes(self, layout: Targets) -> int:
        """The size of one node's histograms."""
        return 8 * min(self.per_node, len(self.counts)) * self.bins * layout.channels

    def leaves(self, chunk: int, routes: Routes) -> Array:
        """A chunk's leaves in the first tree of the last `grow`, which has these routes."""
        engine, binned = self.table.engine, self.table.binned(chunk)
        found = binned.leaves(self.walks_in(chunk, binned)[0], routes)
        if (unsampled := found < 0).any():
            others = binned.leaves(binned.walk(engine.cast(unsampled, "uint8")), routes)
            return engine.xp.maximum(found, others)
        return found

    def count_nodes(self, nodes: int) -> None:
        """Records how many nodes the model has so far, and refuses too many."""
        if nodes > MAX_NODES:
            raise SettingError(
                f"the model has grown past {MAX_NODES:,} nodes. Lower maxDepth or the number "
                "of trees, or raise minInstancesPerNode."
            )
        self.nodes = nodes

    def walks_in(self, chunk: int, binned: BinnedRows) -> list[Walk]:
        """A chunk's walk for each tree of the batch, which starts when it is first needed."""
        if chunk < len(self._walks):
            return self._walks[chunk]
        numbers, bootstrap = self._batch
        samples = self.table.copies(chunk, numbers, self.options.subsampling_rate, bootstrap)
        return list(map(binned.walk, samples))


def _room(engine: Engine, options: TreeOptions) -> int:
    """The bytes for a level's histograms, beside its parents' and the copies in transit."""
    room, free = options.histogram_bytes // 4, free_memory(engine.budget)
    if (on_device := engine.free_bytes()) is not None:
        free = on_device * 6 / (6 + _SEARCH_COPIES)
    while 6 * room > free:  # by halves, so that a little more or less changes nothing
        room //= 2
    return room


class _Batch:
    """The growth of some trees, which share their collectives."""

    def __init__(self, grower: Grower, numbers: Sequence[int], fit_target: FitTarget) -> None:
        self._grower, self._numbers, self._fit_target = grower, numbers, fit_target
        options, edges, layout = grower.options, grower.table.edges, fit_target.layout
        self._rules = Rules(
            classes=layout.classes,
            entropy=options.impurity == "entropy",
            counted=layout.counted,
            min_instances=float(options.min_instances),
            min_weight=options.min_weight_fraction * edges.weight * (1 - 1e-12),
            min_gain=float(options.min_gain),
            noise=_RESIDUE * fit_target.scale * edges.weight,
        )
        self._kinds = kinds_of(edges.arities, layout.classes, min(options.max_bins, edges.rows))
        self._builder = TreeBuilder(len(numbers), grower.bins, layout.channels, self._rules)
        seeds = (np.random.SeedSequence([options.seed % 2**64, number, 1]) for number in numbers)
        self._salts = np.concatenate([seed.generate_state(1, np.uint64) for seed in seeds])
        self._node_bytes = grower.node_bytes(layout)

    def grow(self) -> list[GrownTree]:
        grower, builder, kept = self._grower, self._builder, None
        for depth in range(max(grower.options.max_depth, 1)):
            splits, kept = self._search(kept)
            if grower.options.max_depth == 0:
                splits.feature[:] = -1
            added = 2 * int(np.count_nonzero(splits.feature >= 0))
            grower.count_nodes(grower.nodes + added)
            if added * self._node_bytes > grower.room:
                kept = None
            builder.split(splits, in_pairs=kept is not None)
            grower.progress(f"tree {self._numbers[0] + 1}, level", depth + 1, None)
            if not len(builder.frontier.nodes):
                break
        return self._finish()

    def _search(self, before: Array | None) -> tuple[Splits, Array | None]:
        """The frontier's splits, and its histograms if they are worth keeping, as `before` were."""
        grower, engine = self._grower, self._grower.table.engine
        trees, nodes, parents, smaller = self._builder.frontier
        if before is not None:
            assert grower.all_features is not None  # or no histograms would have been kept
            found = self._histograms(trees[smaller], nodes[smaller], grower.all_features)
            shape = len(nodes), *before.shape[1:]
            if engine.runs_ahead:
                sums = before.new_empty(shape)
                sums[engine.array(smaller)] = found
                sums[engine.array(smaller ^ 1)] = before[engine.array(parents)] - found
            else:
                subtract_siblings(before, parents, found, smaller, sums := np.empty(shape))
            return self._best(sums, grower.all_features), sums
        if grower.all_features and len(nodes) * self._node_bytes <= grower.room:
            sums = self._histograms(trees, nodes, grower.all_features)
            return self._best(sums, grower.all_features), sums
        step = max(1, min(grower.room, _CHUNK_BYTES) // self._node_bytes)
        drawn = self._screened(trees, nodes) if len(nodes) > step else None
        if drawn is not None:
            step *= min(grower.per_node, len(grower.counts))
        parts = []
        for start in range(0, len(nodes), step):
            some = slice(start, start + step)
            if drawn is None:
                choice = grower.all_features or self._draw(trees[some], nodes[some])
            else:
                choice = FeatureSubset(drawn[some, None], np.zeros((1, 1), np.int32))
            parts.append(self._best(self._histograms(trees[some], nodes[some], choice), choice))
        return Splits(*map(np.concatenate, zip(*parts, strict=True))), None

    def _screened(self, trees: np.ndarray, nodes: np.ndarray) -> np.ndarray | None:
        """Each node's best drawn feature, if that can be found without keeping histograms.

        That takes all the rows in one chunk, and Gini's impurity of continuous features.
        """
        grower, rules, table = self._grower, self._rules, self._grower.table
        is_local = grower.group.size == 1 and len(table.chunks) == 1 and table.store.resident
        is_gini = rules.classes and not rules.entropy
        if grower.all_features or self._kinds.any() or not (is_local and is_gini):
            return None
        step = max(1, min(grower.room, _CHUNK_BYTES) // (_SCREENING_BYTES * grower.per_node))
        binned, targets, parts = table.binned(0), self._fit_target.targets[0], []
        for start in range(0, len(nodes), step):
            some = trees[start : start + step], nodes[start : start + step]
            choice, min_rows = self._draw(*some), max(rules.min_instances, rules.min_weight, 1.0)
            wanted = self._requests(grower.walks_in(0, binned), *some, choice.features)
            if (gains := binned.gini_gains(wanted, targets, grower.bins, min_rows)) is None:
                return None
            parts.append(best_features(gains, choice))
        return np.concatenate(parts)

    def _histograms(self, trees: np.ndarray, nodes: np.ndarray, choice: FeatureSubset) -> Array:
        grower, targets = self._grower, self._fit_target.targets

        def of_chunk(chunk: int, binned: BinnedRows, walks: list[Walk]) -> Array:
            wanted = self._requests(walks, trees, nodes, choice.features)
            return binned.histograms(wanted, targets[chunk], grower.bins)

        return grower.summed(of_chunk)

    def _requests(
        self, walks: list[Walk], trees: np.ndarray, nodes: np.ndarray, features: np.ndarray
    ) -> list[HistogramRequest]:
        bounds = itertools.pairwise(trees.searchsorted(range(len(walks) + 1)).tolist())
        shared, routes = len(features) == 1, self._builder.routes
        return [
            HistogramRequest(
                walks[tree], routes(tree), nodes[a:b], features if shared else features[a:b]
            )
            for tree, (a, b) in enumerate(bounds)
            if a < b
        ]

    def _best(self, sums: Array, choice: FeatureSubset) -> Splits:
        grower, engine = self._grower, self._grower.table.engine
        given = sums, choice, grower.counts, self._kinds, self._rules
        splits = best_splits_on_device(engine, *given) if engine.runs_ahead else best_splits(*given)
        # Devices, and hosts' logarithms, may round differently.
        if engine.runs_ahead or self._rules.entropy:
            return from_rank_zero(grower.group, splits)
        return splits

    def _draw(self, trees: np.ndarray, nodes: np.ndarray) -> FeatureSubset:
        grower = self._grower
        keys = self._salts[trees] + nodes.astype(np.uint64) * np.uint64(0xD1342543DE82EF95)
        return draw_features(keys, grower.places, grower.per_node)

    def _finish(self) -> list[GrownTree]:
        grower, builder, target = self._grower, self._builder, self._fit_target
        engine, trees = grower.table.engine, range(len(self._numbers))
        routes, ends = [builder.routes(tree) for tree in trees], [0, *builder.sizes.cumsum()]

        def of_chunk(chunk: int, binned: BinnedRows, walks: list[Walk]) -> Array:
            own = target.targets[chunk]
            parts = [binned.squares(walks[at], routes[at], own, builder.means(at)) for at in trees]
            return engine.xp.concatenate(parts)

        squares = np.empty(0) if self._rules.classes else engine.to_host(grower.summed(of_chunk))
        edges, prune = grower.table.edges, grower.options.prune
        return [
            GrownTree(
                builder.finished(at, edges, squares[ends[at] : ends[at + 1]], target.center, prune),
                routes[at],
            )
            for at in trees
        ]
