"""Passes over a frame that run in the executors' JVMs.

The Java packages `metrics` and `statistics` define each pass and its summary.
"""

import contextlib
import functools
import math
import re
import time
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark import RDD
from pyspark.serializers import NoOpSerializer
from pyspark.sql import Column, DataFrame

from spark_dist.cluster.backends.classic.jvm import java_names, shipped
from spark_dist.cluster.reuse.commits import Commits, unplanned
from spark_dist.cluster.reuse.evaluations import over_kept_input
from spark_dist.cluster.reuse.lineage import key_of
from spark_dist.cluster.reuse.repeats import REPEATS
from spark_dist.cluster.settings import Settings, is_remote
from spark_dist.errors import DataError, UnsupportedError

# Collected summaries are in the driver's heap twice over.
_MOST_COLLECTED = 128 << 20
_OBSERVES = re.compile(r"^[ :+-]*CollectMetrics ", re.MULTILINE)


class NotForJvm(UnsupportedError):
    """The executors' JVMs cannot make this summary, though Python workers can."""


def refuse_observed(frame: DataFrame) -> None:
    """An `Observation` waits for the end of a SQL execution, and our passes are jobs of RDDs."""
    if is_remote(frame.sparkSession):
        return
    with contextlib.suppress(Py4JError):  # a platform that allows only Spark's public methods
        if _OBSERVES.search(frame._jdf.queryExecution().analyzed().toString()):
            raise UnsupportedError("its DataFrame has observed metrics")


class JvmPasses:
    """A Java `package`'s passes over a frame's columns, or all. Errors call them by `names`."""

    def __init__(
        self,
        frame: DataFrame,
        columns: Sequence[Column | str],
        names: Sequence[str],
        package: str = "metrics",
    ) -> None:
        spark = frame.sparkSession
        self._names, self._settings, self._context = names, Settings(spark.conf), spark.sparkContext
        # In a fresh session, compiling takes about as long as planning, which runs no job.
        with ThreadPoolExecutor(1, "spark-dist-compile") as pool:
            compiling = pool.submit(shipped, self._context, package, "passes")
            self._frame, self._selected = frame, frame.select(*columns) if columns else frame
            if not compiling.done():
                self._selected._jdf.queryExecution().executedPlan()
        if not (classes := compiling.result()):
            raise NotForJvm("this platform does not accept jars")
        self._classes, self.new = classes, classes.new
        self.commits = Commits()

    @functools.cached_property
    def key(self) -> Hashable | None:
        """Equal only for passes over the same values. None if that cannot be shown."""
        self._selected, self.commits = unplanned(self._selected), Commits(self._selected)
        return key_of(self._selected)

    @functools.cached_property
    def _items(self) -> JavaObject:
        """Not before it is needed: under adaptive execution, this runs the plan's shuffles."""
        return self._selected._jdf.queryExecution().toRdd().toJavaRDD()

    @contextlib.contextmanager
    def reusing_input(self) -> Iterator[None]:
        """Passes inside may score the stored rows that another model has scored."""
        key = self.key
        stored = over_kept_input(self._frame, self._selected, self._classes, self.commits)
        with stored if key else contextlib.nullcontext() as query:
            if query:
                self._items = query.toRdd().toJavaRDD()
            start = time.perf_counter()
            yield
            REPEATS.add_load(self._selected, time.perf_counter() - start)

    def summaries(self, summarize: JavaObject, most_bytes: int = 0) -> list[np.ndarray]:
        """One job, which gives a summary for each partition that has rows.

        If so many of `most_bytes` would be too much for the driver, `summarize` also merges some.
        """
        records = self._items.mapPartitions(summarize)
        if most_bytes:
            count, most = records.getNumPartitions(), max(1, int(self._room() // most_bytes))
            while count > most:
                count = math.ceil(count / max(2, most))  # a task's sort may hold all that it merges
                groups = java_names().org.apache.spark.HashPartitioner(count)
                keyed = records.keyBy(self.new("PartitionNumber"))
                in_order = keyed.repartitionAndSortWithinPartitions(groups).values()
                records = in_order.mapPartitions(summarize)
        return list(map(self._summary, RDD(records, self._context, NoOpSerializer()).collect()))

    def bytes_per_partition(self) -> int:
        """How large the summaries may be, if the driver is to collect them without merges."""
        return int(self._room() // max(1, self._items.getNumPartitions()))

    @contextlib.contextmanager
    def packed(self, pack: JavaObject) -> Iterator[None]:
        """Passes inside read the blocks that `pack` makes, so that the frame is evaluated once.

        The blocks wait on disk, where they evict nothing that the user has cached.
        """
        rows, blocks = self._items, self._items.mapPartitions(pack)
        try:
            on_disk = java_names().org.apache.spark.storage.StorageLevel.DISK_ONLY()
            self._items = blocks.setName("spark_dist blocks").persist(on_disk)
        except Py4JError as error:
            said = str(error).partition("\n\tat ")[0]
            raise UnsupportedError(f"this platform refuses to persist an RDD: {said}") from error
        try:
            yield
        finally:
            self._items = rows
            blocks.unpersist(False)  # blocking=False

    @contextlib.contextmanager
    def broadcast(self, numbers: np.ndarray) -> Iterator[JavaObject]:
        shared = self._context._jsc.broadcast(numbers.astype("<f8", copy=False).tobytes())
        try:
            yield shared
        finally:
            shared.destroy()

    def _room(self) -> float:
        return min(_MOST_COLLECTED, self._settings.result_bytes() / 2)

    def _summary(self, record: bytes) -> np.ndarray:
        if (column := int(np.frombuffer(record, "<f8", 1)[0])) >= 0:
            raise DataError(f"column '{self._names[column]}' holds {record[8:].decode()}")
        return np.frombuffer(record, "<f8", offset=8)
