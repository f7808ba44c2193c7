"""The packers of the ETL stage: the arguments of the JVM's, and the functions of Arrow's."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_dist.cluster.backends.classic.schemas import bare_schema
from spark_dist.cluster.data import block_format, table_format
from spark_dist.cluster.data.columns import SQL_TYPES, is_vector
from spark_dist.cluster.data.table_format import RawColumns
from spark_dist.engines.matrix import DENSE_SHARE

if TYPE_CHECKING:
    import pyarrow as pa


def packer_arguments(selected: DataFrame, size: block_format.BlockSize) -> tuple[object, ...]:
    """Those of `Packer.java`. `selected` comes from `select_for_packing`."""
    features, *others = bare_schema(selected).fields
    kind, dtypes = features.dataType, {sql_type: dtype for dtype, sql_type in SQL_TYPES.items()}
    return (
        not isinstance(kind, T.ArrayType),  # vectors
        isinstance(kind, T.ArrayType) and kind.elementType == T.FloatType(),  # floats
        isinstance(kind, T.ArrayType) and kind.containsNull,  # nullableElements
        block_format.directory_of([(field.name, dtypes[field.dataType]) for field in others]),
        size.least,  # leastBytes
        size.most,  # mostBytes
        DENSE_SHARE,
    )


def table_packer_arguments(raw: RawColumns, size: block_format.BlockSize) -> tuple[str, int]:
    """Those of `TablePacker.java`."""
    kinds = "".join(column.kind[0] for column in raw.columns)
    short_by = max(0, block_format.BLOCK_BYTES - size.most)
    return kinds, max(size.most // 2, table_format.BLOCK_BYTES - short_by)


class ArrowPacking(NamedTuple):
    """A frame, and the function that packs a partition's Arrow batches into blocks."""

    frame: DataFrame
    pack: Callable[[Iterable["pa.RecordBatch"]], Iterator[bytes]]


def features_by_arrow(selected: DataFrame, size: block_format.BlockSize) -> ArrowPacking:
    from spark_dist.cluster.data.arrow_packer import pack

    kind, names = selected.schema["features"].dataType, selected.columns[1:]
    # mapInArrow looks columns up by name, which fails on dots and duplicates.
    others = [f"c{index}" for index in range(len(names))]
    selected = selected.toDF("features", *others)
    if not isinstance(kind, T.ArrayType):
        vector = F.unwrap_udt("features") if is_vector(kind) else F.col("features")
        parts = {"features": "values", "size": "size", "indices": "indices"}
        selected = selected.select(*(vector[a].alias(b) for b, a in parts.items()), *others)
    return ArrowPacking(selected, lambda batches: pack(batches, names, size))


def table_by_arrow(frame: DataFrame, raw: RawColumns) -> ArrowPacking:
    from spark_dist.cluster.data.arrow_table_packer import pack_table

    kinds = [column.kind for column in raw.columns]
    return ArrowPacking(_by_position(frame), lambda batches: pack_table(batches, kinds))


def rows_by_arrow(frame: DataFrame) -> ArrowPacking:
    """Whole rows as Arrow. Vectors and other user-defined types travel as their structs."""
    from spark_dist.cluster.data.arrow_packer import pack_whole

    names, plain = frame.columns, _by_position(frame)
    return ArrowPacking(
        plain, lambda batches: pack_whole(batch.rename_columns(names) for batch in batches)
    )


def _by_position(frame: DataFrame) -> DataFrame:
    """The columns as c0, c1 and so on, with user-defined types as their structs.

    mapInArrow looks columns up by name, which fails on dots and duplicates.
    """
    kinds = {f"c{index}": field.dataType for index, field in enumerate(frame.schema)}
    wrapped = [name for name, kind in kinds.items() if isinstance(kind, T.UserDefinedType)]
    plain = frame.toDF(*kinds)
    return plain.withColumns({name: F.unwrap_udt(name) for name in wrapped}) if wrapped else plain
