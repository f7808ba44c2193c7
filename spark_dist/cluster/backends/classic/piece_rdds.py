"""Conversion of a stage's result pieces to a DataFrame, which the JVM filters without Python."""

from py4j.java_gateway import JavaObject
from pyspark import RDD
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession

from spark_dist.cluster.backends.classic.jvm import (
    Helpers,
    java_array,
    java_names,
    java_session,
    scala_context,
)
from spark_dist.cluster.control.result_chunks import Piece, other_items

_DIGITS = 10


def as_bytes(stage: RDD) -> RDD:
    """Turns each of the stage's pieces into one byte array in the JVM."""
    marked = stage.mapPartitions(
        lambda pieces: (b"%*d" % (_DIGITS, table) + block for table, block in pieces)
    )
    vars(marked)["_bypass_serializer"] = True
    return marked


class _PieceReader(NoOpSerializer):
    def loads(self, marked: bytes) -> Piece:
        return Piece(int(marked[:_DIGITS]), marked[_DIGITS:])


def without_shards(spark: SparkSession, helpers: Helpers | None, stage: RDD) -> RDD:
    """The other pieces of a stage from `as_bytes`."""
    if not helpers:
        return other_items(parsed(spark, stage._jrdd.rdd())).rdd
    others = stage._jrdd.filter(helpers.new("OtherItems", _DIGITS))
    return RDD(others, stage.context, _PieceReader())


def cached(stage: RDD, borrowing: JavaObject | None) -> JavaObject:
    """A JVM RDD of the stage's cached partitions alone.

    Any stage that had the barrier stage as a parent would be a barrier too. `borrowing` takes a
    loan in each task that reads them.
    """
    package = java_names().org.apache.spark
    partitions = range(stage.getNumPartitions())
    ids = [package.storage.RDDBlockId(stage.id(), index) for index in partitions]
    blocks = package.rdd.BlockRDD(
        scala_context(stage.context),
        java_array(package.storage.BlockId, ids),
        stage._jrdd.classTag(),
    )
    if borrowing is not None:
        blocks = blocks.toJavaRDD().mapPartitions(borrowing).rdd()
    return blocks


def plain_table(
    spark: SparkSession, helpers: Helpers, arrays: JavaObject, table: int, schema: str
) -> DataFrame:
    """The rows in one table's plain blocks."""
    fields = java_names().org.apache.spark.sql.types.StructType.fromDDL(schema)
    rows = arrays.toJavaRDD().flatMap(
        helpers.new("ShardUnpacker", b"%*d" % (_DIGITS, table), fields)
    )
    is_streaming = False
    return DataFrame(
        java_session(spark).internalCreateDataFrame(rows.rdd(), fields, is_streaming), spark
    )


def parsed(spark: SparkSession, arrays: JavaObject) -> DataFrame:
    """The pieces in a JVM RDD, as rows of `table` and `block`."""
    binary = java_names().org.apache.spark.sql.Encoders.BINARY()
    return DataFrame(java_session(spark).createDataset(arrays, binary).toDF(), spark).selectExpr(
        f"int(string(substring(value, 1, {_DIGITS}))) AS `table`",
        f"substring(value, {_DIGITS + 1}) AS block",
    )
