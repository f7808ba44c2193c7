"""Builds a model on the Connect server in one request, as calls of MLlib's constructors.

A call is a list: the name of a class within `org.apache.spark`, or of one of the helpers in
`Models.java`, and then its arguments, which may be calls themselves.
"""

import base64
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.ml import linalg, util
from pyspark.ml.connect.serialize import deserialize
from pyspark.ml.param import Params as Stage
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import SparkSession
from pyspark.sql.connect import proto

from spark_dist.algorithms.features.buckets import QuantileBuckets
from spark_dist.algorithms.features.imputer import ImputerModel
from spark_dist.algorithms.features.one_hot import OneHotEncoderModel
from spark_dist.algorithms.features.scalers import Scaler
from spark_dist.algorithms.features.selectors.base import Selector
from spark_dist.algorithms.features.string_indexer import StringIndexerModel
from spark_dist.algorithms.features.text.term_counts import CountVectorizerModel, IDFModel
from spark_dist.algorithms.kmeans.model import KMeansModel
from spark_dist.algorithms.trees.ensemble import Ensemble
from spark_dist.bridge.models import tree_tables
from spark_dist.bridge.models.formats import metadata_of, python_value
from spark_dist.bridge.params import wrap_model
from spark_dist.cluster.backends.classic.discovery import spark_version
from spark_dist.cluster.backends.connect.jars import PACKAGE
from spark_dist.compiler import encode
from spark_dist.engines.tables import arrow
from spark_dist.stages import Fitted, Params
from spark_dist.stages.java import Value

# With Base64, this is within the 128 MiB that a server takes by default.
_MOST_BYTES = 64 << 20
_BUILT = (
    CountVectorizerModel,
    IDFModel,
    OneHotEncoderModel,
    QuantileBuckets,
    Scaler,
    Selector,
    StringIndexerModel,
)


def has_constructor(estimator: Stage) -> bool:
    """Whether the model of one of our estimators needs no scratch folder, unless it is huge."""
    name = getattr(estimator, "model_class", type).__name__
    is_of_trees = estimator.hasParam("impurity")
    return bool(getattr(estimator, "_constructor", ())) or is_of_trees or name == "KMeansModel"


def is_built(stage: type[Fitted], spark: SparkSession) -> bool:
    """The same for a feature stage. Spark 4.0's `ImputerModel` holds a DataFrame."""
    return issubclass(stage, _BUILT) or (stage is ImputerModel and spark_version(spark) >= (4, 1))


def built_model(
    estimator: Stage, stock: type[JavaModel], fitted: Fitted, params: Params, spark: SparkSession
) -> JavaModel | None:
    """None for a model that is too large, or that only MLlib's `load` makes."""
    if (arguments := _arguments(estimator, fitted, params, spark)) is None:
        return None
    metadata = metadata_of(estimator, stock, spark.version)
    name = str(metadata["class"]).removeprefix("org.apache.spark.")
    calls = encode([json.dumps(metadata), [name, estimator.uid, *arguments]])
    if len(calls) > _MOST_BYTES:
        return None
    command = proto.Command()
    read = command.ml_command.read
    read.operator.name = f"{PACKAGE}.Models"
    read.operator.type = proto.MlOperator.OPERATOR_TYPE_MODEL
    read.path = base64.b64encode(calls).decode()
    found = deserialize(spark.client.execute_command(command)[1])
    reference = getattr(util, "RemoteModelRef", str)  # from pyspark 4.1
    return wrap_model(stock, reference(found.obj_ref.id))._resetUid(estimator.uid)


def _arguments(
    estimator: Stage, fitted: Fitted, params: Params, spark: SparkSession
) -> list[Value] | None:
    """Those of the model's constructor, after the uid."""
    match fitted:
        case Ensemble():
            return _of_trees(fitted, params.text("impurity").lower(), estimator.uid)
        case KMeansModel():
            centers = [
                "array",
                *(["mllib.linalg.DenseVector", one] for one in _doubles(fitted.centers)),
            ]
            facts = params.text("distanceMeasure"), float(fitted.cost), int(fitted.iterations)
            return [["mllib.clustering.KMeansModel", centers, *facts]]
        case Selector():
            return [np.asarray(fitted.selected, np.int32)]
        case OneHotEncoderModel():
            return [np.asarray(fitted.sizes, np.int32)]
        case StringIndexerModel():
            return [["array", *(_strings(one.strings) for one in fitted.labels)]]
        case CountVectorizerModel():
            return [_strings(fitted.terms)]
        case IDFModel():
            weights: Value = ["mllib.linalg.DenseVector", _doubles(fitted.weights)]
            counts = np.asarray(fitted.frequencies, np.int64)
            return [["mllib.feature.IDFModel", weights, counts, ["long", str(fitted.documents)]]]
        case ImputerModel() if is_built(ImputerModel, spark):
            names = pa.array([name for name, _ in params.column_pairs()], pa.large_string())
            return [_strings(names), _doubles(fitted.surrogates)]
        case Scaler():
            return _saved_values(fitted, params, fitted.saved_as)
    columns = getattr(estimator, "_constructor", ())
    return _saved_values(fitted, params, columns) if columns else None


def _saved_values(fitted: Fitted, params: Params, columns: Sequence[str]) -> list[Value]:
    row = fitted.to_tables(params).row()
    return [_call_for(python_value(row[name])) for name in columns]


def _of_trees(fitted: Ensemble, impurity: str, uid: str) -> list[Value]:
    task, classes = "Regression", []
    if impurity != "variance":
        task, classes = "Classification", [int(fitted.classes)]
    trees: list[list[Value]] = [
        [
            ["tree", tree_tables.table_of(one), *one.stats.shape, impurity],
            int(fitted.width),
            *classes,
        ]
        for one in fitted.trees
    ]
    if fitted.kind == "tree":
        return trees[0]
    member = f"ml.{task.lower()}.DecisionTree{task}Model"
    members = ["array", *([member, f"{uid}_{at}", *one] for at, one in enumerate(trees))]
    weights = [_doubles(fitted.weights)] * (fitted.kind == "boosted")
    return [members, *weights, int(fitted.width), *[int(fitted.classes)] * bool(fitted.classes)]


def _call_for(value: object) -> Value:
    """For a number, a vector or a matrix."""
    name = f"ml.linalg.{type(value).__name__}"
    match value:
        case linalg.DenseVector():
            return [name, value.array]
        case linalg.SparseVector():
            return [name, value.size, value.indices, value.values]
        case linalg.DenseMatrix():
            return [name, value.numRows, value.numCols, value.values, value.isTransposed]
        case linalg.SparseMatrix():
            arrays = value.colPtrs, value.rowIndices, value.values
            return [name, value.numRows, value.numCols, *arrays, value.isTransposed]
    assert isinstance(value, int | float)
    return value


def _doubles(values: object) -> np.ndarray:
    return np.asarray(values, np.float64)


def _strings(values: pa.Array) -> Value:
    starts, text = arrow.parts_of(values)
    return ["strings", starts.astype("<i8").tobytes(), text.tobytes()]
