"""The keys under which rows are kept. The Java package `lineage` has the allow-lists."""

import logging
import weakref
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.base import Source
from spark_dist.cluster.backends.classic.jvm import (
    block_manager,
    compiled_classes,
    java_frame,
    scala_context,
)
from spark_dist.cluster.backends.classic.schemas import bare_schema
from spark_dist.cluster.data.checks import Columns
from spark_dist.cluster.data.columns import Finder
from spark_dist.cluster.reuse.repeats import REPEATS, Work
from spark_dist.cluster.settings import Settings
from spark_dist.utils.column_names import name_parts

_log = logging.getLogger("spark_dist")
_helpers: "weakref.WeakKeyDictionary[SparkContext, JavaObject | None]" = weakref.WeakKeyDictionary()


class Block(NamedTuple):
    """A copy of a cached partition."""

    partition: int
    nbytes: int
    executor: str


def lineage_helper(context: SparkContext) -> JavaObject | None:
    """A `Lineage`, or None where the platform's JVM or its Catalyst refuses the classes."""
    if context not in _helpers:
        try:
            manager = block_manager(scala_context(context))
            _helpers[context] = compiled_classes("lineage").new("Lineage", manager)
        except (Py4JError, OSError, TypeError) as error:
            _log.warning("spark_dist cannot load its Java for reusing rows: %s", error)
            _helpers[context] = None
    return _helpers[context]


def stored_blocks(context: SparkContext, rdd: int) -> list[Block]:
    """Where Spark has the blocks of an RDD now."""
    helper = lineage_helper(context)
    assert helper
    lines = (line.split(" ", 2) for line in helper.blocks(rdd).splitlines())
    return [Block(int(partition), int(size), executor) for partition, size, executor in lines]


def key_of_source(source: Source) -> Hashable | None:
    """Equal for sources that are packed into the same blocks, whatever their rules and names."""
    columns = source.columns
    if columns is None:
        return None
    if not isinstance(columns, Columns):
        key = key_of(source.frame)
        return key and (key, tuple(one.kind for one in columns.columns))
    are_plain = isinstance(columns.features, tuple)
    features = columns.features if isinstance(columns.features, tuple) else (columns.features,)
    key = key_of(source.frame, [*features, *(one.name for one in columns.row_columns)])
    roles = tuple((one.role, one.dtype) for one in columns.row_columns)
    return key and (key, are_plain, roles, frozenset(columns.allow_missing))


def key_of(frame: DataFrame, names: Iterable[str] | None = None) -> Hashable | None:
    """Equal only for the same values in these columns, or in all. None if that cannot be shown."""
    spark = frame.sparkSession
    if Settings(spark.conf).choice("reuse") == "false":
        return None
    if not (helper := lineage_helper(spark.sparkContext)):
        return None
    try:
        rows, *columns = helper.of(java_frame(frame)).split("\n")
    except Py4JError as error:  # a plan of some other build of Spark
        rows, columns = "!" + str(error).partition("\n\tat ")[0], []
    paths: list[list[str]] = []
    if names is not None and columns:
        finder = Finder(frame)
        by_name = dict(zip(bare_schema(frame).names, columns, strict=True))
        paths = [name_parts(finder.find(name).quoted) for name in names]
        columns = [by_name[path[0]] for path in paths]
    refusal = next((line[1:] for line in (rows, *columns) if line.startswith("!")), "")
    reason, _, work_id = refusal.partition("\t")
    REPEATS.note(frame, Work(reason, work_id) if work_id else None)
    if refusal:
        _log.info("These rows will not be reused, because of %s", reason)
        return None
    return rows, tuple(columns), tuple(tuple(path[1:]) for path in paths)
