"""Half an iteration of ALS by conjugate gradients, on the host.

It works in the eigenbasis of the fixed factors' Gram matrix, where that matrix is diagonal and so
makes a cheap preconditioner.
"""

from functools import partial

import numpy as np

from spark_dist.algorithms.als.conjugate_gradient import SPARE, improve
from spark_dist.algorithms.als.objective import Objective
from spark_dist.algorithms.als.ratings import Ratings
from spark_dist.algorithms.als.side import Side
from spark_dist.collective import Group
from spark_dist.engines import Engine
from spark_dist.engines.cpu.jit.simd import WIDE_LANES
from spark_dist.engines.cpu.vectors import aligned_zeros, padded_rows

_LEAST_STEPS = 3
_STEPS_PER_ROOT = 0.6


def improved_factors(
    side: Side,
    others: np.ndarray,
    fixed: np.ndarray,
    earlier: np.ndarray,
    objective: Objective,
    engine: Engine,
    group: Group,
) -> np.ndarray | None:
    """The side's factors after a few steps from the `earlier` ones.

    `others` are this rank's own factors of the other side, and `fixed` those that it has fetched.
    Returns None, on every rank alike, if the problems are too ill-conditioned for a few steps.
    """
    rank = others.shape[1]
    own = np.r_[len(others), side.count, side.magnitude, (others.T @ others).flat]
    total = group.all_reduce(own)
    gram, rotation = np.linalg.eigh(total[3:].reshape(rank, rank))
    spectrum = gram.clip(min=0) / total[0]
    steps = _steps(spectrum, total[2] / total[1], objective)
    if not (steps <= rank / 4 and 1e-10 < spectrum.sum() < 1e10):
        return None

    rotation = padded_rows(rotation, WIDE_LANES, np.float32)
    factors = earlier.astype(np.float32) @ rotation
    rotated = aligned_zeros((len(fixed), rotation.shape[1]), np.float32)
    np.matmul(fixed.astype(np.float32), rotation, out=rotated)
    diagonals = np.array([spectrum * total[0] * objective.implicit, spectrum])
    system = rotated, *padded_rows(diagonals, WIDE_LANES, np.float32)

    def improve_rows(chunk: Ratings, first: int, end: int) -> None:
        owners, starts = chunk.owners[first:end], chunk.starts[first : end + 1]
        some, room = factors[owners], np.diff(starts).max(initial=0) + SPARE
        improve(
            *(some, starts, chunk.others, chunk.values, *system),
            *(objective.implicit, objective.alpha, objective.reg_param, int(steps)),
            aligned_zeros((5, rotation.shape[1]), np.float32),
            *(*np.empty((2, room), np.float32), np.empty(room, np.int64)),
        )
        factors[owners] = some

    for chunk in side.chunks():
        chunk.in_parallel(engine, partial(improve_rows, chunk))
    return (factors @ rotation.T).astype(np.float64)


def _steps(spectrum: np.ndarray, mean_rating: float, objective: Objective) -> float:
    """The steps that do as well as solving. They grow with the root of the condition number."""
    if not objective.reg_param:
        return np.inf
    if objective.implicit:
        condition = objective.alpha * mean_rating
    else:  # the largest eigenvalue is the ratings' mean, which the preconditioner captures
        condition = spectrum[:-1].sum() / objective.reg_param
    return max(_LEAST_STEPS, np.round(_STEPS_PER_ROOT * np.sqrt(condition)))
