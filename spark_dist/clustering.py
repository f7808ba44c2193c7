"""Accelerated estimators of `pyspark.ml.clustering`."""

import warnings
from typing import Any

from pyspark import SparkContext
from pyspark.ml import clustering as mllib
from pyspark.sql import DataFrame

from spark_dist.algorithms import gaussian_mixture, kmeans
from spark_dist.bridge import java, linear, nearest_centre
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.model import SummarisedModel
from spark_dist.bridge.registry import Spec
from spark_dist.bridge.warm_start import HasInitialModel

__all__ = ["GaussianMixture", "GaussianMixtureModel", "KMeans", "KMeansModel"]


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


class KMeans(AcceleratedEstimator, HasInitialModel, mllib.KMeans):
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
            start=self._initial_centres(),
        )

    def _java_model(self, result: kmeans.Result) -> Any:
        centres = java.spark_package().mllib.clustering.KMeansModel(
            java.old_vectors(result.centres),
            self.getDistanceMeasure(),
            result.cost,
            result.iterations,
        )
        return java.spark_package().ml.clustering.KMeansModel(self.uid, centres)


class GaussianMixtureModel(SummarisedModel, mllib.GaussianMixtureModel):
    """MLlib's model, with `fitReport`."""

    takes_arrays = True

    def _java_summary(self, stock: Any, inputs: Inputs, result: gaussian_mixture.Result) -> Any:
        predictions = self._predictions(stock, inputs, "predictionCol", "probabilityCol")
        return java.spark_package().ml.clustering.GaussianMixtureSummary(
            *(predictions, stock.getPredictionCol(), stock.getProbabilityCol()),
            *(
                stock.getFeaturesCol(),
                stock.getK(),
                float(result.log_likelihood),
                result.iterations,
            ),
        )


class GaussianMixture(AcceleratedEstimator, HasInitialModel, mllib.GaussianMixture):
    """`pyspark.ml.clustering.GaussianMixture`, trained by spark_dist."""

    algorithm = gaussian_mixture
    model_class = GaussianMixtureModel
    spec = Spec(
        task="density",
        honoured=(
            *("featuresCol", "weightCol", "predictionCol", "probabilityCol"),
            *("k", "maxIter", "tol", "seed"),
        ),
        reinterpreted={"aggregationDepth": linear.WITHOUT_ONE_PASS["aggregationDepth"]},
        benchmark={"k": 5, "maxIter": 10, "seed": 1},
        benchmark_size=(200_000, 64),
    )

    def _options(self, dataset: DataFrame) -> gaussian_mixture.Options:
        return gaussian_mixture.Options(
            self.getK(), self.getMaxIter(), self.getTol(), self.getSeed(), self._initial_mixture()
        )

    def _java_model(self, result: gaussian_mixture.Result) -> Any:
        if result.vanishing > 0.01:
            warnings.warn(
                f"for {result.vanishing:.0%} of the rows every Gaussian's density is below 2e-16. "
                "The fit is sound, but MLlib's transform cannot tell the Gaussians apart there. "
                "Scale the features down, or use fewer.",
                stacklevel=2,
            )
        gateway: Any = SparkContext._gateway
        mixture, ml = result.mixture, java.spark_package().ml
        gaussian = ml.stat.distribution.MultivariateGaussian
        gaussians = gateway.new_array(gaussian, len(mixture.weights))
        for at, (mean, spread) in enumerate(zip(mixture.means, mixture.covariances, strict=True)):
            gaussians[at] = gaussian(java.vector(mean), java.matrix((spread + spread.T) / 2))
        return ml.clustering.GaussianMixtureModel(
            self.uid, java.doubles(mixture.weights), gaussians
        )
