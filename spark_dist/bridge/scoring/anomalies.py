"""The column of anomaly scores: in the JVM where our Java classes load, and otherwise in Python."""

from pyspark.sql import Column, DataFrame

from spark_dist.algorithms.isolation.forest import Forest
from spark_dist.bridge.models import java
from spark_dist.bridge.scoring.batches import batch_column
from spark_dist.bridge.scoring.compiled import scoring_jar
from spark_dist.cluster.backends.classic.jvm import (
    java_array,
    java_double_udf,
    java_names,
)
from spark_dist.cluster.data.checks import Columns
from spark_dist.cluster.data.columns import VECTOR_STRUCT, Finder, features_of
from spark_dist.errors import SettingError


def score_column(forest: Forest, frame: DataFrame, features: str | tuple[str, ...]) -> Column:
    count = len(features) if isinstance(features, tuple) else 0
    if count not in (0, forest.width):
        raise SettingError(f"featuresCols has {count} columns, but the model has {forest.width}")
    rows = features_of(Finder(frame), features)
    helpers = scoring_jar(frame)
    if helpers and frame.select(rows).dtypes[0][1] == VECTOR_STRUCT:
        helpers = None
    if helpers is None:
        return batch_column(frame, features, forest.width, forest.scores)
    names = list(map(Columns(features).feature, [None, *range(count)]))
    nodes = forest.roots, forest.next, forest.columns, forest.slots
    scorer = helpers.new(
        "IsolationScorer",
        java_array(java_names().java.lang.String, names),
        forest.width,
        int(forest.heights.max()),
        *map(java.doubles, (*nodes, forest.thresholds, forest.lengths)),
    )
    return java_double_udf(scorer, "anomalyScore", rows)
