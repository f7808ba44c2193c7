"""The settings of the objective of ALS."""

from dataclasses import dataclass

MIN_RIDGE = 1e-10
"""Relative to the size of the factors. It makes regParam=0 solvable."""


@dataclass(frozen=True)
class Objective:
    """The regularization, feedback model and constraints of the least-squares problems."""

    reg_param: float = 0.1
    implicit: bool = False
    alpha: float = 1.0
    nonnegative: bool = False
