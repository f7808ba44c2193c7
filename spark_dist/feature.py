"""Accelerated estimators of `pyspark.ml.feature`. Its other classes import from here too."""

import time
from functools import partial
from typing import cast

from py4j.java_gateway import JavaObject
from pyspark.ml import Model
from pyspark.ml import feature as mllib
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_dist.algorithms import pca
from spark_dist.algorithms.word2vec import training
from spark_dist.bridge.compiling.compiled import transform_stage
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.model import AcceleratedModel
from spark_dist.bridge.models import word_vectors
from spark_dist.bridge.params import PlacementFields, value_of
from spark_dist.bridge.pipeline.feature_estimator import FeatureEstimator
from spark_dist.bridge.pipeline.scope import kind_of
from spark_dist.bridge.registry import Spec
from spark_dist.bridge.trainable import with_report
from spark_dist.cluster.data.columns import Finder
from spark_dist.cluster.data.table_format import RawColumn, RawColumns
from spark_dist.cluster.routes.request import FitRequest
from spark_dist.cluster.routes.training import train
from spark_dist.cluster.settings import Settings
from spark_dist.errors import DataError, SettingError, UnsupportedError
from spark_dist.stages import Params
from spark_dist.utils.column_names import is_plain

__all__ = [
    "IDF",
    "PCA",
    "ChiSqSelector",
    "CountVectorizer",
    "Imputer",
    "MaxAbsScaler",
    "MinMaxScaler",
    "OneHotEncoder",
    "PCAModel",
    "QuantileDiscretizer",
    "RFormula",
    "RobustScaler",
    "StandardScaler",
    "StringIndexer",
    "UnivariateFeatureSelector",
    "VarianceThresholdSelector",
    "VectorIndexer",
    "Word2Vec",
    "Word2VecModel",
]


class PCAModel(AcceleratedModel, mllib.PCAModel):
    """MLlib's model, with `fitReport`."""

    features_param = "inputCol"


class PCA(AcceleratedEstimator, mllib.PCA):
    """`pyspark.ml.feature.PCA`, trained by spark_dist."""

    algorithm = pca
    model_class = PCAModel
    _constructor = ("pc", "explainedVariance")
    spec = Spec(
        honoured=("k", "inputCol", "outputCol"),
        difference="The same, with each component's largest entry positive.",
    )

    def _options(self, dataset: DataFrame) -> pca.Options:
        if not self.isDefined("k"):
            raise SettingError("set k, the number of components")
        return pca.Options(self.getK())


class Word2VecModel(AcceleratedModel, mllib.Word2VecModel):
    """MLlib's model, with `fitReport`."""

    features_param = "inputCol"
    features_type = T.ArrayType(T.StringType())

    def _remember_inputs(self, dataset: DataFrame) -> None:
        """MLlib reads its column as it is."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return transform_stage(self, dataset, partial(mllib.Word2VecModel._transform, self))


class Word2Vec(AcceleratedEstimator, mllib.Word2Vec):
    """`pyspark.ml.feature.Word2Vec`, trained by spark_dist on the CPU cores of all ranks."""

    algorithm = training  # type: ignore[assignment]  # it reads tokens, and not rows
    model_class = Word2VecModel
    _work_per_byte = 8
    spec = Spec(
        honoured=(
            "inputCol",
            "outputCol",
            "vectorSize",
            "windowSize",
            "minCount",
            "maxSentenceLength",
            "maxIter",
            "stepSize",
            "seed",
        ),
        reinterpreted={"numPartitions": "nothing: every core of every rank trains"},
        difference="Other random draws. All ranks train, and merge their vectors often.",
    )

    def _shares_load(self) -> bool:
        """No, as a last estimator. In a pipeline it is one of the feature stages."""
        return False

    def _check(self, dataset: DataFrame) -> None:
        if self.getFeaturesCols():
            raise SettingError("Word2Vec reads the words in inputCol, not featuresCols")
        if not self.isDefined("inputCol"):
            raise SettingError("set inputCol, the column of arrays of words")
        name = self.getInputCol()
        kind = Finder(dataset).find(name).type
        if not (isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StringType)):
            raise DataError(
                f"column '{name}' must hold arrays of strings, not {kind.simpleString()}"
            )
        if kind_of(kind) != "tokens" or name not in dataset.columns or not is_plain(name):
            raise UnsupportedError(f"column '{name}' has a collation, or its name is not plain")
        super()._check(dataset)

    def _options(self, dataset: DataFrame) -> training.Options:
        return training.Options.of(self._plain_params(dataset))

    def _request(self, dataset: DataFrame, settings: Settings) -> FitRequest:
        name = self.getInputCol()
        return FitRequest(
            name=type(self).__name__,
            columns=RawColumns((RawColumn(name, name, "tokens"),)),
            fit=partial(training.fit_column, column=name, options=self._options(dataset)),
            work_per_byte=self._work_per_byte,
            **self._placement(settings),
        )

    def _placement(self, settings: Settings) -> PlacementFields:
        # A device would stay idle, so the ranks own one only if the Params say so.
        device = "cpu" if self.getDevice() == "auto" else self.getDevice()
        engine = value_of(self, "engine") or "numpy"
        return {**super()._placement(settings), "device": device, "engine": engine}

    def _fit_accelerated(self, dataset: DataFrame) -> Model:
        start, request = time.perf_counter(), self._candidate(dataset).request
        result, report = train(dataset.select(self.getInputCol()), request)
        return with_report(cast(Model, self._model(result, dataset)), report, start)

    def _java_model(self, result: training.Word2VecModel, params: Params) -> JavaObject:
        return word_vectors.java_model(self.uid, result)

    def _inputs_for_mllib(self, dataset: DataFrame) -> tuple[DataFrame, dict[str, str]]:
        return dataset, {}


class ChiSqSelector(FeatureEstimator, mllib.ChiSqSelector):
    """`pyspark.ml.feature.ChiSqSelector`, fitted by spark_dist."""


class CountVectorizer(FeatureEstimator, mllib.CountVectorizer):
    """`pyspark.ml.feature.CountVectorizer`, fitted by spark_dist."""


class IDF(FeatureEstimator, mllib.IDF):
    """`pyspark.ml.feature.IDF`, fitted by spark_dist."""


class Imputer(FeatureEstimator, mllib.Imputer):
    """`pyspark.ml.feature.Imputer`, fitted by spark_dist."""


class MaxAbsScaler(FeatureEstimator, mllib.MaxAbsScaler):
    """`pyspark.ml.feature.MaxAbsScaler`, fitted by spark_dist."""


class MinMaxScaler(FeatureEstimator, mllib.MinMaxScaler):
    """`pyspark.ml.feature.MinMaxScaler`, fitted by spark_dist."""


class OneHotEncoder(FeatureEstimator, mllib.OneHotEncoder):
    """`pyspark.ml.feature.OneHotEncoder`, fitted by spark_dist."""


class QuantileDiscretizer(FeatureEstimator, mllib.QuantileDiscretizer):
    """`pyspark.ml.feature.QuantileDiscretizer`, fitted by spark_dist."""


class RFormula(FeatureEstimator, mllib.RFormula):
    """`pyspark.ml.feature.RFormula`, fitted by spark_dist."""


class RobustScaler(FeatureEstimator, mllib.RobustScaler):
    """`pyspark.ml.feature.RobustScaler`, fitted by spark_dist."""


class StandardScaler(FeatureEstimator, mllib.StandardScaler):
    """`pyspark.ml.feature.StandardScaler`, fitted by spark_dist."""


class StringIndexer(FeatureEstimator, mllib.StringIndexer):
    """`pyspark.ml.feature.StringIndexer`, fitted by spark_dist."""


if hasattr(mllib, "TargetEncoder"):  # from Spark 4.0
    __all__ += ["TargetEncoder"]

    class TargetEncoder(FeatureEstimator, mllib.TargetEncoder):
        """`pyspark.ml.feature.TargetEncoder`, fitted by spark_dist."""


class UnivariateFeatureSelector(FeatureEstimator, mllib.UnivariateFeatureSelector):
    """`pyspark.ml.feature.UnivariateFeatureSelector`, fitted by spark_dist."""


class VarianceThresholdSelector(FeatureEstimator, mllib.VarianceThresholdSelector):
    """`pyspark.ml.feature.VarianceThresholdSelector`, fitted by spark_dist."""


class VectorIndexer(FeatureEstimator, mllib.VectorIndexer):
    """`pyspark.ml.feature.VectorIndexer`, fitted by spark_dist."""


def __getattr__(name: str) -> type:
    if name in mllib.__all__:
        return getattr(mllib, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
