"""Gives a model of `xgboost.spark` a compiled `transform`, even without `install`."""

from functools import partial

from pyspark.sql import DataFrame
from xgboost import spark as stock
from xgboost.spark.core import _SparkXGBModel

from spark_dist.bridge.compiling.compiled import transform_stage
from spark_dist.bridge.stock_type import with_stock_type


class _Compiled:
    def _transform(self: _SparkXGBModel, dataset: DataFrame) -> DataFrame:  # type: ignore[misc]
        return transform_stage(self, dataset, partial(_SparkXGBModel._transform, self))


class _Classifier(_Compiled, stock.SparkXGBClassifierModel):
    pass


class _Regressor(_Compiled, stock.SparkXGBRegressorModel):
    pass


class _Ranker(_Compiled, stock.SparkXGBRankerModel):
    pass


_OURS: dict[type, type] = {cls.__bases__[1]: cls for cls in (_Classifier, _Regressor, _Ranker)}


def with_compiled_transform(model: _SparkXGBModel) -> _SparkXGBModel:
    """Changes the model in place. It keeps its exact type."""
    model.__class__ = _OURS.get(type(model), type(model))
    return with_stock_type(model)
