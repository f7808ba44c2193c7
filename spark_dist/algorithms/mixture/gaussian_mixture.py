"""A Gaussian mixture with full covariances, fitted by expectation-maximization.

Densities are MLlib's, with a pseudo-inverse where a covariance is singular. They are compared as
logarithms, so components stay distinct where MLlib's densities would all underflow.

The means are initialized by k-means. On large data, k-means and the first EM steps run on a sample,
and well-conditioned steps that are far from convergence run in float32.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms import kmeans
from spark_dist.algorithms.distributed import Progress, check_model_size, silent
from spark_dist.algorithms.mixture.compiled_step import has_kernels
from spark_dist.algorithms.mixture.em_step import cluster_sizes, em_step
from spark_dist.algorithms.mixture.model import GaussianMixtureModel
from spark_dist.algorithms.moments import shared_moments
from spark_dist.algorithms.sampling.distinct import sample_of
from spark_dist.collective import Group
from spark_dist.engines import Rows, require_memory
from spark_dist.errors import DataError, SettingError
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

_KMEANS_STEPS = 5
_SAMPLE_PER_VARIABLE, _LEAST_SAMPLE, _SAMPLE_STEPS = 32, 10_000, 15
_FP32_FROM_WORK = 1e9
# A step that gains less for each unit of weight may be seeing only float32's rounding.
_MIN_FP32_GAIN = 1e-4
# The first, last and current covariances, their roots and sums, and the temporaries of the M step.
_COVARIANCE_COPIES = 8


@dataclass(frozen=True)
class Options:
    """The hyperparameters of a Gaussian mixture. `start` is an initial model."""

    k: int = 2
    max_iter: int = 100
    tol: float = 0.01
    seed: int = 0
    start: GaussianMixtureModel | None = None


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> GaussianMixtureModel:
    check_model_size(options.k * rows.width, "rows of covariances", rows.width)
    matrices = options.k * (_COVARIANCE_COPIES + snapshots.is_recording + (group.size > 1)) + 2
    what = f"a mixture of {options.k:,} Gaussians of {rows.width:,} features"
    require_memory(rows.engine.budget, 8 * matrices * rows.width**2, what)
    snapshots = snapshots.keeping()
    moments = shared_moments(rows, group, snapshots, full=False)
    variances = moments.deviations(sample=False)[:-1] ** 2
    if not variances.any():
        raise DataError("all rows are the same, so no Gaussian can be fitted to them")

    def start() -> GaussianMixtureModel:
        if options.start:
            return _checked(options.start, options.k, rows.width)
        wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_VARIABLE * options.k * rows.width)
        sampled, kept = moments.count > 4 * wanted, snapshots.part("start")
        share = wanted / moments.count
        some = sample_of(rows, group, share, options.seed, kept) if sampled else rows
        mixture = kept.once("centers", lambda: _from_kmeans(some, group, options, variances, kept))
        settings = replace(options, max_iter=_SAMPLE_STEPS * sampled)
        found = _iterate(some, group, mixture, settings, large, silent, kept)
        return GaussianMixtureModel(found.weights, found.means, found.covariances)

    large = moments.count * options.k * rows.width**2 >= _FP32_FROM_WORK
    with rows.engine.iterating() if has_kernels(rows.engine, rows.width) else nullcontext():
        first = snapshots.get("known")[0] if snapshots.get("known") else start()
        result = _iterate(rows, group, first, options, large, progress, snapshots)
        return replace(result, sizes=cluster_sizes(rows, group, result))


def _from_kmeans(
    rows: Rows, group: Group, options: Options, variances: np.ndarray, snapshots: Snapshots
) -> GaussianMixtureModel:
    part = snapshots.part("k-means")
    weight = shared_moments(rows, group, part, full=False).weight
    found = kmeans.fit(
        rows, group, kmeans.Options(options.k, _KMEANS_STEPS, 0.0, options.seed), silent, part
    )
    within = max(found.cost / weight / variances.sum(), 1e-6)
    return GaussianMixtureModel(
        np.full(options.k, 1 / options.k),
        np.resize(found.centers, (options.k, rows.width)),
        np.tile(np.diag(within * variances), (options.k, 1, 1)),
    )


def _iterate(
    rows: Rows,
    group: Group,
    first: GaussianMixtureModel,
    options: Options,
    use_fp32: bool,
    progress: Progress,
    snapshots: Snapshots,
) -> GaussianMixtureModel:
    result, gain, use_fp32 = snapshots.get("known") or (first, np.inf, use_fp32)
    while result.iterations < options.max_iter and (abs(gain) > options.tol or result.use_fp32):
        snapshots.conclude((result, gain, use_fp32), None, same_rows_next=False)
        earlier, last = result, result.iterations + 1 == options.max_iter
        result, weight = em_step(rows, group, result, use_fp32 and not last)
        comparable = earlier.iterations and earlier.use_fp32 == result.use_fp32
        gain = result.log_likelihood - earlier.log_likelihood if comparable else np.inf
        use_fp32 &= bool(gain > max(_MIN_FP32_GAIN * weight, options.tol))
        progress("iterate", result.iterations, -result.log_likelihood / weight)
    return result


def _checked(mixture: GaussianMixtureModel, k: int, width: int) -> GaussianMixtureModel:
    if mixture.means.shape != (k, width):
        raise SettingError(
            f"initialModel has {len(mixture.means)} Gaussians of {mixture.means.shape[1]} "
            f"features, but k is {k} and the data has {width}"
        )
    return GaussianMixtureModel(mixture.weights, mixture.means, mixture.covariances)
