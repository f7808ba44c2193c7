"""The Params that spark_dist adds. They exist in Python only, and never reach the JVM."""

import numbers
from functools import cached_property
from typing import Any, ClassVar, TypedDict, TypeVar

from py4j.java_gateway import JavaObject
from pyspark.ml.linalg import Vector
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import HasTrainingSummary
from pyspark.ml.wrapper import JavaParams
from pyspark.sql import SparkSession

from spark_dist import stages
from spark_dist.cluster.backends.classic.discovery import spark_version
from spark_dist.cluster.backends.classic.jvm import java_names, scala_seq
from spark_dist.cluster.settings import CHOICES, Settings, one_of, positive
from spark_dist.errors import SettingError
from spark_dist.stages.params import NEWEST_SPARK

EXTRA_PARAMS = ("numWorkers", "device", "engine", "featuresCols")
"""Every estimator has these."""
EXTRA_COLUMNS = ("distanceCol", "logDensityCol")
"""Output columns whose models are saved as MLlib's even in a pipeline."""
PYTHON_PARAMS = (*EXTRA_PARAMS, "contributionsCol", *EXTRA_COLUMNS, "initialModel")

P = TypeVar("P", bound=Params)

_ZEROS: dict[object, float] = {
    TypeConverters.toInt: 0,
    TypeConverters.toFloat: 0.0,
    TypeConverters.toBoolean: False,
}
_NEVER_ZERO = {
    "aggregationDepth",
    "blockSize",
    "checkpointInterval",
    "epsilon",
    "initSteps",
    "k",
    "learningDecay",
    "learningOffset",
    "maxBins",
    "maxSentenceLength",
    "minInstancesPerNode",
    "numItemBlocks",
    "numPartitions",
    "numTrees",
    "numUserBlocks",
    "rank",
    "stepSize",
    "subsamplingRate",
    "vectorSize",
    "windowSize",
}


def _column_names(value: object) -> list[str]:
    names = TypeConverters.toListString(value)
    if not names:
        raise SettingError("featuresCols must name at least one column")
    return names


def value_of(instance: Params, name: str) -> Any:
    """None for a Param that is absent, undefined or set to None."""
    defined = instance.hasParam(name) and instance.isDefined(name)
    return instance.getOrDefault(name) if defined else None


def plain_params(
    instance: Params, spark: SparkSession | None = None, class_name: str = ""
) -> stages.Params:
    """Its Params as a fitted class reads them, without objects other than vectors.

    Only MLlib's own models depend on the release of `spark`.
    """
    given = {**instance._defaultParamMap, **instance._paramMap}
    plain = {param.name: value for param, value in given.items() if _is_plain(value)}
    plain |= {p.name: value.toArray() for p, value in given.items() if isinstance(value, Vector)}
    defaulted = frozenset(p.name for p in given if p not in instance._paramMap)
    name, version = (
        class_name or type(instance).__name__,
        spark_version(spark) if spark else NEWEST_SPARK,
    )
    return stages.Params(name, plain, instance.uid, version, defaulted)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | numbers.Real)


def converted(param: Param, value: object) -> object:
    """A value of a param map, as setting the Param would store it."""
    return None if value is None else param.typeConverter(value)


def plain_columns(instance: Params, features_param: str) -> list[str] | None:
    """`featuresCols`, unless the Param that it replaces is set as well."""
    names = value_of(instance, "featuresCols")
    if names and instance.isSet(features_param) and value_of(instance, features_param):
        raise SettingError(
            f"set {features_param} or featuresCols, not both. (OneVsRest sets featuresCol, so give "
            "it a vector column.)"
        )
    return names


def extras_of(instance: Params) -> dict[str, object]:
    """The added Params that are set."""
    values = {name: value_of(instance, name) for name in PYTHON_PARAMS}
    return {name: value for name, value in values.items() if value is not None}


def has_jvm(stage: JavaParams) -> bool:
    """False over Spark Connect, where its JVM object is only a name."""
    return isinstance(stage._java_obj, JavaObject)


def java_twin(model: Any) -> JavaObject:
    """Its JVM object, for another Python wrapper to own."""
    if has_jvm(model):
        java = model._java_obj
        twin = java.copy(java_names().org.apache.spark.ml.param.ParamMap())
        if isinstance(model, HasTrainingSummary) and java.hasSummary():  # some copies drop it
            twin.setSummary(java_names().scala.Some(java.summary()))
        return twin
    if not isinstance(model._java_obj, str):  # pyspark counts references to models from 4.1
        model._java_obj.add_ref()
    return model._java_obj


def as_class(model: Params, cls: type) -> Any:
    """A copy of a model with another Python class, and the Params that it has."""
    return model._copyValues(wrap_model(cls, java_twin(model))._resetUid(model.uid))


def wrap_model(cls: Any, java_model: JavaObject) -> Any:
    """`cls(java_model)`, without wrapping each of an ensemble's trees.

    pyspark finds Params by reading every attribute, and so fills its cached properties.
    """
    model = cls.__new__(cls)
    cached = [name for name in dir(cls) if isinstance(getattr(cls, name, None), cached_property)]
    vars(model).update(dict.fromkeys(cached))
    model.__init__(java_model)
    model._params = model.params
    for name in cached:
        del vars(model)[name]
    return model


def set_known(stage: P, params: dict[str, object]) -> P:
    for name in params:
        if not stage.hasParam(name):
            raise TypeError(f"{type(stage).__name__} has no Param {name!r}")
    return stage._set(**params)


def is_users_param(stage: Params, param: Param) -> bool:
    """Whether a user's subclass declares it, for its own purposes."""
    return hasattr(type(stage), param.name) and not any(
        param.name in vars(base)
        for base in type(stage).__mro__
        if base.__module__.startswith(("pyspark.", "spark_dist."))
    )


def set_only_in_jvm(stage: Params) -> list[str]:
    """The Params that were set through `_java_obj`, and that Python does not know of."""
    java = getattr(stage, "_java_obj", None)
    if not isinstance(java, JavaObject):
        return []
    pairs = java.paramMap().toSeq()
    # By index, because py4j ends an iteration with a Java exception, which takes 40 ms.
    names = (pairs.apply(index).param().name() for index in range(pairs.size()))
    return [name for name in names if not (stage.hasParam(name) and stage.isSet(name))]


class NoneIsDefault(Params):
    """A mixin under which setting a Param to None restores its default, if it has one."""

    def _set(self: P, **kwargs: object) -> P:
        Params._set(self, **kwargs)
        for name, value in kwargs.items():
            # pyspark's getters take the length of any thresholds that are set.
            if value is None and (self.hasDefault(name) or name == "thresholds"):
                del self._paramMap[self.getParam(name)]
        return self


class _FeaturesCols(Params):
    """A mixin for the Param `featuresCols`."""

    featuresCols: Param[list[str]] = Param(
        Params._dummy(),
        "featuresCols",
        "plain numeric columns to use as the features, in place of a vector column",
        typeConverter=_column_names,
    )

    def getFeaturesCols(self) -> list[str] | None:
        return value_of(self, "featuresCols")

    def setFeaturesCols(self: P, value: list[str]) -> P:
        return self._set(featuresCols=value)


class HasFeaturesCols(_FeaturesCols, JavaParams):
    """A JVM-backed stage with `featuresCols`. It keeps added Params out of calls to the JVM."""

    def clear(self, param: Param) -> None:
        if param.name in PYTHON_PARAMS or not has_jvm(self) or is_users_param(self, param):
            Params.clear(self, param)
        else:
            JavaParams.clear(self, param)

    def _transfer_params_to_java(self) -> None:
        if not has_jvm(self):
            return
        java: JavaObject = self._java_obj
        for param, value in self._paramMap.items():
            if param.name in PYTHON_PARAMS or is_users_param(self, param):
                continue
            if value is None:
                java.clear(java.getParam(param.name))
            else:
                java.set(self._make_java_param_pair(param, value))
        defaults = [
            self._make_java_param_pair(param, value)
            for param, value in self._defaultParamMap.items()
            if not is_users_param(self, param)
        ]
        java.setDefault(scala_seq(defaults))


class PlacementFields(TypedDict):
    """The fields of a `FitRequest` that say where it runs."""

    num_workers: int | None
    device: str
    engine: str
    driver_bytes: int


class PlacementParams(_FeaturesCols, NoneIsDefault):
    """The Params that say where a fit runs: `numWorkers`, `device` and `engine`.

    Where one is not set, the `spark.dist.*` setting of the same name decides.
    """

    numWorkers: Param[int] = Param(
        Params._dummy(),
        "numWorkers",
        "number of training tasks; by default from the cluster and the data's size",
        typeConverter=lambda value: positive("numWorkers", value, int),
    )
    device: Param[str] = Param(
        Params._dummy(),
        "device",
        "the Spark resource that each training task owns: auto, cpu, gpu or npu",
        typeConverter=lambda value: one_of("device", value, CHOICES["device"]),
    )
    engine: Param[str] = Param(
        Params._dummy(),
        "engine",
        "the library that computes: auto, numpy or torch",
        typeConverter=lambda value: one_of("engine", value, CHOICES["engine"]),
    )

    _driver_bytes = 0
    """The default of `spark.dist.driverData`."""

    def getNumWorkers(self) -> int | None:
        return value_of(self, "numWorkers")

    def setNumWorkers(self: P, value: int) -> P:
        return self._set(numWorkers=value)

    def getDevice(self) -> str:
        return value_of(self, "device") or "auto"

    def setDevice(self: P, value: str) -> P:
        return self._set(device=value)

    def getEngine(self) -> str:
        return value_of(self, "engine") or "auto"

    def setEngine(self: P, value: str) -> P:
        return self._set(engine=value)

    def _placement(self, settings: Settings) -> PlacementFields:
        return {
            "num_workers": self.getNumWorkers() or settings.num_workers(),
            "device": value_of(self, "device") or settings.choice("device"),
            "engine": value_of(self, "engine") or settings.choice("engine"),
            "driver_bytes": settings.driver_bytes(self._driver_bytes),
        }


class DistributionParams(PlacementParams, HasFeaturesCols):
    """The added Params of an estimator that extends one of MLlib's."""

    _java_obj: JavaObject
    _never_zero: ClassVar[tuple[str, ...]] = ()
    """Further Params of this estimator for which MLlib refuses 0."""

    def _set(self, **kwargs: object) -> Any:
        given = {name: self._for_none(name) if v is None else v for name, v in kwargs.items()}
        super()._set(**given)
        for name, value in given.items():
            if value is None and has_jvm(self) and self._java_obj.hasParam(name):
                self._java_obj.clear(self._java_obj.getParam(name))  # left by an earlier fit
        return self

    def _for_none(self, name: str) -> float | str | None:
        """MLlib reads None as 0 or False. Where it then refuses the 0, the default applies."""
        if name == "ratingCol":
            return ""
        param = self.getParam(name)
        if name in _NEVER_ZERO or name in self._never_zero or is_users_param(self, param):
            return None
        return _ZEROS.get(param.typeConverter)
