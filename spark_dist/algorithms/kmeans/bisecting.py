"""Bisecting k-means: a tree of clusters, in which each is split by 2-means, a level at a time.

As in MLlib, a cluster is split if it has enough rows and some cost, and where a level would give
more than k leaves, the clusters with the most rows go first. A row belongs to the leaf that it
reaches by always taking the nearer child. The tree depends much on the random cuts from which the
splits start, so these are MLlib's own for the seed.

Two centers divide a cluster by a hyperplane. A row is measured again only once its hyperplane has
moved far enough to have reached it, and only the rows that change sides update the sums.
"""

import functools
import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.distributed import (
    Progress,
    check_model_size,
    own_sums,
    silent,
    sum_over_ranks,
    sum_over_rows,
)
from spark_dist.algorithms.kmeans.geometry import enter, move, normalized, origin_for, placed
from spark_dist.algorithms.kmeans.memory import model_bytes, state_store
from spark_dist.algorithms.kmeans.model import CenterDistance, is_cosine, measurable, pieces_of
from spark_dist.algorithms.used_columns import used_columns
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Matrix, Rows, RowState, StateStore
from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

_EPSILON, _TINY = np.finfo(float).eps, np.finfo(float).tiny
_MULTIPLIER, _INCREMENT = 0x5DEECE66D, 11  # of java.util.Random
_FEW_PLANES = 32  # up to here, multiplying sparse rows by every normal beats measuring distances


@register("BisectingKMeansModel")
@dataclass(frozen=True)
class BisectingKMeansModel(Model):
    """A tree of clusters by node, from the root. `stored_centers` are as in k-means.

    Both of a leaf's `children` are itself. MLlib can give a node one child, which stands twice.
    """

    stored_centers: HostMatrix
    children: np.ndarray
    node_sizes: np.ndarray
    node_costs: np.ndarray
    iterations: int = 0

    @property
    def feature_count(self) -> int:
        return self.stored_centers.shape[1]

    @functools.cached_property
    def indices(self) -> np.ndarray:
        """MLlib numbers the leaves 0, 1, … and the other nodes −1, −2, …, depth first."""
        order, todo = [], [0]
        while todo:
            order.append(node := todo.pop())
            todo += [one for one in dict.fromkeys(self.children[node, ::-1]) if one != node]
        is_leaf, found = self.children[order, 0] == order, np.empty(len(order), np.int32)
        found[order] = np.where(is_leaf, is_leaf.cumsum() - 1, -(~is_leaf).cumsum())
        return found

    @property
    def leaves(self) -> np.ndarray:
        return np.argsort(self.indices)[np.count_nonzero(self.indices < 0) :]

    @property
    def sizes(self) -> np.ndarray:
        return self.node_sizes[self.leaves]

    @property
    def cost(self) -> float:
        return float(self.node_costs[self.leaves].sum())

    def heights(self, cosine: bool) -> np.ndarray:
        """Each node's distance to its farther child."""
        centers = as_dense(self.stored_centers)
        squares = np.max([((centers - centers[side]) ** 2).sum(1) for side in self.children.T], 0)
        return squares / 2 if cosine else np.sqrt(squares)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "BisectingKMeansModel":
        table, root = saved.table("data/data"), json.loads(saved.lines("data/metadata"))["rootId"]
        places = {index: at for at, index in enumerate(table["index"].to_pylist())}
        order, below, children = [root], table["children"].to_pylist(), []
        for node, index in enumerate(order):
            own, below[places[index]] = list(below[places[index]]), None  # a cycle is damage
            children.append([len(order), len(order) + len(own) - 1] if own else [node, node])
            order += own
        table = table.take([places[index] for index in order])
        centers = np.stack([tables.vector_of(one) for one in table["center"]])
        found = cls(centers, np.array(children), table["size"].to_numpy(), table["cost"].to_numpy())
        if found.indices.tolist() != order:
            raise saved.damaged("data")
        return found

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        centers, cosine, indices = as_dense(self.stored_centers), is_cosine(params), self.indices
        pairs = zip(indices, indices[self.children].tolist(), strict=True)
        below = [list(dict.fromkeys(pair)) if index < 0 else [] for index, pair in pairs]
        columns = {
            "index": indices,
            "size": self.node_sizes.astype(np.int64),
            "center": tables.vectors(centers, "mllib"),
            "norm": np.linalg.norm(centers, axis=1),
            "cost": self.node_costs,
            "height": self.heights(cosine),
            "children": pa.array(below, pa.list_(pa.field("element", pa.int32(), False))),
        }
        metadata = {
            "class": "org.apache.spark.mllib.clustering.BisectingKMeansModel",
            "version": "3.0",
            "rootId": int(indices[0]),
            "distanceMeasure": "cosine" if cosine else "euclidean",
            "trainingCost": self.cost,
        }
        texts = {"data/metadata": json.dumps(metadata)}
        return Tables({"data/data": pa.table(columns)}, texts=texts)

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        cosine = is_cosine(params)
        leaf = NearerChild(self.stored_centers, self.children, self.indices, cosine).of(features)
        distance = CenterDistance(self.stored_centers[self.leaves], cosine).of(features, leaf)
        return {"predictionCol": leaf, "distanceCol": distance}


@dataclass(frozen=True, eq=False)
class NearerChild(Operation[Vectors]):
    """Walks from node 0 to the nearer of the `children`, or the first, and gives a leaf's label."""

    centers: HostMatrix
    children: np.ndarray
    labels: np.ndarray
    cosine: bool
    kind = "integer"

    def apply(self, *columns: Vectors) -> Numbers:
        rows = measurable(columns[0].matrix, self.cosine)
        found = list(map(self._walk, pieces_of(rows, len(self.children))))
        return numbers(self.labels[np.concatenate(found)])

    def java(self, code: Code, *inputs: str) -> str:
        centers = as_dense(self.centers).astype(float, copy=False)
        nodes = self.children.astype(np.int32), self.labels.astype(np.int32)
        kernel = code.kernel("ClusterTree", centers, *nodes, self.cosine)
        return f"{kernel}.leaf({inputs[0]}, {code.buffer()})"

    def _walk(self, rows: HostMatrix) -> np.ndarray:
        normals, offsets, plane_of = self._planes
        goes_right, each = (rows @ normals > offsets).astype(int), np.arange(rows.shape[0])
        nodes, earlier = np.zeros_like(each), each - 1
        while (nodes != earlier).any():
            earlier, nodes = nodes, self.children[nodes, goes_right[each, plane_of[nodes]]]
        return nodes

    @functools.cached_property
    def _planes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each distinct hyperplane's normal and offset, and each node's plane. Any suits a leaf."""
        has_plane = self.children[:, 0] != self.children[:, 1]
        has_plane[0] = True
        centers = normalized(as_dense(self.centers)) if self.cosine else as_dense(self.centers)
        left, right = centers[self.children[has_plane].T]
        offsets = np.einsum("ij,ij->i", right - left, (right + left) / 2) * (not self.cosine)
        return np.ascontiguousarray((right - left).T), offsets, has_plane.cumsum() - 1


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
    members = _Members(placed(rows, origin, cosine), group, store, cosine)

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


class _Members:
    """Each row's cell, which is a side of one of the level's splits, and the cells' sums.

    Rows in no split are in a further cell. A row keeps its side until its split's hyperplane has
    travelled to the row's limit. A turn moves it at the row by the angle times the row's radius.
    """

    def __init__(self, rows: Rows, group: Group, store: StateStore, cosine: bool) -> None:
        self._rows, self._group, self._engine, self._cosine = rows, group, rows.engine, cosine
        self._cells = store.of_blocks(rows, lambda b: rows.engine.zeros(b.features.height, "int64"))
        self._radii: RowState[Array] = store.of([])
        self._limits: RowState[Array] = store.of([])

    def centers_of(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return normalized(sums) if self._cosine else sums / weights.clip(min=_TINY)[:, None]

    def find_in(self, tree: BisectingKMeansModel) -> np.ndarray:
        """Makes each row's leaf its cell, without a collective. Returns the cells' nodes."""
        nodes = np.arange(len(tree.children))
        walk = NearerChild(tree.stored_centers, tree.children, nodes, False)
        for block in self._rows.blocks:
            leaves = walk.apply(Vectors.of(block.features.on_host())).values
            self._cells[block.index] = self._engine.array(leaves.astype(np.int64))
        self.measure(tree.stored_centers, None)
        return nodes

    def measure(self, centers: np.ndarray, group: Group | None) -> np.ndarray:
        """Notes each row's radius, its distance to its cell's center. Returns the cells' costs."""
        engine, count, points = self._engine, len(centers), self._engine.array(centers)

        def add(block: Block, costs: Array) -> None:
            cells = self._cells[block.index]
            squares = block.features.squared_distances(points, cells.clip(max=count - 1))
            self._radii[block.index] = engine.xp.sqrt(squares)
            engine.add_at(costs, cells, block.weight * squares)

        return sum_over_rows(self._rows, group, [(count + 1,)], add)[0][:count] / (1 + self._cosine)

    def begin(self, tree: BisectingKMeansModel, earlier: np.ndarray, nodes: np.ndarray) -> None:
        """Starts the level that splits `nodes`. The cells so far are the nodes `earlier`."""
        engine, firsts = self._engine, {node: 2 * at for at, node in enumerate(nodes)}
        renumbered = engine.array(np.array([firsts.get(n, 2 * len(nodes)) for n in [*earlier, -1]]))
        # A shift counts as the turn that moves the hyperplane as far at this radius.
        self._least_radii = np.sqrt(tree.node_costs[nodes] / tree.node_sizes[nodes])
        least = engine.array(np.append(self._least_radii.repeat(2), 1.0))
        for at in range(len(self._cells)):
            self._cells[at] = cells = renumbered[self._cells[at]]
            self._radii[at] = engine.xp.maximum(self._radii[at], least[cells])
        self._centers, self._travelled = tree.stored_centers[nodes], np.zeros(len(nodes))
        self._planes: tuple[np.ndarray, np.ndarray] | None = None

    def recount(self, count: int) -> list[np.ndarray]:
        """The sums, weights and sizes of so many cells, from all their rows."""
        engine, shapes = self._engine, [(count, self._rows.width), (count,), (count,)]

        def add(block: Block, *totals: Array) -> None:
            counted = engine.cast((cells := self._cells[block.index]) < count, "float64")
            enter(engine, totals, block.features, cells.clip(max=count - 1), block.weight, counted)

        self._own = own_sums(self._rows, shapes, add)
        return sum_over_ranks(self._rows, self._group, shapes, self._own)

    def assign(self, halves: np.ndarray) -> list[np.ndarray]:
        """Gives each row its nearer half. Returns what `recount` would."""
        engine, count, afresh = self._engine, len(halves), self._planes is None
        margins_of = self._turn_to(halves)
        travelled = engine.array(np.append(self._travelled.repeat(2), -1.0))

        def add(block: Block, *totals: Array) -> None:
            cells = self._cells[at := block.index]
            limits = engine.zeros(len(cells)) if afresh else self._limits[at]
            if len(some := engine.positions(limits <= travelled[cells])):
                features = block.features if len(some) == len(cells) else block.features.take(some)
                margins = margins_of(features, (old := cells[some]) >> 1)
                limits[some] = travelled[old] + abs(margins) / self._radii[at][some]
                cells[some] = new = (old & -2) + (margins > 0)
                if not afresh:
                    move(engine, totals, block, some[moved := new != old], old[moved], new[moved])
            self._cells[at], self._limits[at] = cells, limits

        changes = own_sums(self._rows, shapes := [halves.shape, (count,), (count,)], add)
        if afresh:
            return self.recount(count)
        self._own = changes + self._own
        found = sum_over_ranks(self._rows, self._group, shapes, self._own)
        # Adding and then removing a far heavier row leaves a side's sums mostly rounding error.
        sides = found[1].reshape(-1, 2)
        return self.recount(count) if (sides.min(1) < 1e-6 * sides.max(1)).any() else found

    def _turn_to(self, halves: np.ndarray) -> Callable[[Matrix, Array], Array]:
        """Moves the hyperplanes. Returns rows' signed distances from those of their splits."""
        engine, gaps = self._engine, halves[1::2] - halves[::2]
        normals, lengths = normalized(gaps), np.linalg.norm(gaps, axis=1).clip(min=_TINY)
        offsets = np.einsum("ij,ij->i", normals, (halves[::2] + halves[1::2]) / 2)
        shifts = (offsets - np.einsum("ij,ij->i", normals, self._centers)) / self._least_radii
        if self._planes:
            turns = np.linalg.norm(normals - self._planes[0], axis=1)
            self._travelled += turns + abs(shifts - self._planes[1])
        self._planes = normals, shifts
        points, across, offsets, lengths = map(engine.array, (halves, normals.T, offsets, lengths))

        def margins_of(features: Matrix, splits: Array) -> Array:
            if features.has_gaps and len(gaps) <= _FEW_PLANES:
                return features.dot(across)[engine.arange(len(splits)), splits] - offsets[splits]
            left, right = (features.squared_distances(points, 2 * splits + one) for one in (0, 1))
            return (left - right) / (2 * lengths[splits])

        return margins_of
