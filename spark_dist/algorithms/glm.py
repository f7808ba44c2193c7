"""Generalised linear models by MLlib's iteratively reweighted least squares, step for step.

Each step is a ridge regression of z = η − offset + (y − μ) g′(μ), with weights
w / (g′(μ)² Var(μ)). The penalty (λ/2) Σ b_j² is against the mean under those weights, so a
penalised fit is a fixed point of the steps, and minimises no one objective.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms import linear_regression
from spark_dist.algorithms.families import Family, link_for
from spark_dist.algorithms.linear_objective import Start
from spark_dist.algorithms.moments import MAX_GRAM_WIDTH, Moments, moments_of, shared_moments
from spark_dist.algorithms.outputs import Outputs, Predict, affine
from spark_dist.algorithms.teamwork import Progress, from_rank_zero, silent
from spark_dist.collective import Group
from spark_dist.engines import Block, Rows
from spark_dist.errors import DataError, SettingError
from spark_dist.snapshots import NO_SNAPSHOTS, Snapshots


@dataclass(frozen=True)
class Options:
    """`variance_power` is None for the binomial family. `link` is a name or a power."""

    variance_power: float | None = 0.0
    link: str | float = "identity"
    reg_param: float = 0.0
    fit_intercept: bool = True
    max_iter: int = 25
    tol: float = 1e-6
    has_offset: bool = False
    start: Start | None = None

    @property
    def is_least_squares(self) -> bool:
        return self.variance_power == 0 and self.link in ("identity", 1.0)


@dataclass(frozen=True)
class Result:
    """`solver` is MLlib's name for what ran: wls or irls."""

    coefficients: np.ndarray
    intercept: float
    inverse_diagonal: np.ndarray | None
    iterations: int
    solver: str

    def as_start(self) -> Start:
        return Start(self.coefficients[None], np.array([self.intercept]))


def needs_only_moments(options: Options, width: int) -> bool:
    if width > MAX_GRAM_WIDTH:
        raise SettingError(
            f"GeneralizedLinearRegression takes at most {MAX_GRAM_WIDTH} features, as in MLlib, "
            f"and the data has {width}"
        )
    return options.is_least_squares and not options.has_offset


def from_moments(moments: Moments, options: Options) -> Result:
    ridge = linear_regression.Options(options.reg_param, fit_intercept=options.fit_intercept)
    found = linear_regression.from_moments(moments, ridge)
    return Result(found.coefficients, found.intercept, found.inverse_diagonal, 1, "wls")


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> Result | None:
    if needs_only_moments(options, rows.width):
        moments = shared_moments(rows, group, snapshots, full=True)
        return from_moments(moments, options) if group.rank == 0 else None
    engine, family, link = rows.engine, Family(options.variance_power), link_for(options.link)

    def regress(
        working: Callable[[Block, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
        solve: Callable[[Moments], Result],
    ) -> Result:
        def reweighed(block: Block) -> Block:
            with np.errstate(all="ignore"):
                target, weight = working(block, *map(engine.to_host, (block.label, block.weight)))
                target = target - _offset(rows, block)
            if not (np.isfinite(target).all() and np.isfinite(weight).all()):
                raise DataError(
                    "the fit has left the range of its link function. Check the labels, choose "
                    "another link, or raise regParam."
                )
            label, weight = engine.array(target), engine.array(weight)
            return replace(block, label=label, weight=weight, weighted=True)

        moments = moments_of(Rows(engine, rows.width, rows.map(reweighed)), group, full=True)
        return from_rank_zero(group, solve(moments) if group.rank == 0 else None)

    def first() -> Result:
        if options.start and not options.is_least_squares:
            given = options.start.fitting(1, rows.width)
            return Result(given.coefficients[0], float(given.intercepts[0]), None, 0, "irls")
        found = regress(
            lambda _, label, weight: (link.of(family.first_means(label, weight)), weight),
            lambda moments: from_moments(moments, options),
        )
        return found if options.is_least_squares else replace(found, iterations=0, solver="irls")

    def step(model: Result) -> Result:
        margins = affine(engine, model.coefficients, model.intercept)

        def working(block: Block, label: np.ndarray, weight: np.ndarray) -> tuple:
            eta = margins(block) + _offset(rows, block)
            mean = family.confined(link.inverse(eta))
            slope = link.slope(mean)
            return eta + (label - mean) * slope, weight / (slope**2 * family.variance(mean))

        found = regress(working, lambda moments: _plain_ridge(moments, options))
        return replace(found, iterations=model.iterations + 1)

    model, moved = snapshots.get("model") or (first(), np.inf)
    while model.solver == "irls" and model.iterations < options.max_iter and moved >= options.tol:
        snapshots.save("model", (model, moved))
        earlier, model = model, step(model)
        change = abs(model.coefficients - earlier.coefficients).max()
        moved = max(change, abs(model.intercept - earlier.intercept))
        progress("reweigh", model.iterations, None)
    return model


def predictor(result: Result, options: Options, rows: Rows, group: Group) -> Predict:
    margins = affine(rows.engine, result.coefficients, result.intercept)
    family, link = Family(options.variance_power), link_for(options.link)
    return lambda block: Outputs(
        family.confined(link.inverse(margins(block) + _offset(rows, block)))
    )


def _offset(rows: Rows, block: Block) -> np.ndarray | float:
    return 0.0 if block.offset is None else rows.engine.to_host(block.offset)


def _plain_ridge(moments: Moments, options: Options) -> Result:
    # LinearRegression divides its penalty by the label's deviation.
    strength = options.reg_param * moments.deviations(sample=False)[-1]
    ridge = linear_regression.Options(strength, 0.0, options.fit_intercept, standardization=False)
    found = linear_regression.from_moments(moments, ridge)
    return Result(found.coefficients, found.intercept, found.inverse_diagonal, 0, "irls")
