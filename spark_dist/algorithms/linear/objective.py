"""The objective of a linear model, and the passes that compute its gradient and Hessian."""

from dataclasses import dataclass, field, replace

import numpy as np

from spark_dist.algorithms.distributed import sum_over_rows
from spark_dist.algorithms.linear import kernels
from spark_dist.algorithms.linear.block_hessian import sampled_blocks
from spark_dist.algorithms.linear.design import DenseDesign, Design, SparseDesign, filled_design
from spark_dist.algorithms.linear.losses import Batch, Loss
from spark_dist.algorithms.moments import Moments
from spark_dist.algorithms.optim.nonsmooth import L1AndBounds
from spark_dist.algorithms.sampling.randomness import block_uniforms
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Matrix, Rows
from spark_dist.engines.rows import NARROW_GRAM_WIDTH
from spark_dist.errors import SettingError

# L-BFGS sizes its steps for the features' most curved directions. An intercept has no penalty to
# keep its curvature up as a classifier grows confident, so without longer steps it converges last.
_INTERCEPT_STEP = 6


@dataclass(frozen=True)
class WarmStart:
    """A warm start: a row of `coefficients` and an intercept for each output."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    scale: float = 1.0

    def fitting(self, outputs: int, width: int) -> "WarmStart":
        if self.coefficients.shape != (outputs, width):
            raise SettingError(
                f"initialModel has coefficients of shape {self.coefficients.shape}, "
                f"but this fit needs {(outputs, width)}"
            )
        # A model of one class has infinite intercepts.
        return replace(self, intercepts=np.where(np.isfinite(self.intercepts), self.intercepts, 0))


@dataclass(frozen=True)
class LinearOptions:
    """The hyperparameters that all penalized linear models share."""

    reg_param: float = 0.0
    elastic_net: float = 0.0
    fit_intercept: bool = True
    standardization: bool = True
    max_iter: int = 100
    tol: float = 1e-6
    start: WarmStart | None = None

    @property
    def l1(self) -> float:
        return self.reg_param * self.elastic_net

    @property
    def l2(self) -> float:
        return self.reg_param * (1 - self.elastic_net)


@dataclass(frozen=True)
class LinearProblem:
    """A loss with its penalties, bounds and starting point.

    `bounds` are two outputs x (features + 1) arrays, lower and upper, intercepts last.

    `start` is in the loss's own units, and takes the place of `start_intercepts`.
    """

    loss: Loss
    l1: float
    l2: float
    start_intercepts: np.ndarray | float = 0.0
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    objective_unit: float = 1.0
    start: WarmStart | None = None
    start_extras: tuple[float, ...] = ()


@dataclass(frozen=True)
class LinearSolution:
    """The minimizer of a `LinearProblem`, for the original features. `extras` are the loss's."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    history: list[float]
    extras: np.ndarray = field(default_factory=lambda: np.empty(0))


def inverse(deviations: np.ndarray) -> np.ndarray:
    """1 / deviations, and 0 for constant columns."""
    return np.divide(1.0, deviations, out=np.zeros_like(deviations), where=deviations > 0)


def penalty_weights(deviations: np.ndarray, options: LinearOptions) -> np.ndarray:
    """What multiplies each standardized coefficient inside the penalties."""
    return np.ones_like(deviations) if options.standardization else inverse(deviations)


class Objective:
    """The penalized objective, in standardized variables.

    For each output: its coefficients on centered, standardized features, then its intercept. The
    loss's extras follow. Variables that do not apply are held at 0 by their bounds. A pass
    takes them with the loss's smoothing appended. With `keeps_sparse`, Hessians are formed without
    filling the rows in.
    """

    def __init__(
        self,
        rows: Rows,
        group: Group,
        moments: Moments,
        problem: LinearProblem,
        options: LinearOptions,
        keeps_sparse: bool,
    ) -> None:
        self._keeps_sparse = keeps_sparse
        # Shifting copies sparse rows, and the host's float64 can spare three digits.
        origin = moments.distant_origin(1000 if rows.engine.xp is np else 100)
        self._rows = rows.shifted(origin)
        self._group = group
        self._loss = problem.loss
        self._weight = moments.weight
        self._shape = (problem.loss.outputs, rows.width + 1)
        deviations = moments.deviations(sample=True)[:-1]
        self._factors = inverse(deviations)

        lower, upper = problem.bounds or (-np.inf, np.inf)
        scales = np.broadcast_to(np.append(deviations, options.fit_intercept), self._shape)
        lower, upper = (np.where(scales > 0, limit, 0.0) * scales for limit in (lower, upper))
        # Centering moves the intercepts, so it needs them free.
        centered = np.isinf(lower[:, -1]).all() and np.isinf(upper[:, -1]).all()
        self._center = moments.mean[:-1] if centered else np.zeros(rows.width)
        self._offset = origin - self._center

        extra_lower, extra_upper = np.reshape(problem.loss.extra_bounds, (-1, 2)).T
        no_extras = np.zeros(len(extra_lower))
        weights = np.tile(np.append(penalty_weights(deviations, options), 0), self._shape[0])
        weights = np.append(weights, no_extras)
        self.l2 = problem.l2 * weights**2
        self.nonsmooth = L1AndBounds(
            problem.l1 * weights, np.append(lower, extra_lower), np.append(upper, extra_upper)
        )
        start = np.zeros(self._shape)
        start[:, -1] = problem.start_intercepts
        if problem.start:
            start[:, :-1] = problem.start.coefficients * deviations
            start[:, -1] = problem.start.intercepts + problem.start.coefficients @ self._center
        self.start = np.append(start, problem.start_extras or no_extras)

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        engine, outputs = self._rows.engine, self._loss.outputs
        x, smoothing = x[:-1], float(x[-1])
        coefficients, intercepts, extras = self._placed(x)

        def add(
            block: Block, value: Array, by_features: Array, by_one: Array, by_extras: Array
        ) -> None:
            for some in engine.chunks(block, outputs):
                features = some.features.ready()
                products, weight = features.dot(coefficients), some.weight
                batch = Batch(engine, products, some.label, weight, some.columns, extras, smoothing)
                loss, slopes, extra_slopes = self._loss.of_products(batch, intercepts, by_one)
                value += loss
                features.add_transposed_dot(by_features, slopes)
                by_extras += extra_slopes

        shapes = [(1,), (self._rows.width, outputs), (outputs,), (len(extras),)]
        value, by_features, by_one, by_extras = sum_over_rows(self._rows, self._group, shapes, add)
        gradient = self.l2 * x
        ridge = 0.5 * float(gradient @ x)
        table, by_own_extras = self._parts(gradient)
        factors = self._factors / self._weight
        kernels.add_standardized(by_features, by_one, self._offset, factors, table)
        table[:, -1] += by_one / self._weight
        by_own_extras += by_extras / self._weight
        return float(value[0] / self._weight) + ridge, gradient

    def curvature(self, x: np.ndarray, share: float) -> np.ndarray:
        """The Hessian, estimated from this share of the rows."""
        x, smoothing = x[:-1], float(x[-1])
        engine, size = self._rows.engine, len(x)
        coefficients, intercepts, extras = self._placed(x)
        offset, factors = engine.array(self._offset), engine.array(self._factors)

        def design(features: Matrix) -> Design:
            if self._keeps_sparse:
                return SparseDesign(engine, features)
            return DenseDesign(engine, features, offset, factors)

        def add(block: Block, total: Array) -> None:
            height = block.features.height
            sample = engine.arange(height)
            if share < 1:
                draws = block_uniforms(engine, [self._group.rank, block.index], height)
                sample = engine.positions(draws < share)
            if smoothing:
                margins = block.features.dot(coefficients) + intercepts
                batch = Batch(
                    engine, margins, block.label, block.weight, block.columns, extras, smoothing
                )
                sample = sample[self._loss.curved(batch)[sample]]
            step = height if self._keeps_sparse else max(512, engine.scratch_values // size)
            step = min(step, engine.rows_per_chunk(self._loss.outputs))
            for start in range(0, len(sample), step):
                chosen = sample[start : start + step]
                is_all = len(chosen) == height
                features = block.features if is_all else block.features.take(chosen)
                chosen = slice(None) if is_all else chosen
                margins = features.dot(coefficients) + intercepts
                label, weight = block.label[chosen], block.weight[chosen]
                columns = {name: values[chosen] for name, values in block.columns.items()}
                batch = Batch(engine, margins, label, weight, columns, extras, smoothing)
                self._loss.add_curvature(batch, design(features), total)

        (total,) = sum_over_rows(
            self._rows, self._group, [(size, size)], add, parallel=size <= NARROW_GRAM_WIDTH
        )
        if self._keeps_sparse:
            SparseDesign.finish(total, self._loss.outputs, self._offset, self._factors)
        return total / (share * self._weight) + np.diag(self.l2)

    def curvature_by_output(self, x: np.ndarray, share: float) -> np.ndarray:
        """The diagonal blocks of the loss's Hessian, as `sampled_blocks` estimates them."""
        engine = self._rows.engine
        coefficients, intercepts, extras = self._placed(x[:-1])
        offset, factors = engine.array(self._offset), engine.array(self._factors)

        def terms(block: Block) -> tuple[Array, Array]:
            features = block.features.ready()
            margins = features.dot(coefficients) + intercepts
            batch = Batch(engine, margins, block.label, block.weight, block.columns, extras)
            curvatures = self._loss.second_derivatives(batch) / self._weight
            return filled_design(engine, features, offset, factors, "float32"), curvatures

        return sampled_blocks(self._rows, self._group, terms, self._loss.outputs, share)

    def typical_diagonal(self) -> np.ndarray:
        """A guess at the Hessian's diagonal, as a preconditioner for L-BFGS."""
        diagonal = self._loss.typical_curvature + self.l2
        self._parts(diagonal)[0][:, -1] /= _INTERCEPT_STEP
        return diagonal

    def solution(self, x: np.ndarray, history: list[float]) -> LinearSolution:
        table, extras = self._parts(x)
        coefficients = table[:, :-1] * self._factors
        intercepts = table[:, -1] - coefficients @ self._center
        return LinearSolution(coefficients, intercepts, history, extras)

    def _parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the variables: a row for each output, and the extras."""
        count = self._shape[0] * self._shape[1]
        return x[:count].reshape(self._shape), x[count:]

    def _placed(self, x: np.ndarray) -> tuple[Array, Array, np.ndarray]:
        """Coefficients and intercepts for the rows as they are stored, in the engine's memory."""
        table, extras = self._parts(x)
        columns = np.empty((len(self._factors), len(table)))
        kernels.unstandardize(table, self._factors, columns)
        intercepts = table[:, -1] + table[:, :-1] @ (self._factors * self._offset)
        columns = columns[:, 0] if len(table) == 1 else columns
        return self._rows.engine.array(columns), self._rows.engine.array(intercepts), extras
