"""The cache of blocks that Python workers pack, over Spark Connect."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_dist.cluster.backends.connect.partitions import (
    FramePartitions,
    of_blocks,
    to_partitions,
)
from spark_dist.cluster.backends.connect.session import small_arrow_batches
from spark_dist.cluster.backends.connect.tasks import partition_number
from spark_dist.cluster.data import block_format
from spark_dist.cluster.data.packing import ArrowPacking
from spark_dist.cluster.executor.version_check import VersionChecked
from spark_dist.cluster.planning.assignment import Assignment, Partition, assign_blocks
from spark_dist.engines.residuals import ResidualQuery
from spark_dist.errors import UnsupportedError

_log = logging.getLogger("spark_dist")

_PLACE = ["source", "partition", "number"]
_SCHEMA = "source int, partition int, number int, header binary, block binary"
# A client cannot count a frame's partitions, so one pass joins them into at most so many.
_TASKS_PER_SLOT, _LEAST_TASKS = 4, 64


class FrameStore:
    """The `BlockStore` that needs no jar: blocks are the rows of a cached DataFrame."""

    packer = "arrow"
    is_served = False
    is_reused = False
    can_stream = True
    partitions = None
    """A client cannot know their number beforehand."""

    def __init__(self, packings: Sequence[ArrowPacking], level: StorageLevel | None) -> None:
        self._packings, self._level = packings, level or StorageLevel.MEMORY_AND_DISK_DESER
        self._cleanup = contextlib.ExitStack()
        self._cached: list[DataFrame] = []
        self._places: list[tuple[int, int]] = []
        self._most_tasks, self._is_persisted = _LEAST_TASKS, True
        self.stored: list[Partition] = []
        self.headers: list[block_format.Header] = []

    def __enter__(self) -> "FrameStore":
        self._cleanup.enter_context(small_arrow_batches(self._packings[0].frame.sparkSession))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def peek(self, slots: int) -> bool:
        self._most_tasks = max(_LEAST_TASKS, _TASKS_PER_SLOT * slots)
        frame = self._packings[0].frame
        sizes = [F.col("size")] * ("size" in frame.columns)
        for (width,) in frame.select(F.coalesce(*sizes, F.size("features"))).head(1):
            if width and 0 < width <= block_format.MAX_WIDTH:
                self.headers = [
                    block_format.Header(block_format.Kind.DENSE, 0, width, (0, 0, 0), 0)
                ]
        return bool(self.headers)

    def stream(self, slots: int | None, *, again: bool) -> FramePartitions[block_format.Packed]:
        if again or self._cached:
            blocks = self._packed().select("block")
            return of_blocks(blocks.coalesce(self._most_tasks), self._most_tasks)
        frame, pack = self._packings[0]
        return FramePartitions(frame.coalesce(self._most_tasks), self._most_tasks, pack)

    def residual_sums(self, queries: Sequence[ResidualQuery], slots: int | None) -> None:
        return None

    def _packed(self) -> DataFrame:
        """All blocks. The first job that reads them caches them."""
        if not self._cached:
            parts = (
                frame.mapInArrow(
                    VersionChecked(functools.partial(_numbered, source, pack)), _SCHEMA
                )
                for source, (frame, pack) in enumerate(self._packings)
            )
            self._keep(functools.reduce(lambda one, other: one.union(other), parts))
        return self._cached[0]

    def store(self) -> None:
        listed = sorted(self._packed().select(*_PLACE, "header").collect())
        self.stored, self._places = [], []
        for index, (place, rows) in enumerate(itertools.groupby(listed, lambda row: row[:2])):
            headers = block_format.read_headers(b"".join(row.header for row in rows))
            self.stored.append(Partition(index, "", headers, place[0]))
            self._places.append(place)
        self.headers = [header for partition in self.stored for header in partition.headers]

    def restore(self) -> bool:
        """Packs again what was lost with an executor. Returns whether the blocks are as before."""
        before = self.headers
        self.store()
        return self._is_persisted and self.headers == before

    def progress(self) -> tuple[int, int, int]:
        return 0, 0, 0  # the server does not say

    def store_if_within(self, limit: int) -> int | None:
        return None  # one row, which is all that `peek` reads, says nothing of the size

    def least_bytes(self) -> None:
        return None

    def collect(self) -> list[bytes]:
        return [row.block for row in sorted(self._cached[0].collect(), key=lambda row: row[:3])]

    def local_iterator(self) -> Iterable[bytes]:
        return self.collect()

    def collect_if_within(self, limit: int) -> None:
        return None  # the Arrow packer runs in Python workers anyway

    def cached(self, partitions: int) -> FramePartitions[block_format.Packed]:
        if not self._is_persisted:
            raise UnsupportedError("the server refuses to persist, and rounds need cached rows")
        distributed = self.distribute(
            assign_blocks(self.stored, min(partitions, len(self.headers)), {})
        )
        return of_blocks(self._keep(distributed.frame), distributed.count)

    def distribute(
        self, assignments: Sequence[Assignment], alone_unshuffled: bool = False
    ) -> FramePartitions[block_format.Packed]:
        """A partition for each rank, which holds its assigned blocks in order."""
        blocks, count = self._cached[0].drop("header"), len(assignments)
        if count == 1 and alone_unshuffled:
            return of_blocks(blocks.select("block").coalesce(1), 1)
        spark = blocks.sparkSession
        owners = [
            (*self._places[index], number, rank)
            for rank, assignment in enumerate(assignments)
            for index, number in assignment.blocks
        ]
        listed = spark.createDataFrame(owners, "source int, partition int, number int, rank int")
        # A partition that was lost may come back with other blocks. Rank 0 takes any new ones.
        owned = blocks.join(F.broadcast(listed), _PLACE, "left").fillna(0, "rank")
        # Spark would drop a stage that has no rows at all.
        blanks = spark.range(count, numPartitions=1).select(F.col("id").cast("int").alias("rank"))
        moved = to_partitions(owned.unionByName(blanks, True), F.col("rank"), count)
        return of_blocks(moved.sortWithinPartitions(*_PLACE).select("block"), count)

    def _keep(self, frame: DataFrame) -> DataFrame:
        self._cached.append(frame)
        try:
            self._cleanup.callback(frame.persist(self._level).unpersist)
        except PySparkException as error:  # as Databricks' serverless compute does
            self._is_persisted = False
            said = str(error).partition("\n")[0]
            _log.warning("The server refuses to persist, so the rows are read twice: %s", said)
        return frame


def _numbered(
    source: int,
    pack: Callable[[Iterable[pa.RecordBatch]], Iterator[bytes]],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for number, block in enumerate(pack(batches)):
        place = (pa.array([part], pa.int32()) for part in (source, partition_number(), number))
        data = (
            pa.array([part], pa.binary()) for part in (block_format.inventory_header(block), block)
        )
        yield pa.record_batch([*place, *data], [*_PLACE, "header", "block"])
