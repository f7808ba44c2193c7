"""Accelerated estimators of `pyspark.ml.regression`."""

import math
import sys
from dataclasses import replace
from functools import partial

import numpy as np
from py4j.java_gateway import JavaObject
from pyspark.ml import regression as mllib
from pyspark.sql import DataFrame

from spark_dist.algorithms.linear import aft, families, glm, linear_regression
from spark_dist.algorithms.linear import models as fitted
from spark_dist.algorithms.linear.training_metrics import fit_with_residuals
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.model import AcceleratedModel, PredictiveModel
from spark_dist.bridge.models import java, linear, trees
from spark_dist.bridge.models.summaries import regression_summary
from spark_dist.bridge.params import value_of
from spark_dist.bridge.registry import Spec
from spark_dist.bridge.warm_start import HasInitialModel
from spark_dist.cluster.backends.classic.jvm import java_frame
from spark_dist.cluster.data.checks import Columns, Rule
from spark_dist.cluster.routes.one_pass import OnePass
from spark_dist.cluster.routes.request import FitRequest
from spark_dist.cluster.settings import Settings

__all__ = [
    "AFTSurvivalRegression",
    "AFTSurvivalRegressionModel",
    "DecisionTreeRegressionModel",
    "DecisionTreeRegressor",
    "GBTRegressionModel",
    "GBTRegressor",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
    "RandomForestRegressionModel",
    "RandomForestRegressor",
]


def _diagonal(values: np.ndarray | None) -> JavaObject:
    """A lone 0 is how MLlib says that there are no standard errors."""
    return java.doubles([0] if values is None else values)


class LinearRegressionModel(PredictiveModel, mllib.LinearRegressionModel):
    """MLlib's model, with `fitReport`."""

    def _java_summary(
        self, stock: "LinearRegressionModel", inputs: Inputs, result: fitted.LinearRegressionModel
    ) -> JavaObject:
        predictions = self._predictions(stock, inputs, "predictionCol")
        features, has_intercept = len(result.coefficients), stock.getFitIntercept()
        estimates = np.append(result.coefficients, [result.intercept] if has_intercept else [])
        return regression_summary(
            java.spark_package().ml.regression.LinearRegressionTrainingSummary,
            {
                **result.summary_metrics(has_intercept),
                "predictions": java_frame(predictions),
                "predictionCol": stock.getPredictionCol(),
                "labelCol": stock.getLabelCol(),
                "featuresCol": stock.getFeaturesCol(),
                "diagInvAtWA": _diagonal(result.inverse_diagonal),
                "objectiveHistory": java.doubles(result.history),
                "totalIterations": len(result.history) - 1,
                # Older releases of Spark keep the model, and newer ones these four facts about it.
                "privateModel": stock._java_obj,
                "weightCol": inputs.column("weightCol"),
                "numFeatures": features,
                "fitIntercept": has_intercept,
                "coefficientArray": java.doubles(estimates),
            },
        )


class LinearRegression(AcceleratedEstimator, HasInitialModel, mllib.LinearRegression):
    """`pyspark.ml.regression.LinearRegression`, trained by spark_dist."""

    algorithm = linear_regression
    model_class = LinearRegressionModel
    _constructor = ("coefficients", "intercept", "scale")
    spec = Spec(
        honoured=(*linear.HONOURED, "elasticNetParam", "loss", "epsilon", "solver"),
        reinterpreted=linear.REINTERPRETED,
        difference="The same optimum.",
    )

    def _options(self, dataset: DataFrame) -> linear_regression.Options:
        return linear_regression.Options(
            **linear.linear_options(self),
            loss=self.getLoss(),
            solver=self.getSolver(),
            epsilon=self.getEpsilon(),
        )

    def _one_pass(self, options: linear_regression.Options) -> OnePass | None:
        return None if options.loss == "huber" else super()._one_pass(options)

    def _request(self, dataset: DataFrame, settings: Settings) -> FitRequest:
        request = super()._request(dataset, settings)
        return replace(request, fit=partial(fit_with_residuals, request.fit), has_residuals=True)


class GeneralizedLinearRegressionModel(PredictiveModel, mllib.GeneralizedLinearRegressionModel):
    """MLlib's model, with `fitReport`."""

    def _java_summary(
        self,
        stock: "GeneralizedLinearRegressionModel",
        inputs: Inputs,
        result: fitted.GeneralizedLinearModel,
    ) -> JavaObject:
        stock._name_outputs("predictionCol")
        return java.spark_package().ml.regression.GeneralizedLinearRegressionTrainingSummary(
            java_frame(inputs.frame),
            stock._java_obj,
            _diagonal(result.inverse_diagonal),
            result.iterations,
            self.getSolver(),
        )


class GeneralizedLinearRegression(
    AcceleratedEstimator, HasInitialModel, mllib.GeneralizedLinearRegression
):
    """`pyspark.ml.regression.GeneralizedLinearRegression`, trained by spark_dist."""

    algorithm = glm
    _suits_rounds = True
    model_class = GeneralizedLinearRegressionModel
    _constructor = ("coefficients", "intercept")
    spec = Spec(
        honoured=(
            *(name for name in linear.HONOURED if name != "standardization"),
            "family",
            "link",
            "variancePower",
            "linkPower",
            "solver",
            "offsetCol",
            "linkPredictionCol",
        ),
        reinterpreted={"aggregationDepth": linear.REINTERPRETED["aggregationDepth"]},
        inputs=("offsetCol",),
        outputs=("linkPredictionCol",),
    )

    def _columns(self, dataset: DataFrame) -> Columns:
        return replace(super()._columns(dataset), has_null_model=True)

    def _rules(self, dataset: DataFrame) -> list[Rule]:
        power = families.variance_power_of(self._plain_params(dataset))
        why = f"for this {self.getFamily()} family"
        if power is None:
            return [Rule("label", f"be from 0 to 1 {why}", 0, 1)]
        if power >= 2:
            return [Rule("label", f"be above 0 {why}", sys.float_info.min)]
        return [Rule("label", f"not be negative {why}", 0)] if power else []

    def _options(self, dataset: DataFrame) -> glm.Options:
        params = self._plain_params(dataset)
        return glm.Options(
            **linear.linear_options(self),
            variance_power=families.variance_power_of(params),
            link=families.link_of(params),
            has_offset=bool(value_of(self, "offsetCol")),
        )

    def _one_pass(self, options: glm.Options) -> OnePass | None:
        return super()._one_pass(options) if glm.needs_only_moments(options, 1) else None


class AFTSurvivalRegressionModel(AcceleratedModel, mllib.AFTSurvivalRegressionModel):
    """MLlib's model, with `fitReport`."""


class AFTSurvivalRegression(AcceleratedEstimator, mllib.AFTSurvivalRegression):
    """`pyspark.ml.regression.AFTSurvivalRegression`, trained by spark_dist."""

    algorithm = aft
    model_class = AFTSurvivalRegressionModel
    _constructor = ("coefficients", "intercept", "scale")
    spec = Spec(
        honoured=(
            "featuresCol",
            "labelCol",
            "censorCol",
            "predictionCol",
            "quantilesCol",
            "quantileProbabilities",
            "fitIntercept",
            "maxIter",
            "tol",
        ),
        reinterpreted=linear.WITHOUT_ONE_PASS,
        inputs=("censorCol",),
        outputs=("quantilesCol",),
        difference="The same optimum, in fewer iterations.",
    )

    def _rules(self, dataset: DataFrame) -> list[Rule]:
        times = Rule("label", "be above 0, since they are survival times", math.ulp(0))
        return [times, Rule("censor", "be 0 (censored) or 1 (an event)", 0, 1, whole=True)]

    def _options(self, dataset: DataFrame) -> aft.Options:
        return aft.Options(self.getFitIntercept(), self.getMaxIter(), self.getTol())


class DecisionTreeRegressionModel(trees.TreeModel, mllib.DecisionTreeRegressionModel):
    """MLlib's model, with `fitReport` and `contributionsCol`."""


class DecisionTreeRegressor(trees.TreeEstimator, mllib.DecisionTreeRegressor):
    """`pyspark.ml.regression.DecisionTreeRegressor`, trained by spark_dist."""

    model_class = DecisionTreeRegressionModel
    spec = trees.spec_of(("varianceCol",))


class RandomForestRegressionModel(trees.TreeModel, mllib.RandomForestRegressionModel):  # type: ignore[misc]
    """MLlib's model, with `fitReport` and `contributionsCol`."""


class RandomForestRegressor(trees.TreeEstimator, mllib.RandomForestRegressor):
    """`pyspark.ml.regression.RandomForestRegressor`, trained by spark_dist."""

    model_class = RandomForestRegressionModel
    spec = trees.spec_of(trees.FOREST)


class GBTRegressionModel(trees.TreeModel, mllib.GBTRegressionModel):
    """MLlib's model, with `fitReport` and `contributionsCol`."""

    def evaluateEachIteration(self, dataset: DataFrame, loss: str) -> list[float]:
        """MLlib's loss on other data, after each tree."""
        inputs = self._labeled(dataset)
        return self._stock(inputs.renamed).evaluateEachIteration(inputs.frame, loss)


class GBTRegressor(trees.BoostingEstimator, mllib.GBTRegressor):
    """`pyspark.ml.regression.GBTRegressor`, trained by spark_dist."""

    model_class = GBTRegressionModel
    spec = trees.spec_of(trees.BOOSTING)
