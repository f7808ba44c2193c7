"""The fitted class of one of pyspark's stages: as its fit left it, or else read from the JVM."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa
from py4j.java_gateway import JavaObject
from pyspark.ml import classification, linalg
from pyspark.ml.param import Params as Stage
from pyspark.ml.wrapper import JavaParams

from spark_dist.bridge.boosters.xgboost_fitted import xgboost_fitted
from spark_dist.bridge.compiling import contents
from spark_dist.bridge.models import tree_tables
from spark_dist.bridge.overrides import TRANSFORM_HOOKS, overrides
from spark_dist.bridge.params import extras_of, has_jvm, plain_params, value_of
from spark_dist.cluster.backends.classic.jvm import from_java, java_names
from spark_dist.stages import Fitted, Model, Params, Tables, registry, tables
from spark_dist.stages.java import NotCompilable, TooLarge

ONE_VS_REST_HAS_UDFS = "udf" in vars(classification)
"""Whether pyspark's `OneVsRestModel` scores in Python workers, and not in SQL."""

_KNOWN, _TOO_LARGE = "_known_fitted", "_is_too_large"
# A fitted class may have read these Params, and is read again if one of them changes.
_SHAPING = ("inputCol", "inputCols", "layers", "modelType", "distanceMeasure")
_CURRENT_HASH = 2
_GETTERS = {
    "categoryMaps": "javaCategoryMaps",
    "isMultinomial": "org$apache$spark$ml$classification$LogisticRegressionModel$$isMultinomial",
}


def remember_fitted(model: Stage, fitted: Fitted) -> None:
    """Notes a JVM model's numbers, which never change. Copies keep the note."""
    vars(model)[_KNOWN] = _shape(model), fitted


def noted_fitted(model: Stage) -> Fitted | None:
    shape, fitted = vars(model).get(_KNOWN, (None, None))
    return fitted if shape == _shape(model) else None


def carry_fitted(model: Stage, twin: Stage) -> None:
    """Gives the note to another wrapper of the same numbers."""
    if _KNOWN in vars(model):
        vars(twin)[_KNOWN] = vars(model)[_KNOWN]


def fitted_of(stage: Stage, params: Params) -> Fitted:
    """Raises `NotCompilable` if the JVM does not show the stage's numbers."""
    if isinstance(own := getattr(stage, "_fitted", None), Fitted):  # a model that MLlib lacks
        return own
    if params.class_name.startswith("SparkXGB"):
        return xgboost_fitted(stage, params)
    if isinstance(stage, classification.OneVsRestModel):
        return _one_vs_rest(stage, params)
    if (fitted := noted_fitted(stage)) is None or not fitted.scores_exactly:
        fitted_class = registry.find(params.class_name)
        assert fitted_class
        if vars(stage).get(_TOO_LARGE):  # which may have taken a job to find out
            raise TooLarge
        try:
            fitted = _read(fitted_class, cast(JavaParams, stage), params)
        except TooLarge:
            vars(stage)[_TOO_LARGE] = True
            raise
        remember_fitted(stage, fitted)
    return fitted


def from_attributes(cls: type[Fitted], params: Params, get: Callable[[str], object]) -> Fitted:
    """`get` gives each column of the model's saved row, by its name."""
    return cls.from_tables(params, _LiveTables(get))


def has_old_hash(hashing: JavaObject) -> bool:
    """Whether a `HashingTF` was saved by Spark 2."""
    return bool(hashing.hashFuncVersion() != _CURRENT_HASH)


def _read(cls: type[Fitted], stage: JavaParams, params: Params) -> Fitted:
    if has_jvm(stage):
        return _READERS.get(cls.__name__, _from_getters)(cls, stage._java_obj, params)
    from spark_dist.bridge.connect.fitted import remote_fitted

    return remote_fitted(cls, stage, params, has_getters=cls.__name__ not in _READERS)


def _shape(stage: Stage) -> str:
    return repr([value_of(stage, name) for name in _SHAPING])


class _Row(dict[str, pa.Scalar]):
    """A model's saved row. MLlib names most of its columns after the model's getters."""

    def __init__(self, get: Callable[[str], object]) -> None:
        self._get = get

    def __missing__(self, name: str) -> pa.Scalar:
        value = self._get(name)
        if isinstance(value, linalg.Vector):
            return tables.vector(value.toArray())[0]
        if isinstance(value, linalg.Matrix):
            return tables.matrix(value.toArray())[0]
        if isinstance(value, Mapping):
            kind = pa.map_(pa.int32(), pa.map_(pa.float64(), pa.int32()))
            return pa.scalar([(key, [*inner.items()]) for key, inner in value.items()], kind)
        return pa.scalar(value)


class _LiveTables(Tables):
    """Stands in for the saved form of a model that has one row."""

    def __init__(self, get: Callable[[str], object]) -> None:
        super().__init__()
        self._get = get

    def row(self) -> _Row:
        return _Row(self._get)

    def table(self, part: str = "data") -> pa.Table:
        raise NotCompilable("the JVM does not show its numbers")


def _get(model: JavaObject, name: str) -> object:
    return from_java(getattr(model, _GETTERS.get(name, name))())


def _from_getters(cls: type[Fitted], model: JavaObject, params: Params) -> Fitted:
    return from_attributes(cls, params, partial(_get, model))


def _formula(cls: type[Fitted], model: JavaObject, params: Params) -> Fitted:
    from spark_dist.bridge.formulas import jvm_model

    return jvm_model.read(model, _from_getters)


def _hashing(cls: type[Fitted], model: JavaObject, params: Params) -> Fitted:
    if has_old_hash(model):
        raise NotCompilable("it was saved by Spark 2, whose hash differs")
    return cls()


def _imputer(cls: type[Fitted], model: JavaObject, params: Params) -> Fitted:
    # Before 4.1 the public form is a DataFrame, and reading that would take a job.
    methods, is_private = java_names().org.apache.commons.lang3.reflect.MethodUtils, True
    if params.version < (4, 1):
        get = methods.invokeMethod(model, is_private, "surrogates").apply
    else:
        names, values = (_get(model, name) for name in ("columnNames", "surrogates"))
        get = dict(zip(names, values, strict=True)).__getitem__  # type: ignore[call-overload]
    return cls.from_tables(params, _LiveTables(get))


def _kmeans(cls: type[Fitted], model: JavaObject, params: Params) -> Fitted:
    from spark_dist.algorithms.kmeans.model import KMeansModel

    centers = from_java(model.clusterCenters())
    return KMeansModel(np.array([one.toArray() for one in centers]))


def _one_vs_rest(stage: classification.OneVsRestModel, params: Params) -> Fitted:
    from spark_dist.algorithms.selection.one_vs_rest import OneVsRestModel

    members = []
    for one in stage.models:
        is_stock = type(one).__module__ == classification.__name__ and not extras_of(one)
        if not (is_stock and registry.find(type(one).__name__)) or overrides(one, TRANSFORM_HOOKS):
            raise NotCompilable("one of its models is unknown")
        own = replace(plain_params(one), version=params.version)
        if own.text("featuresCol") != params.text("featuresCol"):  # pyspark reads the former
            raise NotCompilable("its models read other columns")
        fitted = fitted_of(one, own)
        assert isinstance(fitted, Model)
        members.append((fitted, own))
    return OneVsRestModel(tuple(members), skips_nan=not ONE_VS_REST_HAS_UDFS)


def _trees(cls: type[Fitted], model: JavaObject, params: Params) -> Fitted:
    from spark_dist.algorithms.trees.ensemble import Ensemble

    is_single = params.class_name.startswith("DecisionTree")
    members = [model] if is_single else model.trees()
    trees = [tree_tables.from_java(members[at].rootNode()) for at in range(len(members))]
    weights = [1.0] if is_single else list(from_java(model.treeWeights()))
    return Ensemble.of_class(params.class_name, trees, weights, model.numFeatures())


_READERS: dict[str, Callable[[type[Fitted], JavaObject, Params], Fitted]] = {
    "ALSModel": contents.factors,
    "BisectingKMeansModel": contents.cluster_tree,
    "Ensemble": _trees,
    "GaussianMixtureModel": contents.mixture,
    "HashingTF": _hashing,
    "ImputerModel": _imputer,
    "KMeansModel": _kmeans,
    "RFormulaModel": _formula,
    "TargetEncoderModel": contents.target_stats,
    "TopicModel": contents.topics,
    "Word2VecModel": contents.word_vectors,
}
"""By the name of the fitted class, for those whose saved columns are not their getters."""
