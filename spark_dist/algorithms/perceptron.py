"""MLlib's multilayer perceptron: sigmoid layers, a softmax on top, and the mean cross-entropy.

Weights are one vector: for each layer an inputs x outputs matrix, row by row, then its biases.
L-BFGS works on centred, scaled features, and the result is converted back.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from spark_dist.algorithms.kinks import Kinks
from spark_dist.algorithms.linear_objective import inverse
from spark_dist.algorithms.losses import Batch, Multinomial
from spark_dist.algorithms.moments import Moments, shared_moments
from spark_dist.algorithms.outputs import Outputs, Predict
from spark_dist.algorithms.solvers import Descent, Evaluate
from spark_dist.algorithms.teamwork import (
    Progress,
    check_model_size,
    follow_rank_zero,
    silent,
    sum_over_rows,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Engine, Matrix, Rows
from spark_dist.errors import SettingError
from spark_dist.snapshots import NO_SNAPSHOTS, Snapshots

Layers = list[tuple[Array, Array]]

_FIRST_RANGE = 2.4


@dataclass(frozen=True)
class Options:
    """`solver` is l-bfgs or gd. `thresholds` counts the user's."""

    layers: tuple[int, ...]
    solver: str = "l-bfgs"
    max_iter: int = 100
    tol: float = 1e-6
    step_size: float = 0.03
    seed: int = 0
    weights: np.ndarray | None = None
    thresholds: int | None = None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        pairs = itertools.pairwise(self.layers)
        return [shape for pair in pairs for shape in (pair, pair[1:])]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))


@dataclass(frozen=True)
class Result:
    weights: np.ndarray
    history: list[float]


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Result | None:
    _check(options, rows.width)
    moments = shared_moments(rows, group, snapshots, full=False)
    if options.solver == "gd":
        centre, scales = np.zeros(rows.width), np.ones(rows.width)
    else:
        centre = moments.mean[:-1]
        scales = snapshots.once("scales", lambda: _scales(rows, group, moments), shared=True)
    network = _Network(rows, group, options, moments, centre, scales)
    start = network.random() if options.weights is None else network.inner(options.weights)

    def report(iteration: int, value: float) -> None:
        progress("optimise", iteration, value)

    def solve(evaluate: Evaluate) -> Result:
        if options.solver == "gd":
            return _plain_descent(evaluate, start, options, report, snapshots)
        kinks = Kinks.unbounded(np.zeros(len(start)))
        descent = Descent(evaluate, kinks, start, options.max_iter, options.tol, report, snapshots)
        descent.quasi_newton(np.ones(len(start)))
        return Result(network.outer(descent.point.x), descent.history)

    return follow_rank_zero(group, options.size, [network.evaluate], solve, snapshots)


def predictor(result: Result, options: Options, rows: Rows, group: Group) -> Predict:
    layers = _layers(rows.engine.array(result.weights), options)

    def predict(block: Block) -> Outputs:
        raw = rows.engine.to_host(_forward(rows.engine, block.features, _for_tanh(layers))[-1])
        return Outputs(raw=raw, probability=softmax(raw, axis=1))

    return predict


def _check(options: Options, width: int) -> None:
    if options.layers[0] != width:
        raise SettingError(
            f"layers begins with {options.layers[0]}, but there are {width} features"
        )
    check_model_size(1, "set of weights", options.size)
    if options.weights is not None and len(options.weights) != options.size:
        raise SettingError(
            f"initialWeights has {len(options.weights)} values, but layers needs {options.size}"
        )
    if options.thresholds not in (None, options.layers[-1]):
        raise SettingError(
            f"thresholds has {options.thresholds} values for {options.layers[-1]} classes"
        )


def _scales(rows: Rows, group: Group, moments: Moments) -> np.ndarray:
    """About the standard deviation of a normal feature, and about the size of a rare one."""

    def add(block: Block, seconds: Array, fourths: Array) -> None:
        x = block.features.ready()
        seconds += x.column_squares(block.weight)
        fourths += x.squared().column_squares(block.weight)

    near = rows.shifted(moments.distant_origin(3))
    seconds, fourths = sum_over_rows(near, group, [(rows.width,), (rows.width,)], add)
    scales, deviations = np.sqrt(fourths * inverse(seconds) / 3), moments.deviations(sample=False)
    return np.where((deviations[:-1] > 0) & np.isfinite(scales), scales, deviations[:-1])


def _layers(weights: Array, options: Options) -> Layers:
    """Views of each layer's matrix and biases."""
    ends = list(itertools.accumulate(map(math.prod, options.shapes)))
    cuts = zip([0, *ends], ends, options.shapes, strict=False)
    parts = [weights[start:end].reshape(shape) for start, end, shape in cuts]
    return list(zip(parts[::2], parts[1::2], strict=True))


def _for_tanh(layers: Layers) -> Layers:
    """The same network with tanh units, which take fewer sweeps: σ(z) = (1 + tanh(z/2)) / 2."""
    changed = []
    for depth, (matrix, biases) in enumerate(layers):
        if depth:
            matrix, biases = matrix / 2, biases + matrix.sum(axis=0) / 2
        changed.append((matrix, biases) if depth == len(layers) - 1 else (matrix / 2, biases / 2))
    return changed


def _forward(engine: Engine, features: Matrix, layers: Layers) -> list[Array]:
    """Each hidden layer's tanh, then the margins."""
    values: list[Array] = []
    for matrix, biases in layers:
        if values:
            engine.xp.tanh(values[-1], out=values[-1])
        values.append(values[-1] @ matrix if values else features.dot(matrix))
        values[-1] += biases
    return values


class _Network:
    """The loss as a function of inner weights: those for (features − centre) / scales."""

    def __init__(
        self,
        rows: Rows,
        group: Group,
        options: Options,
        moments: Moments,
        centre: np.ndarray,
        scales: np.ndarray,
    ) -> None:
        origin = moments.distant_origin(100)
        self._rows, self._group, self._options = rows.shifted(origin), group, options
        self._total, self._centre, self._offset = moments.weight, centre, centre - origin
        self._constant = scales == 0
        self._scales = np.where(self._constant, 1.0, scales)[:, None]

    def random(self) -> np.ndarray:
        draws = np.random.default_rng(self._options.seed % 2**64)
        weights = draws.uniform(-_FIRST_RANGE, _FIRST_RANGE, self._options.size)
        layers = _layers(weights, self._options)
        for matrix, biases in layers:
            matrix /= math.sqrt(len(matrix))
            biases /= math.sqrt(len(matrix))
        layers[0][0][self._constant] = 0  # nothing would ever correct them
        return weights

    def inner(self, weights: np.ndarray) -> np.ndarray:
        weights = weights.copy()
        matrix, biases = _layers(weights, self._options)[0]
        biases += self._centre @ matrix
        matrix *= self._scales
        return weights

    def outer(self, x: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        weights = x.copy()
        matrix, biases = _layers(weights, self._options)[0]
        matrix /= self._scales
        biases -= (self._centre if centre is None else centre) @ matrix
        return weights

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        engine, options = self._rows.engine, self._options
        layers = _for_tanh(_layers(engine.array(self.outer(x, self._offset)), options))
        loss, step = Multinomial(options.layers[-1]), 4 * engine.scratch_values
        step = max(256, step // sum(options.layers[1:]))

        def add_some(
            features: Matrix, label: Array, weight: Array, total: Array, by: Layers
        ) -> None:
            *hidden, margins = _forward(engine, features, layers)
            value, slopes, _ = loss.evaluate(Batch(engine, margins, label, weight, x[:0]))
            total += value
            ones = engine.xp.ones_like(weight)
            for depth in reversed(range(len(layers))):
                by_matrix, by_biases = by[depth]
                by_biases += ones @ slopes
                if not depth:
                    by_matrix += features.transposed_dot(slopes)
                    break
                below = hidden[depth - 1]
                by_matrix += below.T @ slopes
                slopes = slopes @ layers[depth][0].T
                below *= below
                below *= slopes
                slopes -= below

        def add(block: Block, total: Array, gradient: Array) -> None:
            features, by = block.features.ready(), _layers(gradient, options)
            if features.height <= step:
                return add_some(features, block.label, block.weight, total, by)
            for start in range(0, features.height, step):
                some = engine.arange(features.height)[start : start + step]
                add_some(features.take(some), block.label[some], block.weight[some], total, by)

        value, gradient = sum_over_rows(self._rows, self._group, [(1,), (len(x),)], add)
        return float(value[0] / self._total), self._by_inner(gradient / self._total)

    def _by_inner(self, gradient: np.ndarray) -> np.ndarray:
        """Back through `_for_tanh` and `outer`."""
        layers = _layers(gradient, self._options)
        for depth, (matrix, biases) in enumerate(layers):
            if depth < len(layers) - 1:
                matrix /= 2
                biases /= 2
            if depth:
                matrix += biases
                matrix /= 2
        matrix, biases = layers[0]
        matrix -= np.outer(self._offset, biases)
        matrix /= self._scales
        matrix[self._constant] = 0
        return gradient


def _plain_descent(
    evaluate: Evaluate,
    start: np.ndarray,
    options: Options,
    report: Callable[[int, float], None],
    snapshots: Snapshots,
) -> Result:
    """MLlib's gd: fixed steps, until one is shorter than `tol` times the weights' length."""
    x, history = snapshots.get("descent") or (start, ())
    while len(history) < options.max_iter:
        snapshots.save("descent", (x, history), private=True)
        value, gradient = evaluate(x)
        report(len(history), value)
        x, history = x - options.step_size * gradient, (*history, value)
        moved = options.step_size * np.linalg.norm(gradient)
        if len(history) > 1 and moved < options.tol * max(float(np.linalg.norm(x)), 1.0):
            break
    return Result(x, list(history))
