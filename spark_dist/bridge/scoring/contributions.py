"""The optional column of SHAP values of tree models."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd
from pyspark.ml.functions import vector_to_array
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_dist.algorithms.trees.ensemble import Ensemble
from spark_dist.bridge.compiling.fitted import fitted_of
from spark_dist.bridge.params import P, has_jvm, plain_params, value_of
from spark_dist.cluster.data.columns import Finder, matching
from spark_dist.errors import SettingError

# Spark hands over 10,000 rows at a time, and Arrow cannot hold much more of them.
MAX_VALUES = 20_000


class HasContributionsCol(Params):
    """A mixin for the Param `contributionsCol`."""

    contributionsCol: Param[str] = Param(
        Params._dummy(),
        "contributionsCol",
        "an output column of SHAP values: one for each feature, then the expected value",
        typeConverter=TypeConverters.toString,
    )

    def getContributionsCol(self) -> str | None:
        return value_of(self, "contributionsCol")

    def setContributionsCol(self: P, value: str) -> P:
        return self._set(contributionsCol=value)


def with_contributions(stock: Any, frame: DataFrame, name: str) -> DataFrame:
    if not has_jvm(stock):
        raise SettingError("contributionsCol is not available over Spark Connect")
    classifies, width = stock.hasParam("rawPredictionCol"), stock.numFeatures
    if matching(frame, name, frame.columns):
        raise SettingError(f"contributionsCol is '{name}', and that column already exists")
    if (values := (width + 1) * (stock.numClasses if classifies else 1)) > MAX_VALUES:
        raise SettingError(
            f"contributionsCol would hold {values:,} values a row, of at most {MAX_VALUES:,}"
        )
    explainer = cast(Ensemble, fitted_of(stock, plain_params(stock))).explainer()

    def explain(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        for batch in batches:
            rows = np.concatenate([np.empty(0), *batch]).reshape(len(batch), width)
            found = explainer.explain(rows)
            yield pd.Series([list(row) if classifies else row[0] for row in found], dtype=object)

    kind = "array<array<double>>" if classifies else "array<double>"
    features = vector_to_array(Finder(frame).find(stock.getFeaturesCol()).column)
    return frame.withColumn(name, F.pandas_udf(explain, kind)(features))  # type: ignore[call-overload]
