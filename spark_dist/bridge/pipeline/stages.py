"""Translates MLlib's feature stages, by their Params, into steps for the ranks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import clustering, feature
from pyspark.ml.param import Params
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from spark_dist.algorithms import pca
from spark_dist.algorithms.features import (
    buckets,
    embeddings,
    imputer,
    scalers,
    string_indexer,
    text,
)
from spark_dist.algorithms.features.assembler import Assembler
from spark_dist.algorithms.features.base import Operation
from spark_dist.algorithms.features.one_hot import OneHotEncoder
from spark_dist.algorithms.features.projection import PrincipalComponents
from spark_dist.algorithms.features.robust_scaler import RobustScaler
from spark_dist.algorithms.features.vector_indexer import VectorIndexer
from spark_dist.algorithms.lda import online
from spark_dist.algorithms.pipeline.steps import Node, Step
from spark_dist.algorithms.word2vec import training
from spark_dist.bridge import metadata
from spark_dist.bridge.adoption import reason_in_instance
from spark_dist.bridge.overrides import FIT_HOOKS, TRANSFORM_HOOKS
from spark_dist.bridge.params import has_jvm, is_users_param, value_of
from spark_dist.bridge.pipeline.scope import VECTOR, Scope, Unfusable
from spark_dist.cluster.backends.classic.discovery import spark_version
from spark_dist.cluster.data.columns import is_vector

_DOUBLE = T.DoubleType()
_HANDLINGS = ("error", "skip", "keep")
_CURRENT_HASH = 2
# From this release, StringIndexer counts and sorts, and Binarizer compares, in SQL.
_IN_SQL = (4, 0)
# From this release, VectorIndexer's metadata counts the category for unseen values (SPARK-58293).
_DESCRIBES_UNSEEN = (4, 3)


class _Reader:
    """Reads a stage's Params, and notes which. A value that MLlib refuses is left to MLlib."""

    def __init__(self, stage: Params, spark: SparkSession) -> None:
        self.stage, self._spark = stage, spark
        self.unread = {param.name for param in stage._paramMap}

    @property
    def spark_version(self) -> tuple[int, ...]:
        return spark_version(self._spark)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        value = value_of(self.stage, name)
        if value is None:
            raise Unfusable(f"{name} is not set")
        return value

    def is_set(self, name: str) -> bool:
        return self.stage.hasParam(name) and self.stage.isSet(name)

    def one_of(self, name: str, choices: Sequence[str]) -> str:
        _require(self[name] in choices, f"{name} is not one of {', '.join(choices)}")
        return self[name]

    def number(self, name: str, least: float, most: float = np.inf) -> Any:
        _require(least <= self[name] <= most, f"{name} is out of range")
        return self[name]

    def pairs(self) -> list[tuple[str, str]]:
        """Each input column with its output, from either form of the Params."""
        if not self.is_set("inputCols"):
            return [(self["inputCol"], self["outputCol"])]
        inputs, outputs = self["inputCols"], self["outputCols"]
        _require(0 < len(inputs) == len(outputs), "inputCols and outputCols differ in length")
        return list(zip(inputs, outputs, strict=True))

    def for_each(self, single: str, several: str) -> list[Any]:
        """A value for each column: from the Param `several` if that is set, else from `single`."""
        count = len(self.pairs())
        if not (self.is_set("inputCols") and self.is_set(several)):
            return [self[single]] * count
        _require(len(self[several]) == count, f"{several} and inputCols differ in length")
        return self[several]


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Unfusable(otherwise)


def _numeric(scope: Scope, name: str) -> T.DataType:
    data_type = scope.field(name).dataType
    _require(isinstance(data_type, T.NumericType), f"column '{name}' is not numeric")
    return data_type


# Takes the Params, the scope to read from, and the scope to write to.
_Translate = Callable[[_Reader, Scope, Scope], Iterator[Node]]


def _string_indexer(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    for name, output in params.pairs():
        data_type = before.field(name).dataType
        _require(data_type != T.BooleanType(), f"column '{name}' is boolean")
        order = params.one_of("stringOrderType", string_indexer.ORDERS)
        in_sql = params.spark_version >= _IN_SQL
        operation = string_indexer.StringIndexer(
            order=order,
            handle_invalid=params.one_of("handleInvalid", _HANDLINGS),
            as_in_java=not in_sql,
            of_floats=isinstance(data_type, T.FloatType | T.DoubleType),
            by_bytes=in_sql or order.startswith("alphabet"),
        )
        inputs = (before.read(name, "string", with_metadata=False),)
        yield Node(operation, inputs, after.write(output, _DOUBLE, has_labels=True))


def _index_to_string(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    ((name, output),) = params.pairs()
    _numeric(before, name)
    labels = params["labels"] if params.is_set("labels") else []
    _require(bool(labels) or before.has_labels(name), f"column '{name}' has no labels")
    operation = string_indexer.IndexToString(
        pa.array(labels, pa.large_string()) if labels else None
    )
    yield Node(operation, (before.read(name, "number"),), after.write(output, T.StringType()))


def _one_hot_encoder(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    keeps = params.one_of("handleInvalid", ("error", "keep")) == "keep"
    for name, output in params.pairs():
        _numeric(before, name)
        attribute = metadata.attribute_of(before.field(name))
        is_continuous = bool(attribute) and attribute.get("type", "numeric") == "numeric"
        _require(not is_continuous, f"the metadata of column '{name}' says that it is continuous")
        operation = OneHotEncoder(params["dropLast"], keeps)
        yield Node(operation, (before.read(name, "number"),), after.write(output, VECTOR))


def _vector_assembler(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    names, handling = params["inputCols"], params.one_of("handleInvalid", _HANDLINGS)
    _require(bool(names), "inputCols is empty")
    inputs = []
    for name in names:
        field = before.field(name)
        if is_vector(field.dataType):
            is_sized = before.is_derived(name) or bool(metadata.attribute_of(field))
            _require(is_sized or handling != "keep", f"column '{name}' has no declared size")
            inputs.append(before.read(name, "vector"))
        else:  # MLlib passes on only a double's metadata
            inputs.append(before.read(name, "number", with_metadata=field.dataType == _DOUBLE))
    output = after.write(params["outputCol"], VECTOR)
    operation = Assembler(tuple(names), handling, spark_version=params.spark_version)
    yield Node(operation, tuple(inputs), output)


def _imputer(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    pairs = params.pairs()
    for names in zip(*pairs, strict=True):
        _require(len(set(names)) == len(names), "it names a column twice")
    for name, output in pairs:
        data_type = _numeric(before, name)
        operation = imputer.Imputer(
            strategy=params.one_of("strategy", imputer.STRATEGIES),
            missing=params["missingValue"],
            relative_error=params.number("relativeError", 0, 1),
            storage=_storage_of(data_type),
        )
        inputs = (before.read(name, "number", with_metadata=False),)
        yield Node(operation, inputs, after.write(output, data_type, replaces=True))


def _storage_of(data_type: T.DataType) -> str | int:
    if isinstance(data_type, T.DecimalType):
        return data_type.scale
    return "integer" if isinstance(data_type, T.IntegralType) else data_type.simpleString()


def _quantile_discretizer(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    counts = params.for_each("numBuckets", "numBucketsArray")
    _require(min(counts) >= 2, "it has fewer than two buckets")
    for (name, output), count in zip(params.pairs(), counts, strict=True):
        _numeric(before, name)
        operation = buckets.QuantileDiscretizer(
            count, params.number("relativeError", 0, 1), params.one_of("handleInvalid", _HANDLINGS)
        )
        inputs = (before.read(name, "number", with_metadata=False),)
        yield Node(operation, inputs, after.write(output, _DOUBLE))


def _bucketizer(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    _require(params.is_set("inputCols") == params.is_set("splitsArray"), "it mixes its two forms")
    every = params.for_each("splits", "splitsArray")
    for (name, output), splits in zip(params.pairs(), map(np.array, every), strict=True):
        _numeric(before, name)
        _require(len(splits) >= 3 and all(splits[:-1] < splits[1:]), "its splits do not ascend")
        operation = buckets.Bucketizer(splits, params.one_of("handleInvalid", _HANDLINGS))
        inputs = (before.read(name, "number", with_metadata=False),)
        yield Node(operation, inputs, after.write(output, _DOUBLE))


def _binarizer(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    thresholds = params.for_each("threshold", "thresholds")
    for (name, output), threshold in zip(params.pairs(), thresholds, strict=True):
        if before.field(name).dataType == _DOUBLE:
            inputs = (before.read(name, "number", with_metadata=False),)
            keeps_nulls = params.spark_version < _IN_SQL
            yield Node(
                buckets.Binarizer(threshold, keeps_nulls), inputs, after.write(output, _DOUBLE)
            )
        else:
            inputs = (before.read(name, "vector"),)
            operation = buckets.VectorBinarizer(threshold, spark_version=params.spark_version)
            yield Node(operation, inputs, after.write(output, VECTOR))


def _of_vectors(operation: Callable[[_Reader], Operation]) -> _Translate:
    """The translator of a stage from one vector column to another."""

    def translate(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
        inputs = (before.read(params["inputCol"], "vector"),)
        yield Node(operation(params), inputs, after.write(params["outputCol"], VECTOR))

    return translate


def _of_tokens(operation: Callable[[_Reader], Operation]) -> _Translate:
    """The translator of a stage from arrays of strings to vectors."""

    def translate(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
        inputs = (before.read(params["inputCol"], "tokens", with_metadata=False),)
        yield Node(operation(params), inputs, after.write(params["outputCol"], VECTOR))

    return translate


def _min_max_scaler(params: _Reader) -> Operation:
    _require(params["min"] < params["max"], "min is not below max")
    return scalers.MinMaxScaler(params["min"], params["max"], params.spark_version)


def _robust_scaler(params: _Reader) -> Operation:
    _require(0 < params["lower"] < params["upper"] < 1, "lower and upper are out of range")
    return RobustScaler(
        lower=params["lower"],
        upper=params["upper"],
        centers=params["withCentering"],
        scales=params["withScaling"],
        relative_error=params.number("relativeError", 0, 1),
    )


def _vector_indexer(params: _Reader) -> Operation:
    handling = params.one_of("handleInvalid", _HANDLINGS)
    describes_unseen = params.spark_version >= _DESCRIBES_UNSEEN
    return VectorIndexer(params.number("maxCategories", 2), handling, describes_unseen)


def _count_vectorizer(params: _Reader) -> Operation:
    return text.CountVectorizer(
        size=params.number("vocabSize", 1),
        min_df=params.number("minDF", 0),
        max_df=params.number("maxDF", 0),
        min_tf=params.number("minTF", 0),
        binary=params["binary"],
    )


def _hashing_tf(params: _Reader) -> Operation:
    stage: Any = params.stage
    is_current = not has_jvm(stage) or stage._java_obj.hashFuncVersion() == _CURRENT_HASH
    _require(is_current, "it was saved by Spark 2, whose hash differs")
    return text.HashingTF(params.number("numFeatures", 1), params["binary"])


def _word2vec(params: _Reader) -> Operation:
    for name in ("vectorSize", "windowSize", "numPartitions", "maxSentenceLength"):
        params.number(name, 1)
    _require(params["stepSize"] > 0, "stepSize is out of range")
    params.number("minCount", 0)
    params.number("maxIter", 0)
    return embeddings.WordVectors(word2vec_options(params.__getitem__))


def word2vec_options(value: Callable[[str], Any]) -> training.Options:
    """From the values of its Params, by name."""
    return training.Options(
        vector_size=value("vectorSize"),
        window=value("windowSize"),
        min_count=value("minCount"),
        max_iter=value("maxIter"),
        step_size=value("stepSize"),
        max_sentence_length=value("maxSentenceLength"),
        seed=value("seed"),
    )


def _lda(params: _Reader, before: Scope, after: Scope) -> Iterator[Node]:
    _require(params["optimizer"].lower() == "online", "its optimizer is not 'online'")
    options = lda_options(lambda name: params[name] if params.stage.isDefined(name) else None)
    alpha = options.alpha or ()
    is_valid = (
        options.k > 1
        and min(options.max_iter, options.eta or 0, *alpha) >= 0
        and min(options.offset, options.decay, options.rate) > 0
        and options.rate <= 1
        and (options.alpha is None or len(alpha) in (1, options.k))
        and (params["checkpointInterval"] >= 1 or params["checkpointInterval"] == -1)
    )
    _require(is_valid, "one of its Params is out of range")
    params.unread.discard("keepLastCheckpoint")  # only EM reads it
    inputs = (before.read(params["featuresCol"], "vector"),)
    output = after.write(params["topicDistributionCol"], VECTOR)
    yield Node(embeddings.Topics(options), inputs, output)


def lda_options(value: Callable[[str], Any]) -> online.Options:
    """From the values of its Params, by name. One that is not set is None."""
    alpha = value("docConcentration")
    return online.Options(
        k=value("k"),
        max_iter=value("maxIter"),
        rate=value("subsamplingRate"),
        offset=value("learningOffset"),
        decay=value("learningDecay"),
        alpha=None if alpha is None else tuple(alpha),
        eta=value("topicConcentration"),
        optimizes_alpha=value("optimizeDocConcentration"),
        seed=value("seed"),
    )


TRANSLATORS: dict[type, _Translate] = {
    feature.StringIndexer: _string_indexer,
    feature.IndexToString: _index_to_string,
    feature.OneHotEncoder: _one_hot_encoder,
    feature.VectorAssembler: _vector_assembler,
    feature.Imputer: _imputer,
    feature.QuantileDiscretizer: _quantile_discretizer,
    feature.Bucketizer: _bucketizer,
    feature.Binarizer: _binarizer,
    feature.VectorIndexer: _of_vectors(_vector_indexer),
    feature.StandardScaler: _of_vectors(
        lambda params: scalers.StandardScaler(params["withMean"], params["withStd"])
    ),
    feature.MinMaxScaler: _of_vectors(_min_max_scaler),
    feature.MaxAbsScaler: _of_vectors(lambda params: scalers.MaxAbsScaler()),
    feature.RobustScaler: _of_vectors(_robust_scaler),
    feature.Normalizer: _of_vectors(lambda params: scalers.Normalizer(params.number("p", 1))),
    feature.PCA: _of_vectors(
        lambda params: PrincipalComponents(pca.Options(params.number("k", 1)))
    ),
    feature.IDF: _of_vectors(lambda params: text.IDF(params.number("minDocFreq", 0))),
    feature.CountVectorizer: _of_tokens(_count_vectorizer),
    feature.HashingTF: _of_tokens(_hashing_tf),
    feature.Word2Vec: _of_tokens(_word2vec),
    clustering.LDA: _lda,
}


def stock_type_of(stage: object) -> type | None:
    """The class in `TRANSLATORS` that the stage is, or that spark_dist's class extends."""
    cls = type(stage)
    is_ours = cls.__module__ in ("spark_dist.feature", "spark_dist.clustering")
    candidates = cls.__bases__ if is_ours else (cls,)
    return next((one for one in candidates if one in TRANSLATORS), None)


def translate(stage: Params, scope: Scope, stock: type | None = None) -> tuple[Step, Scope]:
    """The stage's step, and the scope after it. Raises `Unfusable` if it has none.

    With `stock`, the stage is taken for one of that class, whatever its own.
    """
    if not stock:
        if not (stock := stock_type_of(stage)):
            raise Unfusable("spark_dist does not have this stage")
        if reason := reason_in_instance(stage, (*FIT_HOOKS, *TRANSFORM_HOOKS)):
            raise Unfusable(reason)
    params, before = _Reader(stage, scope.frame.sparkSession), scope.copy()
    after = before.copy()
    after.raw = before.raw  # a stage reads the columns from before it, even those that it replaces
    nodes = tuple(TRANSLATORS[stock](params, before, after))
    unread = sorted(
        name for name in params.unread if not is_users_param(stage, stage.getParam(name))
    )
    _require(not unread, f"{', '.join(unread)} cannot be used here")
    return Step(stock.__name__, nodes), after
