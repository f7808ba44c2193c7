"""Accelerated estimators of `pyspark.ml.classification`."""

from dataclasses import replace
from typing import Any

from pyspark.ml import classification as mllib
from pyspark.sql import DataFrame

from spark_dist.algorithms import logistic_regression
from spark_dist.bridge import java, linear, metadata, trees
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.model import PredictiveModel
from spark_dist.bridge.params import value_of
from spark_dist.bridge.registry import Spec
from spark_dist.cluster.checks import Columns

__all__ = [
    "DecisionTreeClassificationModel",
    "DecisionTreeClassifier",
    "GBTClassificationModel",
    "GBTClassifier",
    "LogisticRegression",
    "LogisticRegressionModel",
    "RandomForestClassificationModel",
    "RandomForestClassifier",
]

_BOUNDS = {
    "lower_coefficients": "lowerBoundsOnCoefficients",
    "upper_coefficients": "upperBoundsOnCoefficients",
    "lower_intercepts": "lowerBoundsOnIntercepts",
    "upper_intercepts": "upperBoundsOnIntercepts",
}


class LogisticRegressionModel(PredictiveModel, mllib.LogisticRegressionModel):
    """MLlib's model, with `fitReport`."""

    def _java_summary(self, stock: Any, inputs: Inputs, result: logistic_regression.Result) -> Any:
        predictions = self._predictions(stock, inputs, "probabilityCol", "predictionCol")
        name = f"{'Binary' if result.classes <= 2 else ''}LogisticRegressionTrainingSummaryImpl"
        return getattr(java.spark_package().ml.classification, name)(
            *(predictions, stock.getProbabilityCol(), stock.getPredictionCol()),
            *(stock.getLabelCol(), stock.getFeaturesCol(), inputs.column("weightCol")),
            java.doubles(result.history),
        )


class LogisticRegression(AcceleratedEstimator, mllib.LogisticRegression):
    """`pyspark.ml.classification.LogisticRegression`, trained by spark_dist."""

    algorithm = logistic_regression
    model_class = LogisticRegressionModel
    spec = Spec(
        task="classification",
        honoured=(
            *linear.HONOURED,
            *("family", "threshold", "thresholds", "probabilityCol", "rawPredictionCol"),
            *_BOUNDS.values(),
        ),
        reinterpreted={
            **linear.BLOCK_SIZE,
            "aggregationDepth": "nothing: ranks add their sums directly",
        },
        benchmark={"regParam": 1e-4},
    )

    def _columns(self, dataset: DataFrame) -> Columns:
        classes = self._declared_classes(dataset) or metadata.MAX_CLASSES
        return replace(super()._columns(dataset), classes=classes)

    def _options(self, dataset: DataFrame) -> logistic_regression.Options:
        given = {field: value_of(self, name) for field, name in _BOUNDS.items()}
        bounds = {field: value.toArray() for field, value in given.items() if value is not None}
        thresholds = value_of(self, "thresholds")
        return logistic_regression.Options(
            **linear.linear_options(self),
            **bounds,
            family=self.getFamily().lower(),
            classes=self._declared_classes(dataset),
            thresholds=None if thresholds is None else len(thresholds),
        )

    def _declared_classes(self, dataset: DataFrame) -> int | None:
        return metadata.classes_of(dataset, self.getLabelCol())

    def _java_model(self, result: logistic_regression.Result) -> Any:
        return java.spark_package().ml.classification.LogisticRegressionModel(
            self.uid,
            java.matrix(result.coefficients).compressedRowMajor(),
            java.vector(result.intercepts).compressed(),
            result.classes,
            result.multinomial,
        )


class DecisionTreeClassificationModel(trees.TreeModel, mllib.DecisionTreeClassificationModel):
    """MLlib's model, with `fitReport` and `contributionsCol`."""


class DecisionTreeClassifier(trees.TreeEstimator, mllib.DecisionTreeClassifier):
    """`pyspark.ml.classification.DecisionTreeClassifier`, trained by spark_dist."""

    model_class = DecisionTreeClassificationModel
    spec = trees.spec_of("classification", trees.CLASSIFYING, maxDepth=8)


class RandomForestClassificationModel(  # type: ignore[misc]
    trees.TreeModel, PredictiveModel, mllib.RandomForestClassificationModel
):
    """MLlib's model, with `fitReport` and `contributionsCol`."""

    def _java_summary(self, stock: Any, inputs: Inputs, result: Any) -> Any:
        predictions = self._predictions(stock, inputs, "probabilityCol", "predictionCol")
        binary = result.classes <= 2
        name = f"{'Binary' * binary}RandomForestClassificationTrainingSummaryImpl"
        return getattr(java.spark_package().ml.classification, name)(
            *(predictions, *[stock.getProbabilityCol()] * binary, stock.getPredictionCol()),
            *(stock.getLabelCol(), inputs.column("weightCol"), java.doubles([0])),
        )


class RandomForestClassifier(trees.TreeEstimator, mllib.RandomForestClassifier):
    """`pyspark.ml.classification.RandomForestClassifier`, trained by spark_dist."""

    model_class = RandomForestClassificationModel
    spec = trees.spec_of(
        "classification", trees.CLASSIFYING + trees.FOREST, numTrees=20, maxDepth=8
    )


class GBTClassificationModel(trees.TreeModel, mllib.GBTClassificationModel):
    """MLlib's model, with `fitReport` and `contributionsCol`."""

    def evaluateEachIteration(self, dataset: DataFrame) -> list[float]:
        """MLlib's loss on other data, after each tree."""
        inputs = self._labelled(dataset)
        return self._stock(inputs.renamed).evaluateEachIteration(inputs.frame)


class GBTClassifier(trees.BoostingEstimator, mllib.GBTClassifier):
    """`pyspark.ml.classification.GBTClassifier`, trained by spark_dist."""

    model_class = GBTClassificationModel
    spec = trees.spec_of(
        "classification", trees.CLASSIFYING + trees.BOOSTING, maxIter=20, maxDepth=5
    )
