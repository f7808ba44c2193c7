"""How good a model is on a frame, worked out without the code that trained it. Lower is better."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.ml.stat import Summarizer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def _variances(frame: DataFrame, column: str) -> np.ndarray:
    return frame.select(Summarizer.variance(F.col(column))).collect()[0][0].toArray()


def _rmse(model: Any, frame: DataFrame) -> float:
    return RegressionEvaluator(labelCol="target").evaluate(model.transform(frame))


def _penalised_log_loss(model: Any, frame: DataFrame) -> float:
    evaluator = MulticlassClassificationEvaluator(
        labelCol=model.getLabelCol(),
        metricName="logLoss",  # type: ignore[arg-type]
    )
    scaled = model.coefficientMatrix.toArray() * np.sqrt(_variances(frame, "features"))
    share = model.getElasticNetParam()
    penalty = share * abs(scaled).sum() + (1 - share) / 2 * (scaled**2).sum()
    return evaluator.evaluate(model.transform(frame)) + model.getRegParam() * float(penalty)


def _log_loss(model: Any, frame: DataFrame) -> float:
    chance = F.element_at(vector_to_array(F.col("probability")), F.col("label").cast("int") + 1)
    return (
        model.transform(frame).agg(F.avg(-F.log(F.greatest(chance, F.lit(1e-15))))).collect()[0][0]
    )


def _mean_squared_distance(model: Any, frame: DataFrame) -> float:
    centres = np.array(model.clusterCenters())

    def distances(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = batch[0].flatten().to_numpy().reshape(batch.num_rows, -1)
            nearest = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).min(axis=1)
            yield pa.record_batch([nearest + (rows**2).sum(axis=1)], ["cost"])

    costs = frame.select(vector_to_array(F.col("features")).alias("row"))
    return costs.mapInArrow(distances, "cost double").agg(F.avg("cost")).collect()[0][0]


def _unexplained_variance(model: Any, frame: DataFrame) -> float:
    kept = _variances(model.transform(frame), model.getOutputCol()).sum()
    return float(1 - kept / _variances(frame, "features").sum())


MEASURES: dict[str, tuple[str, Callable[[Any, DataFrame], float]]] = {
    "regression": ("RMSE", _rmse),
    "classification": ("objective", _penalised_log_loss),
    "tree regression": ("held-out RMSE", _rmse),
    "tree classification": ("held-out log loss", _log_loss),
    "clustering": ("cost per row", _mean_squared_distance),
    "projection": ("variance left", _unexplained_variance),
}
"""By the `task` of an estimator's spec."""
