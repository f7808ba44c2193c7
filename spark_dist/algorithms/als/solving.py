"""Half an iteration of ALS: many small least-squares problems, solved in batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_dist.algorithms.als.approximate import improved_factors
from spark_dist.algorithms.als.normal_equations import solve_rows
from spark_dist.algorithms.als.objective import MIN_RIDGE, Objective
from spark_dist.algorithms.als.ratings import Batch
from spark_dist.algorithms.als.side import Side
from spark_dist.collective import Group
from spark_dist.engines import Array, Engine
from spark_dist.engines.cpu.jit.simd import LANES
from spark_dist.engines.cpu.vectors import padded_rows

_FULL_EXCHANGES = 8
# Between these ranks, batches are quicker only for few ratings, whose systems are smaller there.
_KERNEL_RANKS = 32, 128
# float32 is accurate enough while the products are at most this many times the ridge.
_MAX_FP32_CONDITION = 1e3


def solve_side(
    side: Side,
    others: Array,
    earlier: Array,
    objective: Objective,
    engine: Engine,
    group: Group,
    *,
    approximate: bool,
) -> Array:
    """Returns the side's new factors. `others` are this rank's factors of the other side.

    With `approximate`, well-conditioned problems are solved in float32, and on CPUs by a few steps
    of conjugate gradients from the `earlier` factors.
    """
    xp, rank = engine.xp, others.shape[1]
    needed = 8 * rank * (3 * len(side.routing.ids) + 2 * len(earlier))
    engine.require_device_memory(needed, f"ALS with factors of rank {rank}")
    fixed = side.routing.fetch(others, xp)
    fixed = xp.concatenate([fixed, engine.zeros(rank)[None]])
    if approximate and engine.name == "numpy" and not objective.nonnegative:
        improved = improved_factors(side, others, fixed, earlier, objective, engine, group)
        if improved is not None:
            return improved
    gram, rotation = engine.zeros(rank), None
    if objective.implicit:
        gram = group.all_reduce(others.T @ others)
        if not objective.nonnegative:  # the Gram matrix is diagonal in its eigenbasis
            gram, rotation = xp.linalg.eigh(gram)
            gram, fixed = gram.clip(min=0), fixed @ rotation
    solved, threads = xp.empty_like(earlier), engine.num_threads
    suits_kernel = rank <= _KERNEL_RANKS[side.count >= rank * len(earlier)]
    if engine.name == "numpy" and suits_kernel and not (approximate or objective.nonnegative):
        fixed = padded_rows(fixed, LANES)
        for chunk in side.chunks():
            chunk.in_parallel(engine, partial(solve_rows, chunk, fixed, gram, objective, solved))
        return solved if rotation is None else solved @ rotation.T
    size = float(xp.einsum("ij,ij->", fixed, fixed)) / len(fixed)
    small = engine.cast(fixed, "float32") if approximate and 1e-10 < size < 1e10 else None
    solver = _Solver(engine, fixed, small, size, gram, objective)

    def solve_batches(some: list[Batch]) -> None:
        for batch in some:
            for part in solver.parts_of(batch):
                solved[part.owners] = solver.solve(part, earlier)

    for batches in side.batches(engine, rank):
        engine.run_threads([partial(solve_batches, batches[at::threads]) for at in range(threads)])
    return solved if rotation is None else solved @ rotation.T


@dataclass(frozen=True)
class _Solver:
    """Solves the normal equations (gram + ridge + Σ c y yᵀ) x = Σ t y of each user or item.

    `gram` is YᵀY for implicit feedback, and otherwise 0. `size` is the mean of |y|² over the
    `fixed` factors, and `fixed_fp32` is their float32 copy, if any.
    """

    engine: Engine
    fixed: Array
    fixed_fp32: Array
    size: float
    gram: Array
    objective: Objective

    def parts_of(self, batch: Batch) -> Iterator[Batch]:
        """The batch in the engine's memory, in parts whose systems of equations fit there."""
        if isinstance(batch.owners, np.ndarray):
            batch = Batch(*map(self.engine.array, batch))
        size = batch.ratings.shape[1] if self._is_by_ratings(batch) else self.fixed.shape[1]
        step = self.engine.rows_per_chunk(size * size)
        for start in range(0, len(batch.owners), step):
            yield Batch(*(part[start : start + step] for part in batch))

    def _is_by_ratings(self, batch: Batch) -> bool:
        has_few = batch.ratings.shape[1] < self.fixed.shape[1]
        return bool(has_few and self.objective.alpha and not self.objective.nonnegative)

    def solve(self, batch: Batch, earlier: Array) -> Array:
        engine, objective, xp = self.engine, self.objective, self.engine.xp
        targets, counts, roots = engine.cast(batch.ratings, "float64"), batch.counts, None
        if objective.implicit:
            confidence, liked = objective.alpha * abs(targets), targets > 0
            roots, targets = xp.sqrt(confidence), (1 + confidence) * liked
            counts = engine.cast(liked.sum(axis=1), "float64")
        ridge = objective.reg_param * counts[:, None]
        if self._is_by_ratings(batch):
            return self._by_ratings(engine.rows_at(self.fixed, batch.others), roots, targets, ridge)
        products = self.size * (batch.counts if roots is None else (roots * roots).sum(axis=1))
        floor = ridge[:, 0] + (self.gram.min() if self.gram.ndim == 1 else 0)
        use_fp32 = self.fixed_fp32 is not None and bool(
            (products < _MAX_FP32_CONDITION * floor).all()
        )
        matrix, right = self._sums(batch, roots, targets, use_fp32)
        if self.gram.ndim == 2:
            matrix += self.gram
        else:
            ridge = ridge + self.gram
        diagonal = _diagonals(matrix)
        diagonal += xp.maximum(ridge, MIN_RIDGE * diagonal.mean(axis=1)[:, None] + 1e-200)
        if objective.nonnegative:
            return _nonnegative(engine, matrix, right, earlier[batch.owners] > 0)
        return engine.solve_definite(matrix, right)

    def _sums(
        self, batch: Batch, roots: Array, targets: Array, use_fp32: bool
    ) -> tuple[Array, Array]:
        engine = self.engine
        table, dtype = (self.fixed_fp32, "float32") if use_fp32 else (self.fixed, "float64")
        step = max(1, engine.scratch_values // table.shape[1])
        sums: tuple[Array, Array] | None = None
        for start in range(0, targets.shape[1], step):
            some = slice(start, start + step)
            factors = engine.rows_at(table, batch.others[:, some])
            right = (engine.cast(targets[:, None, some], dtype) @ factors)[:, 0]
            if roots is not None:
                factors *= engine.cast(roots[:, some, None], dtype)
            matrix = engine.cast(engine.own_products(factors.swapaxes(1, 2)), "float64")
            right = engine.cast(right, "float64")
            sums = (matrix, right) if sums is None else (sums[0] + matrix, sums[1] + right)
        assert sums is not None
        return sums

    def _by_ratings(self, factors: Array, roots: Array, targets: Array, ridge: Array) -> Array:
        """For fewer ratings than factors: x = D⁻¹ Sᵀ (I + S D⁻¹ Sᵀ)⁻¹ t/√c, with rows √c y in S."""
        xp = self.engine.xp
        if roots is not None:
            factors *= roots[:, :, None]
            targets = targets / xp.where(roots > 0, roots, 1.0)
        if self.objective.implicit or self.objective.reg_param < 1e-6:
            sizes = xp.einsum("ijk,ijk->i", factors, factors)[:, None] / factors.shape[2]
            ridge = ridge + self.gram if self.objective.implicit else ridge
            ridge = xp.maximum(ridge, MIN_RIDGE * sizes + 1e-200)
        scale = 1.0
        if self.objective.implicit:
            scale, ridge = 1 / xp.sqrt(ridge), 1.0
            factors *= scale[:, None, :]
        matrix = self.engine.own_products(factors)
        diagonal = _diagonals(matrix)
        diagonal += ridge
        return (self.engine.solve_definite(matrix, targets)[:, None] @ factors)[:, 0] * scale


def _diagonals(matrices: Array) -> Array:
    """A writable view of the diagonals of a stack of matrices."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _nonnegative(engine: Engine, matrix: Array, right: Array, free: Array) -> Array:
    """Non-negative least squares by block principal pivoting, from a guess at the `free` set.

    Exchanging every infeasible variable is quick but may cycle; exchanging only the first cannot.
    """
    xp, size = engine.xp, right.shape[1]
    solved, open_ = xp.zeros_like(right), engine.arange(len(right))
    for attempt in range(_FULL_EXCHANGES + 50 * size):
        mask = engine.cast(free, "float64")
        masked = matrix * mask[:, None, :]
        masked *= mask[:, :, None]
        diagonal = _diagonals(masked)
        diagonal += 1 - mask
        x = engine.solve_definite(masked, right * mask)
        slopes = (matrix @ x[:, :, None])[:, :, 0] - right
        noise = 1e-10 * xp.amax(abs(right), axis=1)[:, None]
        wrong = xp.where(free, x < 0, slopes < -noise)
        solved[open_] = x.clip(min=0)
        left = engine.positions(wrong.any(axis=1))
        if not len(left):
            break
        if attempt >= _FULL_EXCHANGES:
            wrong &= wrong.cumsum(axis=1) == 1
        open_, matrix, right, free = (part[left] for part in (open_, matrix, right, free ^ wrong))
    return solved
