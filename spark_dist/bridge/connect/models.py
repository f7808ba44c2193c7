"""Creates a model on the Connect server, by its constructor or else from MLlib's saved format."""

import logging
import posixpath
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_dist.bridge.connect.building import built_model
from spark_dist.bridge.connect.releasing import release_in_background
from spark_dist.bridge.connect.scratch import scratch_folder
from spark_dist.bridge.models.formats import as_frame, metadata_of, texts_of
from spark_dist.cluster.backends.connect.jars import REFUSALS
from spark_dist.cluster.backends.connect.preparation import runs_our_java
from spark_dist.stages import Fitted, Params, Tables

_log = logging.getLogger("spark_dist")


def remote_model(
    estimator: Any, stock: Any, fitted: Fitted, params: Params, spark: SparkSession
) -> Any:
    """The estimator's model, as MLlib's own class, `stock`."""
    model = None
    if runs_our_java(spark):
        try:
            model = built_model(estimator, stock, fitted, params, spark)
        except REFUSALS as refusal:  # its limit on a request may be lower
            _log.debug("The server does not build the model, so it loads it: %s", refusal)
    if model is None:
        model = _loaded(estimator, stock, fitted.to_tables(params), spark)
    release_in_background(model._java_obj, spark)
    return model


def _loaded(estimator: Any, stock: Any, saved: Tables, spark: SparkSession) -> Any:
    row = spark.range(1, numPartitions=1)
    texts = texts_of(saved, metadata_of(estimator, stock, spark.version))

    def write_text(name: str) -> None:
        row.select(F.lit(texts[name])).write.text(posixpath.join(folder, name))

    with scratch_folder(spark, keep=_reads_lazily(stock, spark)) as folder:
        with ThreadPoolExecutor(1) as pool:  # each write is a job, whose cost is mostly waiting
            written = pool.map(write_text, texts)
            for name, table in saved.tables.items():
                frame = as_frame(table, spark)
                frame = frame if isinstance(table, DataFrame) else frame.coalesce(1)
                frame.write.parquet(posixpath.join(folder, name))
            list(written)
        return stock.read().load(folder)


def _reads_lazily(stock: type, spark: SparkSession) -> bool:
    """Whether the loaded model goes on reading its files."""
    is_imputer = stock.__name__ == "ImputerModel" and spark.version.startswith("4.0.")
    return is_imputer or stock.__name__ == "ALSModel"
