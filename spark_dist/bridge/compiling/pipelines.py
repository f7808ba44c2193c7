"""The fitted pipeline and OneVsRest whose `transform` is compiled, even without `install`."""

from collections.abc import Sequence
from functools import partial

from pyspark import ml
from pyspark.ml import classification
from pyspark.ml.param import Param
from pyspark.sql import DataFrame

from spark_dist.bridge.compiling.compiled import transform_stage, transform_stages
from spark_dist.bridge.stock_type import ModelType, with_stock_type


class PipelineModel(ml.PipelineModel, metaclass=ModelType):
    """pyspark's model. Its methods must not call `super()`, for the reason in `stock_type.py`."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return transform_stages(self.stages, dataset)

    def copy(self, extra: dict[Param, object] | None = None) -> ml.PipelineModel:  # type: ignore[override]
        return pipeline_model(ml.PipelineModel.copy(self, extra).stages)


def pipeline_model(stages: Sequence[ml.Transformer]) -> ml.PipelineModel:
    """It has pyspark's exact type."""
    return with_stock_type(PipelineModel(list(stages)))


class OneVsRestModel(classification.OneVsRestModel, metaclass=ModelType):
    """pyspark's model. Its methods must not call `super()` either."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        uncompiled = partial(classification.OneVsRestModel._transform, self)
        return transform_stage(self, dataset, uncompiled)


def one_vs_rest_model(
    models: list[classification.ClassificationModel],
) -> classification.OneVsRestModel:
    """It has pyspark's exact type."""
    return with_stock_type(OneVsRestModel(models))
