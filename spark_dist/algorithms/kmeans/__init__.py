"""k-means: minimize Σ w · distance(x, nearest center), by Lloyd's iteration.

The distance is the squared Euclidean one, or 1 − cosine, which on rows of length 1 is half of it.
As in MLlib, an empty cluster keeps its center, and the cost is that before the last update.

Updates are over-relaxed: a center that keeps moving the same way steps past its cluster's mean,
which reaches a lower cost in the same iterations. The centers returned are plain means.

A center is 0 in every column that no row uses, so wide sparse rows are clustered without those.
"""

from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.distributed import (
    Progress,
    check_model_size,
    own_sums,
    silent,
    sum_over_ranks,
)
from spark_dist.algorithms.kmeans import kernels
from spark_dist.algorithms.kmeans.bounds import NoBounds, Step, bounds_for
from spark_dist.algorithms.kmeans.geometry import enter, move, normalized, origin_for, placed
from spark_dist.algorithms.kmeans.initialization import (
    WeightedSampler,
    parallel_start,
    random_start,
)
from spark_dist.algorithms.kmeans.memory import model_bytes, state_store
from spark_dist.algorithms.kmeans.model import KMeansModel
from spark_dist.algorithms.kmeans.nearest_center import CenterSearch
from spark_dist.algorithms.used_columns import used_columns
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Rows, RowState
from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.errors import SettingError
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

# Below 1, the new center is still nearer the mean than the old one, so the cost never rises.
_OVER_RELAXATION = 0.8


@dataclass(frozen=True)
class Options:
    """The hyperparameters of k-means. `start` holds initial centers."""

    k: int = 2
    max_iter: int = 20
    tol: float = 1e-4
    seed: int = 0
    init_mode: str = "k-means||"
    init_steps: int = 2
    distance: str = "euclidean"
    start: HostMatrix | None = None


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> KMeansModel:
    check_model_size(options.k, "centers", rows.width)
    start, also = options.start, np.zeros(1, int)  # a cosine center of length 0 becomes column 0
    if start is not None:
        _check_start(start, options.k, rows.width)
        also = np.append(also, np.flatnonzero((start != 0).sum(axis=0)))
    used = used_columns(rows, group, 4 * options.k, snapshots, also)
    if used is None:
        return _fit(rows, rows, group, options, progress, snapshots)
    if start is not None:
        options = replace(options, start=start[:, used.indices])
    found = _fit(used.narrowed(rows), rows, group, options, progress, snapshots)
    return replace(found, stored_centers=used.widened(found.centers))


def _fit(
    rows: Rows,
    all_columns: Rows,
    group: Group,
    options: Options,
    progress: Progress,
    snapshots: Snapshots,
) -> KMeansModel:
    """Rows are drawn by a hash of `all_columns`, so leaving columns out changes no draw."""
    cosine = options.distance == "cosine"
    is_parallel = options.start is None and options.init_mode != "random"
    needed = 16 * all_columns.width + model_bytes(
        rows,
        options.k,
        candidates=(1 + 2 * options.k * options.init_steps) * is_parallel,
        cosine=cosine,
        copies_in_transit=2 * snapshots.is_recording + (group.size > 1),
    )
    what = f"k-means with {options.k:,} centers of {rows.width:,} features"
    store = state_store(rows, options.k, needed, what)
    origin = origin_for(rows, group, snapshots, cosine=cosine, is_narrowed=rows is not all_columns)
    as_given, rows = rows, placed(rows, origin, cosine)
    row_squares = store.of_blocks(rows, lambda block: block.features.row_squares())

    def start() -> np.ndarray:
        if options.start is not None:
            given = as_dense(options.start)
            return normalized(given) if cosine else given - origin
        sampler = WeightedSampler(all_columns, group, options.seed)
        k, steps = options.k, options.init_steps
        if options.init_mode == "random":
            centers = random_start(rows, sampler, k)
        else:
            centers = parallel_start(rows, row_squares, group, sampler, k, steps, progress)
        return normalized(centers) if cosine else centers

    centers, earlier_moves, iterations = snapshots.get("centers") or (start(), None, 0)
    clusters = _Clusters(rows, row_squares, group, centers)
    cost_unit = 0.5 if cosine else 1.0
    largest_squared_move = 2 * options.tol if cosine else options.tol**2
    while iterations < options.max_iter:
        snapshots.save("centers", (centers, earlier_moves, iterations))
        iterations += 1
        clusters.assign(centers)
        progress("iterate", iterations, cost_unit * clusters.approximate_cost())
        means = clusters.means(cosine)
        moves = means - centers
        if np.einsum("ij,ij->i", moves, moves).max() <= largest_squared_move:
            break
        centers = means
        if earlier_moves is not None and iterations < options.max_iter - 1:
            for at in np.flatnonzero(np.einsum("ij,ij->i", moves, earlier_moves) > 0):
                beyond = means[at : at + 1] + _OVER_RELAXATION * moves[at]
                centers[at] = normalized(beyond, means[at]) if cosine else beyond
        earlier_moves = moves
    if not iterations:
        clusters.assign(centers)
    cost = cost_unit * clusters.recount()
    if iterations:
        centers = clusters.means(cosine)
        clusters.assign(centers)
    sizes = clusters.counts + _weightless_counts(as_given, group, centers, origin)
    return KMeansModel(centers + origin, cost, iterations, sizes)


def _weightless_counts(
    rows: Rows, group: Group, centers: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """The number of rows of weight 0 that are nearest to each center, given relative to `origin`.

    Under the cosine distance the centers have length 1, so a row's own length changes nothing.
    """
    engine, counts = rows.engine, rows.engine.zeros(len(centers))
    for block in rows.weightless:
        features = block.features.shifted(engine.array(origin)) if origin.any() else block.features
        found = CenterSearch(engine, centers).find(features, features.row_squares())
        engine.add_at(counts, found.center, engine.xp.ones_like(block.weight))
    return sum_over_ranks(rows, group, [(len(centers),)], counts)[0]


class _Clusters:
    """The cluster assignment of each row, and each cluster's sums over all ranks.

    Only rows that change cluster update the sums, except on a GPU, which reads all rows sooner than
    it lists those. Each rank keeps its own partial sums, so that it can restart at any iteration.
    """

    def __init__(
        self, rows: Rows, row_squares: RowState[Array], group: Group, centers: np.ndarray
    ) -> None:
        self._rows, self._row_squares, self._group = rows, row_squares, group
        self.centers = centers
        self._nearest = row_squares.store.of(
            bounds_for(rows.engine, block.features, squares, len(centers))
            for block, squares in zip(rows.blocks, row_squares, strict=True)
        )
        self._searches_all = rows.engine.has_cuda_kernels and any(
            isinstance(one, NoBounds) for one in self._nearest
        )
        self._step: Step | None = None
        self._shapes = [centers.shape, (len(centers),), (len(centers),), (1,)]
        self._sums, self._weights, self.counts, _ = map(np.zeros, self._shapes)
        self._own: Array = None
        self._total_squares = 0.0

    def assign(self, centers: np.ndarray) -> None:
        engine = self._rows.engine
        afresh = self._own is None or self._searches_all
        self._step = step = Step.of(engine, centers, self._step)
        self.centers = centers

        def add(block: Block, *totals: Array) -> None:
            known, row_squares = self._nearest[block.index], self._row_squares[block.index]
            before, weight = known.center + 0, block.weight
            values = block.features.as_numpy() if block.features.numpy_row_bytes else None
            features = block.features if values is None else engine.matrix(values)  # shifted once
            known.reassign(features, row_squares, step)
            self._nearest[block.index] = known
            if afresh:
                ones = engine.xp.ones_like(weight)
                enter(engine, totals, features, known.center, weight, ones)
                totals[3][0] += weight @ row_squares
            elif values is not None:
                kernels.move_rows(values, weight, before, known.center, *totals[:3])
            else:
                moved = engine.positions(known.center != before)
                move(engine, totals, block, moved, before[moved], known.center[moved])

        totals = own_sums(self._rows, self._shapes, add)
        if not afresh:
            totals += self._own
        self._own = totals
        self._total_squares = self._add_up()
        # Adding and then removing a far heavier row leaves a cluster's sums mostly rounding error.
        if (self._weights[self.counts > 0] < 1e-9 * self._weights.sum()).any():
            self.recount()

    def recount(self) -> float:
        """Rebuild the sums from the rows, free of accumulated rounding, and return the cost."""
        engine = self._rows.engine
        centers = engine.array(self.centers)

        def add(block: Block, *totals: Array) -> None:
            features, cluster = block.features.ready(), self._nearest[block.index].center
            enter(
                engine, totals, features, cluster, block.weight, engine.xp.ones_like(block.weight)
            )
            totals[3][0] += block.weight @ features.squared_distances(centers, cluster)

        own_squares, self._own = self._own[-1], own_sums(self._rows, self._shapes, add)
        cost = self._add_up()
        self._own[-1] = own_squares
        return cost

    def _add_up(self) -> float:
        self._sums, self._weights, self.counts, last = sum_over_ranks(
            self._rows, self._group, self._shapes, self._own
        )
        return float(last[0])

    def approximate_cost(self) -> float:
        squares = self._weights @ np.einsum("ij,ij->i", self.centers, self.centers)
        products = np.einsum("ij,ij->", self.centers, self._sums)
        return max(0.0, float(self._total_squares + squares - 2 * products))

    def means(self, cosine: bool) -> np.ndarray:
        empty = self.counts <= 0
        means = self._sums / np.where(empty, 1, self._weights)[:, None]
        means[empty] = self.centers[empty]
        return normalized(means, self.centers) if cosine else means


def _check_start(centers: HostMatrix, k: int, width: int) -> None:
    if centers.shape != (k, width):
        raise SettingError(
            f"initialModel has {centers.shape[0]} centers of {centers.shape[1]} features, "
            f"but k is {k} and the data has {width}"
        )
