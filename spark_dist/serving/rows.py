"""The rows that a user passes to `predict`, with columns found by name as Spark finds them."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.engines.tables import Numbers
from spark_dist.errors import DataError
from spark_dist.serving import conversion
from spark_dist.serving.column_types.spark_types import is_number_type, storage_of
from spark_dist.serving.vector_array import VectorArray
from spark_dist.stages import Column, Field, InvalidValue
from spark_dist.stages.columns import TypedNumbers
from spark_dist.utils.column_names import name_parts

_Record: TypeAlias = Mapping[str, object]
Given: TypeAlias = pd.DataFrame | pa.Table | pa.RecordBatch | _Record | Sequence[_Record]
Values: TypeAlias = list | pa.Array | VectorArray

# pandas takes as long to hand out one column as to make Python values of this many whole rows.
_FEW_ROWS = 16


class Rows(ABC):
    """Rows in any of the accepted forms. `index` labels them in the result."""

    has_types = False
    """Whether the columns' types tell what they were in the fit."""

    def __init__(self, names: Sequence[object], index: pd.Index) -> None:
        self.index, self._names = index, names
        self._positions = {name: at for at, name in enumerate(names)}

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def read(self, field: Field) -> Column:
        if (found := self._find(field.name)) is None:
            known = ", ".join(map(str, self._names[:30]))
            raise DataError(f"column '{field.name}' does not exist. The rows have: {known}")
        try:
            return self._column(*found, field)
        except InvalidValue as invalid:
            raise DataError(f"column '{field.name}' {invalid.words}") from None
        except (OverflowError, UnicodeError) as error:
            raise DataError(f"column '{field.name}' cannot be read: {error}") from None

    def _column(self, position: int, nested: list[str], field: Field) -> Column:
        values = self._decoded(self._values(position), bool(nested), field)
        values = self._field_of(values, nested) if nested else values
        if field.kind == "scalar" and not isinstance(values, VectorArray):
            from spark_dist.serving.sql import scalars  # only a model with SQL needs it

            return scalars.read(values, field.type)
        if isinstance(values, list):
            column = conversion.from_python(values, field)
        elif not isinstance(values, VectorArray):
            column = conversion.from_arrow(values, field)
        elif field.kind in ("vector", "number or vector"):
            column = conversion.of_vectors(values.vectors, field)
        else:
            raise InvalidValue("must not hold vectors")
        if field.kind == "typed number" and self.has_types and isinstance(column, Numbers):
            kind = getattr(values, "type", None) if nested else self._type(position, column)
            if kind is not None and is_number_type(kind) and not pa.types.is_null(kind):
                return TypedNumbers(column.values, column.is_null, storage_of(kind))
        return column

    @abstractmethod
    def _values(self, position: int) -> Values:
        """A column's values. In a list, a null is None."""

    def _decoded(self, values: Values, is_struct: bool, field: Field) -> Values:
        """A column's values in the form that the field reads."""
        return values

    def _field_of(self, structs: Values, names: list[str]) -> Values:
        return functools.reduce(_nested, names, structs)

    def _type(self, position: int, column: Numbers) -> pa.DataType | None:
        """The type that a column of numbers shows."""
        return getattr(self._values(position), "type", None)

    def _find(self, name: str) -> tuple[int, list[str]] | None:
        """The column's position, and the nested fields to follow from it."""
        if name in self._positions and len(self._positions) == len(self._names):
            return self._positions[name], []
        for first, *nested in ([name], name_parts(name) or [name]):
            if (position := _position(self._names, first)) is not None:
                return position, nested
        return None


class _Records(Rows):
    """A list of dicts. A key that only some rows have is null in the others."""

    def __init__(self, records: Sequence[Mapping[str, object]]) -> None:
        names: dict[str, object] = {}
        for record in records:
            if not (type(record) is dict or isinstance(record, Mapping)):
                raise TypeError(f"each row must be a dict, not {type(record).__name__}")
            names.update(record)
        super().__init__(list(names), pd.RangeIndex(len(records)))
        self._records, self._keys = records, list(names)
        self._has_other_spellings = len({str(name).lower() for name in names}) < len(names)

    def _values(self, position: int) -> Values:
        key = self._keys[position]
        if self._has_other_spellings:
            _refuse_other_spellings(key, self._records)
        return [None if (one := row.get(key)) is pd.NA else one for row in self._records]


class TableRows(Rows):
    """An Arrow table or record batch."""

    has_types = True

    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        super().__init__(table.schema.names, pd.RangeIndex(table.num_rows))
        self._table = table

    def _values(self, position: int) -> Values:
        return _whole(self._table.column(position))


class FrameRows(Rows):
    """A pandas frame. Its NaN is a null, as when pyspark reads it through Arrow."""

    def __init__(self, frame: pd.DataFrame, has_types: bool = True) -> None:
        super().__init__(frame.columns.tolist(), frame.index)
        self._frame, self.has_types = frame, has_types
        self._cells: list[list] = []
        if len(frame) <= _FEW_ROWS:
            self._cells = _with_none(frame.to_numpy(object)).T.tolist()

    def _values(self, position: int) -> Values:
        if self._cells:
            return self._cells[position]
        series = self._frame.iloc[:, position]
        if isinstance(series.array, VectorArray):
            return series.array
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            return pa.array(series)
        if series.dtype.kind == "f":
            return pa.array(series.to_numpy(float, na_value=np.nan), from_pandas=True)
        if series.dtype != object or pd.api.types.infer_dtype(series) == "string":
            with contextlib.suppress(pa.ArrowException, TypeError):  # such as mixed categories
                return _whole(pa.array(series))
        return _with_none(series.to_numpy(object)).tolist()

    def _field_of(self, structs: Values, names: list[str]) -> Values:
        values = super()._field_of(structs, names)
        if not isinstance(values, list):
            return values
        return _with_none(np.fromiter(values, object, len(values))).tolist()

    def _type(self, position: int, column: Numbers) -> pa.DataType | None:
        dtype = self._dtypes[position]
        if isinstance(dtype, pd.ArrowDtype):
            return dtype.pyarrow_dtype
        if dtype.kind not in "iuf" or isinstance(dtype, pd.SparseDtype):
            return None
        if dtype == np.float64 and not (column.values > np.floor(column.values)).any():
            return None  # pandas turns integers into doubles if there is a null among them
        return pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype))

    @functools.cached_property
    def _dtypes(self) -> list[np.dtype]:
        return self._frame.dtypes.tolist()


def rows_of(given: Given | Rows) -> Rows:
    if isinstance(given, Rows):
        return given
    if isinstance(given, Mapping):
        return _Records([given])
    if isinstance(given, list | tuple):
        return _Records(given)
    if isinstance(given, pd.DataFrame):
        return FrameRows(given)
    if isinstance(given, pa.Table | pa.RecordBatch):
        return TableRows(given)
    raise TypeError(
        "rows must be a pandas DataFrame, an Arrow table, a dict or a list of dicts, "
        f"not {type(given).__name__}"
    )


def as_dict(value: object) -> object:
    """pyspark gives a struct as a `Row`. Any other value stays as it is."""
    return value.asDict() if hasattr(value, "asDict") else value


def _refuse_other_spellings(key: str, records: Sequence[Mapping[str, object]]) -> None:
    """A row that spells the key otherwise must not pass for one with a null."""
    for record in records:
        if key not in record and (at := _position(list(record), key)) is not None:
            raise DataError(
                f"column '{key}' is ambiguous: the rows have {key!r} and {list(record)[at]!r}"
            )


def _with_none(cells: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(cells), None, cells)  # type: ignore[call-overload]


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _position(names: Sequence[object], wanted: str) -> int | None:
    """That of the name as it is spelled, or else in any letter case."""
    found = [at for at, name in enumerate(names) if name == wanted]
    found = found or [at for at, name in enumerate(names) if str(name).lower() == wanted.lower()]
    if len(found) > 1:
        spellings = " and ".join(repr(names[at]) for at in found)
        raise DataError(f"column '{wanted}' is ambiguous: the rows have {spellings}")
    return found[0] if found else None


def _nested(values: Values, name: str) -> Values:
    """A field of a column of structs."""
    if isinstance(values, list):
        values = list(map(as_dict, values))
    if isinstance(values, list) and all(one is None or isinstance(one, Mapping) for one in values):
        keys = list({key: None for one in values for key in one or ()})
        if not keys:
            return [None] * len(values)
        if (position := _position(keys, name)) is not None:
            return [dict(one or {}).get(keys[position]) for one in values]
    if not isinstance(values, list | VectorArray) and pa.types.is_struct(values.type):
        position = _position([field.name for field in values.type], name)
        if position is not None:
            return pc.struct_field(values, [position])
    raise InvalidValue(f"does not exist: there is no nested field '{name}'")
