"""The rows' sides in one level of bisecting k-means.

Two centers divide a cluster by a hyperplane. A row is measured again only once its hyperplane has
moved far enough to have reached it, and only the rows that change sides update the sums.
"""

from collections.abc import Callable

import numpy as np

from spark_dist.algorithms.distributed import (
    own_sums,
    sum_over_ranks,
    sum_over_rows,
)
from spark_dist.algorithms.kmeans.cluster_tree import BisectingKMeansModel, NearerChild
from spark_dist.algorithms.kmeans.geometry import enter, move, normalized
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Matrix, Rows, RowState, StateStore
from spark_dist.engines.tables import Vectors

_TINY = np.finfo(float).tiny
_FEW_PLANES = 32  # up to here, multiplying sparse rows by every normal beats measuring distances


class Members:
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
