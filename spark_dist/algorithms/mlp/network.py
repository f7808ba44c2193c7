"""The forward pass and backpropagation of a multilayer perceptron."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_dist.algorithms.distributed import sum_over_rows
from spark_dist.algorithms.linear.losses import Batch, Multinomial
from spark_dist.algorithms.mlp.float32_rows import Float32Rows
from spark_dist.algorithms.moments import Moments
from spark_dist.algorithms.sampling.randomness import HOST
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Engine, Matrix, Rows

Layers = list[tuple[Array, Array]]

_FIRST_RANGE = 2.4


@dataclass(frozen=True)
class InputTransform:
    """Input standardization and whitening: ((features − center) / scales) @ whitener.

    The solver's weights apply to these inputs. `whitener` is symmetric, and a constant feature's
    scale is 0.
    """

    center: np.ndarray
    scales: np.ndarray
    whitener: np.ndarray | None = None


def size_of(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(sizes))


def layers_in(weights: Array, sizes: Sequence[int]) -> Layers:
    """Views of each layer's matrix and biases."""
    layers = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        own = weights[size_of(sizes[: depth + 1]) : size_of(sizes[: depth + 2])]
        layers.append((own[:-outputs].reshape(inputs, outputs), own[-outputs:]))
    return layers


def for_tanh(layers: Layers) -> Layers:
    """The equivalent network with tanh units, which are cheaper: σ(z) = (1 + tanh(z/2)) / 2."""
    changed = []
    for depth, (matrix, biases) in enumerate(layers):
        if depth:
            matrix, biases = matrix / 2, biases + matrix.sum(axis=0) / 2
        changed.append((matrix, biases) if depth == len(layers) - 1 else (matrix / 2, biases / 2))
    return changed


def forward(
    engine: Engine, features_times: Callable[[Array], Array], layers: Layers
) -> list[Array]:
    """Each hidden layer's tanh activations, and then the margins without their biases."""
    values = [features_times(layers[0][0])]
    for (_, biases), (matrix, _) in itertools.pairwise(layers):
        values[-1] += biases
        values.append(engine.product(engine.xp.tanh(values[-1], out=values[-1]), matrix))
    return values


class Network:
    """The mean loss and its gradient, as a function of the solver's weights.

    With `use_fp32`, passes are in float32. A copy of the rows leaves the solver `reserved` bytes.
    """

    def __init__(
        self,
        rows: Rows,
        group: Group,
        sizes: Sequence[int],
        moments: Moments,
        inputs: InputTransform,
        use_fp32: bool,
        reserved: int = 0,
    ) -> None:
        origin = moments.distant_origin(100)
        self._rows = rows.shifted(origin)
        self._group, self._sizes, self._use_fp32 = group, sizes, use_fp32
        self._total, self._center, self._whitener = moments.weight, inputs.center, inputs.whitener
        self._offset, self._constant = inputs.center - origin, inputs.scales == 0
        self._scales = np.where(self._constant, 1.0, inputs.scales)[:, None]
        self._read: Callable[[Block], Block] = lambda block: block
        if use_fp32 and rows.engine.xp is np:
            converted = Float32Rows(self._rows, reserved)
            self._rows, self._read = converted.leaders, converted.read

    def random(self, seed: int) -> np.ndarray:
        draws = np.random.default_rng(seed % 2**64)
        weights = draws.uniform(-_FIRST_RANGE, _FIRST_RANGE, size_of(self._sizes))
        layers = layers_in(weights, self._sizes)
        for matrix, biases in layers:
            matrix /= math.sqrt(len(matrix))
            biases /= math.sqrt(len(matrix))
        layers[0][0][self._constant] = 0  # nothing would ever correct them
        return self._unwhitened(weights)

    def inner(self, weights: np.ndarray) -> np.ndarray:
        """Converts the model's weights to the solver's."""
        weights = weights.copy()
        matrix, biases = layers_in(weights, self._sizes)[0]
        biases += self._center @ matrix
        matrix *= self._scales
        return self._unwhitened(weights)

    def outer(self, x: np.ndarray, center: np.ndarray | None = None) -> np.ndarray:
        """Converts the solver's weights to the model's."""
        weights = x.copy()
        matrix, biases = layers_in(weights, self._sizes)[0]
        matrix[:] = self._whitened(matrix) / self._scales
        biases -= (self._center if center is None else center) @ matrix
        return weights

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        engine = self._rows.engine
        exact = for_tanh(layers_in(engine.array(self.outer(x, self._offset)), self._sizes))
        layers_fp32 = [(engine.cast(m, "float32"), engine.cast(b, "float32")) for m, b in exact]
        units = sum(self._sizes[1:])
        step = min(max(256, 4 * engine.scratch_values // units), engine.rows_per_chunk(units))

        def add(block: Block, total: Array, *flat: Array) -> None:
            block, by = self._read(block), list(zip(flat[::2], flat[1::2], strict=True))
            features = block.features
            for start in range(0, features.height, step):
                some = slice(start, start + step)
                part = features.sliced(some) if features.height > step else features
                total += self._add(
                    part, block.label[some], block.weight[some], exact, layers_fp32, by
                )

        shapes = [(1,), *(tuple(part.shape) for layer in exact for part in layer)]
        value, *parts = sum_over_rows(self._rows, self._group, shapes, add)
        gradient = np.concatenate([part.ravel() for part in parts]) / self._total
        return float(value[0] / self._total), self._by_inner(gradient)

    def _add(
        self,
        features: Matrix,
        label: Array,
        weight: Array,
        exact: Layers,
        layers_fp32: Layers,
        by: Layers,
    ) -> Array:
        """Adds these rows' gradient into `by`, and returns their loss."""
        engine, loss = self._rows.engine, Multinomial(self._sizes[-1])
        values = features.values_fp32() if self._use_fp32 else None
        times: Callable[[Array], Array]
        back: Callable[[Array], Array]
        if values is None:
            features = features.ready()
            layers, dtype, times, back = exact, "float64", features.dot, features.transposed_dot
        else:
            layers, dtype = layers_fp32, "float32"
            times, back = (
                partial(engine.product, values),
                partial(engine.transposed_product, values),
            )
        *hidden, products = forward(engine, times, layers)
        batch = Batch(engine, products, label, weight, {}, np.empty(0))
        value, slopes, _ = loss.of_products(batch, exact[-1][1], by[-1][1])
        slopes, ones = engine.cast(slopes, dtype), engine.zeros(len(weight), dtype) + 1
        for depth in reversed(range(len(hidden))):
            below, (by_matrix, _), (_, by_biases) = hidden[depth], by[depth + 1], by[depth]
            by_matrix += engine.transposed_product(below, slopes)
            slopes = engine.product(slopes, layers[depth + 1][0].T)
            below *= below
            below *= slopes
            slopes -= below
            by_biases += ones @ slopes
        by_matrix, _ = by[0]
        by_matrix += back(slopes)
        return value

    def _whitened(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self._whitener is None else HOST.product(self._whitener, matrix)

    def _unwhitened(self, weights: np.ndarray) -> np.ndarray:
        if self._whitener is not None:
            matrix = layers_in(weights, self._sizes)[0][0]
            matrix[:] = np.linalg.solve(self._whitener, matrix)
        return weights

    def _by_inner(self, gradient: np.ndarray) -> np.ndarray:
        """Applies the chain rule through `for_tanh` and `outer`."""
        layers = layers_in(gradient, self._sizes)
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
        matrix[:] = self._whitened(matrix)
        return gradient
