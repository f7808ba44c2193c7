"""Losses of linear models, as functions of the margins m = X b + c."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.linear import kernels
from spark_dist.algorithms.linear.design import Design
from spark_dist.engines import Array, Engine
from spark_dist.engines.cpu.jit.simd import LANES, padded

# In smoothing widths from the hinge's corner, a row up to this far has _HINGE_TAIL / distance² of
# the parabola's curvature. Without any, steps run past such rows and are then cut short.
_HINGE_REACH = 4
_HINGE_TAIL = 0.02


@dataclass(frozen=True)
class Batch:
    """The inputs of a loss. `margins` is a vector, or has a column for each of several outputs.

    `columns` are the other row columns, as in `Block`.
    """

    engine: Engine
    margins: Array
    label: Array
    weight: Array
    columns: Mapping[str, Array]
    extras: np.ndarray
    smoothing: float = 0.0


class Loss(ABC):
    """A loss function of the margins, with its gradient and Hessian."""

    outputs = 1
    """The number of margins for each row."""
    extra_bounds: tuple[tuple[float, float], ...] = ()
    """One range for each variable that the loss has besides coefficients and intercepts."""
    typical_curvature = 1.0
    first_smoothing = 0.0
    """The initial smoothing width of a nonsmooth loss. The solver reduces it in stages."""
    has_second_derivatives = False

    def second_derivatives(self, batch: Batch) -> Array:
        """Each row's weighted second derivative by each margin, if it `has_second_derivatives`."""
        raise NotImplementedError

    def curved(self, batch: Batch) -> Array:
        """A mask of the rows with any curvature, for a loss with `first_smoothing`."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        """The weighted sum of losses, its derivatives by the margins, and those by the extras."""

    def of_products(
        self, batch: Batch, intercepts: Array, by_one: Array
    ) -> tuple[Array, Array, Array]:
        """As `evaluate`, for margins that still lack their `intercepts`, and may be overwritten.

        The derivatives by the intercepts are added to `by_one`.
        """
        margins = batch.engine.column_major(batch.engine.cast(batch.margins, "float64"))
        loss, slopes, by_extras = self.evaluate(replace(batch, margins=margins + intercepts))
        by_one += slopes.sum(axis=0)
        return loss, slopes, by_extras

    @abstractmethod
    def add_curvature(self, batch: Batch, design: Design, total: Array) -> None:
        """Add the Hessian by each output's variables, whose inputs are the columns of `design`."""


@dataclass(frozen=True)
class Squared(Loss):
    """Squared error: ½ r², where r = m − (y − center) / unit."""

    center: float
    unit: float

    def evaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        residuals = batch.margins - (batch.label - self.center) / self.unit
        slopes = batch.weight * residuals
        return 0.5 * (slopes @ residuals), slopes, 0.0

    def add_curvature(self, batch: Batch, design: Design, total: Array) -> None:
        total += design.gram(batch.weight)


@dataclass(frozen=True)
class Huber(Loss):
    """The Huber loss with a fitted scale σ: ½ (σ + σ H(r / σ)), with r as in `Squared`.

    H(z) = z² up to |z| = ε, and 2ε|z| − ε² beyond. The extra variable is log σ.
    """

    center: float
    unit: float
    epsilon: float
    extra_bounds = ((-30.0, 30.0),)

    def evaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        residuals, clipped, scale = self._residuals(batch)
        by_log_scale = 0.5 * scale * (batch.weight @ (1 - clipped * clipped))
        slopes = batch.weight * clipped
        return by_log_scale + slopes @ residuals, slopes, by_log_scale

    def add_curvature(self, batch: Batch, design: Design, total: Array) -> None:
        residuals, clipped, scale = self._residuals(batch)
        inlier = batch.engine.cast(abs(clipped) < self.epsilon, "float64")
        # Outliers have no curvature. A little of their upper bound's keeps steps finite.
        bound = self.epsilon / abs(residuals).clip(min=self.epsilon * scale)
        weights = batch.weight * bound * (0.01 + 0.99 * inlier)
        total[:-1, :-1] += design.gram(weights)
        # Exact at the optimum; elsewhere the second term keeps a step in log σ to about 1.
        squares = clipped * clipped
        slope = 0.5 * (batch.weight @ (1 - squares))
        total[-1, -1] += scale * (batch.weight @ (inlier * squares) + abs(slope))

    def _residuals(self, batch: Batch) -> tuple[Array, Array, float]:
        scale = math.exp(batch.extras[0])
        residuals = batch.margins - (batch.label - self.center) / self.unit
        return residuals, (residuals / scale).clip(-self.epsilon, self.epsilon), scale


class Binomial(Loss):
    """The logistic loss: log(1 + exp(m)) − y m."""

    typical_curvature = 0.25
    has_second_derivatives = True

    def evaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        xp = batch.engine.xp
        sign = 1 - 2 * batch.label
        against = sign * batch.margins
        small = xp.exp(-abs(against))
        losses = against.clip(min=0) + xp.log1p(small)
        wrong = xp.where(against > 0, 1.0, small) / (1 + small)
        return batch.weight @ losses, batch.weight * sign * wrong, 0.0

    def of_products(
        self, batch: Batch, intercepts: Array, by_one: Array
    ) -> tuple[Array, Array, Array]:
        if batch.engine.xp is not np:
            return super().of_products(batch, intercepts, by_one)
        slopes, last = batch.margins, np.zeros((3, LANES))
        loss = kernels.logistic_slopes(slopes, intercepts, batch.label, batch.weight, last, by_one)
        return loss, slopes, 0.0

    def add_curvature(self, batch: Batch, design: Design, total: Array) -> None:
        total += design.gram(self.second_derivatives(batch)[:, 0])

    def second_derivatives(self, batch: Batch) -> Array:
        small = batch.engine.xp.exp(-abs(batch.margins))
        return (batch.weight * small / (1 + small) ** 2)[:, None]


class Hinge(Loss):
    """The smoothed hinge loss: max(0, 1 − ym) for y = ±1, with a parabola at the corner."""

    first_smoothing = 2.0
    typical_curvature = 0.5

    def evaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        sign, progress = self._progress(batch)
        pull = progress.clip(0, 1)
        losses = batch.smoothing * pull * (progress - pull / 2)
        return batch.weight @ losses, -batch.weight * sign * pull, 0.0

    def curved(self, batch: Batch) -> Array:
        return abs(self._progress(batch)[1] - 0.5) <= _HINGE_REACH

    def add_curvature(self, batch: Batch, design: Design, total: Array) -> None:
        distance = abs(self._progress(batch)[1] - 0.5).clip(min=0.5)
        shares = batch.engine.xp.where(distance > 0.5, _HINGE_TAIL / distance**2, 1.0)
        total += design.gram(batch.weight * shares / batch.smoothing)

    def _progress(self, batch: Batch) -> tuple[Array, Array]:
        """0 where the parabola begins, and 1 where it ends."""
        sign = 2 * batch.label - 1
        return sign, (1 - sign * batch.margins) / batch.smoothing + 0.5


class Multinomial(Loss):
    """The softmax cross-entropy: log Σ exp(m_k) − m_y."""

    has_second_derivatives = True

    def __init__(self, classes: int) -> None:
        self.outputs = classes
        self.typical_curvature = 1 / classes

    def evaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        engine = batch.engine
        slopes, normalizer = self._softmax(batch)
        truth = engine.arange(len(slopes)), engine.cast(batch.label, "int64")
        slopes[truth] -= 1
        slopes *= batch.weight[:, None]
        return batch.weight @ (normalizer - batch.margins[truth]), slopes, 0.0

    def of_products(
        self, batch: Batch, intercepts: Array, by_one: Array
    ) -> tuple[Array, Array, Array]:
        if batch.engine.xp is not np:
            return super().of_products(batch, intercepts, by_one)
        slopes, weight = np.ascontiguousarray(batch.margins), batch.weight
        tile, sums = (
            np.empty((self.outputs + 1, kernels.SOFTMAX_TILE)),
            np.empty(padded(len(weight))),
        )
        loss = kernels.softmax_slopes(slopes, intercepts, batch.label, weight, tile, sums, by_one)
        return loss + weight @ np.log(sums[: len(weight)]), slopes, 0.0

    def add_curvature(self, batch: Batch, design: Design, total: Array) -> None:
        design.add_softmax_gram(self._softmax(batch)[0], batch.weight, total)

    def second_derivatives(self, batch: Batch) -> Array:
        chances, _ = self._softmax(batch)
        return chances * (1 - chances) * batch.weight[:, None]

    def _softmax(self, batch: Batch) -> tuple[Array, Array]:
        xp, margins = batch.engine.xp, batch.engine.column_major(batch.margins)
        top = xp.amax(margins, axis=1)
        powers = xp.exp(margins - top[:, None])
        sums = powers.sum(axis=1)
        powers *= 1 / sums[:, None]
        return powers, top + xp.log(sums)
