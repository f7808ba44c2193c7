"""A finished tree, which splits on the features' values."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tree:
    """A finished decision tree, as arrays by node.

    Children come after their parents, and some nodes may be unreachable.

    A row goes to `child` if its `feature` is at most `threshold`, or for a node in `categories`, if
    that mask holds its value; otherwise to the node after `child`. Leaves have child 0.
    `stats` are MLlib's: the weight of each class, or the sums of w, wy and wy².
    """

    feature: np.ndarray
    threshold: np.ndarray
    categories: dict[int, np.ndarray]
    child: np.ndarray
    prediction: np.ndarray
    impurity: np.ndarray
    gain: np.ndarray
    count: np.ndarray
    stats: np.ndarray

    def __reduce__(self) -> tuple[object, ...]:
        """Joins the masks, since a pickle takes microseconds for each array."""
        masks = self.categories.values()
        ends = [0, *itertools.accumulate(map(len, masks))]
        joined = np.concatenate([np.empty(0, bool), *masks])
        return _unpickled, (vars(self) | {"categories": {}}, list(self.categories), ends, joined)


def _unpickled(fields: dict, nodes: list[int], ends: list[int], joined: np.ndarray) -> Tree:
    tree, masks = Tree(**fields), (joined[start:end] for start, end in itertools.pairwise(ends))
    tree.categories.update(zip(nodes, masks, strict=True))
    return tree


def preorder(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The reachable nodes in MLlib's order, and each node's position in it."""
    parents, level = [], np.zeros(1, int)
    while len(level := level[tree.child[level] > 0]):
        parents.append(level)
        level = np.concatenate([tree.child[level], tree.child[level] + 1])
    sizes = np.ones(len(tree.child), int)
    for some in reversed(parents):
        sizes[some] += sizes[tree.child[some]] + sizes[tree.child[some] + 1]
    positions, order = np.zeros(len(sizes), int), np.zeros(sizes[0], int)
    for some in parents:
        left, right = tree.child[some], tree.child[some] + 1
        positions[left] = positions[some] + 1
        positions[right] = positions[left] + sizes[left]
        order[positions[left]], order[positions[right]] = left, right
    return order, positions
