"""Boosting's losses and their negative gradients, at the scores F that one more tree leaves.

squared (y − F)²      absolute |y − F|      logistic 2 log(1 + exp(−2yF)), for y = ±1
"""

import math
from typing import NamedTuple

import numpy as np

from spark_dist.engines import Array, Engine
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.types import F64, I32

# A leaf of equal labels predicts them but for this share, which must not decide a sign.
_ROUNDING = 1e-13
_FACTORS = 512  # each is at most 2, so their product cannot overflow


class Goal(NamedTuple):
    """A chunk's labels and weights. Its loss has the weights `watched`, whose sum is `mass`."""

    label: Array
    weight: Array
    watched: Array
    mass: float


def add_tree(
    engine: Engine, loss: str, goal: Goal, scale: float, scores: Array, steps: Array, leaves: Array
) -> tuple[float, Array]:
    """Adds their leaves' `steps` to the `scores`. Returns the total loss and the gradients.

    `scale` is the usual size of the labels.
    """
    label, watched = goal.label, goal.watched
    if engine.runs_ahead:
        scores += engine.rows_at(steps, leaves)
        exact = abs(label - scores) <= _ROUNDING * (abs(label) + scale)
        losses, gradients = _ON_DEVICE[loss](engine, label, engine.xp.where(exact, label, scores))
        return watched @ losses, gradients
    found = np.empty(len(label))
    add_steps(leaves, steps, label, scale, loss == "logistic", scores, found)
    if loss == "logistic":
        return logistic_gradients(label, scores, watched, np.exp(found, out=found)), found
    return residual_gradients(watched, loss == "squared", found), found


@compiled()
def add_steps(
    leaves: I32, steps: F64, label: F64, scale: float, binary: bool, scores: F64, found: F64
) -> None:
    """Finds the residuals, or if `binary` the exponents −|2yF|."""
    for row in range(len(scores)):
        scores[row] += steps[np.uint32(leaves[row])]
    for row in range(len(scores)):
        exact = abs(label[row] - scores[row]) <= _ROUNDING * (abs(label[row]) + scale)
        score = label[row] if exact else scores[row]
        found[row] = -2 * abs(score) if binary else label[row] - score


@compiled(reorders=True)
def residual_gradients(watched: F64, squared: bool, residuals: F64) -> float:
    """Turns the residuals into gradients, and returns the loss."""
    total = 0.0
    for row in range(len(residuals)):
        apart = residuals[row]
        total += watched[row] * (apart * apart if squared else abs(apart))
        residuals[row] = 2 * apart if squared else -1.0 if apart < 0 else 1.0
    return total


@compiled(reorders=True)
def logistic_gradients(label: F64, scores: F64, watched: F64, small: F64) -> float:
    """Turns exp(−|2yF|) into gradients, and returns the loss. Unweighted rows share a logarithm."""
    total = 0.0
    for first in range(0, len(small), _FACTORS):
        rows, weighted = range(np.uintp(first), np.uintp(min(first + _FACTORS, len(small)))), False
        for row in rows:
            weighted |= (watched[row] != 0) & (watched[row] != 1)
        product = 1.0
        if weighted:
            for row in rows:
                total += watched[row] * math.log1p(small[row])
        else:
            for row in rows:
                product *= 1 + watched[row] * small[row]
        total += math.log(product)
        for row in rows:
            against = -2 * label[row] * scores[row]
            total += watched[row] * (against if against > 0 else 0.0)
            small[row] = 4 * label[row] * (1.0 if against > 0 else small[row]) / (1 + small[row])
    return 2 * total


def _squared(engine: Engine, label: Array, scores: Array) -> tuple[Array, Array]:
    residuals = label - scores
    return residuals * residuals, 2 * residuals


def _absolute(engine: Engine, label: Array, scores: Array) -> tuple[Array, Array]:
    return abs(label - scores), 1 - 2 * engine.cast(label < scores, "float64")


def _logistic(engine: Engine, label: Array, scores: Array) -> tuple[Array, Array]:
    xp, against = engine.xp, -2 * label * scores
    small = xp.exp(-abs(against))
    wrong = xp.maximum(small, against > 0) / (1 + small)
    return 2 * (against.clip(min=0) + xp.log1p(small)), 4 * label * wrong


# Each gives the rows' losses and their negative gradients.
_ON_DEVICE = {"squared": _squared, "absolute": _absolute, "logistic": _logistic}
