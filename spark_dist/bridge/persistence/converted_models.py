"""Wrappers of pyspark's functions, so that models fitted on converted columns save and load.

`conversions.py` has the saved form. On loading it becomes the one model again, which reads the
columns that it was fitted on.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark.ml import Model, PipelineModel
from pyspark.ml.classification import OneVsRestModel
from pyspark.ml.tuning import CrossValidatorModel, TrainValidationSplitModel
from pyspark.ml.util import MLReader, MLWriter

from spark_dist.bridge import registry
from spark_dist.bridge.inputs import helper_column
from spark_dist.bridge.params import as_class, value_of
from spark_dist.bridge.persistence.conversions import (
    Conversion,
    conversions_from_json,
    converter,
    recorded_conversions,
    recorded_params,
)
from spark_dist.bridge.persistence.files import (
    ModelWriter,
    read_extras,
    saving_container,
    with_extras,
)
from spark_dist.bridge.stock_type import own_class, stock_class, with_stock_type


def conversions_of(model: Model) -> dict[str, Conversion]:
    """Those of the fit, for the Params that still name the same columns."""
    fitted: dict[str, Conversion] = vars(model).get("_conversions", {})
    return {param: one for param, one in fitted.items() if value_of(model, param) == one.column}


def load(
    original: Callable[[type | MLReader, str], Any], source: type | MLReader, path: str
) -> Any:
    """`MLReadable.load` and the `load` of pyspark's readers. One of them may call another."""
    loaded = original(source, path)
    part = loaded.models[0] if type(loaded) is OneVsRestModel else loaded
    is_ours = isinstance(source, type) and not source.__module__.startswith("pyspark.ml.")
    if is_ours or own_class(part) not in _own_classes():
        return _unnested(loaded)
    reader = source if isinstance(source, MLReader) else MLReader()
    saved = read_extras(reader.sparkSession, path)
    if not (
        saved.keys() & {"conversions", "stockType"} or "featuresCols" in saved.get("paramMap", ())
    ):
        return loaded
    conversions = conversions_from_json(saved.get("conversions", {}))
    return with_extras(_converting(loaded, conversions), saved["paramMap"])


@functools.cache
def _own_classes() -> dict[type, type]:
    """Our model classes, by MLlib's."""
    estimators = registry.estimators().values()
    classes = (cls for one in estimators for cls in (one.model_class, *one.fallback_model_classes))
    return {stock_class(cls): cls for cls in classes}


def _unnested(loaded: Any) -> Any:
    if isinstance(loaded, list):
        return [_unnested(one) for one in loaded]
    if conversions := recorded_conversions(loaded):
        return _converting(_unnested(loaded.stages[1]), conversions)
    if params := recorded_params(loaded):
        return _converting(loaded.stages[1], {})._set(**params)
    if isinstance(loaded, PipelineModel):
        loaded.stages = _unnested(loaded.stages)
    elif isinstance(loaded, CrossValidatorModel | TrainValidationSplitModel):
        loaded.bestModel, loaded.subModels = _unnested([loaded.bestModel, loaded.subModels])
    return loaded


def _converting(stock: Any, conversions: dict[str, Conversion]) -> Any:
    """A loaded model of MLlib's as one that converts its input columns by itself."""
    if isinstance(stock, OneVsRestModel):
        model = stock
        model.models = [_converting(one, conversions) for one in stock.models]
    else:
        model = with_stock_type(as_class(stock, _own_classes()[type(stock)]))
        model._conversions = conversions
    return model._set(**{param: one.column for param, one in conversions.items()})


def one_vs_rest_init(original: Callable[..., None], model: OneVsRestModel, models: Any) -> None:
    """`OneVsRestModel.__init__`, which needs each model as one JVM classifier."""
    original(model, [one._stock({}) if conversions_of(one) else one for one in models])
    model.models = models


def one_vs_rest_to_java(original: Callable[..., JavaObject], model: OneVsRestModel) -> JavaObject:
    """`OneVsRestModel._to_java`, which a container calls when it is saved."""
    return _nested(model)._to_java() if conversions_of(model.models[0]) else original(model)


def one_vs_rest_write(original: Callable[..., MLWriter], model: OneVsRestModel) -> MLWriter:
    """`OneVsRestModel.write`."""
    if not (conversions := conversions_of(model.models[0])):
        return original(model)
    if saving_container():
        return _nested(model).write()
    return ModelWriter(model, original(_of_stock_models(model, {})), False, conversions)


def _nested(model: OneVsRestModel) -> PipelineModel:
    conversions = conversions_of(model.models[0])
    renamed = {param: helper_column(model, param) for param in conversions}
    return PipelineModel([converter(conversions, renamed), _of_stock_models(model, renamed)])


def _of_stock_models(model: Any, renamed: dict[str, str]) -> OneVsRestModel:
    plain = copy.copy(model)
    plain._paramMap = dict(model._paramMap)
    plain.models = [one._stock(renamed) for one in model.models]
    return plain._set(**renamed)
