"""Fits the scalers, `IDF` and `VectorIndexer` from summaries of each feature."""

import functools
from typing import NamedTuple

import numpy as np
from py4j.java_gateway import JavaObject

from spark_dist.algorithms.features.distinct_values import DistinctValues
from spark_dist.algorithms.features.scalers import (
    MaxAbsScalerModel,
    MinMaxScalerModel,
    StandardScalerModel,
)
from spark_dist.algorithms.features.text.term_counts import IDFModel
from spark_dist.algorithms.features.vector_indexer import VectorIndexerModel
from spark_dist.algorithms.moments import Moments
from spark_dist.bridge.passes.columns import Columns, not_empty
from spark_dist.cluster.backends.classic.jvm_passes import JvmPasses, NotForJvm
from spark_dist.cluster.backends.classic.schemas import declared_width
from spark_dist.engines.tables.table import merge_pairwise
from spark_dist.stages import Params

# Each task holds its summary in its executor's heap, a few times over.
_MOST_VALUES = 1 << 23
# A task keeps a feature's values in a sorted array.
_MOST_CATEGORIES = 1 << 14


class Summary(NamedTuple):
    """What a `VectorPass` found in some rows."""

    width: int
    rows: int
    numbers: np.ndarray


def run_pass(
    columns: Columns, passes: JvmPasses, summarize: JavaObject, most_bytes: int = 0
) -> list[Summary]:
    """One job of a `VectorPass`. A summary of no rows is from a task that had too little room."""
    flat = not_empty(passes.summaries(summarize, most_bytes))
    found = [Summary(int(one[0]), int(one[1]), one[2:]) for one in flat]
    if len({one.width for one in found}) > 1:
        raise NotForJvm(f"column '{columns.fields[0].name}' holds vectors of different lengths")
    return found


def summaries(columns: Columns, java_class: str, depth: int, *arguments: object) -> list[Summary]:
    """Runs a `VectorPass` that gives at most `depth` numbers for each feature.

    If those are too many for the driver, the first job ends at once, and a second merges them.
    """
    passes = columns.passes()
    share = min(_MOST_VALUES, passes.bytes_per_partition() // 8)
    found = run_pass(columns, passes, passes.new(java_class, share, *arguments))
    if found[0].rows:
        return found
    if (size := depth * found[0].width) > _MOST_VALUES:
        raise NotForJvm(f"its statistics may be more than {_MOST_VALUES:,} numbers")
    found = run_pass(columns, passes, passes.new(java_class, size, *arguments), 8 * size)
    if not all(one.rows for one in found):
        raise NotForJvm("its rows changed between two jobs")
    return found


def standard_scaler(params: Params, columns: Columns) -> StandardScalerModel:
    parts = (
        Moments(one.rows, one.rows, one.rows, *one.numbers.reshape(2, -1))
        for one in summaries(columns, "FeatureMoments", 2)
    )
    return StandardScalerModel.of_moments(merge_pairwise(parts, Moments.merge))


def min_max_scaler(params: Params, columns: Columns) -> MinMaxScalerModel:
    return MinMaxScalerModel(*_extremes(columns))


def max_abs_scaler(params: Params, columns: Columns) -> MaxAbsScalerModel:
    return MaxAbsScalerModel.of_extremes(*_extremes(columns))


def _extremes(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    ranges = (one.numbers.reshape(2, -1) for one in summaries(columns, "FeatureRanges", 2))
    least, greatest = zip(*ranges, strict=True)
    return functools.reduce(np.minimum, least), functools.reduce(np.maximum, greatest)


def idf(params: Params, columns: Columns) -> IDFModel:
    found = summaries(columns, "PositiveCounts", 1)
    frequencies = np.zeros(found[0].width, np.int64)
    for counts in (one.numbers.astype(np.int64) for one in found):
        if len(counts) < len(frequencies):
            frequencies[counts[::2]] += counts[1::2]
        else:
            frequencies += counts
    return IDFModel.of_counts(params, frequencies, sum(one.rows for one in found))


def vector_indexer(params: Params, columns: Columns) -> VectorIndexerModel:
    most, name = params.integer("maxCategories"), columns.fields[0].name
    if most > _MOST_CATEGORIES:
        raise NotForJvm(f"maxCategories is more than {_MOST_CATEGORIES:,}")
    enough = most + 2  # to be too many, even if one is -0.0
    found = summaries(columns, "FeatureValues", 1 + enough, enough)
    width = found[0].width
    if declared_width(columns.frame, name) not in (None, width):
        raise NotForJvm(f"the metadata of column '{name}' gives another length")
    features = np.concatenate(
        [np.repeat(np.arange(width), one.numbers[:width].astype(int)) for one in found]
    )
    values = np.concatenate([one.numbers[width:] for one in found])
    distinct = DistinctValues.of_pairs(features, values)
    is_categorical = np.bincount(distinct.columns, minlength=width) <= most
    # Whether these equal themselves and 0.0 depends on the release of Spark.
    is_unsure = np.isnan(values) | ((values == 0) & np.signbit(values))
    if is_categorical[features[is_unsure]].any():
        raise NotForJvm(f"column '{name}' holds NaN or -0.0 as a category")
    return VectorIndexerModel.of_values(width, distinct.select(is_categorical[distinct.columns]))
