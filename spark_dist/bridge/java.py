"""Numbers into JVM objects, in bulk."""

from typing import Any

import numpy as np
from pyspark import SparkContext
from pyspark.ml.common import _py2java
from pyspark.ml.linalg import DenseMatrix, DenseVector

from spark_dist.cluster.jvm import java_names


def spark_package() -> Any:
    """`org.apache.spark`."""
    return java_names().org.apache.spark


def vector(values: Any) -> Any:
    return _to_java(DenseVector(np.ascontiguousarray(values, np.float64)))


def doubles(values: Any) -> Any:
    return vector(values).toArray()


def matrix(values: np.ndarray) -> Any:
    return _to_java(DenseMatrix(values.shape[0], values.shape[1], values.ravel(order="F")))


def old_vectors(rows: np.ndarray) -> Any:
    """An array of `mllib` vectors."""
    linalg = spark_package().mllib.linalg
    tag = java_names().scala.reflect.ClassTag.apply(linalg.Vector._java_lang_class)
    return linalg.Matrices.fromML(matrix(rows)).rowIter().toArray(tag)


def some(value: Any) -> Any:
    return java_names().scala.Some(value)


def _to_java(value: Any) -> Any:
    context = SparkContext._active_spark_context
    assert context
    return _py2java(context, value)
