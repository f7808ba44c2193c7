"""The fitted linear models. `history` is the objective at each iteration of the fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from spark_dist.algorithms.linear import families
from spark_dist.algorithms.linear.objective import WarmStart
from spark_dist.algorithms.linear.training_metrics import LabelMoments, summary_metrics
from spark_dist.algorithms.moments import MAX_GRAM_WIDTH
from spark_dist.engines.residuals import ResidualQuery, ResidualSums
from spark_dist.engines.tables import Numbers
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code
from spark_dist.stages.operations import (
    Add,
    Affine,
    Element,
    Exceeds,
    Link,
    Times,
    classified,
    signed,
    thresholds_of,
)

# From this release of Spark, least squares and LinearSVC compress their coefficients too.
_COMPRESSES_ALL = (4, 1)
_INVERSES_IN_JAVA = {
    "identity": "{0}",
    "log": "Math.exp({0})",
    "inverse": "1 / {0}",
    "sqrt": "{0} * {0}",
    "logit": "Links.sigmoid({0})",
    "probit": "org.apache.commons.math3.special.Erf.erfc({0} * -Math.sqrt(0.5)) / 2",
    "cloglog": "-Math.expm1(-Math.exp({0}))",
}


@dataclass(frozen=True)
class _Linear(Model):
    """A model of the margin x · coefficients + intercept."""

    coefficients: np.ndarray
    intercept: float

    @property
    def feature_count(self) -> int:
        return len(self.coefficients)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "_Linear":
        row = saved.row()
        more = {"scale": float(row["scale"].as_py())} if hasattr(cls, "scale") else {}
        return cls(tables.vector_of(row["coefficients"]), float(row["intercept"].as_py()), **more)

    def compressed_by(self, params: Params) -> tuple[int, ...] | None:
        """The release of Spark whose rule makes its coefficients sparse, unless they stay dense."""
        return None

    def margin(self, params: Params, features: Source) -> Step:
        is_sparse = tables.is_sparse_vector(self.coefficients, self.compressed_by(params))
        return Affine(self.coefficients, self.intercept, is_sparse).of(features)

    def as_start(self) -> WarmStart:
        return WarmStart(self.coefficients[None], np.array([self.intercept]))

    def to_tables(self, params: Params, **more: float) -> Tables:
        coefficients = tables.vector(self.coefficients, compressed_by=self.compressed_by(params))
        return Tables.of_row(intercept=float(self.intercept), coefficients=coefficients, **more)


@register("LinearRegressionModel")
@dataclass(frozen=True)
class LinearRegressionModel(_Linear):
    """A linear regression.

    `inverse_diagonal` is the diagonal of (XᵀWX + penalty)⁻¹, intercept last, where it exists.
    `labels` and `residuals` give the training summary its metrics.
    """

    history: Sequence[float] = ()
    scale: float = 1.0
    inverse_diagonal: np.ndarray | None = None
    labels: LabelMoments | None = None
    residuals: ResidualQuery | ResidualSums | None = None

    def compressed_by(self, params: Params) -> tuple[int, ...] | None:
        by_normal_equations = (
            self.feature_count <= MAX_GRAM_WIDTH
            and params.column("loss") != "huber"
            and params.column("solver") != "l-bfgs"
        )
        stays_dense = by_normal_equations and params.version < _COMPRESSES_ALL
        return None if stays_dense else params.version

    def to_tables(self, params: Params, **more: float) -> Tables:
        return super().to_tables(params, scale=float(self.scale))

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        return {"predictionCol": self.margin(params, features)}

    @property
    def steps(self) -> int:
        return len(self.history)

    def as_start(self) -> WarmStart:
        return WarmStart(self.coefficients[None], np.array([self.intercept]), self.scale)

    def summary_metrics(self, fit_intercept: bool) -> dict[str, float]:
        assert self.labels and isinstance(self.residuals, ResidualSums)
        return summary_metrics(self.labels, self.residuals, len(self.coefficients), fit_intercept)


@register("GeneralizedLinearRegressionModel")
@dataclass(frozen=True)
class GeneralizedLinearModel(_Linear):
    """A generalized linear model. `inverse_diagonal` is as in a linear regression."""

    inverse_diagonal: np.ndarray | None = None
    iterations: int = 0

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        linked = self.margin(params, features)
        if offset := params.column("offsetCol"):
            linked = Add().of(linked, read(offset, "number"))
        mean = InverseLink(families.variance_power_of(params), families.link_of(params))
        return {"linkPredictionCol": linked, "predictionCol": mean.of(linked)}

    @property
    def steps(self) -> int:
        return self.iterations


@dataclass(frozen=True)
class InverseLink(Operation[Numbers]):
    """The mean for each value of the link, kept inside the family's range."""

    variance_power: float | None
    link: str | float
    kind = "number"

    def apply(self, *columns: Numbers) -> Numbers:
        means = families.link_for(self.link).inverse(columns[0].values)
        return numbers(families.Family(self.variance_power).confined(means))

    def java(self, code: Code, *inputs: str) -> str:
        (linked,), link = inputs, self.link
        powers = {power: name for name, power in families.LINK_POWERS.items()}
        if not isinstance(link, str) and link not in powers:
            mean = f"Math.pow({linked}, {code.number(1 / link)})"
        else:
            mean = _INVERSES_IN_JAVA[link if isinstance(link, str) else powers[link]].format(linked)
        least, most = families.Family(self.variance_power).confined(np.array([-np.inf, np.inf]))
        return f"Math.min(Math.max({mean}, {code.number(least)}), {code.number(most)})"


@register("AFTSurvivalRegressionModel")
@dataclass(frozen=True)
class SurvivalModel(_Linear):
    """An accelerated failure time model: b, c and σ."""

    scale: float = 1.0

    def to_tables(self, params: Params, **more: float) -> Tables:
        coefficients, intercept = tables.vector(self.coefficients), float(self.intercept)
        return Tables.of_row(
            coefficients=coefficients, intercept=intercept, scale=float(self.scale)
        )

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        times = Link("exp").of(self.margin(params, features))
        factors = (-np.log1p(-np.array(params.items("quantileProbabilities")))) ** self.scale
        return {"predictionCol": times, "quantilesCol": Times(factors).of(times)}


@register("LinearSVCModel")
@dataclass(frozen=True)
class LinearSVCModel(_Linear):
    """A linear support vector machine."""

    history: Sequence[float] = ()

    def compressed_by(self, params: Params) -> tuple[int, ...] | None:
        return params.version if params.version >= _COMPRESSES_ALL else None

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        margin = self.margin(params, features)
        cut = params.number("threshold") if params.has("threshold") else 0.0
        return {"rawPredictionCol": signed(margin), "predictionCol": Exceeds(cut).of(margin)}

    @property
    def steps(self) -> int:
        return len(self.history)


@register("LogisticRegressionModel")
@dataclass(frozen=True)
class LogisticRegressionModel(Model):
    """A logistic regression, with one row of `coefficients` unless it is `multinomial`."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    classes: int
    multinomial: bool
    history: Sequence[float] = ()

    @property
    def feature_count(self) -> int:
        return self.coefficients.shape[1]

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "LogisticRegressionModel":
        row = saved.row()
        return cls(
            tables.dense_matrix_of(row["coefficientMatrix"]),
            tables.vector_of(row["interceptVector"]),
            row["numClasses"].as_py(),
            row["isMultinomial"].as_py(),
        )

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(
            numClasses=int(self.classes),
            numFeatures=self.feature_count,
            interceptVector=tables.vector(self.intercepts, compressed_by=params.version),
            coefficientMatrix=tables.compressed_matrix(self.coefficients),
            isMultinomial=bool(self.multinomial),
        )

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        is_sparse = tables.is_sparse_matrix(self.coefficients)
        if self.multinomial:
            raw = Affine(self.coefficients.T, self.intercepts, is_sparse).of(features)
            return classified(params, len(self.intercepts), raw, Link("softmax").of(raw))
        (coefficients,), (intercept,) = self.coefficients, self.intercepts
        margin = Affine(coefficients, intercept, is_sparse).of(features)
        threshold = params.number("threshold") if params.has("threshold") else 0.5
        if thresholds := thresholds_of(params, 2):
            threshold = thresholds[1] / sum(thresholds)
        chances = Link("two chances").of(margin)
        decision = Exceeds(float(scipy.special.logit(threshold))).of(margin)
        if params.values.get("rawPredictionCol") == "":  # MLlib then decides by the probability
            second = Element(1).of(chances)
            if not params.column("probabilityCol"):  # which it rounds otherwise
                second = Element(1).of(Link("sigmoid").of(signed(margin)))
            decision = Exceeds(threshold).of(second)
        scores = {"rawPredictionCol": signed(margin), "probabilityCol": chances}
        return {**scores, "predictionCol": decision}

    @property
    def steps(self) -> int:
        return len(self.history)

    def as_start(self) -> WarmStart:
        return WarmStart(self.coefficients, self.intercepts)
