"""Finds the leaves that rows reach in finished trees."""

from collections.abc import Sequence

import numpy as np

from spark_dist.algorithms.trees.java_tables import Nodes
from spark_dist.algorithms.trees.tree import Tree
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I32, I32_2D, U8
from spark_dist.engines.matrix import HostMatrix
from spark_dist.stages.java import Code

_FILLED_VALUES = 1 << 20
# So many rows descend a tree together, so that the processor overlaps their loads.
_ROWS_AT_ONCE = 64


class PackedTrees:
    """Trees in one set of arrays. Nodes are numbered through all the trees, in their order."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = [len(tree.child) for tree in trees]
        self._roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        child = np.concatenate([tree.child for tree in trees])
        self._child = np.where(child > 0, child + np.repeat(self._roots, sizes), 0).astype(np.int32)
        feature = np.concatenate([tree.feature for tree in trees])
        self._feature = np.where(child > 0, feature, 0).astype(np.int32)
        self.thresholds = np.concatenate([tree.threshold for tree in trees])
        self._used, among_used = np.unique(self._feature, return_inverse=True)
        self._feature_among_used = among_used.astype(np.int32)
        # A categorical split has the side of each category, and then that of any other value.
        self._first_side, self._arity = np.zeros((2, len(child)), np.int32)
        sides, count = [np.zeros(1, bool)], 1
        for root, tree in zip(self._roots, trees, strict=True):
            for node, goes_left in tree.categories.items():
                self._first_side[root + node], self._arity[root + node] = count, len(goes_left)
                others_go_left = np.count_nonzero(goes_left) > len(goes_left) // 2  # as in MLlib
                sides += [~goes_left, np.array([not others_go_left])]
                count += len(goes_left) + 1
        self._sides = np.concatenate(sides).view(np.uint8)

    def load_kernel(self) -> None:
        self.leaves(np.zeros((1, self._used[-1] + 1)))

    def java(self, code: Code, values: np.ndarray, method: str, rows: str, *out: str) -> str:
        """A call of a method of the kernel `Trees`."""
        splits = self._feature, self.thresholds, self._arity, self._first_side, self._sides
        kernel = Nodes(self._roots, self._child, *splits).kernel(code, values)
        return f"{kernel}.{method}({', '.join([rows, code.buffer('Trees.Walk'), *out])})"

    def sums(self, rows: HostMatrix, values: np.ndarray) -> np.ndarray:
        """For each row, the sum of its leaves' rows in `values`, which has one for each node."""
        return self._descend(rows, np.ascontiguousarray(values, float), 0)[0]

    def leaves(self, rows: HostMatrix) -> np.ndarray:
        """Each row's leaf in each tree."""
        return self._descend(rows, np.empty((0, 0)), len(self._roots))[1]

    def _descend(
        self, rows: HostMatrix, values: np.ndarray, listed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        height, feature = rows.shape[0], self._feature
        sums, leaves = np.zeros((height, values.shape[1])), np.empty((height, listed), np.int32)
        if not isinstance(rows, np.ndarray):
            rows, feature = rows[:, self._used], self._feature_among_used
        step, nodes = max(1, _FILLED_VALUES // rows.shape[1]), np.empty(_ROWS_AT_ONCE, np.int32)
        for start in range(0, height, step):
            some = slice(start, start + step)
            dense = rows[some] if isinstance(rows, np.ndarray) else rows[some].toarray()
            _descend(
                np.require(dense, float, ["C", "W"]),
                self._roots,
                feature,
                self.thresholds,
                self._child,
                self._first_side,
                self._arity,
                self._sides,
                values,
                nodes,
                sums[some],
                leaves[some],
            )
        return sums, leaves


@compiled()
def _descend(
    rows: F64_2D,
    roots: I32,
    feature: I32,
    threshold: F64,
    child: I32,
    first_side: I32,
    arity: I32,
    sides: U8,
    values: F64_2D,
    nodes: I32,
    sums: F64_2D,
    leaves: I32_2D,
) -> None:
    # Unsigned indices spare the checks for negative ones.
    for start in range(0, len(rows), len(nodes)):
        count = min(len(nodes), len(rows) - start)
        for tree in range(len(roots)):
            for at in range(count):
                nodes[at] = roots[tree]
            descends = child[roots[tree]]
            while descends:
                descends = 0
                for at in range(count):
                    node = np.uint32(nodes[at])
                    value = rows[np.uint64(start + at), np.uint32(feature[node])]
                    side = np.int32(not value <= threshold[node])
                    if arity[node]:
                        is_known = 0 <= value < arity[node] and value == int(value)
                        category = int(value) if is_known else arity[node]
                        side = np.int32(sides[np.uint32(first_side[node] + category)])
                    nodes[at] = child[node] + side if child[node] else np.int32(node)
                    descends |= child[np.uint32(nodes[at])]
            for at in range(count):
                for column in range(values.shape[1]):
                    sums[start + at, column] += values[nodes[at], column]
                if leaves.shape[1]:
                    leaves[start + at, tree] = nodes[at]
