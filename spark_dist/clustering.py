"""Accelerated estimators of `pyspark.ml.clustering`."""

from typing import Any

from pyspark.ml import clustering as mllib
from pyspark.sql import DataFrame

from spark_dist.algorithms import kmeans
from spark_dist.bridge import java, linear, nearest_centre
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.model import SummarisedModel
from spark_dist.bridge.registry import Spec

__all__ = ["KMeans", "KMeansModel"]


class KMeansModel(SummarisedModel, mllib.KMeansModel):
    """MLlib's model, with `fitReport`."""

    takes_arrays = True

    def _score(self, stock: Any, frame: DataFrame) -> DataFrame:
        return nearest_centre.predict(stock, frame)

    def _java_summary(self, stock: Any, inputs: Inputs, result: kmeans.Result) -> Any:
        return java.spark_package().ml.clustering.KMeansSummary(
            *(self._score(stock, inputs.frame)._jdf, stock.getPredictionCol()),
            *(stock.getFeaturesCol(), stock.getK(), result.iterations, result.cost),
        )


class KMeans(AcceleratedEstimator, mllib.KMeans):
    """`pyspark.ml.clustering.KMeans`, trained by spark_dist."""

    algorithm = kmeans
    model_class = KMeansModel
    spec = Spec(
        task="clustering",
        honoured=(
            *("featuresCol", "weightCol", "predictionCol", "k", "distanceMeasure"),
            *("initMode", "initSteps", "maxIter", "tol", "seed"),
        ),
        reinterpreted={
            **linear.BLOCK_SIZE,
            "solver": "nothing: rows are always processed in blocks",
            "intermediateStorageLevel": "where packed blocks wait, always with the disk behind it",
        },
        benchmark={"k": 100, "maxIter": 20, "tol": 0.0, "seed": 1, "solver": "block"},
    )

    def _options(self, dataset: DataFrame) -> kmeans.Options:
        return kmeans.Options(
            k=self.getK(),
            max_iter=self.getMaxIter(),
            tol=self.getTol(),
            seed=self.getSeed(),
            init_mode=self.getInitMode().lower(),
            init_steps=self.getInitSteps(),
            distance=self.getDistanceMeasure().lower(),
        )

    def _java_model(self, result: kmeans.Result) -> Any:
        centres = java.spark_package().mllib.clustering.KMeansModel(
            java.old_vectors(result.centres),
            self.getDistanceMeasure(),
            result.cost,
            result.iterations,
        )
        return java.spark_package().ml.clustering.KMeansModel(self.uid, centres)
