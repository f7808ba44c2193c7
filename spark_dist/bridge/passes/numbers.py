"""Fits `OneHotEncoder` and an `Imputer` of means from sums of each column."""

import math

import numpy as np

from spark_dist.algorithms.features.imputer import ImputerModel
from spark_dist.algorithms.features.one_hot import MAX_CATEGORIES, OneHotEncoderModel
from spark_dist.bridge.passes.columns import Columns, not_empty
from spark_dist.cluster.backends.classic.jvm_passes import NotForJvm
from spark_dist.stages import Params


def one_hot_encoder(params: Params, columns: Columns) -> OneHotEncoderModel:
    """Of columns without metadata."""
    _, _, largest, others = _sums(columns, math.nan)
    for field, index, count in zip(columns.fields, largest.max(1), others.sum(1), strict=True):
        if count or index >= MAX_CATEGORIES:
            raise NotForJvm(f"column '{field.name}' must hold indices below {MAX_CATEGORIES:,}")
    return OneHotEncoderModel(tuple(1 + int(index) for index in largest.max(1)))


def mean_imputer(params: Params, columns: Columns) -> ImputerModel:
    counts, sums, _, _ = _sums(columns, params.number("missingValue"))
    means = sums.sum(1) / counts.sum(1)
    if np.isnan(means).any():
        raise NotForJvm(f"column '{columns.fields[np.isnan(means).argmax()].name}' has no mean")
    return ImputerModel(tuple(means.tolist()), tuple(one.storage for one in columns.fields))


def _sums(columns: Columns, missing: float) -> np.ndarray:
    """The numbers of `ColumnSums`, each by column and partition."""
    passes, count = columns.passes(), len(columns.fields)
    if 4 * 8 * count > passes.bytes_per_partition():
        raise NotForJvm("it has too many columns for so many partitions")
    found = not_empty(passes.summaries(passes.new("ColumnSums", count, missing)))
    return np.reshape(found, (-1, count, 4)).T
