"""One step of expectation-maximization (EM) for a Gaussian mixture."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from spark_dist.algorithms.distributed import from_rank_zero, sum_over_ranks, sum_over_rows
from spark_dist.algorithms.mixture.compiled_step import CompiledDensities, has_kernels
from spark_dist.algorithms.mixture.model import (
    EPSILON,
    GaussianMixtureModel,
    LogDensities,
    dense_chunks,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Engine, Rows
from spark_dist.errors import DataError

# A responsibility below this changes nothing, and skipping it saves most of a pass.
_MIN_RESPONSIBILITY = {"float64": 1e-15, "float32": 1e-6}


def _suits_float32(mixture: GaussianMixtureModel) -> bool:
    variances = mixture.covariances.diagonal(axis1=1, axis2=2)
    if not (variances.min() > max(1e-20, 1e-9 * variances.max()) and variances.max() < 1e20):
        return False
    sizes = np.sqrt(variances + (mixture.means - mixture.weights @ mixture.means) ** 2 / 1e3)
    return np.linalg.eigvalsh(mixture.covariances / sizes[:, None] / sizes[..., None]).min() > 1e-3


def cluster_sizes(rows: Rows, group: Group, mixture: GaussianMixtureModel) -> np.ndarray:
    """The number of rows whose likeliest component each one is, whatever their weights."""
    engine, xp = rows.engine, rows.engine.xp
    host = from_rank_zero(group, mixture.log_densities() if group.rank == 0 else None)
    assert host is not None
    k = len(host.means)
    densities: LogDensities | CompiledDensities
    if has_kernels(engine, rows.width):
        densities = CompiledDensities(host, np.zeros(rows.width), "float64")
    else:
        densities = LogDensities(*map(engine.array, (host.means, host.roots, host.constants)))

    def add(block: Block, counts: Array) -> None:
        for some, x in dense_chunks(engine, block.features, k):
            nearest = densities.by_component(engine, x).argmax(axis=0)
            engine.add_at(counts, nearest, xp.ones_like(block.weight[some]))

    counts = rows.accumulate(k, add)
    for block in rows.weightless:
        add(block, counts)
    return sum_over_ranks(rows, group, [(k,)], counts)[0]


def em_step(
    rows: Rows, group: Group, mixture: GaussianMixtureModel, use_fp32: bool
) -> tuple[GaussianMixtureModel, float]:
    """Runs one EM step. Returns the new mixture and the rows' total weight."""
    engine = rows.engine
    k, width = mixture.means.shape
    # Whether a variance counts as zero may turn on rounding, so one rank decides.
    own = None if group.rank else (mixture.log_densities(), use_fp32 and _suits_float32(mixture))
    decided = from_rank_zero(group, own)
    assert decided is not None
    host, use_fp32 = decided
    dtype = "float32" if use_fp32 else "float64"
    center = mixture.weights @ mixture.means * use_fp32
    add_some: Callable[..., None]
    if has_kernels(engine, width):
        add_some = partial(
            CompiledDensities(host, center, dtype).add_step, _MIN_RESPONSIBILITY[dtype]
        )
    else:
        add_some = _with_arrays(engine, host, engine.array(center), dtype)

    def add(block: Block, *sums: Array) -> None:
        for some, x in dense_chunks(engine, block.features, k):
            add_some(x, block.weight[some], *sums)

    shapes = [(1,), (k,), (k, width), (k, width, width)]
    totals, masses, firsts, seconds = sum_over_rows(rows, group, shapes, add)
    if not np.isfinite(totals).all():
        raise DataError("the features are so far apart that their densities overflow")
    seconds = np.tril(seconds) + np.tril(seconds, -1).transpose(0, 2, 1)
    updated, weight = _m_step(mixture, masses, firsts, seconds), float(masses.sum())
    return replace(
        updated,
        log_likelihood=float(totals[0]),
        iterations=mixture.iterations + 1,
        use_fp32=use_fp32,
    ), weight


def _with_arrays(
    engine: Engine, host: LogDensities, center: Array, dtype: str
) -> Callable[..., None]:
    """A function that adds some rows to a step's sums, on any engine."""
    xp = engine.xp
    means = engine.cast(engine.array(host.means) - center, dtype)
    roots = engine.cast(engine.array(host.roots), dtype)
    densities = LogDensities(means, roots, engine.array(host.constants))

    def add_some(
        x: Array, weight: Array, totals: Array, masses: Array, firsts: Array, seconds: Array
    ) -> None:
        x = engine.cast(x - center, dtype) if dtype == "float32" else x
        logs = densities.by_component(engine, x)
        top = xp.amax(logs, axis=0)
        shares = xp.exp((logs - top).clip(min=-700))
        sums = shares.sum(axis=0)
        totals[0] += weight @ (top + xp.log(sums))
        for j in range(len(means)):
            some = engine.positions(shares[j] > _MIN_RESPONSIBILITY[dtype])
            own = (shares[j] * weight / sums)[some]
            deviations, pulls = engine.rows_at(x, some), engine.cast(xp.sqrt(own), dtype)
            deviations -= means[j]
            deviations *= pulls[:, None]
            masses[j] += own.sum()
            firsts[j] += pulls @ deviations
            seconds[j] += engine.gram(deviations)

    return add_some


def _m_step(
    old: GaussianMixtureModel, masses: np.ndarray, firsts: np.ndarray, seconds: np.ndarray
) -> GaussianMixtureModel:
    """The M step. A component that is empty, or has collapsed to a point, keeps its covariance."""
    masses = masses.clip(min=EPSILON * masses.sum())
    moves = firsts / masses[:, None]
    covariances = seconds / masses[:, None, None] - moves[:, :, None] * moves[:, None, :]
    spreads, before = (np.trace(c, axis1=1, axis2=2) for c in (covariances, old.covariances))
    collapsed = spreads <= 1e-10 * (before + (moves**2).sum(axis=1))
    covariances[collapsed] = old.covariances[collapsed]
    return GaussianMixtureModel(masses / masses.sum(), old.means + moves, covariances)
