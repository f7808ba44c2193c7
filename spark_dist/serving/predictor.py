"""A loaded model, which scores rows in this process."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from spark_dist.engines.tables import Numbers, Strings, Tokens, Vectors
from spark_dist.errors import DataError, SettingError
from spark_dist.serving.pipeline import Pipeline
from spark_dist.serving.plan import Plan
from spark_dist.serving.rows import Given, Rows, rows_of
from spark_dist.serving.unseen import UnseenValues
from spark_dist.serving.vector_array import VectorArray
from spark_dist.stages.columns import Column, Field, Kind, Scalars, numbers

_DTYPES: dict[Kind, type] = {"integer": np.int32, "float": np.float32}


class Scored(NamedTuple):
    """The result of `Predictor.score`.

    Attributes:
        frame: What `predict` returns.
        unseen: For each input column that has any, the number of values, other than nulls, that a
            `StringIndexer`, a `VectorIndexer` or ALS had not seen in the fit. A row counts only
            until a stage skips it.
    """

    frame: pd.DataFrame
    unseen: Mapping[str, int]


class Predictor:
    """A saved model or pipeline, ready to score rows. Several threads may use it at once."""

    def __init__(self, pipeline: Pipeline, columns: Sequence[str] | None) -> None:
        if isinstance(columns, str):
            raise SettingError(f"columns must be a list of names, such as [{columns!r}]")
        wanted = None if columns is None else list(columns)
        self._arguments = pipeline, wanted
        self._plan_without = functools.lru_cache(functools.partial(Plan, pipeline, wanted))
        self.fold, self.plan = pipeline.fold, self._plan_without(())
        self._taken_for_aliases = pipeline.taken_for_aliases
        self.least_plan = self._plan_without(tuple(self.plan.optional))

    def __reduce__(self) -> tuple[object, ...]:
        """A copy makes its own plans, which prepares its operations in its process."""
        return Predictor, self._arguments

    @property
    def input_columns(self) -> list[str]:
        """The columns that rows must have."""
        return list(dict.fromkeys(field.name for field in self.least_plan.inputs))

    @property
    def input_types(self) -> Mapping[str, pa.DataType]:
        """The types that input columns are cast to, where they were recorded or declared."""
        return {field.name: field.type for field in self.plan.inputs if field.type is not None}

    @property
    def output_columns(self) -> list[str]:
        """The columns of the result. A computed label is there only if the rows have its inputs."""
        return [field.name for field in self.plan.outputs]

    def predict(self, rows: Given | Rows) -> pd.DataFrame:
        """Returns the columns that the model's `transform` would add to these rows.

        Args:
            rows: A pandas frame, an Arrow table, a list of dicts, or the dict of one row.

        Returns:
            A frame whose index is that of `rows`, or else their positions. It lacks the rows that
            a stage skips.

        Raises:
            DataError: A column is missing, or holds a value that Spark would refuse too.
        """
        given = rows_of(rows)
        return _frame(self._plan_for(given), given, None)

    def score(self, rows: Given | Rows) -> Scored:
        """As `predict`, and also counts the values that the model had not seen."""
        given = rows_of(rows)
        plan = self._plan_for(given)
        unseen = UnseenValues(plan.inputs, plan.steps, plan.sources)
        return Scored(_frame(plan, given, unseen), unseen.counts())

    def _plan_for(self, rows: Rows) -> Plan:
        for name in filter(rows.has, self._taken_for_aliases):
            raise DataError(
                f"SQLTransformer: '{name}' is both a column of the rows and an alias. To read the "
                "column, as Spark would, declare its type in column_types (--type for spark-dist "
                "predict). To read the alias, leave the column out."
            )
        optional = self.plan.optional.items()
        lacking = (one for one, fields in optional if not all(rows.has(x.name) for x in fields))
        return self._plan_without(tuple(lacking))


def _frame(plan: Plan, rows: Rows, unseen: UnseenValues | None) -> pd.DataFrame:
    columns, kept = plan.run(rows, unseen)
    columns = columns or [_empty(field) for field in plan.outputs]
    pairs = zip(plan.outputs, columns, strict=True)
    result = {field.name: _for_pandas(column, field.kind) for field, column in pairs}
    return pd.DataFrame(result, rows.index if kept is None else rows.index[kept], copy=False)


def _empty(field: Field) -> Column:
    if (kind := field.kind) == "scalar":
        return Scalars(pa.array([], field.type))
    if kind == "vector":
        return Vectors.of(np.empty((0, 0)))
    return np.empty(0, object) if kind in ("string", "tokens", "array") else numbers(np.empty(0))


def _for_pandas(column: Column, kind: Kind) -> np.ndarray | ExtensionArray:
    if isinstance(column, Scalars):
        if pa.types.is_floating(column.array.type) or pa.types.is_string(column.array.type):
            return column.array.to_numpy(zero_copy_only=False, writable=True)
        return pd.arrays.ArrowExtensionArray(column.array)  # NumPy's types hold no null
    if isinstance(column, Numbers):
        return column.values.astype(_DTYPES[kind]) if kind in _DTYPES else column.values
    if isinstance(column, Vectors):
        return VectorArray(column)
    if isinstance(column, Strings):
        return np.array([*column.values, None], object)[column.codes]
    if isinstance(column, Tokens):
        terms = np.array([*column.terms.values, None], object)
        flat, starts = terms[column.terms.codes].tolist(), column.starts.tolist()
        documents = map(flat.__getitem__, map(slice, starts, starts[1:]))
        return np.fromiter(documents, object, len(column.is_null))
    assert isinstance(column, np.ndarray)
    return column
