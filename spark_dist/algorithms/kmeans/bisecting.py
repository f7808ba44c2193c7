"""Bisecting k-means: a tree of clusters, in which each is split by 2-means, a level at a time.

As in MLlib, a cluster is split if it has enough rows and some cost, and where a level would give
more than k leaves, the clusters with the most rows go first. A row belongs to the leaf that it
reaches by always taking the nearer child. The tree depends much on the random cuts from which the
splits start, so these are MLlib's own for the seed.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.distributed import (
    Progress,
    check_model_size,
    silent,
)
from spark_dist.algorithms.kmeans.cluster_tree import BisectingKMeansModel
from spark_dist.algorithms.kmeans.geometry import normalized, origin_for, placed
from spark_dist.algorithms.kmeans.memory import model_bytes, state_store
from spark_dist.algorithms.kmeans.splits import Members
from spark_dist.algorithms.used_columns import used_columns
from spark_dist.collective import Group
from spark_dist.engines import Rows
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

_EPSILON = np.finfo(float).eps
_MULTIPLIER, _INCREMENT = 0x5DEECE66D, 11  # of java.util.Random


@dataclass(frozen=True)
class Options:
    """The hyperparameters of bisecting k-means. A `min_size` below 1 is a share of the rows."""

    k: int = 4
    max_iter: int = 20
    min_size: float = 1.0
    seed: int = 0
    distance: str = "euclidean"


@dataclass(frozen=True)
class _Level:
    """The `nodes` being split, with their `keys`: the root's is 1, and i's children's 2i, 2i + 1.

    `halves` are the children's centers after some `iterations`, and were the means of so many
    rows as `sizes` has. `generator` is Java's state.
    """

    nodes: np.ndarray
    keys: list[int]
    halves: np.ndarray
    generator: int
    iterations: int = 0
    sizes: np.ndarray | None = None


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> BisectingKMeansModel:
    k, width, cosine = options.k, rows.width, options.distance == "cosine"
    check_model_size(2 * k - 1, "centers", width)
    used = used_columns(rows, group, 4 * k, snapshots, np.zeros(1, int))
    rows = used.narrowed(rows) if used else rows
    origin = origin_for(rows, group, snapshots, cosine=cosine, is_narrowed=bool(used))
    rows = rows.view(lambda block: replace(block, weightless=False))  # they count in the sizes
    copies = 4 * snapshots.is_recording + (group.size > 1)
    needed = model_bytes(rows, k, candidates=0, cosine=cosine, copies_in_transit=copies)
    what = f"bisecting k-means with {k:,} centers of {rows.width:,} features"
    store = state_store(rows, 0, needed + 80 * width, what)
    members = Members(placed(rows, origin, cosine), group, store, cosine)

    def level_below(leaves: dict[int, int], sizes: np.ndarray, generator: int) -> _Level:
        keys = _keys_to_split(replace(tree, node_sizes=sizes), leaves, options)
        nodes = np.array([leaves[key] for key in keys], int)
        halves = tree.stored_centers[nodes].repeat(2, axis=0)
        for at, node in enumerate(nodes):
            noise, generator = _java_doubles(generator, width)
            step = 1e-4 if cosine else math.sqrt(tree.node_costs[node] / tree.node_sizes[node])
            halves[2 * at : 2 * at + 2] += np.outer(
                [-step, step], noise[used.indices if used else ...]
            )
        return _Level(nodes, keys, normalized(halves) if cosine else halves, generator)

    if saved := snapshots.get("tree"):
        tree, level, steps = saved
        nodes = members.find_in(tree)
    else:
        (sums, weights, sizes), nodes, steps = members.recount(1), np.zeros(1, int), 0
        costs = members.measure(root := members.centers_of(sums, weights), group)
        tree = BisectingKMeansModel(root, np.zeros((1, 2), int), sizes, costs, options.max_iter)
        level = level_below({1: 0}, sizes, options.seed ^ _MULTIPLIER)
    while level.keys:
        members.begin(tree, nodes, level.nodes)
        while True:
            snapshots.save("tree", (tree, level, steps))
            sums, weights, sizes = members.assign(level.halves)
            progress("iterate", steps := steps + 1, None)
            kept = (weights.reshape(-1, 2) > 0).all(axis=1).repeat(2)  # a split needs two sides
            means = np.where(kept[:, None], members.centers_of(sums, weights), level.halves)
            if level.iterations == options.max_iter or np.array_equal(means, level.halves):
                break
            level = replace(level, halves=means, iterations=level.iterations + 1, sizes=sizes)
        nodes = np.where(kept, len(tree.children) + kept.cumsum() - 1, -1)
        children = np.vstack([tree.children, np.c_[nodes[kept], nodes[kept]]])
        children[level.nodes[kept[::2]]] = nodes[kept].reshape(-1, 2)
        costs = np.append(tree.node_costs, members.measure(level.halves, group)[kept])
        centers = np.vstack([tree.stored_centers, level.halves[kept]])
        # MLlib chooses the next splits by the sizes before the last move of the centers.
        before = np.append(tree.node_sizes, (sizes if level.sizes is None else level.sizes)[kept])
        sizes = np.append(tree.node_sizes, sizes[kept])
        tree = BisectingKMeansModel(centers, children, sizes, costs, options.max_iter)
        leaves = {2 * level.keys[at // 2] + at % 2: n for at, n in enumerate(nodes) if n >= 0}
        level = level_below(leaves, before, level.generator)
    centers = tree.stored_centers + origin
    return replace(tree, stored_centers=used.widened(centers) if used else centers)


def _keys_to_split(
    tree: BisectingKMeansModel, leaves: dict[int, int], options: Options
) -> list[int]:
    """Among the last level's leaves, which are given by key, in the order of MLlib's draws."""
    sizes, wanted = tree.node_sizes, options.k - len(tree.leaves)
    least = options.min_size * (sizes[0] if options.min_size < 1 else 1)
    is_divisible = (sizes >= least) & (tree.node_costs > _EPSILON * sizes)
    keys = [key for key in _in_map_order(sorted(leaves)) if is_divisible[leaves[key]]]
    if len(keys) <= wanted:
        return keys
    return _in_map_order(sorted(keys, key=lambda key: -sizes[leaves[key]])[:wanted])


def _in_map_order(keys: list[int]) -> list[int]:
    """The order of Scala 2.13's Map: as given for four keys, and for more that of a hash trie."""

    def digits(key: int) -> list[int]:
        mixed = (key + ~(key << 9)) % 2**32
        mixed = (mixed ^ mixed >> 14) * 17 % 2**32
        return [(mixed ^ mixed >> 10) >> shift & 31 for shift in range(0, 32, 5)]

    prefixes = {key: [tuple(digits(key)[: end + 1]) for end in range(7)] for key in keys}
    shared = Counter(prefix for own in prefixes.values() for prefix in own)
    places = {key: [(shared[one] > 1, one) for one in own] for key, own in prefixes.items()}
    return keys if len(keys) <= 4 else sorted(keys, key=places.__getitem__)


def _java_doubles(state: int, count: int) -> tuple[np.ndarray, int]:
    """The next values of `Random.nextDouble`, and the generator's state after them."""
    powers = np.append(np.uint64(1), np.full(2 * count, _MULTIPLIER, np.uint64).cumprod())
    states = (powers[1:] * (state % 2**48) + _INCREMENT * powers[:-1].cumsum()) % 2**48
    return ((states[::2] >> 22 << 27) + (states[1::2] >> 21)) / 2**53, int(states[-1])
