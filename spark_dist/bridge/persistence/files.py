"""Writers and readers of estimators and models. docs/site/saving.md defines the formats."""

import json
import posixpath
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, Vector
from pyspark.ml.param import Params
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    JavaMLReader,
    MLReader,
    MLWriter,
)
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import SparkSession

from spark_dist.bridge.compiling.fitted import carry_fitted
from spark_dist.bridge.inputs import helper_column
from spark_dist.bridge.params import as_class, extras_of, has_jvm, value_of
from spark_dist.bridge.persistence.conversions import Conversion, conversions_from_json
from spark_dist.bridge.persistence.storage import storage_of
from spark_dist.bridge.stock_type import own_class, stock_class
from spark_dist.cluster.settings import is_remote
from spark_dist.errors import SparkDistError
from spark_dist.utils.saved_format import (
    FORMAT_VERSION,
    MODEL_EXTRAS,
    NESTED_MODEL,
    VERSION_KEY,
    check_version,
)

VERSION_MARK = {VERSION_KEY: FORMAT_VERSION}

saving: ContextVar[MLWriter | None] = ContextVar("saving", default=None)
"""The innermost Python writer that is running. A model saved then is part of something larger."""


def saving_container() -> bool:
    """Whether that writer is a pipeline's or a tuner's, whose reader takes a part of any class.

    A user's own reader may expect the model's class.
    """
    return type(saving.get()).__module__.startswith(("pyspark.", "spark_dist."))


def context_for(io: MLReader | MLWriter) -> Any:
    """What pyspark's metadata helpers take: a SparkContext before 4.0, either one since."""
    return io.sparkSession if is_remote(io.sparkSession) else io.sparkSession.sparkContext


def is_ours(metadata: Mapping[str, object]) -> bool:
    return VERSION_KEY in metadata


def check_saved(metadata: dict[str, Any], path: str, *classes: type) -> None:
    """That it is of one of these classes, and in a format that this release reads."""
    if metadata["class"].rpartition(".")[2] not in (one.__name__ for one in classes):
        raise SparkDistError(f"{path} holds a {metadata['class']}, not a {classes[0].__name__}")
    check_version(metadata, path)


class Writer(MLWriter):
    """An MLWriter that can overwrite over Spark Connect, which pyspark's own cannot."""

    def __init__(self, instance: Params) -> None:
        super().__init__()
        self.instance = instance

    def _handleOverwrite(self, path: str) -> None:
        storage_of(self.sparkSession, path).remove(path)


class Reader(MLReader):
    """The base of the readers of one of our classes."""

    def __init__(self, cls: Any) -> None:
        super().__init__()
        self._class = cls

    def _load_stock(self, path: str) -> Any:
        """What the reader of the pyspark class that it extends gives."""
        from spark_dist.bridge.loading.readers import DriverReader

        reader = (stock := stock_class(self._class)).read()
        if type(reader) is JavaMLReader:
            reader = DriverReader(stock)
        return reader.session(self.sparkSession).load(path)


class EstimatorWriter(Writer):
    """The writer of estimators: pyspark's format for Python stages, plus vectors and matrices."""

    def saveImpl(self, path: str) -> None:
        values = {param.name: to_json(value) for param, value in self.instance._paramMap.items()}
        DefaultParamsWriter.saveMetadata(
            self.instance, path, context_for(self), VERSION_MARK, values
        )


class EstimatorReader(Reader):
    """The reader of estimators. It also reads what MLlib's estimator saved."""

    def load(self, path: str) -> Params:
        metadata = DefaultParamsReader.loadMetadata(path, context_for(self))
        estimator, stock = self._class()._resetUid(metadata["uid"]), stock_class(self._class)
        if not is_ours(metadata):
            self._load_stock(path)._copyValues(estimator)
        else:
            check_saved(metadata, path, stock, self._class)
            # The defaults too, since the default seed differs from one process to the next.
            defaults = metadata["defaultParamMap"]
            estimator._setDefault(**{k: v for k, v in defaults.items() if estimator.hasParam(k)})
            estimator._set(**{k: from_json(v) for k, v in metadata["paramMap"].items()})
        if has_jvm(estimator):
            name = estimator._java_obj.getClass().getName()
            estimator._java_obj = estimator._new_java_obj(name, estimator.uid)
        return estimator


def to_json(value: object) -> object:
    if isinstance(value, Matrix):
        return {"matrix": value.toArray().tolist()}
    return {"vector": value.toArray().tolist()} if isinstance(value, Vector) else value


def from_json(value: object) -> object:
    if not (isinstance(value, dict) and value.keys() & {"vector", "matrix"}):
        return value
    if "vector" in value:
        return DenseVector(value["vector"])
    rows = value["matrix"]
    return DenseMatrix(len(rows), len(rows[0]), [cell for row in rows for cell in row], True)


class ModelWriter(Writer):
    """The writer of a model with added Params or column conversions, beside MLlib's own files.

    A container finds a stage's class in its metadata, so a `nested` model has metadata of its own.
    """

    def __init__(
        self,
        model: Params,
        stock_writer: Any,
        nested: bool,
        conversions: Mapping[str, Conversion],
    ) -> None:
        super().__init__(model)
        self._nested, params = nested, extras_of(model)
        if "featuresCols" in params and model.isSet(name := own_class(model).features_param):  # type: ignore[attr-defined]
            params[name] = model.getOrDefault(name)  # MLlib's metadata has another name there
        self._extras = {**VERSION_MARK, "paramMap": params}
        if conversions:
            self._extras["conversions"] = conversions
        if type(model) is not own_class(model):
            self._extras["stockType"] = True
        self._stock_writer = stock_writer

    def option(self, key: str, value: object) -> "ModelWriter":
        self._stock_writer.option(key, value)
        return self

    def format(self, source: str) -> "ModelWriter":
        """Another format, such as PMML. It holds MLlib's model alone."""
        writer = self._stock_writer.format(source)
        return writer.overwrite() if self.shouldOverwrite else writer

    def saveImpl(self, path: str) -> None:
        if self._nested:
            ours = as_class(self.instance, own_class(self.instance))
            DefaultParamsWriter.saveMetadata(ours, path, context_for(self), VERSION_MARK, {})
            path = posixpath.join(path, NESTED_MODEL)
        self._stock_writer.session(self.sparkSession).save(path)
        storage = storage_of(self.sparkSession, path)
        storage.write_line(posixpath.join(path, MODEL_EXTRAS), json.dumps(self._extras))


class ModelReader(Reader):
    """The reader of models. It also reads what MLlib's model saved."""

    def load(self, path: str) -> JavaModel:
        if has_part(self.sparkSession, path, NESTED_MODEL):
            path = posixpath.join(path, NESTED_MODEL)
        for part in self._class.saved_parts:
            require_part(self.sparkSession, path, part)
        model = as_class(stock := self._load_stock(path), self._class)
        carry_fitted(stock, model)
        saved = read_extras(self.sparkSession, path)
        model._conversions = conversions_from_json(saved.get("conversions", {}))
        return with_extras(model, saved.get("paramMap", {}))._published()


def with_extras(model: JavaModel, params: Mapping[str, object]) -> Any:
    """A loaded model with its added Params, and without the name that stood for `featuresCols`."""
    if "featuresCols" in params:
        name = own_class(model).features_param  # type: ignore[attr-defined]
        if value_of(model, name) == helper_column(model, name):
            (model.clear if has_jvm(model) else model._paramMap.pop)(model.getParam(name))
    return model._set(**params)


def read_extras(spark: SparkSession, path: str) -> dict[str, Any]:
    """What `ModelWriter` put beside MLlib's files; empty if it put nothing."""
    storage, folder = storage_of(spark, path), posixpath.join(path, MODEL_EXTRAS)
    if not storage.exists(folder):
        return {}
    require_part(spark, path, MODEL_EXTRAS)
    saved = json.loads(storage.read_line(folder))
    check_version(saved, path)
    return saved


def has_part(spark: SparkSession, path: str, part: str) -> bool:
    return bool(storage_of(spark, path).files(posixpath.join(path, part)))


def require_part(spark: SparkSession, path: str, part: str) -> None:
    if not has_part(spark, path, part):
        raise SparkDistError(f"{path} is not a whole model: its '{part}' part is missing")
