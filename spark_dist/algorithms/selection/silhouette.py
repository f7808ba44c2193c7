"""The mean silhouette coefficient, with squared Euclidean or cosine distance.

For both, a row's mean distance to a cluster follows from the cluster's sums, so two passes suffice.
A row's label is its cluster.
"""

import numpy as np

from spark_dist.algorithms.distributed import (
    Progress,
    all_gather_ragged,
    check_model_size,
    silent,
    sum_over_rows,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Matrix, Rows, require_memory
from spark_dist.errors import DataError
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots


def fit(
    rows: Rows,
    group: Group,
    cosine: bool,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> float:
    """Takes the NumPy engine."""
    own = np.unique(np.concatenate([np.empty(0), *(np.unique(b.label) for b in rows.blocks)]))
    clusters = np.unique(all_gather_ragged(own, group))
    k = _at_least_two(clusters)
    check_model_size(k, "clusters", rows.width)
    what = f"the means of {k:,} clusters of {rows.width:,} features"
    require_memory(rows.engine.budget, 8 * 3 * k * rows.width, what)

    def features_of(block: Block) -> Matrix:
        if not cosine:
            return block.features.ready()
        norms = np.sqrt(block.features.row_squares())
        if not norms.all():
            raise DataError("a row of zeros has no cosine distance")
        return block.features.row_scaled(1 / norms).ready()

    def add_sums(block: Block, sums: Array, squares: Array, weights: Array) -> None:
        features, members = features_of(block), clusters.searchsorted(block.label)
        features.add_by_group(sums, members, block.weight)
        squares += np.bincount(members, block.weight * features.row_squares(), k)
        weights += np.bincount(members, block.weight, k)

    sums, squares, weights = sum_over_rows(rows, group, [(k, rows.width), (k,), (k,)], add_sums)
    means = np.ascontiguousarray(sums.T / weights)
    step = max(1, rows.engine.scratch_values // k)

    def add_coefficients(block: Block, total: Array) -> None:
        whole = features_of(block)
        for start in range(0, whole.height, step):
            some = np.arange(start, min(start + step, whole.height))
            features = whole.take(some)
            products = features.dot(means)
            if cosine:
                distances = 1 - products
            else:
                distances = features.row_squares()[:, None] + squares / weights - 2 * products
            members, weight = clusters.searchsorted(block.label[some]), block.weight[some]
            total += weight @ _coefficients(distances, members, weight, weights[members])

    (total,) = sum_over_rows(rows, group, [(1,)], add_coefficients)
    return float(total[0] / weights.sum())


def cluster_means(sums: np.ndarray) -> np.ndarray:
    """Turns partial sums into a column for each cluster, in the order of their labels.

    A row of `sums` is a label, a weight and weighted sums. A column has their means instead.
    """
    labels, members = np.unique(sums[:, 0], return_inverse=True)
    table = np.zeros((_at_least_two(labels), sums.shape[1]))
    for member, some in zip(members, sums, strict=True):
        table[member] += some
    table[:, 0] = labels
    table[:, 2:] /= table[:, 1:2]
    return table.T


def _at_least_two(clusters: np.ndarray) -> int:
    if len(clusters) < 2:
        raise DataError("a silhouette needs rows of at least two clusters")
    return len(clusters)


def _coefficients(
    distances: np.ndarray, members: np.ndarray, weight: np.ndarray, cluster_weight: np.ndarray
) -> np.ndarray:
    """`distances` are each row's mean distance to each cluster, its own included."""
    own_place = np.arange(len(members)), members
    with np.errstate(divide="ignore", invalid="ignore"):
        own = distances[own_place] * cluster_weight / (cluster_weight - weight)
        distances[own_place] = np.inf
        nearest = distances.min(axis=1)
        coefficients = (nearest - own) / np.maximum(own, nearest)
    return np.where((cluster_weight == weight) | (own == nearest), 0.0, coefficients)
