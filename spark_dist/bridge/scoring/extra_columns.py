"""The optional output columns of clustering models: a distance, and a log density."""

import numpy as np
from pyspark.ml.clustering import BisectingKMeansModel, KMeansModel
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_dist.algorithms.kmeans.model import CenterDistance
from spark_dist.bridge.params import P, value_of
from spark_dist.bridge.scoring.batches import batch_column
from spark_dist.cluster.data.columns import require_new_columns
from spark_dist.engines.matrix import HostMatrix, by_density
from spark_dist.engines.tables import Vectors
from spark_dist.stages.columns import numbers
from spark_dist.utils.column_names import quote


class HasDistanceCol(Params):
    """A mixin for the Param `distanceCol`."""

    distanceCol: Param[str] = Param(
        Params._dummy(),
        "distanceCol",
        "an output column of each row's distance to its cluster's center, by distanceMeasure",
        typeConverter=TypeConverters.toString,
    )

    def getDistanceCol(self) -> str | None:
        return value_of(self, "distanceCol")

    def setDistanceCol(self: P, value: str) -> P:
        return self._set(distanceCol=value)


class HasLogDensityCol(Params):
    """A mixin for the Param `logDensityCol`."""

    logDensityCol: Param[str] = Param(
        Params._dummy(),
        "logDensityCol",
        "an output column of the natural logarithm of the mixture's density at each row",
        typeConverter=TypeConverters.toString,
    )

    def getLogDensityCol(self) -> str | None:
        return value_of(self, "logDensityCol")

    def setLogDensityCol(self: P, value: str) -> P:
        return self._set(logDensityCol=value)


def with_distances(
    stock: KMeansModel | BisectingKMeansModel, scored: DataFrame, name: str
) -> DataFrame:
    """`scored` has the model's predictions."""
    require_new_columns(scored, name)
    centers = by_density(np.array(stock.clusterCenters()))
    distance = CenterDistance(centers, stock.getDistanceMeasure() == "cosine")

    def score(rows: HostMatrix, clusters: np.ndarray) -> np.ndarray:
        return distance.apply(Vectors.of(rows), numbers(clusters)).values

    clusters = F.col(quote(stock.getPredictionCol()))
    column = batch_column(scored, stock.getFeaturesCol(), centers.shape[1], score, clusters)
    return scored.withColumn(name, column)
