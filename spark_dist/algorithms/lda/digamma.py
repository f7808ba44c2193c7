"""The digamma function ψ as MLlib computes it, on NumPy or PyTorch.

MLlib's, from Commons Math 3.6, steps x up to 49 or more and then applies an asymptotic series in
which two terms have the wrong sign. The error reaches 3e-9, and shows in a document's topics, so it
is reproduced here.
"""

from types import ModuleType
from typing import TypeVar

import numpy as np

A = TypeVar("A", np.ndarray, float)

SHIFT = 9.5
SERIES_FROM = 49.0


def digamma_less_log(x: A, stepped: A) -> A:
    """ψ(x) − log(x + SHIFT). `stepped` is the first of x, x + 1, … to reach `SERIES_FROM`."""
    # ψ(x) = ψ(x + 10) − Σ 1/(x + i), with the terms i and 9 − i over a common denominator.
    t = x * (x + 9)
    steps = (2 * x + 9) * (
        1 / t + (2 * t + 22) / ((t + 8) * (t + 14)) + (2 * t + 38) / ((t + 18) * (t + 20))
    )
    # The asymptotic series of ψ(z + ½) − log z, in s = 1/z².
    s = 1 / ((x + SHIFT) * (x + SHIFT))
    tail = 31 / 8064 - s * (127 / 30720 - s * (511 / 67584 - s * (1414477 / 67092480)))
    series = s * (1 / 24 - s * (7 / 960 - s * tail))
    u = 1 / (stepped * stepped)
    return series - steps - u * u * (1 / 60 - u * (1 / 126))


def digamma(x: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    """For x ≥ 0. `xp` is the module of the array."""
    stepped = x + xp.ceil(SERIES_FROM - x).clip(min=0)
    return xp.log(x + SHIFT) + digamma_less_log(x, stepped)


def trigamma(x: np.ndarray) -> np.ndarray:
    """ψ′(x), by twenty steps of its recurrence and then its asymptotic series."""
    z = x + 20
    s = 1 / (z * z)
    tail = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66))))
    return (1 / np.add.outer(x, np.arange(20)) ** 2).sum(axis=-1) + (1 + s * tail) / z + s / 2


def expected_log(concentrations: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    """E[log θ] for θ from the Dirichlet distribution of each row's concentrations."""
    sums = concentrations.sum(axis=-1, keepdims=True)
    both = digamma(xp.concatenate([concentrations, sums], axis=-1), xp)
    return both[..., :-1] - both[..., -1:]
