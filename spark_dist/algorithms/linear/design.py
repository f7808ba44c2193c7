"""Design matrices: some rows' standardized features, with a last column of ones.

A loss sums its Hessian from their products. `offset` and `factors` standardize the features.
"""

import itertools
from typing import Protocol

import numpy as np

from spark_dist.algorithms.linear import kernels
from spark_dist.engines import Array, Engine, Matrix


class Design(Protocol):
    """A design matrix Z, of rows z."""

    def transposed_dot(self, right: Array) -> Array:
        """Zᵀ right, for a vector."""

    def gram(self, weights: Array) -> Array:
        """Σ w z zᵀ, for weights >= 0."""

    def add_softmax_gram(self, chances: Array, weights: Array, total: Array) -> None:
        """Adds Σ w (diag(p) − p pᵀ) ⊗ z zᵀ, where p is a row of `chances`."""


def filled_design(
    engine: Engine, features: Matrix, offset: Array, factors: Array, dtype: str = "float64"
) -> Array:
    if engine.xp is np:
        values = np.empty((features.height, features.width + 1), dtype)
        kernels.standardize(np.ascontiguousarray(features.filled()), offset, factors, values)
        return values
    values = engine.zeros(features.height * (features.width + 1), dtype).reshape(
        features.height, -1
    )
    values[:, :-1] = (features.filled() + offset) * factors
    values[:, -1] = 1
    return values


class DenseDesign:
    """A dense design matrix, for BLAS. Its Gram matrices have float32's precision."""

    def __init__(self, engine: Engine, features: Matrix, offset: Array, factors: Array) -> None:
        self._engine = engine
        self._values = filled_design(engine, features, offset, factors)

    def transposed_dot(self, right: Array) -> Array:
        return right @ self._values

    def gram(self, weights: Array) -> Array:
        return self._gram_of(self._values, weights)

    def add_softmax_gram(self, chances: Array, weights: Array, total: Array) -> None:
        height, inputs = self._values.shape
        spread = (chances[:, :, None] * self._values[:, None, :]).reshape(height, -1)
        total -= self._gram_of(spread, weights)
        within = spread.T @ (self._values * weights[:, None])
        for start in range(0, len(total), inputs):
            own = slice(start, start + inputs)
            total[own, own] += within[own]

    def _gram_of(self, values: Array, weights: Array) -> Array:
        return self._engine.gram_fp32(values * self._engine.xp.sqrt(weights)[:, None])


class SparseDesign:
    """A sparse design matrix. Centering would fill it in, so its products are of the raw rows.

    Of Gram matrices it gives the lower triangles. `finish` puts the summed Hessian right.
    """

    def __init__(self, engine: Engine, features: Matrix) -> None:
        self._engine, self._features = engine, features.ready()

    @staticmethod
    def finish(total: np.ndarray, outputs: int, offset: np.ndarray, factors: np.ndarray) -> None:
        inputs = len(offset) + 1
        owns = [slice(output * inputs, (output + 1) * inputs) for output in range(outputs)]
        for one, other in itertools.product(owns, owns):
            total[one, other] = np.tril(total[one, other]) + np.tril(total[one, other], -1).T
        for side, own in itertools.product((total, total.T), owns):
            by_features, by_one = side[own][:-1], side[own][-1]
            by_features += np.outer(offset, by_one)
            by_features *= factors[:, None]

    def transposed_dot(self, right: Array) -> Array:
        by_features = self._features.transposed_dot(right)
        return self._engine.xp.concatenate([by_features, right.sum().reshape(1)])

    def gram(self, weights: Array) -> Array:
        width = self._features.width
        lower = self._engine.zeros(width * width).reshape(width, width)
        self._features.add_gram(lower, weights)
        gram = self._engine.zeros((width + 1) ** 2).reshape(width + 1, -1)
        gram[:-1, :-1], gram[-1] = lower, self.transposed_dot(weights)
        return gram

    def add_softmax_gram(self, chances: Array, weights: Array, total: Array) -> None:
        """diag(p) − p pᵀ is the sum over pairs of classes of p_k p_l (e_k − e_l)(e_k − e_l)ᵀ."""
        inputs = self._features.width + 1
        for first, second in itertools.combinations(range(chances.shape[1]), 2):
            gram = self.gram(weights * chances[:, first] * chances[:, second])
            one, other = (slice(k * inputs, (k + 1) * inputs) for k in (first, second))
            total[one, one] += gram
            total[other, other] += gram
            total[one, other] -= gram
            total[other, one] -= gram
