"""Accelerated estimators of `pyspark.ml.clustering`, and DBSCAN."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from py4j.java_gateway import JavaObject
from pyspark.ml import clustering as mllib
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import DataFrame, SparkSession

from spark_dist.algorithms import kmeans
from spark_dist.algorithms.kmeans import bisecting, cluster_tree
from spark_dist.algorithms.lda import online
from spark_dist.algorithms.lda.topic_model import TopicModel
from spark_dist.algorithms.mixture import gaussian_mixture
from spark_dist.algorithms.neighbors import dbscan
from spark_dist.algorithms.neighbors.models import CorePoints
from spark_dist.bridge.compiling.compiled import transform_stage, transform_stock
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.inputs import Inputs
from spark_dist.bridge.model import AcceleratedModel, SummarizedModel
from spark_dist.bridge.models import java, linear, summaries, topics
from spark_dist.bridge.native import params as declare
from spark_dist.bridge.native.base import Native, NativeEstimator, NativeModel
from spark_dist.bridge.params import plain_params
from spark_dist.bridge.registry import Spec
from spark_dist.bridge.scoring import extra_columns, mixtures, nearest_center
from spark_dist.bridge.scoring.extra_columns import HasDistanceCol, HasLogDensityCol
from spark_dist.bridge.warm_start import HasInitialModel
from spark_dist.cluster.backends.classic.jvm import java_array
from spark_dist.cluster.data.checks import Columns, Rule
from spark_dist.cluster.report import FitReport
from spark_dist.cluster.routes.training import Source, train
from spark_dist.errors import SettingError, UnsupportedError
from spark_dist.stages import Params

__all__ = [
    "DBSCAN",
    "LDA",
    "BisectingKMeans",
    "BisectingKMeansModel",
    "DBSCANModel",
    "DistributedLDAModel",
    "GaussianMixture",
    "GaussianMixtureModel",
    "KMeans",
    "KMeansModel",
    "LocalLDAModel",
]

_HONOURED = ("featuresCol", "weightCol", "predictionCol", "k", "maxIter", "seed")


class KMeansModel(SummarizedModel, HasDistanceCol, mllib.KMeansModel):
    """MLlib's model, with `fitReport` and `distanceCol`."""

    takes_arrays = True

    def _score(self, stock: Any, frame: DataFrame) -> DataFrame:
        scored, name = nearest_center.predict(stock, frame), self.getDistanceCol()
        return extra_columns.with_distances(stock, scored, name) if name else scored

    def _java_summary(
        self, stock: "KMeansModel", inputs: Inputs, result: kmeans.KMeansModel
    ) -> JavaObject:
        predictions = self._predictions(stock, inputs)
        facts = result.iterations, result.cost
        return summaries.of_clustering("KMeansSummary", predictions, stock, result.sizes, *facts)


class KMeans(AcceleratedEstimator, HasInitialModel, HasDistanceCol, mllib.KMeans):
    """`pyspark.ml.clustering.KMeans`, trained by spark_dist."""

    algorithm = kmeans
    _suits_rounds = True
    model_class = KMeansModel
    spec = Spec(
        honoured=(*_HONOURED, "distanceMeasure", "initMode", "initSteps", "tol"),
        reinterpreted={
            **linear.BLOCK_SIZE,
            "solver": "nothing: rows are always processed in blocks",
            "intermediateStorageLevel": "where packed blocks wait, always with the disk behind it",
        },
        difference="Other starting rows for a seed, and a cost that falls sooner.",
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
            start=self._initial_centers(),
        )

    def _java_model(self, result: kmeans.KMeansModel, params: Params) -> JavaObject:
        centers = java.spark_package().mllib.clustering.KMeansModel(
            java.old_vectors(result.stored_centers),
            self.getDistanceMeasure(),
            result.cost,
            result.iterations,
        )
        return java.spark_package().ml.clustering.KMeansModel(self.uid, centers)


class BisectingKMeansModel(SummarizedModel, HasDistanceCol, mllib.BisectingKMeansModel):
    """MLlib's model, with `fitReport` and `distanceCol`."""

    takes_arrays = True

    def computeCost(self, dataset: DataFrame) -> float:
        """The sum of the rows' costs in their clusters. MLlib has deprecated it."""
        inputs = self._inputs(dataset)
        return self._stock(inputs.renamed).computeCost(inputs.frame)

    def _score(self, stock: JavaModel, frame: DataFrame) -> DataFrame:
        assert isinstance(stock, mllib.BisectingKMeansModel)
        scored, name = transform_stock(stock, frame), self.getDistanceCol()
        return extra_columns.with_distances(stock, scored, name) if name else scored

    def _java_summary(
        self,
        stock: "BisectingKMeansModel",
        inputs: Inputs,
        result: cluster_tree.BisectingKMeansModel,
    ) -> JavaObject:
        predictions = self._predictions(stock, inputs)
        name, facts = "BisectingKMeansSummary", (result.iterations, result.cost)
        return summaries.of_clustering(name, predictions, stock, result.sizes, *facts)


class BisectingKMeans(AcceleratedEstimator, HasDistanceCol, mllib.BisectingKMeans):
    """`pyspark.ml.clustering.BisectingKMeans`, trained by spark_dist."""

    algorithm = bisecting
    model_class = BisectingKMeansModel
    _never_zero = ("minDivisibleClusterSize",)
    spec = Spec(
        honoured=(*_HONOURED, "distanceMeasure", "minDivisibleClusterSize"),
        difference="The tree that Spark 4 grows for a seed, here on any partitions.",
    )

    def _options(self, dataset: DataFrame) -> bisecting.Options:
        if self.getMaxIter() < 1:
            raise SettingError(f"maxIter must be at least 1, not {self.getMaxIter()}")
        return bisecting.Options(
            k=self.getK(),
            max_iter=self.getMaxIter(),
            min_size=self.getMinDivisibleClusterSize(),
            seed=self.getSeed(),
            distance=self.getDistanceMeasure().lower(),
        )

    def _java_model(self, result: cluster_tree.BisectingKMeansModel, params: Params) -> JavaObject:
        measure = self.getDistanceMeasure().lower()
        facts = result.node_sizes, result.node_costs, result.heights(measure == "cosine")
        table = java.doubles(np.column_stack([result.children, result.indices, *facts]).ravel())
        root = java.helper("ClusterTrees").build(java.old_vectors(result.stored_centers), table, 0)
        tree = java.spark_package().mllib.clustering.BisectingKMeansModel(
            root, measure, result.cost
        )
        return java.spark_package().ml.clustering.BisectingKMeansModel(self.uid, tree)


class GaussianMixtureModel(SummarizedModel, HasLogDensityCol, mllib.GaussianMixtureModel):
    """MLlib's model, with `fitReport` and `logDensityCol`, and scored in logarithms."""

    takes_arrays = True

    def predict(self, value: Vector) -> int:
        """The likeliest component of one row."""
        return int(self.predictProbability(value).toArray().argmax())

    def predictProbability(self, value: Vector) -> Vector:
        """Each component's probability for one row."""
        if not mixtures.uses_logarithms(self, SparkSession.active()):
            return mllib.GaussianMixtureModel.predictProbability(self, value)
        return DenseVector(mixtures.probabilities(mixtures.numbers_of(self), value))

    def _score(self, stock: JavaModel, frame: DataFrame) -> DataFrame:
        assert isinstance(stock, mllib.GaussianMixtureModel)
        name = self.getLogDensityCol()
        if not (name or mixtures.uses_logarithms(self, frame.sparkSession)):
            return transform_stock(stock, frame)

        def in_batches(rows: DataFrame) -> DataFrame:
            return mixtures.transform_in_batches(stock, rows, mixtures.numbers_of(self), name)

        return in_batches(frame) if name else transform_stage(stock, frame, in_batches)

    def _java_summary(
        self,
        stock: "GaussianMixtureModel",
        inputs: Inputs,
        result: gaussian_mixture.GaussianMixtureModel,
    ) -> JavaObject:
        predictions = self._predictions(stock, inputs, "predictionCol", "probabilityCol")
        name, facts = "GaussianMixtureSummary", (float(result.log_likelihood), result.iterations)
        return summaries.of_clustering(name, predictions, stock, result.sizes, *facts)


class GaussianMixture(
    AcceleratedEstimator, HasInitialModel, HasLogDensityCol, mllib.GaussianMixture
):
    """`pyspark.ml.clustering.GaussianMixture`, trained by spark_dist."""

    algorithm = gaussian_mixture
    model_class = GaussianMixtureModel
    spec = Spec(
        honoured=(*_HONOURED, "probabilityCol", "tol"),
        reinterpreted={"aggregationDepth": linear.WITHOUT_ONE_PASS["aggregationDepth"]},
        difference="It starts from k-means, and its densities do not vanish.",
    )

    def _options(self, dataset: DataFrame) -> gaussian_mixture.Options:
        return gaussian_mixture.Options(
            self.getK(), self.getMaxIter(), self.getTol(), self.getSeed(), self._initial_mixture()
        )

    def _java_model(
        self, result: gaussian_mixture.GaussianMixtureModel, params: Params
    ) -> JavaObject:
        ml = java.spark_package().ml
        gaussian = ml.stat.distribution.MultivariateGaussian
        gaussians = [
            gaussian(java.vector(mean), java.matrix(spread, by_rows=result.in_logarithms))
            for mean, spread in zip(result.means, result.symmetric_covariances, strict=True)
        ]
        return ml.clustering.GaussianMixtureModel(
            self.uid, java.doubles(result.weights), java_array(gaussian, gaussians)
        )


class LocalLDAModel(AcceleratedModel, mllib.LocalLDAModel):
    """MLlib's model, with `fitReport`, and a faster likelihood, perplexity and `transform`."""

    takes_arrays = True

    def logLikelihood(self, dataset: DataFrame) -> float:
        """A lower bound on the log likelihood of these documents."""
        return topics.measure(self, dataset, "logLikelihood")

    def logPerplexity(self, dataset: DataFrame) -> float:
        """An upper bound on their log perplexity for each token. Lower is better."""
        return topics.measure(self, dataset, "logPerplexity")

    def _score(self, stock: Any, frame: DataFrame) -> DataFrame:
        def uncompiled(rows: DataFrame) -> DataFrame:
            if topics.is_worth_batching(self, rows):
                return topics.transform_in_batches(stock, rows, topics.numbers_of(self))
            return transform_stock(stock, rows)

        return transform_stage(stock, frame, uncompiled)


class DistributedLDAModel(AcceleratedModel, mllib.DistributedLDAModel):
    """MLlib's model for `optimizer="em"`, with `fitReport`. MLlib always fits it."""

    takes_arrays = True
    saved_parts = ("metadata", "oldModel")


class LDA(AcceleratedEstimator, mllib.LDA):
    """`pyspark.ml.clustering.LDA`, trained by spark_dist. The `em` optimizer falls back."""

    algorithm = online
    model_class = LocalLDAModel
    fallback_model_classes = (DistributedLDAModel,)
    _work_per_byte = 8
    spec = Spec(
        honoured=(
            "featuresCol",
            "topicDistributionCol",
            "k",
            "maxIter",
            "seed",
            "optimizer",
            "learningOffset",
            "learningDecay",
            "subsamplingRate",
            "optimizeDocConcentration",
            "docConcentration",
            "topicConcentration",
        ),
        reinterpreted=dict.fromkeys(
            ("checkpointInterval", "keepLastCheckpoint"),
            "nothing: as in MLlib, only the `em` optimizer reads it",
        ),
        outputs=("topicDistributionCol",),
        difference="Other starting topics and mini-batches for a seed. `em` runs on MLlib.",
    )

    def _check(self, dataset: DataFrame) -> None:
        if self._class_of_model() is DistributedLDAModel:
            raise UnsupportedError("spark_dist has LDA's 'online' optimizer, and not 'em'")
        super()._check(dataset)

    def _class_of_model(self) -> type[AcceleratedModel]:
        return DistributedLDAModel if self.getOptimizer().lower() == "em" else self.model_class

    def _columns(self, dataset: DataFrame) -> Columns:
        return replace(super()._columns(dataset), has_null_model=True)

    def _rules(self, dataset: DataFrame) -> Sequence[Rule]:
        return [Rule("features", "not be negative", least=0)]

    def _options(self, dataset: DataFrame) -> online.Options:
        return online.Options.of(self._plain_params(dataset))

    def _model(self, result: TopicModel, dataset: DataFrame) -> AcceleratedModel:
        model = super()._model(result, dataset)
        topics.remember_numbers(model, result)
        return model

    def _java_model(self, result: TopicModel, params: Params) -> JavaObject:
        return topics.java_model(self.uid, result)


class _DBSCANParams(Native):
    """The Params of DBSCAN and its model."""

    eps = declare.positive("the distance within which rows are neighbors", default=0.5)
    getEps, setEps = declare.accessors("eps")
    minSamples = declare.whole("neighbors of a core point, itself included", 1, default=5)
    getMinSamples, setMinSamples = declare.accessors("minSamples")
    metric = declare.choice("the distance", dbscan.METRICS, default="euclidean")
    getMetric, setMetric = declare.accessors("metric")
    predictionCol = declare.column(
        "the output column of clusters; -1 is noise", default="prediction"
    )
    getPredictionCol, setPredictionCol = declare.accessors("predictionCol")

    _built_with = ("eps", "minSamples", "metric")


class DBSCANModel(_DBSCANParams, NativeModel):
    """A DBSCAN model, which holds the core points.

    `transform` runs at once, and gives each row the cluster of its nearest core point.
    """

    table_names = ("cores",)
    _fitted_class = CorePoints

    @property
    def numClusters(self) -> int:
        return self.facts["clusters"]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._answered(
            dataset, [self.getPredictionCol()], [self._known("cores")], lambda t: t
        )


class DBSCAN(_DBSCANParams, NativeEstimator):
    """Density-based clustering, as in scikit-learn: dense regions are clusters, the rest noise."""

    model_class = DBSCANModel

    def _learn(self, dataset: DataFrame) -> tuple[NativeModel, FitReport]:
        source = Source(dataset, Columns(self._features()))
        fit = partial(dbscan.fit, options=dbscan.Options.of(plain_params(self)))
        result, report = train(dataset, self._request(source, fit))
        facts = {"width": result.width, "clusters": result.clusters}
        return self._model(facts, cores=result.cores), report
