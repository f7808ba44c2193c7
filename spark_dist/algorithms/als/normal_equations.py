"""Exact solutions of ALS's normal equations on the host, one user or item at a time."""

import numpy as np

from spark_dist.algorithms.als.conjugate_gradient import weighed
from spark_dist.algorithms.als.objective import MIN_RIDGE, Objective
from spark_dist.algorithms.als.ratings import Ratings
from spark_dist.engines.cpu.cholesky import solve_in_place
from spark_dist.engines.cpu.jit.intrinsics import prefetch
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.simd import LANES, load, padded, store
from spark_dist.engines.cpu.jit.types import F32, F64, F64_2D, I32, I64
from spark_dist.engines.cpu.vectors import TILE, aligned_zeros, tile_product

_RATINGS_PER_PRODUCT, _AHEAD = 32, 8


def solve_rows(
    chunk: Ratings,
    fixed: np.ndarray,
    gram: np.ndarray,
    objective: Objective,
    solved: np.ndarray,
    first: int,
    end: int,
) -> None:
    """Sets these owners' rows of `solved`. `fixed` is padded with zeros to whole vectors."""
    size = padded(padded(len(gram) + 1, TILE))
    _solve(
        *(chunk.owners[first:end], chunk.starts[first : end + 1], chunk.others, chunk.values),
        *(fixed, gram, objective.implicit, objective.alpha, objective.reg_param, solved),
        *aligned_zeros((2, _RATINGS_PER_PRODUCT, size)),
        *(aligned_zeros((size, size)), np.empty(size)),
    )


@compiled(reorders=True)
def _solve(
    owners: I64,
    starts: I64,
    others: I32,
    ratings: F32,
    fixed: F64_2D,
    gram: F64,
    implicit: bool,
    alpha: float,
    reg_param: float,
    solved: F64_2D,
    plain: F64_2D,
    weighted: F64_2D,
    matrix: F64_2D,
    inverses: F64,
) -> None:
    """Solves (gram + ridge + Σ c y yᵀ) x = Σ t y. The last four arrays are scratch space.

    `plain` has some ratings' y, and `weighted` their (c y, t). So the row of `matrix` after its
    lower triangle is the right-hand side.
    """
    rank, stride, size = len(gram), fixed.shape[1], len(matrix)
    for row in range(len(owners)):
        counted = 0
        for first in range(starts[row], starts[row + 1], len(plain)):
            height = min(len(plain), starts[row + 1] - first)
            for at in range(height):
                rating = np.uintp(first + at)
                confidence, target, counts = weighed(np.float64(ratings[rating]), implicit, alpha)
                own, coming = others[rating], others[min(first + at + _AHEAD, len(others) - 1)]
                for lane in range(0, stride, LANES):
                    prefetch(fixed, coming * stride + lane)
                    y = load(fixed, own * stride + lane)
                    store(plain, at * size + lane, y)
                    store(weighted, at * size + lane, confidence * y)
                weighted[at, rank], counted = target, counted + counts
            for at in range(0, rank + 1, TILE):
                for lane in range(0, min(at + TILE, rank), LANES):
                    found = tile_product(weighted, at, plain, lane, 0, height)
                    for one in range(TILE):
                        place, is_first = (at + one) * size + lane, first == starts[row]
                        store(
                            matrix,
                            place,
                            found[one] if is_first else load(matrix, place) + found[one],
                        )
        trace = 0.0
        for k in range(rank):
            trace += matrix[k, k]
        for k in range(rank):
            matrix[k, k] += max(reg_param * counted + gram[k], MIN_RIDGE * trace / rank + 1e-200)
        solve_in_place(matrix, matrix[rank, :rank], inverses)
        for k in range(rank):
            solved[owners[row], k] = matrix[rank, k]
