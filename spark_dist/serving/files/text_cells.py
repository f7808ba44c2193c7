"""Reads cells of text, as a CSV file has them, as the values that a model takes."""

import json

import pyarrow as pa

from spark_dist.errors import DataError
from spark_dist.serving.column_types.casting import NotANumber, doubles_in
from spark_dist.serving.column_types.values import Cell
from spark_dist.serving.labels import Labels
from spark_dist.serving.rows import TableRows, Values
from spark_dist.stages import Column, Field

_NAME_NULLS = "If it stands for a null, name it with --null."


class TextRows(TableRows):
    """A table of strings, which say nothing of their types. Arrays and structs are JSON."""

    has_types = False

    def _column(self, position: int, nested: list[str], field: Field) -> Column:
        try:
            column = super()._column(position, nested, field)
        except NotANumber as invalid:
            raise DataError(f"column '{field.name}' {invalid.words}. {_NAME_NULLS}") from None
        if isinstance(column, Labels) and field.type is None and not nested:
            return Labels(column.codes, list(map(Cell, column.values)))
        return column

    def _decoded(self, values: Values, is_struct: bool, field: Field) -> Values:
        assert isinstance(values, pa.Array)
        if is_struct or field.kind in ("vector", "tokens") or _has_vectors(values, field):
            return list(map(_from_json, values.to_pylist()))
        return doubles_in(values, field.type) if "number" in field.kind else values


def _has_vectors(cells: pa.Array, field: Field) -> bool:
    first = cells.drop_null()[:1].to_pylist() if field.kind == "number or vector" else []
    return any(cell.startswith(("[", "{")) for cell in first)


def _from_json(cell: str | None) -> object:
    try:
        return None if cell is None else json.loads(cell)
    except ValueError:
        raise NotANumber(f"holds {cell!r:.60}, which is not a JSON array or object") from None
