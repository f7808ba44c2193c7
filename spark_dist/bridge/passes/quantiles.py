"""Fits the stages that need quantiles or modes, where their values are few enough to collect."""

from dataclasses import replace

import numpy as np

from spark_dist.algorithms.features.buckets import QuantileBuckets
from spark_dist.algorithms.features.imputer import ImputerModel
from spark_dist.algorithms.features.quantiles import local_quantiles
from spark_dist.algorithms.features.robust_scaler import RobustScalerModel
from spark_dist.bridge.passes import numbers
from spark_dist.bridge.passes.columns import Columns
from spark_dist.bridge.passes.vectors import run_pass
from spark_dist.cluster.backends.classic.jvm_passes import NotForJvm
from spark_dist.cluster.backends.classic.sizes import estimated_bytes
from spark_dist.stages import Params

LEAST_BYTES_FOR_RANKS = 16 << 20
"""From this estimate of an input's size, the ranks pay for starting Python on the executors."""
# Each task holds its values in its executor's heap, a few times over.
_MOST_VALUES = 1 << 22
_TOO_MANY = "its values are too many to collect"


def robust_scaler(params: Params, columns: Columns) -> RobustScalerModel:
    probabilities, error = RobustScalerModel.probabilities(params), params.number("relativeError")
    values = _collect(columns)
    if np.isnan(values).all(axis=1).any():
        raise NotForJvm(f"column '{columns.fields[0].name}' has a feature that is always NaN")
    return RobustScalerModel.of_quantiles(local_quantiles(values, probabilities, error))


def quantile_discretizer(params: Params, columns: Columns) -> QuantileBuckets:
    values, error = _collect(_as_vector(columns)), params.number("relativeError")
    return QuantileBuckets.of_quantiles(
        params, lambda at, shares: local_quantiles(values[at : at + 1], shares, error)[0]
    )


def imputer(params: Params, columns: Columns) -> ImputerModel:
    if params.text("strategy") == "mean":
        return numbers.mean_imputer(params, columns)
    storages = tuple(one.storage for one in columns.fields)
    return ImputerModel.of_values(params, _collect(_as_vector(columns)), storages)


def _as_vector(columns: Columns) -> Columns:
    """Numbers as Spark stores a dense vector of them, with NaN for null."""
    values = ", ".join(f"coalesce({one}, double('NaN'))" for one in columns.sql)
    return replace(columns, sql=[f"struct(1Y, 0, array(0), array({values}))"])


def _collect(columns: Columns) -> np.ndarray:
    """A column of vectors, by feature and row."""
    rows = columns.frame.selectExpr(*columns.sql)
    if estimated_bytes(rows) >= LEAST_BYTES_FOR_RANKS:
        raise NotForJvm(_TOO_MANY)
    passes = columns.passes(rows)
    share = min(_MOST_VALUES, passes.bytes_per_partition() // 16)  # the driver sorts a copy
    found = run_pass(columns, passes, passes.new("DenseRows", share))
    if not all(one.rows for one in found):
        raise NotForJvm(_TOO_MANY)
    return np.concatenate([one.numbers for one in found]).reshape(-1, found[0].width).T
