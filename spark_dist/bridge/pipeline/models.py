"""Builds MLlib's feature models from the stages that the ranks fitted."""

from functools import partial
from typing import Any

import numpy as np
from py4j.java_gateway import JavaObject
from pyspark.ml import Transformer, feature
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from spark_dist.algorithms.features.buckets import QuantileBuckets
from spark_dist.algorithms.features.formulas.model import RFormulaModel
from spark_dist.algorithms.features.imputer import ImputerModel
from spark_dist.algorithms.features.one_hot import OneHotEncoderModel
from spark_dist.algorithms.features.scalers import Scaler
from spark_dist.algorithms.features.selectors.base import Selector
from spark_dist.algorithms.features.string_indexer import StringIndexerModel
from spark_dist.algorithms.features.text.term_counts import CountVectorizerModel, IDFModel
from spark_dist.algorithms.features.vector_indexer import VectorIndexerModel
from spark_dist.bridge.adoption import adopted
from spark_dist.bridge.compiling.fitted import remember_fitted
from spark_dist.bridge.formulas import jvm_model
from spark_dist.bridge.models import java, loading
from spark_dist.bridge.params import has_jvm, java_twin
from spark_dist.bridge.persistence.direct import remember_saved_form
from spark_dist.bridge.registry import estimators
from spark_dist.cluster.backends.classic.jvm import java_session
from spark_dist.cluster.backends.connect.session import activated
from spark_dist.stages import Fitted, Params

# MLlib loads any other stage from its saved form, which takes a few jobs.
_BUILT = (
    CountVectorizerModel,
    IDFModel,
    ImputerModel,
    OneHotEncoderModel,
    QuantileBuckets,
    RFormulaModel,
    Scaler,
    Selector,
    StringIndexerModel,
    VectorIndexerModel,
)


def is_loaded(fitted_class: type[Fitted]) -> bool:
    learns = fitted_class.estimator and fitted_class.estimator not in estimators()
    return bool(learns) and not issubclass(fitted_class, _BUILT)


def feature_model(
    estimator: Any, fitted: Fitted, params: Params, spark: SparkSession
) -> Transformer:
    """The model that MLlib's estimator would have returned."""
    if isinstance(fitted, QuantileBuckets):
        return _bucketizer(estimator, [one.tolist() for one in fitted.by_column])
    if fitted.estimator in estimators():
        return _accelerated_model(adopted(estimator), fitted, spark)
    model_class, saved = getattr(feature, fitted.names[0]), partial(fitted.to_tables, params)
    if not has_jvm(estimator):
        from spark_dist.bridge.connect.models import remote_model

        with activated(spark):
            model = estimator._copyValues(
                remote_model(estimator, model_class, fitted, params, spark)
            )
        remember_fitted(model, fitted)
        return model
    estimator._transfer_params_to_java()
    if is_loaded(type(fitted)):
        java_model = loading.load_model(estimator, model_class, saved())
    else:
        java_model = java.new_model(model_class, estimator.uid, *_arguments(fitted, params, spark))
    model = estimator._copyValues(model_class(java_model.setParent(java_twin(estimator))))
    model._transfer_params_to_java()
    remember_saved_form(model, saved)
    remember_fitted(model, fitted)
    return model


def _accelerated_model(ours: Any, result: object, spark: SparkSession) -> Transformer:
    ours._transfer_params_to_java()
    schema = T.StructType([T.StructField(ours._features_name(), ours.model_class.features_type)])
    return ours._model(result, spark.createDataFrame([], schema))


def _bucketizer(discretizer: Any, splits: list[list[float]]) -> Transformer:
    if discretizer.isSet("inputCols"):
        return discretizer._copyValues(feature.Bucketizer(splitsArray=splits))
    return discretizer._copyValues(feature.Bucketizer(splits=splits[0]))


def _term_arrays(idf: IDFModel) -> list[JavaObject]:
    """Its weights and frequencies. Most hashes occur in no document, and need not be sent."""
    rarest, helper = idf.frequencies.argmin(), java.helper("Features")
    others = np.flatnonzero(idf.frequencies != idf.frequencies[rarest])
    places = java.doubles(others)
    return [
        helper.scattered(len(one), float(one[rarest]), places, java.doubles(one[others]))
        for one in (idf.weights, idf.frequencies)
    ]


def _arguments(fitted: Fitted, params: Params, spark: SparkSession) -> list[object]:
    """Those of the JVM model's constructor, after the uid."""
    if isinstance(fitted, Scaler):  # which needs no Java compiled
        return java.saved_values(fitted.to_tables(params), fitted.saved_as)
    helper = java.helper("Features")
    match fitted:
        case Selector():
            return [helper.ints(java.doubles(fitted.selected))]
        case StringIndexerModel():
            return [helper.nested([java.strings(one.strings) for one in fitted.labels])]
        case RFormulaModel():
            return jvm_model.arguments(fitted, params.uid)
        case OneHotEncoderModel():
            return [helper.ints(java.doubles(fitted.sizes))]
        case VectorIndexerModel():
            flat = java.doubles(fitted.features), java.doubles(fitted.values)
            return [fitted.width, helper.categoryMaps(*flat)]
        case CountVectorizerModel():
            return [java.strings(fitted.terms)]
        case IDFModel():
            mllib = java.spark_package().mllib
            weights, frequencies = _term_arrays(fitted)
            vector = mllib.linalg.DenseVector(weights)
            return [mllib.feature.IDFModel(vector, helper.longs(frequencies), fitted.documents)]
    assert isinstance(fitted, ImputerModel)
    names = [name for name, _ in params.column_pairs()]
    return java.surrogates(java_session(spark), names, fitted.surrogates, nullable=False)
