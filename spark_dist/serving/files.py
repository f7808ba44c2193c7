"""Scores a Parquet or CSV file into another, a batch at a time."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, dataset, parquet

from spark_dist.errors import DataError, SettingError
from spark_dist.serving import text_cells
from spark_dist.serving.predictor import Predictor


@dataclass(frozen=True)
class CsvDialect:
    """How CSV files are written. `nulls` are the cells that mean null, besides empty ones."""

    delimiter: str | None = None
    nulls: Sequence[str] = ()

    def delimiter_of(self, path: Path) -> str:
        return self.delimiter or ("\t" if path.suffix.lower() == ".tsv" else ",")


def score_file(
    predictor: Predictor, source: Path, target: Path, batch_rows: int, dialect: CsvDialect
) -> tuple[int, int]:
    """Writes the source's rows with the model's columns added. Returns the rows read and written.

    The target appears only when it is whole.
    """
    partial, read, written = target.with_name(f".{target.name}.{os.getpid()}"), 0, 0
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(partial.unlink, missing_ok=True)
        with _reporting_write_errors(target), contextlib.ExitStack() as files:
            writer = schema = None
            for batch in _batches(source, batch_rows, dialect):
                try:
                    scored = _scored(predictor, batch, is_text=_is_csv(source))
                except DataError as error:
                    place = f"{source}, among rows {read + 1:,} to {read + len(batch):,}"
                    is_unsplit = _is_csv(source) and batch.num_columns == 1
                    hint = " (if that is several columns, set --delimiter)" if is_unsplit else ""
                    raise DataError(f"{place}: {error}{hint}") from None
                scored = _as_text(scored) if _is_csv(target) else scored
                read, written = read + len(batch), written + len(scored)
                if len(scored):  # without rows, a column's type is not known
                    schema = schema or scored.schema
                    writer = writer or files.enter_context(
                        _writer(partial, target, schema, dialect)
                    )
                    writer.write_table(scored.cast(schema))
            if writer is None:
                files.enter_context(_writer(partial, target, scored.schema, dialect))
        partial.replace(target)
    return read, written


def _is_csv(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".tsv", ".txt", ".csv.gz"))


def _batches(source: Path, size: int, dialect: CsvDialect) -> Iterator[pa.Table]:
    """At least one batch, which is empty if the source is."""
    try:
        if _is_csv(source):
            parsing = csv.ParseOptions(
                delimiter=dialect.delimiter_of(source), newlines_in_values=True
            )
            names = csv.open_csv(source, parse_options=parsing).schema.names
            # Types that are guessed from the first rows may not suit the rest, and would drop an
            # identifier's leading zeros.
            as_text = csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["", *dialect.nulls],
                strings_can_be_null=True,
            )
            reader = csv.open_csv(source, parse_options=parsing, convert_options=as_text)
        else:
            files = _parquet_files(source)
            reader = files.scanner(
                batch_size=size, batch_readahead=1, fragment_readahead=1
            ).to_reader()
        is_empty = True
        for batch in reader:
            for start in range(0, len(batch), size):
                is_empty = False
                yield pa.Table.from_batches([batch.slice(start, size)])
        if is_empty:
            yield reader.schema.empty_table()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        form = "UTF-8 CSV" if _is_csv(source) else "Parquet"
        raise DataError(f"cannot read {source} as {form}: {error}") from None


def _parquet_files(source: Path) -> dataset.Dataset:
    """With Spark's 96-bit timestamps as microseconds in UTC, which is what they hold."""
    form = dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    files = dataset.dataset(source, format=form, partitioning="hive")
    columns = (
        one for file in itertools.islice(files.get_fragments(), 1) for one in file.metadata.schema
    )
    instants = {column.path for column in columns if column.physical_type == "INT96"}
    in_utc = pa.timestamp("us", "UTC")
    fields = [one.with_type(in_utc) if one.name in instants else one for one in files.schema]
    return dataset.dataset(source, pa.schema(fields), form, partitioning="hive")


def _scored(predictor: Predictor, batch: pa.Table, is_text: bool) -> pa.Table:
    added = predictor.predict(text_cells.parsed(predictor, batch) if is_text else batch)
    # The metadata of Spark and of pandas describes the old columns only.
    result = batch.take(added.index.to_numpy()).replace_schema_metadata()
    replaced = {name.lower() for name in added.columns}
    result = result.drop_columns([one for one in result.column_names if one.lower() in replaced])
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
    for at, field in enumerate(table.schema):
        if pa.types.is_nested(field.type):
            values = table.column(at).to_pylist()
            texts = [None if one is None else json.dumps(one, default=str) for one in values]
            table = table.set_column(at, field.name, pa.array(texts, pa.string()))
    return table


def _writer(
    path: Path, target: Path, schema: pa.Schema, dialect: CsvDialect
) -> csv.CSVWriter | parquet.ParquetWriter:
    if not _is_csv(target):
        return parquet.ParquetWriter(path, schema)
    options = csv.WriteOptions(delimiter=dialect.delimiter_of(target))
    return csv.CSVWriter(path, schema, write_options=options)


@contextlib.contextmanager
def _reporting_write_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SettingError(f"cannot write {target}: {error}") from None
