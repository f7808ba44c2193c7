"""The operations that models share: products, links and decisions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy  # it imports `special` on first use, which a rank that only trains never makes

from spark_dist.engines import Block, Engine
from spark_dist.engines.matrix import HostMatrix, arrays_of, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.errors import SettingError
from spark_dist.stages.columns import Attributes, Kind, numbers
from spark_dist.stages.java import Code
from spark_dist.stages.params import Params
from spark_dist.stages.steps import Operation, Source, Step, matrix_of, refuse, refuse_nulls

Scores: TypeAlias = Numbers | Vectors
"""A number or a dense vector for each row, without nulls."""


def values_of(column: Scores) -> HostMatrix:
    return column.values if isinstance(column, Numbers) else column.matrix


def column_of(values: np.ndarray) -> Scores:
    return numbers(values) if values.ndim == 1 else Vectors.of(values)


def finite(rows: HostMatrix) -> HostMatrix:
    """The rows, which must hold neither NaN nor an infinity."""
    values = arrays_of(rows)[0].ravel()
    refuse(~np.isfinite(values), lambda at: f"holds {values[at]}, but its values must be finite")
    return rows


@dataclass(frozen=True)
class OfWidth(Operation[Vectors]):
    """Passes on vectors of this width, and refuses others and nulls."""

    width: int
    ignores_sign_of_zero = True

    def apply(self, *columns: Vectors) -> Vectors:
        matrix_of(columns[0], self.width)
        return columns[0]

    def java(self, code: Code, *inputs: str) -> str:
        return f"Vec.present({inputs[0]})"  # as in MLlib, each kernel checks what it needs

    def describe(self, *inputs: Attributes) -> Attributes:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Described(Operation[Numbers | Vectors]):
    """Passes a column on as it is, with other `attributes`."""

    attributes: Attributes
    kind: Kind = "vector"

    def apply(self, *columns: Numbers | Vectors) -> Numbers | Vectors:
        return columns[0]

    def java(self, code: Code, *inputs: str) -> str:
        return inputs[0]

    def describe(self, *inputs: Attributes) -> Attributes:
        return self.attributes


@dataclass(frozen=True, eq=False)
class Affine(Operation[Vectors]):
    """rows @ weights + constants. A vector of weights gives a number, and a matrix a vector.

    If it `is_sparse`, as MLlib would store the weights, one of 0 hides a NaN or an infinity.
    """

    weights: np.ndarray
    constants: np.ndarray | float = 0.0
    is_sparse: bool = False
    ignores_sign_of_zero = True

    def apply(self, *columns: Vectors) -> Scores:
        rows = columns[0].matrix
        products = rows @ self._contiguous
        if self.is_sparse and np.isnan(products).any():
            again = np.isnan(products.reshape(len(products), -1)).any(axis=1)
            stored = scipy.sparse.csc_matrix(self.weights.reshape(len(self.weights), -1))
            products[again] = as_dense(rows[again] @ stored).reshape(products[again].shape)
        return column_of(products + self.constants)

    def java(self, code: Code, *inputs: str) -> str:
        constants = np.broadcast_to(self.constants, self.dense_width).astype(float)
        weights = self.weights.astype(float, copy=False)
        kernel = code.kernel("Affine", weights, constants, self.is_sparse)
        if self.kind == "number":
            return f"{kernel}.number({inputs[0]})"
        return f"{kernel}.vector({inputs[0]}, {code.buffer()})"

    @property
    def kind(self) -> Kind:
        return "number" if self.weights.ndim == 1 else "vector"

    @property
    def dense_width(self) -> int:
        return 1 if self.weights.ndim == 1 else self.weights.shape[1]

    def on_engine(self, engine: Engine) -> Callable[[Block], Scores]:
        placed = engine.array(self._contiguous)

        def apply(block: Block) -> Scores:
            chunks = engine.chunks(block, self.dense_width)
            parts = [engine.to_host(one.features.dot(placed)) for one in chunks]
            products = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return column_of(products + self.constants)

        return apply

    @functools.cached_property
    def _contiguous(self) -> np.ndarray:
        return np.ascontiguousarray(self.weights)


class Add(Operation[Numbers]):
    """The sum of two numbers. The second may not be null."""

    kind = "number"

    def apply(self, *columns: Numbers) -> Numbers:
        refuse_nulls(columns[1], 1)
        return numbers(columns[0].values + columns[1].values)

    def java(self, code: Code, *inputs: str) -> str:
        return f"{inputs[0]} + Invalid.present({inputs[1]}, 1)"


@dataclass(frozen=True, eq=False)
class Times(Operation[Numbers]):
    """A number times each of some factors, as a vector."""

    factors: np.ndarray

    def apply(self, *columns: Numbers) -> Vectors:
        return Vectors.of(columns[0].values[:, None] * self.factors)

    def java(self, code: Code, *inputs: str) -> str:
        return f"{code.kernel('Links', self.factors)}.times({inputs[0]}, {code.buffer()})"


@dataclass(frozen=True)
class Element(Operation[Vectors]):
    """One element of a dense vector."""

    position: int
    kind = "number"

    def apply(self, *columns: Vectors) -> Numbers:
        return numbers(columns[0].matrix[:, self.position])

    def java(self, code: Code, *inputs: str) -> str:
        return f"{inputs[0]}.get(Math.floorMod({self.position}, {inputs[0]}.size))"


def shares(weights: np.ndarray) -> np.ndarray:
    """Each row divided by its sum, unless that is 0."""
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def _two_chances(margins: np.ndarray) -> np.ndarray:
    chances = scipy.special.expit(margins)
    return np.column_stack([1 - chances, chances])


LinkName: TypeAlias = Literal[
    "exp", "tanh", "sigmoid", "two chances", "softmax", "log softmax", "shares"
]
_LINKS: dict[LinkName, Callable[[np.ndarray], np.ndarray]] = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sigmoid": lambda raw: scipy.special.expit(raw),
    "two chances": _two_chances,
    "softmax": lambda raw: scipy.special.softmax(raw.clip(max=np.finfo(raw.dtype).max), axis=1),
    # In MLlib's order of rounding, which decides the ties in a curve.
    "log softmax": lambda raw: raw - scipy.special.logsumexp(raw, axis=1, keepdims=True),
    "shares": shares,
}
_IN_JAVA: dict[LinkName, str] = {
    "tanh": "tanh",
    "sigmoid": "sigmoids",
    "two chances": "twoChances",
    "softmax": "softmax",
    "log softmax": "logSoftmax",
    "shares": "shares",
}


@dataclass(frozen=True)
class Link(Operation[Scores]):
    """A function of each row's scores times `scale`, computed in the precision `dtype`.

    `exp` takes a number, and `two chances` turns a margin into both classes' probabilities. The
    others take a vector: `shares` divides it by its sum, unless that is 0.
    """

    name: LinkName
    dtype: type = np.float64
    scale: float = 1.0

    def apply(self, *columns: Scores) -> Scores:
        scores: np.ndarray = values_of(columns[0]).astype(self.dtype, copy=False)
        found = _LINKS[self.name](scores if self.scale == 1 else self.scale * scores)
        return column_of(found.astype(np.float64, copy=False))

    def java(self, code: Code, *inputs: str) -> str:
        if self.name == "exp":
            return f"Math.exp({code.number(self.scale)} * {inputs[0]})"
        assert self.name == "sigmoid" or self.scale == 1
        scale = [code.number(self.scale)] * (self.name == "sigmoid")
        links = "FloatLinks" if self.dtype is np.float32 else "Links"
        return f"{links}.{_IN_JAVA[self.name]}({', '.join([*inputs, *scale, code.buffer()])})"

    @property
    def kind(self) -> Kind:
        return "number" if self.name == "exp" else "vector"

    def prepare(self) -> None:
        _LINKS[self.name](np.ones((1, 1)))


@dataclass(frozen=True)
class Exceeds(Operation[Numbers]):
    """1 for a number above the cut, and otherwise 0."""

    cut: float
    kind = "number"

    def apply(self, *columns: Numbers) -> Numbers:
        return numbers(columns[0].values > self.cut)

    def java(self, code: Code, *inputs: str) -> str:
        return f"{inputs[0]} > {code.number(self.cut)} ? 1 : 0"


@dataclass(frozen=True)
class Largest(Operation[Vectors]):
    """The position of a dense vector's first largest element, once divided by any `thresholds`."""

    thresholds: tuple[float, ...] | None = None
    kind: Kind = "number"

    def apply(self, *columns: Vectors) -> Numbers:
        scores = columns[0].matrix
        if self.thresholds:
            with np.errstate(divide="ignore", invalid="ignore"):  # one threshold may be 0
                scores = np.nan_to_num(scores / self.thresholds)
        return numbers(scores.argmax(axis=1))

    def java(self, code: Code, *inputs: str) -> str:
        if not self.thresholds:
            return f"Links.largest({inputs[0]})"
        kernel = code.kernel("Links", np.array(self.thresholds))
        return f"{kernel}.largestOverThresholds({inputs[0]})"


def signed(margin: Source) -> Step:
    """A binary classifier's raw prediction, [−m, m]."""
    return Times(np.array([-1.0, 1.0])).of(margin)


def check_thresholds(count: int | None, classes: int) -> None:
    if count not in (None, classes):
        raise SettingError(f"thresholds has {count} values for {classes} classes")


def thresholds_of(params: Params, classes: int) -> tuple[float, ...] | None:
    if not params.has("thresholds"):
        return None
    check_thresholds(len(params.items("thresholds")), classes)
    return tuple(params.numbers("thresholds"))


def classified(params: Params, classes: int, raw: Step, probability: Step) -> dict[str, Step]:
    """A classifier's outputs. It predicts by its `thresholds` if it has any, else by `raw`."""
    thresholds = thresholds_of(params, classes)
    prediction = Largest(thresholds).of(probability if thresholds else raw)
    return {"rawPredictionCol": raw, "probabilityCol": probability, "predictionCol": prediction}
