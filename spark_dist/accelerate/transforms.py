"""The scoring of pyspark's stages under `install`. Each takes pyspark's own method first."""

from collections.abc import Callable
from functools import partial

from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.wrapper import JavaModel, JavaWrapper
from pyspark.sql import DataFrame

Transform = Callable[[Transformer, DataFrame], DataFrame]


def transform_one(original: Transform, stage: Transformer, dataset: DataFrame) -> DataFrame:
    from spark_dist.bridge.compiling.compiled import transform_stage

    return transform_stage(stage, dataset, partial(original, stage))


def transform_all(original: Transform, model: PipelineModel, dataset: DataFrame) -> DataFrame:
    from spark_dist.bridge.compiling.compiled import transform_stages

    return transform_stages(model.stages, dataset)


def evaluate(
    original: Callable[[JavaModel, DataFrame], JavaWrapper], model: JavaModel, dataset: DataFrame
) -> JavaWrapper:
    from spark_dist.bridge.compiling import evaluating

    return evaluating.evaluate(model, dataset, partial(original, model))
