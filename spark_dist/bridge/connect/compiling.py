"""Whether a Connect session compiles a `transform`, and the jars that its server needs for that."""

import logging
import threading
import weakref
from collections.abc import Sequence

from pyspark.ml import Transformer
from pyspark.ml.feature import Binarizer
from pyspark.sql import DataFrame, SparkSession

from spark_dist.bridge.compiling.runs import Run
from spark_dist.bridge.connect.planner import ConnectPlanner
from spark_dist.bridge.connect.worth import is_worth_compiling
from spark_dist.cluster.backends.classic.discovery import spark_version
from spark_dist.cluster.backends.classic.jvm import java_sources
from spark_dist.cluster.backends.connect.jars import REFUSALS, add_services
from spark_dist.cluster.settings import Settings
from spark_dist.stages import InvalidParam, NeedsSpark
from spark_dist.stages.java import NotCompilable
from spark_dist.stages.params import NEWEST_SPARK

_log = logging.getLogger("spark_dist")
_lock = threading.Lock()
_accepts: "weakref.WeakKeyDictionary[SparkSession, bool]" = weakref.WeakKeyDictionary()


def remote_planner(frame: DataFrame, stages: Sequence[Transformer | None]) -> ConnectPlanner | None:
    """None leaves every stage to its own `transform`. An unknown stage is given as None."""
    spark, known = frame.sparkSession, [one for one in stages if one]
    if not known or not _accepts.get(spark, True):
        return None
    if (choice := Settings(spark.conf).choice("scoring")) == "mllib":
        return None
    if choice == "auto" and not is_worth_compiling(frame, known, has_jar=spark in _accepts):
        return None
    if Settings(spark.conf).choice("packer") == "arrow":  # which forbids jars
        return None
    if spark_version(spark)[:2] > NEWEST_SPARK:  # whose stages may differ
        return None
    planner = ConnectPlanner(frame, stages)
    if not any(_shows_numbers(one, planner) for one in known):
        return None
    with _lock:
        if spark not in _accepts:
            _accepts[spark] = _prepared(spark)
    return planner if _accepts[spark] else None


def _shows_numbers(stage: Transformer, planner: ConnectPlanner) -> bool:
    try:
        planner.fitted(stage, planner.params(stage))
    except (InvalidParam, NeedsSpark, NotCompilable):
        return False
    return True


def _prepared(spark: SparkSession) -> bool:
    """Whether the server takes our jars, and an executor then scores a row correctly."""
    try:
        add_services(spark, ["Scoring"], java_sources("kernels"))
        stage = Binarizer(inputCol="id", outputCol="above", threshold=0.5)
        rows = spark.range(2, numPartitions=1).selectExpr("double(id) AS id")
        run = Run(ConnectPlanner(rows, [stage]))
        run.add(stage, _refuse)
        return [row.above for row in run.finish().collect()] == [0, 1]
    except (*REFUSALS, NotCompilable) as refusal:
        _log.debug("The server refuses compiled scoring, so MLlib scores: %s", refusal)
        return False


def _refuse(frame: DataFrame) -> DataFrame:
    """Stands for the check's uncompiled `transform`, whose right answer would prove nothing."""
    raise NotCompilable("it takes no program, or lacks our class")
