"""The Params that spark_dist adds. They exist in Python only, and never reach the JVM."""

from typing import Any, TypeVar

from py4j.java_gateway import JavaObject
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.wrapper import JavaParams

from spark_dist.cluster.jvm import java_names, scala_seq
from spark_dist.cluster.settings import CHOICES, Settings, one_of, positive
from spark_dist.errors import SettingError

EXTRA_PARAMS = ("numWorkers", "device", "engine", "featuresCols")
"""Every estimator has these."""
PYTHON_PARAMS = (*EXTRA_PARAMS, "contributionsCol", "initialModel")

P = TypeVar("P", bound=Params)


def _column_names(value: Any) -> list[str]:
    names = TypeConverters.toListString(value)
    if not names:
        raise SettingError("featuresCols must name at least one column")
    return names


def value_of(instance: Params, name: str) -> Any:
    """None for a Param that is absent, undefined or set to None."""
    defined = instance.hasParam(name) and instance.isDefined(name)
    return instance.getOrDefault(name) if defined else None


def plain_columns(instance: Params, features_param: str) -> list[str] | None:
    """`featuresCols`, unless the Param that it replaces is set as well."""
    names = value_of(instance, "featuresCols")
    if names and instance.isSet(features_param) and value_of(instance, features_param):
        raise SettingError(
            f"set {features_param} or featuresCols, not both. (OneVsRest sets featuresCol, so give "
            "it a vector column.)"
        )
    return names


def extras_of(instance: Params) -> dict[str, Any]:
    """The added Params that are set."""
    values = {name: value_of(instance, name) for name in PYTHON_PARAMS}
    return {name: value for name, value in values.items() if value is not None}


def has_jvm(stage: Any) -> bool:
    """False over Spark Connect, where its JVM object is only a name."""
    return isinstance(stage._java_obj, JavaObject)


def java_twin(model: Any) -> Any:
    """Its JVM object, for another Python wrapper to own."""
    if has_jvm(model):
        return model._java_obj.copy(java_names().org.apache.spark.ml.param.ParamMap())
    model._java_obj.add_ref()
    return model._java_obj


def as_class(model: Any, cls: type) -> Any:
    """A copy of a model with another Python class, and the Params that it has."""
    return model._copyValues(cls(java_twin(model))._resetUid(model.uid))


def set_known(stage: P, params: dict[str, Any]) -> P:
    for name in params:
        if not stage.hasParam(name):
            raise TypeError(f"{type(stage).__name__} has no Param {name!r}")
    return stage._set(**params)


class _FeaturesCols(Params):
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
    """Adds `featuresCols`, and keeps every added Param out of the calls to the JVM."""

    def clear(self, param: Param) -> None:
        if param.name in PYTHON_PARAMS or not has_jvm(self):
            Params.clear(self, param)
        else:
            super().clear(param)

    def _transfer_params_to_java(self) -> None:
        if not has_jvm(self):
            return
        java: Any = self._java_obj
        for param, value in self._paramMap.items():
            if param.name in PYTHON_PARAMS:
                continue
            if value is None:
                java.clear(java.getParam(param.name))
            else:
                java.set(self._make_java_param_pair(param, value))
        defaults = [
            self._make_java_param_pair(param, value)
            for param, value in self._defaultParamMap.items()
        ]
        java.setDefault(scala_seq(defaults))


class PlacementParams(_FeaturesCols):
    """Where these are not set, `spark.dist.numWorkers`, `.device` and `.engine` decide."""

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

    def _placement(self, settings: Settings) -> dict[str, Any]:
        """Those fields of a `Job`."""
        given = settings.size("driverData")
        return {
            "num_workers": self.getNumWorkers() or settings.num_workers(),
            "device": value_of(self, "device") or settings.choice("device"),
            "engine": value_of(self, "engine") or settings.choice("engine"),
            "driver_bytes": self._driver_bytes if given is None else given,
        }


class DistributionParams(PlacementParams, HasFeaturesCols):
    """The added Params of an estimator that extends one of MLlib's."""
