"""Transfers trees to and from the JVM, each as one table of little-endian doubles.

A node's row is: child, feature, threshold, arity, prediction, impurity, gain, count, stats.
After the rows come the masks of categorical splits, whose `threshold` is their mask's position.
"""

import numpy as np
from py4j.java_gateway import JavaObject

from spark_dist.algorithms.trees.tree import Tree
from spark_dist.bridge.models import java

_STATS = 8


def to_java(tree: Tree, impurity: str) -> JavaObject:
    """MLlib's root node."""
    return java.helper("Trees").build(table_of(tree), *tree.stats.shape, impurity)


def table_of(tree: Tree) -> bytes:
    threshold, arity = tree.threshold.copy(), np.zeros(len(tree.child))
    position = len(tree.child) * (_STATS + tree.stats.shape[1])
    for node, mask in tree.categories.items():
        threshold[node], arity[node] = position, len(mask)
        position += len(mask)
    columns = tree.child, tree.feature, threshold, arity, tree.prediction, tree.impurity
    rows = np.column_stack([*columns, tree.gain, tree.count, tree.stats])
    return np.concatenate([rows.ravel(), *tree.categories.values()]).astype("<f8").tobytes()


def from_java(root: JavaObject) -> Tree:
    numbers = np.frombuffer(java.helper("Trees").flatten(root), "<f8")
    nodes, stride, table = int(numbers[0]), _STATS + int(numbers[1]), numbers[2:]
    rows = table[: nodes * stride].reshape(nodes, stride)
    child, feature, threshold, arity, prediction, impurity, gain, count = rows[:, :_STATS].T
    categories = {
        int(node): table[int(threshold[node]) :][: int(arity[node])] > 0
        for node in np.flatnonzero(arity)
    }
    return Tree(
        feature.astype(int),
        threshold,
        categories,
        child.astype(int),
        prediction,
        impurity,
        gain,
        count.astype(int),
        rows[:, _STATS:],
    )
