"""Decides whether compiling a `transform` is quicker than leaving it to MLlib."""

from collections.abc import Sequence

from pyspark.ml import Transformer, classification
from pyspark.ml.wrapper import JavaTransformer
from pyspark.sql import DataFrame

from spark_dist.bridge.compiling.fitted import ONE_VS_REST_HAS_UDFS
from spark_dist.bridge.params import EXTRA_COLUMNS, value_of
from spark_dist.bridge.scoring.mixtures import is_fitted_here
from spark_dist.cluster.backends.classic.sizes import is_small
from spark_dist.cluster.settings import Settings

# MLlib scores fewer bytes than this in the time that compiling takes.
LEAST_BYTES = 1 << 20
# From so many stages on, MLlib's planning alone takes longer than compiling.
MANY_STAGES = 16


def is_worth_compiling(frame: DataFrame, stages: Sequence[Transformer]) -> bool:
    choice = Settings(frame.sparkSession.conf).choice("scoring")
    if choice != "auto":
        return choice == "compiled"
    is_slow_anyway = len(stages) >= MANY_STAGES or any(map(_needs_python, stages))
    return is_slow_anyway or not is_small(frame, LEAST_BYTES)


def _needs_python(stage: Transformer) -> bool:
    """Whether it would take Python workers to score it without compiling."""
    if isinstance(stage, classification.OneVsRestModel):
        return ONE_VS_REST_HAS_UDFS
    has_extra_columns = any(value_of(stage, name) for name in EXTRA_COLUMNS)
    return not isinstance(stage, JavaTransformer) or has_extra_columns or is_fitted_here(stage)
