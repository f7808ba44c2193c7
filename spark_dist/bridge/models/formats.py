"""A model's Arrow tables as Spark's types, values, frames and files."""

import json
import math
import time
from collections.abc import Mapping

import pyarrow as pa
from pyspark.ml import linalg
from pyspark.ml.param import Param, Params
from pyspark.mllib import linalg as old_linalg
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from spark_dist.stages.tables import SPARK_TYPE, Tables, list_of

SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"
_USER_TYPES = {
    b"ml.Vector": linalg.VectorUDT(),
    b"ml.Matrix": linalg.MatrixUDT(),
    b"mllib.Vector": old_linalg.VectorUDT(),
    b"mllib.Matrix": old_linalg.MatrixUDT(),
}


def spark_schema(table: pa.Table) -> T.DataType:
    return _spark_type(pa.struct(table.schema))


def python_value(value: pa.Scalar, kind: T.UserDefinedType | None = None) -> object:
    """As pyspark holds it in a row. A vector or a matrix from a file needs its `kind`."""
    if not value.is_valid:
        return None
    if kind := kind or _user_type(value.type):
        parts = (
            list_of(one) if one.is_valid and pa.types.is_list(one.type) else one.as_py()
            for one in value.values()
        )
        return kind.deserialize(list(parts))
    if pa.types.is_map(value.type):
        keys, items = (map(python_value, one) for one in value.values.flatten())
        return dict(zip(keys, items, strict=True))
    if pa.types.is_list(value.type) and pa.types.is_nested(value.type.value_type):
        return list(map(python_value, value.values))
    return value.as_py()


def as_frame(table: pa.Table | DataFrame, spark: SparkSession) -> DataFrame:
    if isinstance(table, DataFrame):
        return table
    schema = spark_schema(table)
    if '"udt"' not in schema.json() and len(table) > 1:
        return spark.createDataFrame(table)
    rows = zip(*(map(python_value, column) for column in table.columns), strict=True)
    return spark.createDataFrame(list(rows), schema)  # type: ignore[call-overload]


def metadata_of(estimator: Params, stock: type, spark_version: str) -> dict[str, object]:
    """What MLlib needs in order to load the estimator's model, of pyspark's class `stock`."""
    return {
        "class": f"{stock.__module__.replace('pyspark', 'org.apache.spark')}.{stock.__name__}",
        "timestamp": int(1000 * time.time()),
        "sparkVersion": spark_version,
        "uid": estimator.uid,
        "paramMap": _plain(estimator._paramMap, stock),
        "defaultParamMap": _plain(estimator._defaultParamMap, stock),
    }


def texts_of(saved: Tables, metadata: Mapping[str, object]) -> dict[str, str]:
    """The parts of a model's folder that are not tables."""
    whole = json.dumps({**metadata, **saved.metadata}, separators=(",", ":"))
    return {"metadata": whole, **saved.texts}


def files_of(saved: Tables, metadata: Mapping[str, object]) -> dict[str, bytes]:
    """The files of a model's folder, by their paths in it."""
    from pyarrow import parquet

    texts = texts_of(saved, metadata)
    files = {f"{part}/part-00000": f"{text}\n".encode() for part, text in texts.items()}
    for part, table in saved.tables.items():
        # Spark finds the types of vectors and matrices in its own copy of the schema.
        typed = table.replace_schema_metadata({SPARK_SCHEMA_KEY: spark_schema(table).json()})
        parquet.write_table(typed, sink := pa.BufferOutputStream(), use_dictionary=False)
        files[f"{part}/part-00000.snappy.parquet"] = sink.getvalue().to_pybytes()
    return files


def _plain(values: dict[Param, object], model: type) -> dict[str, object]:
    """Those that the model has and JSON can hold. Each `transform` sends all of them anyway."""

    def fits(value: object) -> bool:
        if isinstance(value, list):
            return all(map(fits, value))
        return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int)

    # From the class, since a model would ask the server about some of its attributes.
    known = {name for name in dir(model) if isinstance(getattr(model, name, None), Param)}
    return {p.name: value for p, value in values.items() if p.name in known and fits(value)}


def _user_type(kind: pa.DataType) -> T.UserDefinedType | None:
    marks = kind.field(0).metadata if pa.types.is_struct(kind) else None
    return _USER_TYPES[marks[SPARK_TYPE]] if marks else None


def _spark_type(kind: pa.DataType) -> T.DataType:
    if pa.types.is_struct(kind):
        fields = (T.StructField(one.name, _spark_type(one.type)) for one in kind)
        return _user_type(kind) or T.StructType(list(fields))
    if pa.types.is_map(kind):
        key, item = _spark_type(kind.key_type), _spark_type(kind.item_type)
        return T.MapType(key, item, kind.item_field.nullable)
    if pa.types.is_list(kind):
        return T.ArrayType(_spark_type(kind.value_type), kind.value_field.nullable)
    return from_arrow_type(kind)
