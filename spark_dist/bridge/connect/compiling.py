"""Whether a Connect session compiles a `transform`, and the jars that its server needs for that."""

import hashlib
import io
import logging
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import grpc
from pyspark.errors import PySparkException
from pyspark.ml import Transformer
from pyspark.ml.feature import Binarizer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_dist.bridge.compiling.runs import Run
from spark_dist.bridge.connect.planner import SCORING_CLASS, ConnectPlanner
from spark_dist.bridge.connect.worth import is_worth_compiling
from spark_dist.cluster.backends.classic.discovery import spark_version
from spark_dist.cluster.backends.classic.jvm import java_sources
from spark_dist.cluster.settings import Settings
from spark_dist.stages import InvalidParam, NeedsSpark
from spark_dist.stages.java import NotCompilable
from spark_dist.stages.params import NEWEST_SPARK

BOOTSTRAP = "spark_dist/connect/Bootstrap"
_FUNCTION = "spark_dist_compile"
_SERVICES = "META-INF/services/org.apache.spark.ml.Transformer"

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
        _add_classes(spark)
        stage = Binarizer(inputCol="id", outputCol="above", threshold=0.5)
        rows = spark.range(2, numPartitions=1).selectExpr("double(id) AS id")
        run = Run(ConnectPlanner(rows, [stage]))
        run.add(stage, _refuse)
        return [row.above for row in run.finish().collect()] == [0, 1]
    except (PySparkException, grpc.RpcError, OSError, NotCompilable) as refusal:
        _log.debug("The server refuses compiled scoring, so MLlib scores: %s", refusal)
        return False


def _refuse(frame: DataFrame) -> DataFrame:
    """Stands for the check's uncompiled `transform`, whose right answer would prove nothing."""
    raise NotCompilable("it takes no program, or lacks our class")


def _add_classes(spark: SparkSession) -> None:
    """The server compiles them, and gets them back in a jar so that its executors have them too."""
    bootstrap = resources.files("spark_dist") / "java" / f"{BOOTSTRAP}.class"
    _add_jar(spark, {f"{BOOTSTRAP}.class": bootstrap.read_bytes()})
    sources = java_sources("connect", "executor", "scoring")
    del sources[f"{BOOTSTRAP}.java"]
    spark.udf.registerJavaFunction(_FUNCTION, BOOTSTRAP.replace("/", "."), "map<string, binary>")
    try:
        arrays = (F.array(*map(F.lit, one)) for one in (sources, sources.values()))
        row = spark.sql("VALUES (0)")  # whose columns the optimizer computes, with no job
        classes = row.select(F.call_function(_FUNCTION, *arrays)).collect()[0][0]
    finally:
        spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {_FUNCTION}")
    _add_jar(spark, {**classes, **java_sources("kernels"), _SERVICES: SCORING_CLASS})


def _add_jar(spark: SparkSession, files: Mapping[str, str | bytes]) -> None:
    """Named by its contents, since a session refuses other contents under a name that it has."""
    jar = io.BytesIO()
    with zipfile.ZipFile(jar, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"spark-dist-{hashlib.sha256(jar.getvalue()).hexdigest()[:16]}.jar")
        path.write_bytes(jar.getvalue())
        spark.addArtifact(str(path))
