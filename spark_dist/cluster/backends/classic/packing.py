"""The ETL stage: turns a DataFrame into a JVM RDD of blocks, with either packer."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from py4j.java_gateway import JavaObject
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import Helpers, java_names
from spark_dist.cluster.data import block_format
from spark_dist.cluster.data.packing import (
    features_by_arrow,
    packer_arguments,
    rows_by_arrow,
    table_by_arrow,
    table_packer_arguments,
)
from spark_dist.cluster.data.table_format import RawColumns
from spark_dist.cluster.executor.version_check import VersionChecked

if TYPE_CHECKING:
    import pyarrow as pa


def pack_features(
    selected: DataFrame, helpers: Helpers | None, size: block_format.BlockSize
) -> JavaObject:
    """Returns a JavaRDD of blocks. `selected` comes from `select_for_packing`."""
    if helpers:
        packer = helpers.new("Packer", *packer_arguments(selected, size))
        return selected._jdf.queryExecution().toRdd().toJavaRDD().mapPartitions(packer)
    return _through_arrow(*features_by_arrow(selected, size))


def pack_table(
    frame: DataFrame, raw: RawColumns, helpers: Helpers | None, size: block_format.BlockSize
) -> JavaObject:
    if not helpers:
        return _through_arrow(*table_by_arrow(frame, raw))
    packer = helpers.new("TablePacker", *table_packer_arguments(raw, size))
    return frame._jdf.queryExecution().toRdd().toJavaRDD().mapPartitions(packer)


def pack_frame(frame: DataFrame) -> JavaObject:
    return _through_arrow(*rows_by_arrow(frame))


def _through_arrow(
    frame: DataFrame, pack: Callable[[Iterable["pa.RecordBatch"]], Iterator[bytes]]
) -> JavaObject:
    from spark_dist.cluster.data.arrow_packer import as_batches

    blocks = frame.mapInArrow(
        VersionChecked(lambda batches: as_batches(pack(batches))), "block binary"
    )
    jvm = java_names()
    return getattr(blocks._jdf, "as")(jvm.org.apache.spark.sql.Encoders.BINARY()).javaRDD()
