"""Parses the files of a saved stage, wherever they were read from."""

from collections.abc import Iterable, Mapping
from typing import cast

import pyarrow as pa
from pyarrow import parquet

from spark_dist.stages.params import Params

OLDEST_SPARK = (3, 0)
"""Earlier releases saved other tables."""


def saved_version(metadata: Mapping[str, object]) -> tuple[int, ...]:
    """The release of Spark that saved the stage."""
    return tuple(map(int, cast(str, metadata["sparkVersion"]).split(".")[:2]))


def saved_params(metadata: Mapping[str, object]) -> Params:
    chosen = cast(dict[str, object], metadata["paramMap"])
    values = cast(dict[str, object], metadata.get("defaultParamMap", {})) | chosen
    name, uid = cast(str, metadata["class"]).rpartition(".")[2], cast(str, metadata["uid"])
    return Params(name, values, uid, saved_version(metadata), frozenset(values).difference(chosen))


def open_parquet(data: bytes) -> parquet.ParquetFile:
    return parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)


def table_of(files: Iterable[parquet.ParquetFile]) -> pa.Table:
    return pa.concat_tables([file.read(use_threads=False) for file in files])
