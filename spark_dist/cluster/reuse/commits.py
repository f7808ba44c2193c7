"""Keeps a table's rows from being kept under the key of another of its snapshots.

A scan chooses its snapshot as it is planned. So it must be planned after `Commits` is made and the
key is taken, and its rows are kept only if no commit has landed since.
"""

import contextlib

from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import java_frame
from spark_dist.cluster.reuse.lineage import lineage_helper
from spark_dist.cluster.settings import Settings


class Commits:
    """A watch on the Delta Lake and Iceberg tables that some frames read."""

    def __init__(self, *frames: DataFrame) -> None:
        self._before = [(one, _last_commits(one)) for one in frames if _reads_tables(one)]

    def have_landed(self) -> bool:
        """Whether any may have, since this was made."""
        return any(last is None or last != _last_commits(one) for one, last in self._before)


def unplanned(frame: DataFrame) -> DataFrame:
    """The frame, or a copy if it reads tables, whose snapshots its own query may have chosen."""
    return frame.select("*") if _reads_tables(frame) else frame


def _helper(frame: DataFrame) -> JavaObject | None:
    spark = frame.sparkSession
    is_on = Settings(spark.conf).choice("reuse") != "false"
    return lineage_helper(spark.sparkContext) if is_on else None


def _reads_tables(frame: DataFrame) -> bool:
    try:
        return bool((helper := _helper(frame)) and helper.readsTables(java_frame(frame)))
    except Py4JError:  # a plan of some other build of Spark
        return True


def _last_commits(frame: DataFrame) -> str | None:
    with contextlib.suppress(Py4JError):  # a snapshot that is unknown
        if helper := _helper(frame):
            return str(helper.commits(java_frame(frame)))
    return None
