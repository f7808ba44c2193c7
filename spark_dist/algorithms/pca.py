"""Principal components: the leading eigenvectors of the covariance matrix.

Up to 4,096 features that matrix is formed, in one pass. Past that, Lanczos iteration needs only
its products with vectors, a pass each.
"""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from spark_dist.algorithms.moments import MAX_GRAM_WIDTH, Moments, shared_moments
from spark_dist.algorithms.teamwork import (
    Progress,
    check_model_size,
    follow_rank_zero,
    silent,
    sum_over_rows,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Rows
from spark_dist.errors import DataError, SettingError
from spark_dist.snapshots import NO_SNAPSHOTS, Snapshots

Product = Callable[[np.ndarray], np.ndarray]

_REMEMBERED_BYTES = 128 << 20
# Features for each component, from which iterating on the matrix beats decomposing it.
_LEAST_FOR_LANCZOS = 50


@dataclass(frozen=True)
class Options:
    k: int


@dataclass(frozen=True)
class Result:
    """`components` is features x k; each column's largest entry is positive."""

    components: np.ndarray
    explained_variance: np.ndarray


def needs_only_moments(options: Options, width: int) -> bool:
    if options.k > width:
        raise SettingError(f"k is {options.k}, but the data has only {width} features")
    check_model_size(options.k, "components", width)
    # Lanczos keeps 2k vectors, which for large k is no smaller than the matrix.
    return width <= MAX_GRAM_WIDTH or 2 * options.k >= width


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Result | None:
    if needs_only_moments(options, rows.width):
        moments = shared_moments(rows, group, snapshots, full=True)
        return from_moments(moments, options) if group.rank == 0 else None
    moments = shared_moments(rows, group, snapshots, full=False)
    total = _total_scatter(moments)
    if total == 0:
        return Result(np.eye(rows.width, options.k), np.zeros(options.k))
    origin = moments.distant_origin(100)
    rows, mean = rows.shifted(origin), moments.mean[:-1] - origin
    passes = itertools.count(1)

    def product(vector: np.ndarray) -> np.ndarray:
        """By the covariance matrix scaled to a trace of 1, whose eigenvalues are shares."""
        placed, at_mean = rows.engine.array(vector), float(mean @ vector)

        def add(block: Block, by_features: Array, by_one: Array) -> None:
            features = block.features.ready()
            scores = (features.dot(placed) - at_mean) * block.weight
            by_features += features.transposed_dot(scores)
            by_one += scores.sum()

        by_features, by_one = sum_over_rows(rows, group, [(rows.width,), (1,)], add)
        progress("eigenvectors", next(passes), None)
        return (by_features - by_one * mean) / total

    def solve(shared: Product) -> Result:
        return _lanczos(_remembered(shared, snapshots), rows.width, options.k)

    return follow_rank_zero(group, rows.width, [product], solve, snapshots)


def _remembered(product: Product, snapshots: Snapshots) -> Product:
    """ARPACK's state cannot be saved. Given the same products again, it retraces its steps."""
    earlier = snapshots.get("products") or ()
    known: list[tuple[bytes, np.ndarray]] = []

    def replayed(vector: np.ndarray) -> np.ndarray:
        digest = hashlib.sha256(vector.tobytes()).digest()
        if len(known) < len(earlier) and earlier[len(known)][0] == digest:
            known.append(earlier[len(known)])
            return known[-1][1]
        result = product(vector)
        if len(known) * result.nbytes < _REMEMBERED_BYTES:
            known.append((digest, result))
            snapshots.save("products", tuple(known), private=True)
        return result

    return replayed


def from_moments(moments: Moments, options: Options) -> Result:
    total, width = _total_scatter(moments), len(moments.mean) - 1
    if total and width >= _LEAST_FOR_LANCZOS * options.k and width > 512:
        scatter = np.ascontiguousarray(moments.scatter[:-1, :-1]).T
        return _lanczos(lambda v: linalg.blas.dsymv(1 / total, scatter, v), width, options.k)
    if width > MAX_GRAM_WIDTH:  # takes minutes, and SciPy would hold Python's lock throughout
        values, vectors = np.linalg.eigh(moments.scatter[:-1, :-1])
        return _result(values[-options.k :] / (total or 1.0), vectors[:, -options.k :])
    values, vectors = linalg.eigh(
        moments.scatter[:-1, :-1],
        subset_by_index=(width - options.k, width - 1),
        check_finite=False,
    )
    return _result(values / (total or 1.0), vectors)


def _total_scatter(moments: Moments) -> float:
    if moments.count < 2:
        raise DataError("PCA needs at least 2 rows")
    return float((moments.deviations(sample=False)[:-1] ** 2).sum() * moments.weight)


def _lanczos(product: Product, width: int, k: int) -> Result:
    from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import, and rarely needed

    draws = np.random.default_rng(0)

    def leading(multiply: Product, count: int, tol: float) -> tuple[np.ndarray, np.ndarray]:
        # ARPACK's tolerance is relative, so it cannot finish on eigenvalues of 0: lift them.
        operator = LinearOperator((width, width), lambda v: multiply(v) + 1e-4 * v, dtype=float)
        values, vectors = eigsh(operator, count, which="LA", v0=draws.normal(size=width), tol=tol)
        return values - 1e-4, vectors

    def beyond_found(vector: np.ndarray) -> np.ndarray:
        return product(vector) - vectors @ (values * (vector @ vectors))

    values, vectors = leading(product, k, 1e-10)
    # Lanczos can miss copies of a repeated eigenvalue, so look for a larger one in what is left.
    while leading(beyond_found, 1, 1e-3)[0][0] > values.min() * (1 + 1e-8) + 1e-12:
        value, vector = leading(beyond_found, 1, 1e-10)
        weakest = values.argmin()
        values[weakest], vectors[:, weakest] = value[0], vector[:, 0]
    return _result(values, vectors)


def _result(shares: np.ndarray, vectors: np.ndarray) -> Result:
    order = np.argsort(-shares, kind="stable")
    vectors = vectors[:, order]
    largest = vectors[abs(vectors).argmax(axis=0), np.arange(len(order))]
    return Result(vectors * np.sign(largest), shares[order].clip(min=0))
