"""A preconditioner for L-BFGS from the Hessian's diagonal blocks, one for each output.

It suits features that are correlated in more directions than a sketch holds. It costs several
passes, so the solver asks for it only once plain steps have proved slow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from spark_dist.algorithms.distributed import sum_over_rows
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Rows, require_memory

MAX_BLOCK_VALUES = 1 << 24
# Relative to the diagonal. It covers float32's rounding, and features that are collinear.
_DAMPING = 1e-4
# Drawn rows are gathered from many blocks, since each product writes a whole Gram matrix.
_ROWS_PER_PRODUCT = 4096


def block_hessian_bytes(outputs: int, inputs: int) -> int:
    """The memory for the blocks, their sum over the ranks, and their old and new factors."""
    return 8 * (3 * outputs + 2) * inputs**2


def sampled_blocks(
    rows: Rows,
    group: Group,
    terms: Callable[[Block], tuple[Array, Array]],
    outputs: int,
    share: float,
) -> np.ndarray:
    """The lower triangle of Σ c z zᵀ for each output. `terms` gives a block's float32 z, and c.

    Each sum is over at most about this share of the rows, drawn in proportion to c. Its diagonal is
    also summed over all rows, and is put right where the sample has missed a rare feature.
    """
    engine, xp, inputs = rows.engine, rows.engine.xp, rows.width + 1
    require_memory(engine.budget, 8 * (outputs + 1) * inputs**2, "the blocks of the Hessian")
    drawn: list[list[Array]] = [[] for _ in range(outputs)]
    gathered_rows = min(_ROWS_PER_PRODUCT, 2 * inputs)

    def add(block: Block, totals: Array, diagonals: Array) -> None:
        draws, left = np.random.default_rng([group.rank, block.index]), block.features.height
        for some in engine.chunks(block, max(outputs, inputs)):
            design, curvatures = terms(some)
            left -= len(design)
            diagonals += engine.cast(curvatures.T, "float32") @ (design * design)
            uniforms = engine.array(draws.random(len(design)))
            is_last = block is rows.blocks[-1] and not left
            for output, own in enumerate(curvatures.T):
                certain = own.mean() / share  # a row of this curvature or more is always drawn
                chosen = engine.positions(uniforms * certain < own)
                roots = engine.cast(xp.sqrt(own[chosen].clip(min=certain)), "float32")
                drawn[output].append(design[chosen] * roots[:, None])
                if sum(map(len, drawn[output])) >= gathered_rows or is_last:
                    engine.add_gram_fp32(totals[output], xp.concatenate(drawn[output]))
                    drawn[output].clear()

    shapes = [(outputs, inputs, inputs), (outputs, inputs)]
    totals, diagonals = sum_over_rows(rows, group, shapes, add, parallel=False)
    for total, exact in zip(totals, diagonals, strict=True):
        missed = np.flatnonzero(total.diagonal() < exact / 2)
        total[missed, missed] = exact[missed]
    return totals


@dataclass(frozen=True)
class BlockHessian:
    """The upper Cholesky factors of the blocks, and the ridge penalty's part of their diagonals."""

    factors: tuple[np.ndarray, ...]
    ridge: np.ndarray

    @classmethod
    def of(cls, blocks: np.ndarray, ridge: np.ndarray, free: np.ndarray) -> "BlockHessian":
        """`blocks` are the loss's alone. `free` are the indices in each that are not held fixed."""
        among = np.ix_(free, free) if len(free) < blocks.shape[1] else ...
        return cls(tuple(_factor(block[among], ridge[free]) for block in blocks), ridge[free])

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        """The approximate inverse Hessian times a vector of the free variables."""
        table = vector.reshape(len(self.factors), -1)
        if len(table) == 1:
            return self._solve(table)[0]
        # Shifting all classes alike leaves a softmax as it is, so only the ridge curves that way.
        shift = table.mean(axis=0)
        solved = self._solve(table - shift)
        solved += shift / self.ridge.clip(min=_DAMPING) - solved.mean(axis=0)
        return solved.ravel()

    def _solve(self, table: np.ndarray) -> np.ndarray:
        solved = np.empty(table.shape)
        for row, factor in enumerate(self.factors):
            halfway = linalg.blas.strsv(factor, table[row], trans=1)
            solved[row] = linalg.blas.strsv(factor, halfway)
        return solved


def _factor(block: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    diagonal, damping = block.diagonal().copy(), _DAMPING
    while True:
        matrix = block.astype(np.float32).T
        np.fill_diagonal(matrix, diagonal + ridge + damping * diagonal.clip(min=_DAMPING))
        factor, failed = linalg.lapack.spotrf(matrix, lower=0, overwrite_a=1, clean=0)
        if not failed:
            return factor
        if damping > 1:
            raise linalg.LinAlgError("the Hessian is not positive semi-definite")
        damping *= 10
