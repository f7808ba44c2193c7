"""Nearest-center search in float32, with near ties recomputed in float64."""

import functools
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.kmeans import kernels
from spark_dist.engines import Array, Engine, Matrix
from spark_dist.engines.cpu.jit.simd import WIDE_LANES, padded
from spark_dist.engines.cpu.vectors import TILE, aligned_zeros, padded_rows
from spark_dist.engines.matrix import RoughScores

# Squared lengths for which float32 products neither overflow nor underflow.
_FP32_RANGE = (1e-20, 1e30)
_ROWS_AT_A_TIME = 4 * TILE
_NO_BOUNDS = np.empty(0), np.empty((0, 0), np.float32)


def is_in_range(row_squares: Array) -> bool:
    return bool(row_squares.max() < _FP32_RANGE[1])


@dataclass
class Nearest:
    """Each row's nearest center, with bounds on squared distances to it and to all the others."""

    center: Array
    at_most: Array
    others_at_least: Array

    def update(self, rows: Array, found: "Nearest") -> None:
        self.center[rows] = found.center
        self.at_most[rows] = found.at_most
        self.others_at_least[rows] = found.others_at_least

    @classmethod
    def unknown(cls, engine: Engine, count: int) -> "Nearest":
        return cls(engine.zeros(count, "int64"), engine.zeros(count) + np.inf, engine.zeros(count))


class CenterSearch:
    """Brute-force search for the nearest center.

    Uses |x − c|² = |x|² + (|c|² − 2 x·c). The bracket, called the score, is one matrix product.
    """

    def __init__(self, engine: Engine, centers: np.ndarray) -> None:
        self._engine, self._centers = engine, np.ascontiguousarray(centers, float)
        squares = np.einsum("ij,ij->i", centers, centers)
        self._largest = float(squares.max())
        self._squares = engine.array(squares)
        self._use_fp32 = engine.has_exact_fp32 and _FP32_RANGE[0] < self._largest < _FP32_RANGE[1]

    @functools.cached_property
    def _doubled(self) -> Array:
        return self._engine.array(np.multiply(-2, self._centers.T, order="C"))

    @functools.cached_property
    def _doubled_fp32(self) -> Array:
        return self._engine.cast(self._doubled, "float32")

    @functools.cached_property
    def _squares_fp32(self) -> Array:
        return self._engine.cast(self._squares, "float32")

    @functools.cached_property
    def for_elkan(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The centers, as `elkan_assign` takes them."""
        doubled = padded_rows(-2 * self._centers, WIDE_LANES, np.float32)
        return self._centers, doubled, self._squares, self._largest

    @functools.cached_property
    def _table(self) -> np.ndarray:
        k, width = self._centers.shape
        table = aligned_zeros((width + 1, padded(k, WIDE_LANES)), np.float32)
        table[:-1, :k], table[-1, :k], table[-1, k:] = -2 * self._centers.T, self._squares, np.inf
        return table

    @property
    def rows_per_search(self) -> int:
        """The most rows whose scores are held at once."""
        engine, count = self._engine, len(self._squares)
        return min(max(1024, 2 * engine.scratch_values // count), engine.rows_per_chunk(count))

    def has_kernel_for(self, features: Matrix, row_squares: Array) -> bool:
        return bool(features.numpy_row_bytes) and self._use_fp32 and is_in_range(row_squares)

    def by_kernel(
        self,
        features: Matrix,
        row_squares: np.ndarray,
        rows: np.ndarray,
        found: Nearest,
        elkan: tuple[np.ndarray, np.ndarray] = _NO_BOUNDS,
    ) -> None:
        """Searches for these rows. `elkan` are the centers' travels, and lower bounds to reset."""
        table, centers = self._table, self._centers
        tile = np.ones((_ROWS_AT_A_TIME, len(table)), np.float32)
        scores = aligned_zeros((_ROWS_AT_A_TIME, table.shape[1]), np.float32)
        kernels.search_rows(
            *(features.as_numpy(), row_squares, rows, table, centers, self._largest),
            *(found.center, found.at_most, found.others_at_least, *elkan),
            *(tile, scores),
        )

    def find(self, features: Matrix, row_squares: Array) -> Nearest:
        step, has_kernel = self.rows_per_search, self.has_kernel_for(features, row_squares)
        if features.height <= step and not has_kernel:
            return self._find(features, row_squares)
        found = Nearest.unknown(self._engine, features.height)
        if has_kernel:
            self.by_kernel(features, row_squares, np.arange(features.height), found)
            return found
        for start in range(0, features.height, step):
            rows = slice(start, start + step)
            found.update(rows, self._find(features.sliced(rows), row_squares[rows]))
        return found

    def nearest(self, features: Matrix, row_squares: Array, in_range: bool = False) -> Array:
        """The centers that `find` gives. A GPU needs no sync for rows known to be `in_range`."""
        engine, step = self._engine, self.rows_per_search
        has_kernel = engine.has_cuda_kernels and self._use_fp32 and not features.has_gaps
        if not (has_kernel and features.height and (in_range or is_in_range(row_squares))):
            return self.find(features, row_squares).center
        errors, parts = self._error(row_squares, features.width, 2.0**-24), []
        for start in range(0, features.height, step):
            some = features.sliced(rows := slice(start, start + step))
            if (products := some.dot_fp32(self._doubled_fp32)) is None:
                return self.find(features, row_squares).center
            exact = self._squares, self._doubled_by_row
            parts.append(
                some.least_scores(RoughScores(products, errors[rows], self._squares_fp32, *exact))
            )
        return engine.xp.concatenate(parts)

    @functools.cached_property
    def _doubled_by_row(self) -> Array:
        return self._doubled.T.contiguous()

    def _scores_fp32(self, features: Matrix, row_squares: Array) -> tuple[Array, Array] | None:
        """The scores in float32 and each row's error bound, or None if float32 cannot be used."""
        is_sparse_on_host = features.has_gaps and self._engine.name == "numpy"
        in_range = self._use_fp32 and not is_sparse_on_host and is_in_range(row_squares)
        scores = features.dot_fp32(self._doubled_fp32) if in_range else None
        if scores is None:
            return None
        scores += self._squares_fp32
        return scores, self._error(row_squares, features.width, 2.0**-24)

    def _find(self, features: Matrix, row_squares: Array) -> Nearest:
        if (approximate := self._scores_fp32(features, row_squares)) is None:
            return self._find_exactly(features, row_squares)
        found = self._two_best(*approximate, row_squares)
        unsure = self._engine.positions(found.at_most >= found.others_at_least)
        if len(unsure):
            found.update(unsure, self._find_exactly(features.take(unsure), row_squares[unsure]))
        return found

    def _find_exactly(self, features: Matrix, row_squares: Array) -> Nearest:
        scores = features.dot(self._doubled)
        error = self._error(row_squares, features.width, 2.0**-53)
        if self._engine.kernels:
            found = Nearest.unknown(self._engine, features.height)
            given = np.ascontiguousarray(scores), self._squares, error, row_squares
            kernels.two_least(*given, found.center, found.at_most, found.others_at_least)
            return found
        scores += self._squares
        return self._two_best(scores, error, row_squares)

    def _error(self, row_squares: Array, width: int, rounding: float) -> Array:
        lengths = self._engine.xp.sqrt(row_squares * self._largest)
        return kernels.rounding_error(lengths, self._largest, width, rounding)

    def _two_best(self, scores: Array, error: Array, row_squares: Array) -> Nearest:
        rows = self._engine.arange(len(scores))
        center = scores.argmin(axis=1)
        best = scores[rows, center] + row_squares
        self._engine.fill_in_rows(scores, center, np.inf)
        second = scores[rows, scores.argmin(axis=1)] + row_squares
        return Nearest(center, (best + error).clip(min=0), (second - error).clip(min=0))
