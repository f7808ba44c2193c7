"""Training summaries over Spark Connect.

The server has none for a model that it loaded, so they are put together from its `evaluate` and
from the fit's result.
"""

from functools import cached_property
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from scipy import stats

from spark_dist.algorithms.linear.models import LinearRegressionModel
from spark_dist.algorithms.mixture.model import GaussianMixtureModel
from spark_dist.algorithms.selection.training_scores import TrainingScores
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.scoring import mixtures
from spark_dist.cluster.report import table
from spark_dist.utils.column_names import quote

_KNOWN_METRICS = (
    "accuracy",
    "weightedPrecision",
    "weightedRecall",
    "weightedTruePositiveRate",
    "weightedFalsePositiveRate",
)


def training_summary(stock: Any, inputs: Inputs, result: Any) -> Any:
    if not stock.hasParam("labelCol"):
        return ClusteringSummary(stock, inputs, result)
    regresses = hasattr(result, "inverse_diagonal")
    return (RegressionSummary if regresses else PredictiveSummary)(stock, inputs, result)


def set_training_scores(summary: "PredictiveSummary", scores: TrainingScores) -> None:
    """Gives a classifier's summary the metrics that are single numbers."""
    vars(summary).update({name: scores.confusion.metric(name) for name in _KNOWN_METRICS})
    if scores.curve and summary._stock.hasParam("weightCol"):  # a perceptron's has no curve
        vars(summary)["areaUnderROC"] = scores.curve.area("areaUnderROC")


class _Summary:
    """The base of the summaries: a model, its training rows and the fit's result."""

    def __init__(self, stock: Any, inputs: Inputs, result: Any) -> None:
        self._stock, self._inputs, self._result = stock, inputs, result


class ClusteringSummary(_Summary):
    """A summary with the attributes of `KMeansSummary` and `GaussianMixtureSummary`."""

    k = property(lambda self: self._stock.getK())
    numIter = property(lambda self: self._result.iterations)
    trainingCost = property(lambda self: self._result.cost)
    logLikelihood = property(lambda self: float(self._result.log_likelihood))
    featuresCol = property(lambda self: self._stock.getFeaturesCol())
    predictionCol = property(lambda self: self._stock.getPredictionCol())
    probabilityCol = property(lambda self: self._stock.getProbabilityCol())
    cluster = property(lambda self: self.predictions.select(quote(self.predictionCol)))
    probability = property(lambda self: self.predictions.select(quote(self.probabilityCol)))

    @cached_property
    def predictions(self) -> DataFrame:
        if isinstance(self._result, GaussianMixtureModel):
            return mixtures.transform_in_batches(self._stock, self._inputs.frame, self._result)
        return self._stock.transform(self._inputs.frame)

    @property
    def clusterSizes(self) -> list[int]:
        sizes = [int(size) for size in self._result.sizes]
        return sizes + [0] * (self.k - len(sizes))


class PredictiveSummary(_Summary):
    """A summary with the attributes of `model.evaluate(training_rows)`, and the fit's history."""

    @property
    def objectiveHistory(self) -> list[float]:
        return [float(value) for value in getattr(self._result, "history", [0])]

    @property
    def totalIterations(self) -> int:
        return len(self.objectiveHistory) - 1

    @cached_property
    def _evaluated(self) -> Any:
        return self._stock.evaluate(self._inputs.frame)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._evaluated, name)


class RegressionSummary(PredictiveSummary):
    """A summary that adds the coefficients' standard errors and tests, the intercept's last."""

    def __init__(self, stock: Any, inputs: Inputs, result: Any) -> None:
        super().__init__(stock, inputs, result)
        if isinstance(result, LinearRegressionModel):
            vars(self).update(result.summary_metrics(stock.getFitIntercept()))

    numIterations = property(lambda self: self._result.iterations)
    solver = property(lambda self: self._stock.getSolver())

    @cached_property
    def coefficientStandardErrors(self) -> list[float]:
        if self._result.inverse_diagonal is None:
            raise ValueError("there are standard errors only after an exact solution without L1")
        return np.sqrt(self._result.inverse_diagonal * self._dispersion()).tolist()

    @property
    def tValues(self) -> list[float]:
        intercept = [self._result.intercept] * self._stock.getFitIntercept()
        estimates = np.append(self._result.coefficients, intercept)
        return (estimates / self.coefficientStandardErrors).tolist()

    @property
    def pValues(self) -> list[float]:
        sizes, general = np.abs(self.tValues), self._stock.hasParam("family")
        if general and self._stock.getFamily().lower() in ("binomial", "poisson"):
            return (2 * stats.norm.sf(sizes)).tolist()
        freedom = self.residualDegreeOfFreedom if general else self.degreesOfFreedom
        return (2 * stats.t.sf(sizes, freedom)).tolist()

    def __repr__(self) -> str:
        if self._result.inverse_diagonal is None:
            return super().__repr__()
        names = [f"feature {number}" for number in range(len(self._result.coefficients))]
        estimates = [*self._result.coefficients, self._result.intercept]
        columns = estimates, self.coefficientStandardErrors, self.tValues, self.pValues
        # There are no statistics of an intercept that was not fitted.
        rows = zip([*names, "intercept"], *columns, strict=False)
        body = [[name, *(f"{value:.4f}" for value in values)] for name, *values in rows]
        return table(["", "estimate", "standard error", "t", "p"], body)

    def _dispersion(self) -> float:
        if self._stock.hasParam("family"):
            return self.dispersion
        return self._result.residuals.squared / self.degreesOfFreedom
