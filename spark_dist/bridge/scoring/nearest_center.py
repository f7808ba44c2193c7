"""Scores k-means models in batches through BLAS, where that beats MLlib's row-by-row search."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from pyspark.ml.clustering import KMeansModel
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_dist.algorithms.kmeans.model import NearestCenter
from spark_dist.bridge.compiling.compiled import transform_stock
from spark_dist.cluster.backends.classic.sizes import estimated_bytes
from spark_dist.cluster.data.columns import Finder, is_vector
from spark_dist.engines.tables import Vectors
from spark_dist.utils.column_names import quote

# Measured: at these limits MLlib at its best takes about twice as long as the trip through Python.
MIN_CENTERS = 200
MIN_CENTER_VALUES = 8000
MIN_MULTIPLICATIONS = 5e9


def predict(stock: KMeansModel, frame: DataFrame) -> DataFrame:
    """What `stock.transform(frame)` gives, by the faster way."""
    k = stock.getK()
    may_batch = k >= MIN_CENTERS and not frame.isStreaming
    if may_batch and k * estimated_bytes(frame) / 8 >= MIN_MULTIPLICATIONS:
        centers = np.array(stock.clusterCenters())
        # Zeros in the centers point to sparse rows, which MLlib scores quickly.
        if centers.size >= MIN_CENTER_VALUES and np.mean(centers != 0) > 0.9:
            return predict_in_batches(stock, frame, centers)
    return transform_stock(stock, frame)


def predict_in_batches(stock: KMeansModel, frame: DataFrame, centers: np.ndarray) -> DataFrame:
    """Sparse and malformed rows are still left to MLlib's column."""
    scored, name = stock.transform(frame), stock.getPredictionCol()
    features = Finder(frame).find(stock.getFeaturesCol())
    values = features.column
    if is_vector(features.type):
        values = F.unwrap_udt(values)["values"]
    dense = F.size(values) == centers.shape[1]
    nearest = NearestCenter(centers, stock.getDistanceMeasure() == "cosine")
    batched = _predictor(nearest)(F.when(dense, values))
    field = scored.schema[name]
    prediction = F.coalesce(batched, F.col(quote(name)))
    return scored.withColumn(name, prediction.alias(name, metadata=field.metadata))


def clusters_of(rows: np.ndarray, operation: NearestCenter) -> np.ndarray:
    """Each row's cluster, or -1 where the operation would refuse the row."""
    squares, found = np.einsum("ij,ij->i", rows, rows), np.full(len(rows), -1)
    defined = np.isfinite(squares) & (squares > 0 if operation.cosine else True)
    if defined.any():
        found[defined] = operation.apply(
            Vectors.of(rows if defined.all() else rows[defined])
        ).values
    return found


def _predictor(operation: NearestCenter) -> Callable[[Column], Column]:
    def nearest(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        for batch in batches:
            present = batch.notna().to_numpy()
            found = np.full(len(batch), -1, np.int32)
            if present.any():
                rows = np.concatenate(batch.to_numpy()[present]).reshape(present.sum(), -1)
                found[present] = clusters_of(rows, operation)
            yield pd.Series(pd.arrays.IntegerArray(found, found < 0))

    return F.pandas_udf(nearest, T.IntegerType())  # type: ignore[call-overload]
