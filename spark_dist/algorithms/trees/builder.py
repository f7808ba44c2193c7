"""A batch of trees under construction, which split on bins and grow one level at a time."""

from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.trees.binned.edges import Edges
from spark_dist.algorithms.trees.split_kernels import Rules, rows_in
from spark_dist.algorithms.trees.splits import Splits
from spark_dist.algorithms.trees.tree import Tree
from spark_dist.engines.binned import Routes
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import F64, F64_2D, F64_3D, I32, I32_2D, I64, I64_2D, Bool2D


class Frontier(NamedTuple):
    """The leaves that may yet be split, in the order of their trees.

    If they come in pairs of siblings, each pair has its parent's place in the last frontier, and
    the place in this one of the sibling with fewer rows. Otherwise those two arrays are empty.
    """

    trees: np.ndarray
    nodes: np.ndarray
    parents: np.ndarray
    smaller: np.ndarray


class TreeBuilder:
    """Its arrays have a row for each tree, with room for more nodes and sets than that has."""

    def __init__(self, count: int, bins: int, channels: int, rules: Rules) -> None:
        self._rules, self._links = rules, np.zeros((3, count, 1), np.int32)
        self._sums, self._gain = np.zeros((count, 1, channels)), np.zeros((count, 1))
        self._sets = np.zeros((count, 0, bins), bool)
        self.sizes, self._set_counts = np.ones(count, np.int64), np.zeros(count, np.int64)
        self.frontier = Frontier(
            np.arange(count), np.zeros(count, np.int64), *np.empty((2, 0), int)
        )

    def routes(self, tree: int) -> Routes:
        """A view, which holds until the next `split`."""
        links, size = self._links, self.sizes[tree]
        sets = self._sets[tree, : self._set_counts[tree]]
        return Routes(links[0, tree, :size], links[1, tree, :size], links[2, tree, :size], sets)

    def split(self, splits: Splits, in_pairs: bool) -> None:
        """Adds a level, from the frontier's splits."""
        trees, nodes, *_ = self.frontier
        made, count = splits.feature >= 0, len(self.sizes)
        size = (self.sizes + 2 * np.bincount(trees[made], minlength=count)).max()
        if size > self._gain.shape[1]:
            self._links = _lengthened(self._links, 2, size)
            self._sums, self._gain = (_lengthened(one, 1, size) for one in (self._sums, self._gain))
        size = (
            self._set_counts + np.bincount(trees[made & (splits.cut < 0)], minlength=count)
        ).max()
        if size > self._sets.shape[1]:
            self._sets = _lengthened(self._sets, 1, size)
        sets, found = (
            self._sets.reshape(-1, self._sets.shape[2]),
            np.empty((4, 2 * len(nodes)), int),
        )
        grown = *self._links, sets, self._gain, self._sums, self.sizes, self._set_counts
        count = add_level(trees, nodes, *splits, self._rules, in_pairs, *grown, found)
        pairs = count // 2 * in_pairs
        self.frontier = Frontier(*found[:2, :count], *found[2:, :pairs])

    def means(self, tree: int) -> np.ndarray:
        sums = self._sums[tree, : self.sizes[tree]]
        return sums[:, 1] / np.where(sums[:, 0] > 0, sums[:, 0], 1.0)

    def finished(
        self, tree: int, edges: Edges, squares: np.ndarray, center: float, prune: bool
    ) -> Tree:
        """Converts a tree from bins to feature values, and prunes it if asked.

        For regression, labels are relative to `center`, and `squares` are the leaves' sums of
        squares about their own means.
        """
        feature, cut, child, sets = self.routes(tree)
        rules, child, sums = self._rules, child.copy(), self._sums[tree, : len(child)]
        stats = sums[:, : rules.classes].clip(min=0)
        weight = stats.sum(axis=1) if rules.classes else sums[:, 0]
        divisor = np.where(weight > 0, weight, 1.0)  # a sample may miss every row
        if rules.classes:
            shares = stats / divisor[:, None]
            prediction = (shares >= shares.max(axis=1, keepdims=True) - 1e-12).argmax(axis=1) * 1.0
            surprise = -np.log2(np.where(shares > 0, shares, 1)) if rules.entropy else 1 - shares
            impurity = (shares * surprise).sum(axis=1)
        else:
            mean, squares = self.means(tree), squares.copy()
            pool_squares(child, sums, mean, squares)
            prediction, impurity = center + mean, squares / divisor
            stats = weight[:, None] * np.column_stack(
                [np.ones_like(mean), prediction, impurity + prediction**2]
            )
        if prune:
            merge_equal_leaves(child, prediction)
        by_set = np.flatnonzero((cut < 0) & (child > 0))
        masks = zip(sets[~cut[by_set]], edges.arities[feature[by_set]].tolist(), strict=True)
        categories = dict(zip(by_set.tolist(), (mask[:size] for mask, size in masks), strict=True))
        return Tree(
            feature=edges.columns[feature],
            threshold=edges.edges[feature, cut.clip(min=0)],
            categories=categories,
            child=child,
            prediction=prediction,
            impurity=impurity,
            gain=self._gain[tree, : len(child)].copy(),
            count=(sums[:, -1] if rules.counted else weight).round().astype(np.int64),
            stats=stats,
        )


def _lengthened(array: np.ndarray, axis: int, least: int) -> np.ndarray:
    shape = list(array.shape)
    shape[axis] = max(least, 128)
    longer = np.zeros(shape, array.dtype)
    longer[tuple(map(slice, array.shape))] = array
    return longer


@compiled()
def add_level(
    trees: I64,
    nodes: I64,
    feature: I32,
    cut: I32,
    goes_left: Bool2D,
    gain: F64,
    left: F64_2D,
    total: F64_2D,
    rules: Rules,
    in_pairs: bool,
    features: I32_2D,
    cuts: I32_2D,
    children: I32_2D,
    sets: Bool2D,
    gains: F64_2D,
    sums: F64_3D,
    sizes: I64,
    set_counts: I64,
    found: I64_2D,
) -> int:
    """Records the fields of `Splits`. Puts those of the next `Frontier`, and returns its length."""
    count = 0
    for place in range(len(nodes)):
        tree, node = trees[place], nodes[place]
        for channel in range(0 if node else total.shape[1]):
            sums[tree, 0, channel] = total[place, channel]
        if feature[place] < 0:
            continue
        child, sizes[tree] = sizes[tree], sizes[tree] + 2
        features[tree, node], cuts[tree, node] = feature[place], cut[place]
        children[tree, node], gains[tree, node] = child, gain[place]
        if cut[place] < 0:
            cuts[tree, node], at = ~set_counts[tree], tree * (len(sets) // len(sizes))
            for value in range(sets.shape[1]):
                sets[at + set_counts[tree], value] = goes_left[place, value]
            set_counts[tree] += 1
        first, second = sums[tree, child], sums[tree, child + 1]
        for channel in range(len(first)):
            first[channel] = left[place, channel]
            second[channel] = total[place, channel] - left[place, channel]
        both = in_pairs and (_can_split(first, rules) or _can_split(second, rules))
        if both:
            found[2, count // 2] = place
            found[3, count // 2] = count + (rows_in(second, rules) < rows_in(first, rules))
        for side in range(child, child + 2):
            if both or _can_split(sums[tree, side], rules):
                found[0, count], found[1, count] = tree, side
                count += 1
    return count


@subroutine
def _can_split(sums: np.ndarray, rules: Rules) -> bool:
    present = 0
    for channel in range(rules.classes):
        present += sums[channel] != 0
    return rows_in(sums, rules) >= 2 * rules.min_instances and (present > 1 or not rules.classes)


@compiled()
def pool_squares(child: I32, sums: F64_2D, mean: F64, squares: F64) -> None:
    """Gives each inner node its sum of squared deviations, from its children's."""
    for node in range(len(child) - 1, -1, -1):
        for side in range(child[node], child[node] + 2 if child[node] else 0):
            squares[node] += squares[side] + sums[side, 0] * (mean[side] - mean[node]) ** 2


@compiled()
def merge_equal_leaves(child: I32, prediction: F64) -> None:
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        is_last = left and not (child[left] or child[left + 1])
        if is_last and prediction[left] == prediction[left + 1]:
            prediction[node], child[node] = prediction[left], 0
