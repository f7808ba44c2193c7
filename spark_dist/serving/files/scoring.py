"""Scores a Parquet or CSV file into another, a batch at a time."""

import collections
import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from spark_dist.errors import DataError, SettingError
from spark_dist.serving.files.csv import CsvDialect, is_csv
from spark_dist.serving.files.csv.model_inputs import ModelInputs, column_name
from spark_dist.serving.files.parquet import read_parquet
from spark_dist.serving.files.text_cells import TextRows
from spark_dist.serving.folder import Fold
from spark_dist.serving.predictor import Predictor, Scored


@dataclass
class Report:
    """Counts of the rows, and of the unseen values by column, with notes on how a CSV was read."""

    read: int = 0
    written: int = 0
    unseen: collections.Counter[str] = field(default_factory=collections.Counter)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Batch:
    """Rows as they are copied to the output. Those of a CSV file have `lines` and `inputs`."""

    rows: pa.Table
    lines: np.ndarray | None = None
    inputs: pa.Table | None = None

    def score(self, predictor: Predictor, rows: slice = slice(None)) -> Scored:
        if self.inputs is None:
            return predictor.score(self.rows[rows])
        return predictor.score(TextRows(self.inputs[rows]))


def score_file(
    predictor: Predictor, source: Path, target: Path, batch_rows: int, dialect: CsvDialect
) -> Report:
    """Writes the source's rows with the model's columns added. The target appears when whole."""
    partial, report = target.with_name(f".{target.name}.{os.getpid()}"), Report()
    if is_csv(source):
        batches = _csv_batches(predictor, source, batch_rows, dialect, report.notes)
    else:
        batches = map(_Batch, read_parquet(source, batch_rows, _partition_types(predictor)))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(partial.unlink, missing_ok=True)
        with _reporting_write_errors(target), contextlib.ExitStack() as files:
            writer = schema = None
            for batch in batches:
                try:
                    added, unseen = batch.score(predictor)
                except DataError as error:
                    place = _first_fault(predictor, batch, error, report.read)
                    raise DataError(f"{source}: {place}") from None
                scored = _joined(batch.rows, added, predictor.fold)
                scored = _as_text(scored) if is_csv(target) else scored
                report.read += len(batch.rows)
                report.written += len(scored)
                report.unseen.update(unseen)
                if len(scored):  # without rows, a column's type is not known
                    schema = schema or scored.schema
                    writer = writer or files.enter_context(
                        _writer(partial, target, schema, dialect)
                    )
                    writer.write_table(scored.cast(schema))
            if writer is None:
                files.enter_context(_writer(partial, target, scored.schema, dialect))
        partial.replace(target)
    return report


def _csv_batches(
    predictor: Predictor, source: Path, size: int, dialect: CsvDialect, notes: list[str]
) -> Iterator[_Batch]:
    """At least one batch, which is empty if the source is."""
    inputs = ModelInputs(source, dialect, predictor)
    file, is_empty = inputs.file, True
    for batch in file.batches(size):
        is_empty = False
        yield _Batch(pa.table(batch.untrimmed), batch.lines, inputs.of(batch))
    if is_empty:
        yield _Batch(pa.schema(dict.fromkeys(file.names, pa.string())).empty_table())
    notes += file.notes.values()


def _partition_types(predictor: Predictor) -> dict[str, pa.DataType]:
    """The recorded types. Without one, a column that the model reads as text is a string."""
    inputs = predictor.plan.inputs
    text = {one: pa.string() for one in inputs if one.kind in ("string", "label")}
    recorded = {one: one.type for one in inputs if one.type is not None}
    return {column_name(one).lower(): kind for one, kind in [*text.items(), *recorded.items()]}


def _first_fault(predictor: Predictor, batch: _Batch, error: DataError, earlier_rows: int) -> str:
    """The first row that the model refuses, found by bisection, and the reason."""
    good, bad = 0, len(batch.rows)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            batch.score(predictor, slice(middle))
            good = middle
        except DataError as found:
            bad, error = middle, found
    if batch.lines is None:
        return f"row {earlier_rows + bad:,}: {error}"
    return f"line {batch.lines[good]:,}: {error}"


def _joined(rows: pa.Table, added: pd.DataFrame, fold: Fold) -> pa.Table:
    # The metadata of Spark and of pandas describes the old columns only.
    result = rows.take(added.index.to_numpy()).replace_schema_metadata()
    replaced = set(map(fold, added.columns))
    result = result.drop_columns([one for one in result.column_names if fold(one) in replaced])
    for name, values in added.items():
        result = result.append_column(name, _for_arrow(values))
    return result


def _for_arrow(values: pd.Series) -> pa.Array:
    if values.dtype != object:
        return pa.array(values)
    array = pa.array([one.tolist() if isinstance(one, np.ndarray) else one for one in values])
    # A batch of nothing but nulls, or of empty documents, must get the type that the others have.
    untyped = {pa.null(): pa.string(), pa.list_(pa.null()): pa.list_(pa.string())}
    return array.cast(untyped.get(array.type, array.type))


def _as_text(table: pa.Table) -> pa.Table:
    """With arrays and structs as JSON, since CSV has no form for them."""
    for at, column in enumerate(table.schema):
        if pa.types.is_nested(column.type):
            values = table.column(at).to_pylist()
            texts = [None if one is None else json.dumps(one, default=str) for one in values]
            table = table.set_column(at, column.name, pa.array(texts, pa.string()))
    return table


def _writer(
    path: Path, target: Path, schema: pa.Schema, dialect: CsvDialect
) -> csv.CSVWriter | parquet.ParquetWriter:
    if not is_csv(target):
        return parquet.ParquetWriter(path, schema)
    options = csv.WriteOptions(delimiter=dialect.delimiter_of(target))
    return csv.CSVWriter(path, schema, write_options=options)


@contextlib.contextmanager
def _reporting_write_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SettingError(f"cannot write {target}: {error}") from None
