"""Builds MLlib's JVM training summaries without running a job.

Their constructors take the RDD of the predictions, which under adaptive execution evaluates the
upstream plan again. Linear regression's also scores every row.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from py4j.java_gateway import JavaClass, JavaObject
from pyspark.ml.param import Params
from pyspark.sql import DataFrame

from spark_dist.algorithms.selection.training_scores import TrainingScores
from spark_dist.bridge.models import java
from spark_dist.bridge.params import value_of
from spark_dist.cluster.backends.classic.jvm import (
    active_context,
    java_frame,
    java_names,
    java_session,
    scala_context,
)
from spark_dist.cluster.data.columns import Finder
from spark_dist.errors import UnsupportedError

# The methods of a training summary that read its predictions. The fit gave it the other answers.
_READING = (
    *("predictions", "cluster", "probability", "residuals", "devianceResiduals"),
    *("deviance", "nullDeviance", "dispersion", "aic"),
)


def of_classification(
    name: str, predictions: DataFrame, stock: Params, params: Sequence[str], history: ArrayLike
) -> JavaObject:
    """MLlib's training summary for the classifier of this name.

    Its constructor takes the columns of these `params`, and then the weights and the history.
    """
    columns = {param: value_of(stock, param) or "" for param in (*params, "weightCol")}
    read = (column for param, column in columns.items() if column and param != "featuresCol")
    spark, finder, helper = predictions.sparkSession, Finder(predictions), java.helper("Summaries")
    quoted = dict.fromkeys(finder.find(column).quoted for column in read)
    needed = java_frame(predictions.select(*quoted))
    rows = helper.deferredRows(scala_context(spark.sparkContext), needed.queryExecution())
    is_streaming = False
    deferred = java_session(spark).internalCreateDataFrame(rows, needed.schema(), is_streaming)
    summary_class = getattr(java.spark_package().ml.classification, f"{name}TrainingSummaryImpl")
    summary = summary_class(deferred, *columns.values(), java.doubles(history))
    set_predictions(summary, predictions)
    return summary


def set_predictions(summary: JavaObject, predictions: DataFrame) -> None:
    java.helper("Summaries").setFields(summary, {"predictions": java_frame(predictions)})


def score_on_first_use(summary: JavaObject, score: Callable[[], DataFrame]) -> None:
    """Makes this reference to a summary replace its predictions before it reads them."""

    def read(name: str, *arguments: object) -> object:
        with contextlib.suppress(UnsupportedError):  # the reason why MLlib fitted it, perhaps
            set_predictions(plain, score())
        return getattr(plain, name)(*arguments)

    plain = java.some(summary).get()  # another reference, which has no such methods
    vars(summary).update({name: partial(read, name) for name in _READING})


def set_training_scores(summary: JavaObject, scores: TrainingScores) -> None:
    """Makes a classification summary's metrics read these few numbers, and not the rows."""
    helper, context = java.helper("Summaries"), scala_context(active_context())
    cells = scores.confusion
    triples = np.column_stack([cells.predictions, cells.labels, cells.weights])
    helper.setConfusion(summary, context, java.doubles(triples.ravel()))
    if curve := scores.curve:
        labels = np.repeat([1.0, 0.0], len(curve.scores))
        triples = np.column_stack([np.tile(curve.scores, 2), labels, curve.weights.ravel()])
        helper.setCurve(summary, context, java.doubles(triples.ravel()), curve.area("areaUnderROC"))


def regression_summary(kind: JavaClass, fields: Mapping[str, object]) -> JavaObject:
    """A `LinearRegressionSummary` of this `kind`, from its fields' values and not its constructor.

    `fields` may name more than this release of Spark has.
    """
    helper = java.helper("Summaries")
    summary = java_names().org.objenesis.ObjenesisStd().newInstance(kind._java_lang_class)
    metrics = helper.metricsOfCount(fields["numInstances"])
    helper.setFields(summary, {**fields, "metrics": metrics})
    return summary


def of_clustering(
    name: str, predictions: DataFrame, stock: Params, sizes: np.ndarray, *facts: float
) -> JavaObject:
    """MLlib's summary class of this name. `facts` are its constructor's arguments after k."""
    params = filter(stock.hasParam, ("predictionCol", "probabilityCol", "featuresCol", "k"))
    *columns, k = map(stock.getOrDefault, params)
    summary_class = getattr(java.spark_package().ml.clustering, name)
    summary = summary_class(java_frame(predictions), *columns, k, *facts)
    java.helper("Summaries").setClusterSizes(summary, java.vector(sizes), k)
    return summary
