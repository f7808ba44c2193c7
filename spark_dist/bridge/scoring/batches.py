"""An output column that Python computes from a frame's features, a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from scipy import sparse

from spark_dist import stages
from spark_dist.cluster.backends.classic.schemas import bare_schema
from spark_dist.cluster.data.checks import Columns, check_values
from spark_dist.cluster.data.columns import Finder, features_of, is_vector
from spark_dist.cluster.executor.version_check import VersionChecked
from spark_dist.engines import HostBlock
from spark_dist.engines.matrix import HostMatrix
from spark_dist.errors import DataError
from spark_dist.stages.operations import Scores, values_of
from spark_dist.stages.steps import needed


def batch_column(
    frame: DataFrame,
    features: str | tuple[str, ...],
    width: int,
    score: Callable[..., np.ndarray],
    *more: Column,
) -> Column:
    """A double column. `score` gets a matrix of checked rows, and an array for each of `more`."""
    columns, checked = Columns(features), VersionChecked(score)
    others = {f"more{at}": column for at, column in enumerate(more)}
    names = list(others)

    def scored(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        for batch in batches:
            if batch.empty:
                yield pd.Series([], dtype=float)
                continue
            matrix = batch_matrix(batch, width, columns)
            check_values(HostBlock(matrix), columns)
            yield pd.Series(checked(matrix, *(batch[name].to_numpy() for name in names)))

    inputs = feature_struct(frame, features, **others)
    return F.pandas_udf(scored, T.DoubleType())(inputs)  # type: ignore[call-overload]


def batch_lists(
    frame: DataFrame, features: str, width: int, score: Callable[[HostMatrix], np.ndarray]
) -> Column:
    """A column of arrays of doubles, which are the rows that `score` gives. NaN passes through."""
    columns, checked = Columns(features), VersionChecked(score)

    def scored(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        for batch in batches:
            rows = () if batch.empty else checked(batch_matrix(batch, width, columns))
            yield pd.Series(list(rows), dtype=object)

    function = F.pandas_udf(scored, T.ArrayType(T.DoubleType()))  # type: ignore[call-overload]
    lists = function(feature_struct(frame, features))
    return F.transform(lists, lambda one: F.coalesce(one, F.lit(np.nan)))  # pandas made it null


def given_column(name: str, kind: stages.Kind, /, labels: object = None) -> stages.Field:
    """The `Read` of a model that scores a batch by itself."""
    return stages.Field(name, kind)


def computed(
    wanted: Sequence[stages.Step], read: Callable[[stages.Field], stages.Column]
) -> list[np.ndarray]:
    """The values of a model's steps for one batch. None of them may drop rows."""
    columns: dict[stages.Source, stages.Column] = {}
    with np.errstate(all="ignore"):
        for one in needed(wanted):
            if isinstance(one, stages.Step):
                columns[one] = one.call(one.operation.apply, map(columns.get, one.inputs))
            else:
                columns[one] = read(one)
    return [values_of(cast(Scores, columns[step])) for step in wanted]


def feature_struct(frame: DataFrame, features: str | tuple[str, ...], **more: Column) -> Column:
    """The features as the argument of a pandas UDF, with any further fields."""
    rows = features_of(Finder(frame), features)
    kind = bare_schema(frame.select(rows))[0].dataType
    if isinstance(kind, T.ArrayType):
        parts = {"values": rows}
    else:
        rows = F.unwrap_udt(rows) if is_vector(kind) else rows
        parts = {name: rows[name] for name in ("values", "size", "indices")}
    return F.struct(*(column.alias(name) for name, column in (parts | more).items()))


def batch_matrix(batch: pd.DataFrame, width: int, columns: Columns) -> HostMatrix:
    """A batch of `feature_struct` as a matrix. Only a sparse vector has a `size` and `indices`."""
    if batch["values"].isna().any():
        raise DataError(f"{columns.feature()} holds a null")
    rows = batch["values"].tolist()
    lengths = np.fromiter(map(len, rows), int, len(rows))
    widths = batch["size"].fillna(pd.Series(lengths, batch.index)) if "size" in batch else lengths
    for other in widths[widths != width]:
        raise DataError(f"{columns.feature()} has {other:.0f} features, but the model has {width}")
    values = np.concatenate(rows).astype(np.float64, copy=False)
    is_full = lengths == width
    if is_full.all():
        return values.reshape(-1, width)
    every = np.arange(width * is_full.any())
    indices = [every if full else own for own, full in zip(batch["indices"], is_full, strict=True)]
    stored = values, np.concatenate(indices), np.append(0, lengths.cumsum())
    return sparse.csr_matrix(stored, shape=(len(rows), width))
