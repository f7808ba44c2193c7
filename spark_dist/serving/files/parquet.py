"""Reads a Parquet file or a folder of partitions as Spark does, a batch at a time."""

import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset

from spark_dist.errors import DataError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DATE = r"\d{4}-\d\d-\d\d"
_WHOLE = r"[-+]?\d+"
# The types that Spark tries for a partition column, in its order, each with its values' form.
_INFERRED = [
    (_WHOLE, pa.int32()),
    (_WHOLE, pa.int64()),
    (_WHOLE, pa.decimal128(38)),
    (r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|Infinity)|NaN", pa.float64()),
    (_DATE, pa.date32()),
    (_DATE + r"( \d\d:\d\d:\d\d(\.\d+)?)?", pa.timestamp("us")),
]


def read_parquet(source: Path, size: int, types: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
    """At least one batch, which is empty if the source is.

    `types` are those that partition columns had in the fit, by their names in lower case.
    """
    try:
        files = _dataset(source, types)
        scanner = files.scanner(batch_size=size, batch_readahead=1, fragment_readahead=1)
        is_empty = True
        for batch in filter(len, scanner.to_batches()):
            is_empty = False
            yield pa.Table.from_batches([batch])
        if is_empty:
            yield files.schema.empty_table()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"cannot read {source} as Parquet: {error}") from None


def _dataset(source: Path, types: Mapping[str, pa.DataType]) -> dataset.Dataset:
    paths = list(_data_files(source)) if source.is_dir() else [source]
    if not paths:
        raise DataError(f"there are no Parquet files in {source}")
    form = dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    (first,) = dataset.dataset(paths[0], format=form).get_fragments()
    # Spark's 96-bit timestamps hold microseconds in UTC.
    instants = {column.path for column in first.metadata.schema if column.physical_type == "INT96"}
    in_utc = pa.timestamp("us", "UTC")
    fields = [
        one.with_type(in_utc) if one.name in instants else one for one in first.physical_schema
    ]
    stored = {one.name: one for one in fields}
    partitions = [
        stored.get(name) or pa.field(name, _partition_type(values, types.get(name.lower())))
        for name, values in _partition_values(source, paths).items()
    ]
    schema = pa.schema(fields + [one for one in partitions if one.name not in stored])
    expressions = [_partition_of(path.relative_to(source), partitions) for path in paths]
    names = list(map(str, paths))
    return dataset.FileSystemDataset.from_paths(names, schema, form, first.filesystem, expressions)


def _data_files(folder: Path) -> Iterator[Path]:
    """All but those that Spark hides. Arrow would also hide a partition such as `_id=1`."""
    for name in sorted(os.listdir(folder)):
        if not re.fullmatch(r"\..*|_[^=]*|.*\._COPYING_", name):
            path = folder / name
            yield from _data_files(path) if path.is_dir() else [path]


def _keys(path: Path) -> dict[str, str | None]:
    """The partition columns' values in a path below the source."""
    pairs = (
        map(urllib.parse.unquote, one.split("=", 1)) for one in path.parent.parts if "=" in one
    )
    return {name: None if value == _NULL_PARTITION else value for name, value in pairs}


def _partition_values(source: Path, paths: list[Path]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for path in paths:
        for name, value in _keys(path.relative_to(source)).items():
            values.setdefault(name, set()).update([] if value is None else [value])
    return values


def _partition_type(values: set[str], recorded: pa.DataType | None) -> pa.DataType:
    fitting = [
        kind for form, kind in _INFERRED if values and all(re.fullmatch(form, x) for x in values)
    ]
    for kind in fitting if recorded is None else [recorded, *fitting]:
        with contextlib.suppress(pa.ArrowException):
            pa.array(values, pa.string()).cast(kind)
            if kind != recorded and pa.types.is_decimal(kind):
                return pa.decimal128(max(len(one.lstrip("+-0")) for one in values))
            return kind
    return pa.string()


def _partition_of(path: Path, partitions: list[pa.Field]) -> dataset.Expression:
    keys, expression = _keys(path), dataset.scalar(True)
    for one in partitions:
        column, value = dataset.field(one.name), pa.scalar(keys.get(one.name), pa.string())
        expression &= column == value.cast(one.type) if value.is_valid else column.is_null()
    return expression
