"""Decides whether compiling a `transform` is quicker than leaving it to MLlib."""

from collections.abc import Sequence

from pyspark.ml import Transformer, classification
from pyspark.ml.wrapper import JavaTransformer
from pyspark.sql import DataFrame

from spark_dist.bridge.compiling.fitted import ONE_VS_REST_HAS_UDFS
from spark_dist.bridge.params import EXTRA_COLUMNS, value_of
from spark_dist.bridge.scoring.mixtures import is_fitted_here
from spark_dist.cluster.backends.classic.jvm import java_frame, java_names
from spark_dist.cluster.settings import Settings

# MLlib scores fewer bytes than this in the time that compiling takes.
LEAST_BYTES = 1 << 20
# From so many stages on, MLlib's planning alone takes longer than compiling.
MANY_STAGES = 16
# Other sources have no size, or must be asked for it.
_SIZED = ("LocalRelation", "LogicalRelation", "OneRowRelation", "Range")
_MULTIPLYING = ("JOIN", "GENERATE")


def is_worth_compiling(frame: DataFrame, stages: Sequence[Transformer]) -> bool:
    choice = Settings(frame.sparkSession.conf).choice("scoring")
    if choice != "auto":
        return choice == "compiled"
    return len(stages) >= MANY_STAGES or any(map(_needs_python, stages)) or not _is_small(frame)


def _needs_python(stage: Transformer) -> bool:
    """Whether it would take Python workers to score it without compiling."""
    if isinstance(stage, classification.OneVsRestModel):
        return ONE_VS_REST_HAS_UDFS
    has_extra_columns = any(value_of(stage, name) for name in EXTRA_COLUMNS)
    return not isinstance(stage, JavaTransformer) or has_extra_columns or is_fitted_here(stage)


def _is_small(frame: DataFrame) -> bool:
    """By its sources, since asking the optimizer would fix which caches the frame uses."""
    plan = java_frame(frame).queryExecution().analyzed()
    patterns = java_names().org.apache.spark.sql.catalyst.trees.TreePattern
    if plan.isStreaming() or any(plan.containsPattern(patterns.withName(n)) for n in _MULTIPLYING):
        return False
    leaves, total = plan.collectLeaves(), 0
    for leaf in map(leaves.apply, range(leaves.size())):
        if leaf.nodeName() not in _SIZED:
            return False
        if (total := total + int(str(leaf.computeStats().sizeInBytes()))) >= LEAST_BYTES:
            return False
    return True
