"""Importances, coefficients and SHAP values by feature name.

Each function takes a `PipelineModel`, a tuner's model or a single model, from spark_dist, MLlib
or `xgboost.spark`, and a frame that the model can `transform`. Names come from that frame's and the
stages' metadata.
"""

from collections import Counter
from typing import Any

import pandas as pd
from pyspark.ml import Model, PipelineModel, Transformer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_dist.bridge.boosters import explanations
from spark_dist.bridge.compiling.pipelines import pipeline_model
from spark_dist.bridge.feature_names import names_of
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.params import value_of
from spark_dist.bridge.scoring.contributions import with_contributions
from spark_dist.errors import SettingError
from spark_dist.utils.column_names import quote

__all__ = ["coefficients", "contributions", "feature_names", "importances"]

EXPECTED_VALUE = "(expected value)"
INTERCEPT = "(intercept)"


def feature_names(model: Model, frame: DataFrame) -> list[str]:
    """The names of the features that the last model reads, in order. A repeat gets a number."""
    before, last = _split(model)
    plain = value_of(last, "featuresCols") or value_of(last, "features_cols")
    names = plain or names_of(last.getFeaturesCol(), before, frame)
    seen: Counter[str] = Counter([EXPECTED_VALUE, INTERCEPT])
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return unique


def importances(model: Model, frame: DataFrame) -> pd.Series:
    """A tree model's `featureImportances` by name, largest first.

    For LightGBM and XGBoost, these are the features' shares of the splits' total gain.
    """
    if explanations.is_boosted(last := _split(model)[1]):
        values = explanations.gain_shares(last)
    else:
        values = _having(model, "featureImportances").featureImportances.toArray()
    named = pd.Series(values, feature_names(model, frame), name="importance")
    return named.sort_values(ascending=False, kind="stable")


def coefficients(model: Model, frame: DataFrame) -> pd.Series | pd.DataFrame:
    """A linear model's coefficients by name, then its intercept.

    A multinomial model has a column for each class. They apply to the features as the model gets
    them, after any scaler.
    """
    last, names = _having(model, "coefficients"), [*feature_names(model, frame), INTERCEPT]
    if hasattr(type(last), "coefficientMatrix") and len(last.interceptVector) > 1:
        rows = [*last.coefficientMatrix.toArray().T, last.interceptVector.toArray()]
        return pd.DataFrame(rows, names).rename_axis(columns="class")
    return pd.Series([*last.coefficients.toArray(), last.intercept], names, name="coefficient")


def contributions(
    model: Model, frame: DataFrame, outputCol: str = "contributions", label: int = 1
) -> DataFrame:
    """The frame as a tree model scores it, with a map from feature names to SHAP values.

    With its entry for the expected value, a map sums to the prediction, or for a classifier to the
    raw prediction of the class `label`. Under an objective with a link, such as Poisson's, it sums
    to the margin.
    """
    before, last = _split(model)
    is_boosted = explanations.is_boosted(last)
    if not is_boosted:
        _having(model, "featureImportances")
    if last.hasParam("rawPredictionCol"):
        classes = explanations.class_count(last) if is_boosted else last.numClasses
        if label not in range(classes):
            raise SettingError(f"label must be a class from 0 to {classes - 1}, not {label!r}")
    names = F.lit([*feature_names(model, frame), EXPECTED_VALUE])
    explain = explanations.with_shap_values if is_boosted else _with_shap_values
    explained = explain(last, pipeline_model(before).transform(frame), outputCol, label)
    return explained.withColumn(outputCol, F.map_from_arrays(names, F.col(quote(outputCol))))


def _with_shap_values(last: Any, frame: DataFrame, name: str, label: int) -> DataFrame:
    """As `explanations.with_shap_values`, for MLlib's trees."""
    inputs = Inputs(last, "featuresCol", frame)
    inputs.add_features(takes_arrays=False)
    stock = last._stock(inputs.renamed) if hasattr(last, "_stock") else last
    scored = stock.transform(inputs.frame)
    explained = with_contributions(stock, scored, name).drop(*inputs.renamed.values())
    if last.hasParam("rawPredictionCol"):
        return explained.withColumn(name, F.col(quote(name))[label])
    return explained


def _split(model: Model) -> tuple[list[Transformer], Any]:
    """The stages before the last model that reads features, and that model."""
    stages = _flattened(model)
    for position in reversed(range(len(stages))):
        if stages[position].hasParam("featuresCol"):
            return stages[:position], stages[position]
    raise SettingError(f"this {type(model).__name__} has no model that reads a featuresCol")


def _flattened(stage: Any) -> list[Transformer]:
    if isinstance(stage, PipelineModel):
        return [inner for one in stage.stages for inner in _flattened(one)]
    return _flattened(stage.bestModel) if "bestModel" in vars(stage) else [stage]


def _having(model: Model, attribute: str) -> Any:
    last = _split(model)[1]
    if not hasattr(type(last), attribute):
        raise SettingError(f"a {type(last).__name__} has no {attribute}")
    return last
