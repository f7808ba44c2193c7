"""A frame's schema without MLlib's attributes, which describe every element of a vector.

For a one-hot vector of a million elements, `DataFrame.schema` takes seconds and a gigabyte.
"""

import json
import weakref

from py4j.protocol import Py4JError
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_dist.cluster.backends.classic.jvm import java_names
from spark_dist.cluster.settings import is_remote

_known: "weakref.WeakKeyDictionary[DataFrame, T.StructType]" = weakref.WeakKeyDictionary()


def bare_schema(frame: DataFrame) -> T.StructType:
    """The frame's names and types. Its columns' metadata may lack `ml_attr`."""
    if is_remote(frame.sparkSession):
        return frame.schema
    if frame not in _known:
        try:
            structs = getattr(java_names().org.apache.spark.sql.types, "StructType$")
            text = getattr(structs, "MODULE$").removeMetadata("ml_attr", frame._jdf.schema()).json()
        except Py4JError:  # a platform that allows only Spark's public methods
            return frame.schema
        _known[frame] = T.StructType.fromJson(json.loads(text))
    return _known[frame]


def has_attribute(frame: DataFrame, name: str) -> bool:
    """Whether the frame has a column of this name that MLlib's metadata describes."""
    if name not in bare_schema(frame).names:
        return False
    try:
        return bool(frame._jdf.schema().apply(name).metadata().contains("ml_attr"))
    except Py4JError:  # a platform that allows only Spark's public methods
        return "ml_attr" in frame.schema[name].metadata


def declared_width(frame: DataFrame, name: str) -> int | None:
    """The length of a column's vectors, if its metadata gives one."""
    groups = java_names().org.apache.spark.ml.attribute.AttributeGroup
    size = groups.fromStructField(frame._jdf.schema().apply(name)).size()
    return size if size >= 0 else None
