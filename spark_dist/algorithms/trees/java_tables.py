"""Trees as the tables that `Trees.java` walks.

A slot is a feature as some nodes read it: a number with stand-ins for NaN and 0, or a category.
Slot 0 is always 0. A node is two longs. The first is a threshold, which for a leaf or a categorical
split is huge and has the leaf's number or its first side in the low half. The second has the slot,
with the sign bit set for a category, above the left child's place. A leaf is its own left child.
"""

from dataclasses import dataclass

import numpy as np

from spark_dist.stages.java import Code

_HUGE = np.int64(0x7FE << 52)
_LARGEST = np.finfo(float).max
_ZERO_AS_NAN = 1 << 31


@dataclass(frozen=True)
class Nodes:
    """Trees as arrays by node, in which a row goes to `child` or to the node after it.

    Attributes:
        roots: Each tree's first node.
        child: 0 for a leaf.
        threshold: A greater value goes right.
        arity: If not 0, the node splits a categorical feature of so many values.
        first_side: Where such a node has its `sides`: 1 or 0 for each category that goes right or
            left, and then one for any other value. The first of all the `sides` is 0.
        nan_goes_left: For the other nodes.
        zero_as_nan: Whether such a node sends 0 where it sends NaN.
    """

    roots: np.ndarray
    child: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    arity: np.ndarray
    first_side: np.ndarray
    sides: np.ndarray
    nan_goes_left: np.ndarray | bool = False
    zero_as_nan: np.ndarray | bool = False

    def kernel(self, code: Code, values: np.ndarray) -> str:
        """A `Trees` whose leaves have these values, of which each node has one or a row."""
        child, is_inner = self.child.astype(np.int64), self.child > 0
        is_categorical = is_inner & (self.arity > 0)
        as_number = self.nan_goes_left + np.int64(_ZERO_AS_NAN) * self.zero_as_nan
        reading = np.where(is_categorical, self.arity + 1, as_number)
        keys = np.where(is_inner, (self.feature.astype(np.int64) + 1) << 32 | reading, 0)
        distinct = np.unique(np.append(0, keys))
        slots, readings = distinct.searchsorted(keys), distinct & _ZERO_AS_NAN - 1
        for_nan = np.where(readings == 1, -np.inf, np.inf)
        features = (distinct >> 32) - 1
        thresholds = (self.threshold.clip(-_LARGEST, _LARGEST) + 0.0).view(np.int64)  # 0.0 for -0.0
        nodes = np.empty((len(child), 2), np.int64)
        nodes[:, 0] = np.where(is_categorical, _HUGE | self.first_side, thresholds)
        nodes[~is_inner, 0] = _HUGE | np.arange(np.count_nonzero(~is_inner))
        nodes[:, 1] = slots << 32 | 2 * np.where(is_inner, child, np.arange(len(child)))
        nodes[is_categorical, 1] |= np.iinfo(np.int64).min
        heights = self._heights()
        order = np.argsort(-heights, kind="stable")  # so that those still descending come first
        counts = (
            2 * self.roots[order],
            order.argsort(),
            (heights > np.arange(heights.max())[:, None]).sum(axis=1),
            features.searchsorted(np.arange(features[-1] + 2)),
            (readings - 1).clip(min=0),
        )
        return code.kernel(
            "Trees",
            nodes,
            *(one.astype(np.int32) for one in counts),
            for_nan,
            np.where(distinct & _ZERO_AS_NAN, for_nan, 0.0),
            self.sides.astype(np.uint8),
            values[~is_inner].astype(np.float64),
            values[0].size,
        )

    def _heights(self) -> np.ndarray:
        heights = np.zeros(len(self.roots), int)
        level, trees = self.roots, np.arange(len(self.roots))
        while (splits := self.child[level] > 0).any():
            left, trees = self.child[level[splits]], trees[splits]
            heights[trees] += 1  # once for each tree, however often it is listed
            level, trees = np.append(left, left + 1), np.append(trees, trees)
        return heights
