"""Reads cells of text, as a CSV file has them, as the values that a model takes."""

import contextlib
import json

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.errors import DataError
from spark_dist.serving.columns import Kind
from spark_dist.serving.predictor import Predictor

_NUMBER_KINDS = ("number", "typed number", "number or vector", "numeric label")
_NESTED_KINDS = ("vector", "tokens")


def parsed(predictor: Predictor, batch: pa.Table) -> pd.DataFrame:
    """A batch of text, with the model's inputs read as what it takes. Arrays are JSON."""
    kinds: dict[str, set[Kind]] = {}
    for field in predictor.plan.inputs:
        kinds.setdefault(field.name.strip("`").lower(), set()).add(field.kind)
    columns = []
    for name, cells in zip(batch.column_names, batch.columns, strict=True):
        wanted = kinds.get(name.lower(), set())
        columns.append(
            _parsed_column(name, cells, wanted) if wanted else pd.Series(cells.is_null())
        )
    return pd.concat(columns, axis=1, keys=batch.column_names)


def _parsed_column(name: str, cells: pa.ChunkedArray, kinds: set[Kind]) -> pd.Series:
    if not kinds.intersection(_NUMBER_KINDS + _NESTED_KINDS):
        return pd.Series(pd.arrays.ArrowExtensionArray(cells))
    if "numeric label" not in kinds:
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = pc.utf8_trim_whitespace(cells).cast(pa.float64())
            return pd.Series(pd.arrays.ArrowExtensionArray(numbers))
    values = [cell and _parsed_cell(name, cell, kinds) for cell in cells.to_pylist()]
    return pd.Series(values, dtype=object)


def _parsed_cell(name: str, cell: str, kinds: set[Kind]) -> object:
    for parse in (int, float, json.loads):
        with contextlib.suppress(ValueError):
            return parse(cell.lower() if cell.isalpha() else cell)  # JSON has true, but not TRUE
    if kinds == {"numeric label"}:
        return cell  # an unseen label
    wanted = "a JSON array" if kinds.intersection(_NESTED_KINDS) else "a number"
    raise DataError(
        f"column '{name}' holds {cell!r:.60}, which is not {wanted}. If it stands for a null, "
        "name it with --null."
    )
