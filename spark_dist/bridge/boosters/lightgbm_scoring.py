"""Scores a frame with a LightGBM model, a batch of rows at a time."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_dist.algorithms.boosters.lightgbm_model import LightGBMModel
from spark_dist.bridge.scoring.batches import batch_matrix, computed, feature_struct, given_column
from spark_dist.cluster.data.checks import Columns
from spark_dist.cluster.data.columns import Finder
from spark_dist.engines.tables import Numbers, Strings, Vectors, arrow
from spark_dist.errors import DataError
from spark_dist.stages import Field, Params, Step


def output_columns(
    model: LightGBMModel,
    frame: DataFrame,
    features: str | tuple[str, ...],
    params: Params,
    wanted: Iterable[str],
) -> dict[str, Column]:
    """The output of each `wanted` Param, as its own UDF, which Spark skips if nothing reads it."""
    if isinstance(features, str):
        inputs = feature_struct(frame, features)
    else:
        finder, names = Finder(frame), [f"c{at}" for at in range(len(features))]
        plain = (_plain_input(finder, n, at in model.categories) for at, n in enumerate(features))
        inputs = F.struct(*(one.alias(name) for one, name in zip(plain, names, strict=True)))
        params = params.updated(featuresCols=names)

    def steps(threads: int) -> dict[str, Step]:
        own = params.updated(numThreads=threads)
        return model.scores(own, model.features(own, given_column), given_column)

    def column(param: str, is_number: bool) -> Column:
        def scored(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
            task = TaskContext.get()
            step = steps(min(math.ceil(task.cpus()) if task else 1, os.cpu_count() or 1))[param]
            for batch in batches:
                if batch.empty:
                    yield pd.Series([], dtype=object)
                    continue
                (found,) = computed([step], partial(_read, batch, model.feature_count))
                yield pd.Series(found if is_number else list(found))

        made = F.pandas_udf(scored, "double" if is_number else "array<double>")(inputs)  # type: ignore[call-overload]
        return made if is_number else array_to_vector(made)

    every = steps(1)
    return {param: column(param, every[param].kind == "number") for param in wanted}


def _plain_input(finder: Finder, name: str, was_string: bool) -> Column:
    if not was_string:
        return finder.number(name).column.cast("double")
    found = finder.find(name)
    if not found.type.typeName().startswith("string"):
        raise DataError(
            f"column '{name}' must hold strings, as it did in the fit, "
            f"not {found.type.simpleString()}"
        )
    return found.column


def _read(batch: pd.DataFrame, width: int, field: Field) -> Numbers | Strings | Vectors:
    if field.kind == "vector":
        return Vectors.of(batch_matrix(batch, width, Columns(field.name)))
    if field.kind == "string":
        texts = pa.array(batch[field.name].to_numpy(object), pa.large_string(), from_pandas=True)
        return Strings(*arrow.dictionary_encode(texts))
    values = batch[field.name].to_numpy(np.float64, na_value=np.nan)
    return Numbers(values, np.isnan(values))
