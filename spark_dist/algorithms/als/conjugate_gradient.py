"""Approximate solutions of ALS's normal equations, by a few steps of conjugate gradients.

Each user or item starts from its earlier factor. A step reads its ratings once and forms no matrix,
so the work grows with the rank and not with its square. Every step lowers the objective.
"""

import numpy as np

from spark_dist.engines.cpu.jit.intrinsics import prefetch
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import WIDE_LANES
from spark_dist.engines.cpu.jit.types import F32, F32_2D, I32, I64
from spark_dist.engines.cpu.vectors import add_four, four, four_dots

_AHEAD, _CACHED_RATINGS = 12, 2048
SPARE = _AHEAD + 4
_TINY = np.float32(1e-30)


@subroutine
def weighed(rating: float, implicit: bool, alpha: float) -> tuple[float, float, bool]:
    """A rating's c and t in the normal equations, and whether it counts towards the ridge."""
    if not implicit:
        return 1.0, rating, True
    return alpha * abs(rating), (1 + alpha * abs(rating)) * (rating > 0), rating > 0


@compiled(reorders=True)
def improve(
    factors: F32_2D,
    starts: I64,
    others: I32,
    ratings: F32,
    fixed: F32_2D,
    gram: F32,
    spectrum: F32,
    implicit: bool,
    alpha: float,
    reg_param: float,
    steps: int,
    work: F32_2D,
    confidences: F32,
    targets: F32,
    rows: I64,
) -> None:
    """Moves each x in `factors` towards the solution of (D + Σ c y yᵀ) x = Σ t y, in float32.

    D is the diagonal `gram` plus the row's ridge. The sums are over the row's ratings, from
    `starts[row]`. The preconditioner takes each y yᵀ as its mean, the diagonal `spectrum`. The
    tables are padded with zeros to whole vectors. `work` has five rows of scratch space, and the
    last three arrays have room for a row's ratings, and for `SPARE` more.
    """
    diagonal, residual, direction, product = work[0], work[1], work[2], work[3]
    precondition, zero, rank = work[4], np.float32(0), factors.shape[1]
    for row in range(len(factors)):
        x, previous, mass, counted = factors[row], zero, zero, 0
        first, count = starts[row], starts[row + 1] - starts[row]
        for at in range(count):
            confidence, target, counts = weighed(ratings[np.uintp(first + at)], implicit, alpha)
            confidences[at], targets[at] = confidence, target
            mass, counted = mass + np.float32(confidence), counted + counts
        for at in range(count, count + 3):  # ratings are taken in fours
            confidences[at] = targets[at] = 0
        for at in range(count + SPARE):
            rows[at] = others[np.uintp(min(first + at, len(others) - 1))] * rank
        for k in range(rank):
            diagonal[k], direction[k] = max(gram[k] + np.float32(reg_param * counted), _TINY), x[k]
            precondition[k] = np.float32(1) / (diagonal[k] + mass * spectrum[k])
        for step in range(steps + 1):
            # The first turn finds the residual, so it takes the right-hand side away as well.
            right = np.float32(step == 0)
            for k in range(rank):
                product[k] = diagonal[k] * direction[k]
            for at in range(0, count, 4):
                if step == 0 or count > _CACHED_RATINGS:
                    _prefetch_four(fixed, four(rows, at + _AHEAD))
                some, c, t = four(rows, at), four(confidences, at), four(targets, at)
                p, q, r, s = four_dots(fixed, some, direction, 0, WIDE_LANES)
                front = c[0] * p - right * t[0], c[1] * q - right * t[1]
                back = c[2] * r - right * t[2], c[3] * s - right * t[3]
                add_four(fixed, some, front + back, product, 0, WIDE_LANES)
            if step == 0:
                for k in range(rank):
                    residual[k] = -product[k]
            else:
                curvature = zero
                for k in range(rank):
                    curvature += direction[k] * product[k]
                if not curvature > _TINY:
                    break
                length = previous / curvature
                for k in range(rank):
                    x[k] += length * direction[k]
                    residual[k] -= length * product[k]
            size = zero
            for k in range(rank):
                size += residual[k] * residual[k] * precondition[k]
            if not size > _TINY:
                break
            keep, previous = size / previous if step else zero, size
            for k in range(rank):
                direction[k] = residual[k] * precondition[k] + keep * direction[k]


@subroutine
def _prefetch_four(table: np.ndarray, rows: tuple[int, ...]) -> None:
    for lane in range(0, table.shape[1], WIDE_LANES):
        for one in range(4):
            prefetch(table, rows[one] + lane)
