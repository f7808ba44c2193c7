"""The metrics of MLlib's evaluators, from summaries that the executors' JVMs make."""

from typing import NamedTuple

import numpy as np
from pyspark.ml.evaluation import ClusteringEvaluator, JavaEvaluator
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_dist.algorithms.selection import metrics, silhouette, summaries
from spark_dist.algorithms.selection.evaluation import Evaluation
from spark_dist.bridge.params import value_of
from spark_dist.bridge.tuning.evaluators import metric_of, scored_param
from spark_dist.cluster.backends.classic.jobs import named_jobs
from spark_dist.cluster.backends.classic.jvm import Helpers, HelpersMissing
from spark_dist.cluster.backends.classic.metric_passes import MetricPasses, metric_classes
from spark_dist.cluster.data.columns import Finder, Found, is_vector
from spark_dist.cluster.settings import one_of
from spark_dist.engines.tables.table import merge_pairwise
from spark_dist.errors import DataError, UnsupportedError

# Each task holds the clusters' sums in its executor's heap, a few times over.
_MOST_CLUSTER_VALUES = 1 << 22


class NotForJvm(UnsupportedError):
    """The executors' JVMs cannot make this summary, though Python workers can."""


class Scored(NamedTuple):
    """What an evaluator of predictions reads. `frame` has a column for each of the `names`."""

    evaluation: Evaluation
    frame: DataFrame
    has_vectors: bool


def scored_by(evaluator: JavaEvaluator, dataset: DataFrame) -> Scored:
    metric, finder = metric_of(evaluator), Finder(dataset)
    param = scored_param(metric.name)
    names = {"label": value_of(evaluator, "labelCol"), "predicted": value_of(evaluator, param)}
    if metric.weighted:
        names["weight"] = value_of(evaluator, "weightCol")
    label, predicted = _as_double(finder.number(names["label"])), finder.find(names["predicted"])
    has_vectors = param != "predictionCol" and is_vector(predicted.type)
    if param == "probabilityCol" and not has_vectors:
        raise DataError(f"column '{names['predicted']}' must hold vectors of probabilities")
    selected = [
        label,
        predicted.sql if has_vectors else _as_double(finder.number(names["predicted"])),
    ]
    if metric.weighted:
        selected.append(_as_double(finder.number(names["weight"])))
    return Scored(Evaluation(metric, names), dataset.selectExpr(*selected), has_vectors)


def is_cosine(evaluator: ClusteringEvaluator) -> bool:
    """Checks the evaluator's Params too."""
    one_of("metricName", evaluator.getMetricName(), ["silhouette"])
    measures = ["squaredeuclidean", "cosine"]
    return one_of("distanceMeasure", evaluator.getDistanceMeasure(), measures) == "cosine"


def measure_in_jvm(evaluator: JavaEvaluator, dataset: DataFrame) -> float:
    """Takes a regression, multiclass, binary or clustering evaluator, MLlib's or ours."""
    spark, name = dataset.sparkSession, type(evaluator).__name__
    if not (classes := metric_classes(spark)):
        raise NotForJvm("it needs a jar, which this session does not add")
    if dataset.isStreaming:
        raise DataError(f"{name} takes a batch DataFrame, not a stream")
    try:
        with named_jobs(spark.sparkContext, name):
            if isinstance(evaluator, ClusteringEvaluator):
                return _silhouette(evaluator, dataset, classes)
            return _one_pass(scored_by(evaluator, dataset), classes, name)
    except HelpersMissing as error:
        raise NotForJvm(str(error)) from error


def _one_pass(scored: Scored, classes: Helpers, name: str) -> float:
    evaluation, metric = scored.evaluation, scored.evaluation.metric
    if metric.name in metrics.REGRESSION:
        summarize = classes.new("ErrorSums")
    elif metric.name in metrics.BINARY:
        summarize = classes.new("CurvePoints", scored.has_vectors, summaries.most_points(metric))
    elif metric.name == "logLoss":
        summarize = classes.new("LogLoss", float(metric.eps))
    else:
        summarize = classes.new("ConfusionCells")
    passes = MetricPasses(scored.frame, list(evaluation.names.values()), classes)
    found = _not_empty(passes.summaries(summarize, evaluation.summary_bytes), name)
    parts = (summaries.from_flat(metric, flat) for flat in found)
    return evaluation.finish(merge_pairwise(parts, evaluation.merge))


def _silhouette(evaluator: ClusteringEvaluator, dataset: DataFrame, classes: Helpers) -> float:
    cosine, finder = is_cosine(evaluator), Finder(dataset)
    names = [evaluator.getPredictionCol(), evaluator.getFeaturesCol()]
    features = finder.features(names[1])
    has_arrays = isinstance(features.type, T.ArrayType)
    selected = [
        _as_double(finder.number(names[0])),
        f"CAST({features.sql} AS array<double>)" if has_arrays else features.sql,
    ]
    if weight := value_of(evaluator, "weightCol"):
        names.append(weight)
        selected.append(_as_double(finder.number(weight)))
    passes = MetricPasses(dataset.selectExpr(*selected), names, classes)
    with passes.packed(classes.new("ClusteredRows", has_arrays, cosine)):
        add_up = classes.new("ClusterSums", _MOST_CLUSTER_VALUES)
        found = passes.summaries(add_up, 8 * _MOST_CLUSTER_VALUES)
        sums = _cluster_sums(_not_empty(found, type(evaluator).__name__), names[1])
        table = silhouette.cluster_means(sums)
        with passes.broadcast(table) as shared:
            totals = passes.summaries(classes.new("Coefficients", shared, table.shape[1], cosine))
    return float(np.sum(totals) / table[1].sum())


def _cluster_sums(found: list[np.ndarray], features: str) -> np.ndarray:
    """The rows of all the summaries that `ClusterSums` made."""
    width, *others = sorted({int(flat[0]) for flat in found})
    if others:
        raise DataError(
            f"column '{features}' holds rows of different lengths: {width} and {others[0]}"
        )
    sums = np.concatenate([flat[2:] for flat in found]).reshape(-1, 3 + width)
    k = max(len(np.unique(sums[:, 0])), *(int(flat[1]) for flat in found))
    if k * width > _MOST_CLUSTER_VALUES:
        raise NotForJvm(
            f"its clusters of {width:,} features are more than {_MOST_CLUSTER_VALUES:,} numbers"
        )
    return sums


def _not_empty(found: list[np.ndarray], name: str) -> list[np.ndarray]:
    if not found:
        raise DataError(f"the DataFrame is empty: {name} has no rows to read")
    return found


def _as_double(number: Found) -> str:
    return f"double({number.sql})"
