"""A mixture of Gaussians with full covariances, by expectation-maximisation from k-means centres.

Densities are MLlib's, with a pseudo-inverse where a covariance is singular. They are compared as
logarithms, so components stay apart where MLlib's densities would all vanish.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms import kmeans
from spark_dist.algorithms.moments import shared_moments
from spark_dist.algorithms.teamwork import (
    Progress,
    check_model_size,
    from_rank_zero,
    silent,
    sum_over_rows,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Rows
from spark_dist.errors import DataError, SettingError
from spark_dist.snapshots import NO_SNAPSHOTS, Snapshots

_EPSILON = float(np.finfo(float).eps)
_KMEANS_STEPS = 5
# A row's share in a component below this changes nothing, and skipping it saves most of a pass.
_LEAST_SHARE = 1e-15


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


@dataclass(frozen=True)
class Options:
    k: int = 2
    max_iter: int = 100
    tol: float = 0.01
    seed: int = 0
    start: Mixture | None = None


@dataclass(frozen=True)
class Result:
    """`log_likelihood` is the weighted sum before the last update, as in MLlib. `vanishing` is the
    share of the weight on which every component's density is lost in MLlib's `transform`.
    """

    mixture: Mixture
    log_likelihood: float = -np.finfo(float).max
    iterations: int = 0
    vanishing: float = 0.0


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Result:
    check_model_size(options.k * rows.width, "rows of covariances", rows.width)
    moments = shared_moments(rows, group, snapshots, full=False)
    variances = moments.deviations(sample=False)[:-1] ** 2
    if not variances.any():
        raise DataError("all rows are the same, so no Gaussian can be fitted to them")

    def start() -> Mixture:
        if options.start:
            return _checked(options.start, options.k, rows.width)
        clustering = kmeans.Options(options.k, _KMEANS_STEPS, 0.0, options.seed)
        found = kmeans.fit(rows, group, clustering, progress, snapshots.part("k-means"))
        within = max(found.cost / moments.weight / variances.sum(), 1e-6)
        return Mixture(
            np.full(options.k, 1 / options.k),
            np.resize(found.centres, (options.k, rows.width)),
            np.tile(np.diag(within * variances), (options.k, 1, 1)),
        )

    result, gain = snapshots.get("known") or (Result(start()), np.inf)
    while result.iterations < options.max_iter and abs(gain) > options.tol:
        snapshots.conclude((result, gain), None, same_rows_next=False)
        earlier, result = result, _step(rows, group, result)
        gain = result.log_likelihood - earlier.log_likelihood if earlier.iterations else np.inf
        progress("iterate", result.iterations, -result.log_likelihood / moments.weight)
    return result


def _checked(mixture: Mixture, k: int, width: int) -> Mixture:
    if mixture.means.shape != (k, width):
        raise SettingError(
            f"initialModel has {len(mixture.means)} Gaussians of {mixture.means.shape[1]} "
            f"features, but k is {k} and the data has {width}"
        )
    return mixture


def _whitening(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """With these, log(weight x density) = constant − ½ |(x − mean) root|²."""
    values, vectors = np.linalg.eigh(mixture.covariances)
    width = values.shape[1]
    kept = values > _EPSILON * width * values.max(axis=1, keepdims=True)
    values = np.where(kept, values, 1.0)
    constants = -0.5 * (width * math.log(2 * math.pi) + np.log(values).sum(axis=1))
    return vectors * (kept / np.sqrt(values))[:, None, :], constants + np.log(mixture.weights)


def _step(rows: Rows, group: Group, result: Result) -> Result:
    engine, xp, mixture = rows.engine, rows.engine.xp, result.mixture
    k, width = mixture.means.shape
    # Whether a variance counts as zero may turn on rounding, so one rank decides.
    roots, constants = from_rank_zero(group, _whitening(mixture) if group.rank == 0 else None)
    means, roots, constants = map(engine.array, (mixture.means, roots, constants))
    step = max(256, engine.scratch_values // (4 * width))

    def add(block: Block, totals: Array, masses: Array, firsts: Array, seconds: Array) -> None:
        positions, features = engine.arange(block.features.height), block.features.ready()
        for start in range(0, features.height, step):
            x = features.take(positions[start : start + step]).filled()
            weight = block.weight[start : start + step]
            logs = engine.zeros(k * len(x)).reshape(k, len(x))
            for j in range(k):
                white = (x - means[j]) @ roots[j]
                logs[j] = constants[j] - 0.5 * xp.einsum("ij,ij->i", white, white)
            top = xp.amax(logs, axis=0)
            shares = xp.exp((logs - top).clip(min=-700))
            sums = shares.sum(axis=0)
            totals[0] += weight @ (top + xp.log(sums))
            totals[1] += weight[top < math.log(_EPSILON)].sum()
            for j in range(k):
                some = engine.positions(shares[j] > _LEAST_SHARE)
                roots_of_shares = xp.sqrt((shares[j] * weight / sums)[some])
                gaps = x[some]
                gaps -= means[j]
                gaps *= roots_of_shares[:, None]
                masses[j] += roots_of_shares @ roots_of_shares
                firsts[j] += roots_of_shares @ gaps
                seconds[j] += gaps.T @ gaps

    shapes = [(2,), (k,), (k, width), (k, width, width)]
    totals, masses, firsts, seconds = sum_over_rows(rows, group, shapes, add)
    if not np.isfinite(totals).all():
        raise DataError("the features are so far apart that their densities overflow")
    updated = _maximised(mixture, masses, firsts, seconds)
    vanishing = float(totals[1] / masses.sum())
    return replace(Result(updated, float(totals[0]), result.iterations + 1), vanishing=vanishing)


def _maximised(
    old: Mixture, masses: np.ndarray, firsts: np.ndarray, seconds: np.ndarray
) -> Mixture:
    """A component that has lost its rows, or shrunk to one point, keeps its covariance."""
    masses = masses.clip(min=_EPSILON * masses.sum())
    moves = firsts / masses[:, None]
    covariances = seconds / masses[:, None, None] - moves[:, :, None] * moves[:, None, :]
    spreads, before = (np.trace(c, axis1=1, axis2=2) for c in (covariances, old.covariances))
    collapsed = spreads <= 1e-10 * (before + (moves**2).sum(axis=1))
    covariances[collapsed] = old.covariances[collapsed]
    return Mixture(masses / masses.sum(), old.means + moves, covariances)
