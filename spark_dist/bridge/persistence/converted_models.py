"""Saves and loads models that were fitted on converted columns, in pyspark's own containers.

`conversions.py` has the saved form. On loading it becomes the one model again, which reads the
columns that it was fitted on.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import OneVsRestModel
from pyspark.ml.clustering import GaussianMixtureModel
from pyspark.ml.param import Params
from pyspark.ml.pipeline import PipelineModelWriter
from pyspark.ml.tuning import CrossValidatorModel, TrainValidationSplitModel, _ValidatorParams
from pyspark.ml.util import MLReader, MLWriter

from spark_dist.bridge import registry
from spark_dist.bridge.compiling.fitted import carry_fitted
from spark_dist.bridge.inputs import helper_column
from spark_dist.bridge.params import P, as_class, value_of
from spark_dist.bridge.persistence.conversions import (
    Conversion,
    conversions_from_json,
    converter,
    in_comment,
)
from spark_dist.bridge.persistence.files import (
    ModelWriter,
    read_extras,
    saving_container,
    with_extras,
)
from spark_dist.bridge.scoring.mixtures import is_fitted_here
from spark_dist.bridge.stock_type import own_class, stock_class, with_stock_type
from spark_dist.utils.saved_format import CONVERSIONS_MARK, PARAMS_MARK


def conversions_of(model: Params) -> dict[str, Conversion]:
    """Those of the fit, for the Params that still name the same columns."""
    fitted: dict[str, Conversion] = vars(model).get("_conversions", {})
    return {param: one for param, one in fitted.items() if value_of(model, param) == one.column}


def load(original: Callable[[MLReader, str], Any], reader: MLReader, path: str) -> Any:
    """A reader's `load`. One reader may call another for the same path."""
    loaded = original(reader, path)
    part = loaded.models[0] if type(loaded) is OneVsRestModel else loaded
    if own_class(part) not in _own_classes():
        return _unnested(loaded)
    saved = read_extras(reader.sparkSession, path)
    if not (
        saved.keys() & {"conversions", "stockType"} or "featuresCols" in saved.get("paramMap", ())
    ):
        return _unnested(loaded)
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
    if own_class(loaded) is GaussianMixtureModel and is_fitted_here(loaded):
        return _converting(loaded, {})  # which scores it in logarithms
    if type(loaded) is PipelineModel and len(loaded.stages) == 2:
        first, model = loaded.stages
        if conversions := in_comment(first, CONVERSIONS_MARK):
            return _converting(_unnested(model), conversions_from_json(conversions))
        if params := in_comment(first, PARAMS_MARK):
            return _converting(model, {})._set(**params)
    if isinstance(loaded, PipelineModel):
        loaded.stages = _unnested(loaded.stages)
    elif isinstance(loaded, Pipeline):  # Spark 3.5 loads its fitted stages in the JVM
        loaded.setStages(_unnested(loaded.getStages()))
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
        carry_fitted(stock, model)
    return model._set(**{param: one.column for param, one in conversions.items()})


def with_converters(stage: Params) -> Params:
    """The stage as the JVM saves it: each model in it that converts columns becomes a pipeline."""
    if isinstance(stage, OneVsRestModel):
        return _nested(stage) if conversions_of(stage.models[0]) else stage
    if conversions_of(stage):
        return stage._as_pipeline()  # type: ignore[attr-defined]
    if not isinstance(stage, Pipeline | PipelineModel | _ValidatorParams):
        return stage
    twin = _twin(stage)
    twin._paramMap.update({param: _in_parts(value) for param, value in stage._paramMap.items()})
    if not isinstance(stage, Pipeline):  # whose `stages` is a Param
        for name in vars(stage).keys() & {"stages", "bestModel", "subModels"}:
            vars(twin)[name] = _in_parts(vars(stage)[name])
    return twin


def _in_parts(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_in_parts, value))
    return with_converters(value) if isinstance(value, Params) else value


def one_vs_rest_writer(model: OneVsRestModel) -> MLWriter:
    """The writer of one whose models convert columns."""
    if saving_container():
        return PipelineModelWriter(_nested(model))
    stock_writer = _of_stock_models(model, {}).write()
    return ModelWriter(model, stock_writer, False, conversions_of(model.models[0]))


def _nested(model: OneVsRestModel) -> PipelineModel:
    conversions = conversions_of(model.models[0])
    renamed = {param: helper_column(model, param) for param in conversions}
    return PipelineModel([converter(conversions, renamed), _of_stock_models(model, renamed)])


def _of_stock_models(model: Any, renamed: dict[str, str]) -> OneVsRestModel:
    plain = _twin(model)
    plain.models = [one._stock(renamed) for one in model.models]
    return plain._set(**renamed)


def _twin(container: P) -> P:
    """Unlike `copy`, it keeps the uid and copies no part."""
    twin = copy.copy(container)
    twin._paramMap = dict(container._paramMap)
    return twin
