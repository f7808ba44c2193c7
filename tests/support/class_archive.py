"""An archive of Spark's loaded classes (AppCDS), which makes each of the tests' JVMs start sooner.

Run as a script, this loads the classes that the archive is to hold.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark

_ARCHIVE = Path(sys.prefix, f"spark-{pyspark.__version__}.jsa")
# A JVM ignores an archive that is missing or out of date, but would say so.
_QUICK = "-XX:TieredStopAtLevel=1 -Xlog:disable"
JAVA_OPTIONS = f'{_QUICK} "-XX:SharedArchiveFile={_ARCHIVE}"'


def create(spark_home):
    """Does nothing if this environment has one for its Spark."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _ARCHIVE.exists() or not os.access(_ARCHIVE.parent, os.W_OK):
            return
        unfinished = _ARCHIVE.with_suffix(".part")
        options = f'{_QUICK} "-XX:ArchiveClassesAtExit={unfinished}"'
        submit = Path(spark_home, "bin", "spark-submit")
        subprocess.run(
            [submit, "--master=local[2]", "--conf=spark.ui.enabled=false", __file__],
            env={**os.environ, "SPARK_SUBMIT_OPTS": options},
            capture_output=True,
        )
        unfinished.touch()  # so that a JVM that cannot make one is not asked again
        unfinished.rename(_ARCHIVE)


def _use_spark():
    from pyspark.ml import Pipeline, PipelineModel, classification, feature
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate()
    rows = spark.createDataFrame([(1.0, "a"), (2.0, "b")], "x double, kind string").cache()
    stages = [
        feature.StringIndexer(inputCol="kind", outputCol="label"),
        feature.VectorAssembler(inputCols=["x"], outputCol="features"),
        classification.LogisticRegression(maxIter=1),
    ]
    with tempfile.TemporaryDirectory() as folder:
        Pipeline(stages=stages).fit(rows).save(f"{folder}/model")
        PipelineModel.load(f"{folder}/model").transform(rows).join(rows, "x").collect()


if __name__ == "__main__":
    _use_spark()
