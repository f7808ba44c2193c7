"""Gives a JVM stage its Python object as `JavaParams._from_java` does, in a few calls."""

import base64
import importlib
import pickle
from array import array

from py4j.java_gateway import JavaObject
from pyspark.ml.param import Param
from pyspark.ml.wrapper import JavaModel, JavaParams

from spark_dist.bridge.loading.constructors import java_class
from spark_dist.bridge.models import java
from spark_dist.bridge.params import wrap_model


def wrapped(java_stage: JavaObject, class_name: str, uid: str) -> JavaParams:
    module, _, name = class_name.replace("org.apache.spark", "pyspark").rpartition(".")
    cls = getattr(importlib.import_module(module), name)
    stage: JavaParams = wrap_model(cls, None) if issubclass(cls, JavaModel) else _new(cls)
    stage._java_obj = java_stage
    # Our own JVM made the pickle, of strings and numbers.
    described = pickle.loads(base64.b64decode(java.helper("Stages").describe(java_stage)))
    if isinstance(stage, JavaModel):
        _add_params(stage, {name: doc for name, doc, *_ in described})
    stage._resetUid(uid)
    for name, _, is_set, value, has_default, default in described:
        if not stage.hasParam(name):
            continue
        takes_default = has_default and not (is_set or stage.isDefined(name))
        if (is_set and value is None) or (takes_default and default is None):
            stage._transfer_params_from_java()
            break
        if is_set:
            stage._set(**{name: list(value) if isinstance(value, tuple | array) else value})
        elif takes_default:
            stage._setDefault(**{name: default})
    return stage


def _new(cls: type[JavaParams]) -> JavaParams:
    """`cls()`, without the search of Spark's jars by which pyspark finds its JVM class."""
    stage = cls.__new__(cls)
    vars(stage)["_new_java_obj"] = lambda name, *arguments: java_class(name)(*arguments)
    cls.__init__(stage)
    del vars(stage)["_new_java_obj"]
    return stage


def _add_params(model: JavaModel, docs: dict[str, str]) -> None:
    """Those that only the JVM's class has."""
    params = list(model.params)
    for name, doc in docs.items():
        if not hasattr(model, name):
            param: Param[object] = Param(model, name, doc)
            params.append(param)
            vars(param)["created_from_java_param"] = True
            setattr(model, name, param)
    model._params = sorted(params, key=lambda param: param.name)
