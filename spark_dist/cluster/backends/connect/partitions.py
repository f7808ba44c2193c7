"""`Partitions` over Spark Connect, where tasks are `mapInArrow` calls on a DataFrame."""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.resource import ResourceProfile
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_dist.cluster.backends.base import Item, Output, Partitions
from spark_dist.cluster.backends.connect.tasks import (
    as_batches,
    blocks_in,
    partition_number,
    unpickled,
)
from spark_dist.cluster.control.result_chunks import Piece, decode, other_items
from spark_dist.cluster.data.block_format import Packed
from spark_dist.cluster.executor.pickling import dumps
from spark_dist.cluster.executor.version_check import VersionChecked

_PIECES = T.StructType().add("table", T.IntegerType()).add("block", T.BinaryType())


@dataclass(frozen=True)
class FramePartitions(Partitions[Item]):
    """`Partitions` that are those of a DataFrame, which has at most `count`.

    `read` runs on the executors, and turns a partition's Arrow batches into its items.
    """

    frame: DataFrame
    count: int
    read: Callable[[Iterable[pa.RecordBatch]], Iterable[Item]]

    def num_partitions(self) -> int:
        return self.count

    def map(
        self, task: Callable[[int, Iterable[Item]], Iterable[Output]]
    ) -> "FramePartitions[Output]":
        read = self.read
        return FramePartitions(
            self.frame, self.count, lambda batches: task(partition_number(), read(batches))
        )

    def shuffle(self, count: int, partition_of: Callable[[Item], int]) -> "FramePartitions[Item]":
        placed = self.map(lambda _, items: (Piece(partition_of(one), dumps(one)) for one in items))
        moved = to_partitions(placed.output(), F.col("table"), count)
        return FramePartitions(moved, count, unpickled)

    def collect(self) -> list[Item]:
        return items_of(self.output())

    def output(self, barrier: bool = False, profile: ResourceProfile | None = None) -> DataFrame:
        """A row of `table` and `block` for each `Piece`; other items are for `items_of`."""
        write = VersionChecked(functools.partial(as_batches, self.read))
        return self.frame.mapInArrow(write, _PIECES, barrier, profile)


def of_blocks(frame: DataFrame, count: int) -> FramePartitions[Packed]:
    """The partitions of a frame with a column `block`."""
    return FramePartitions(frame, count, blocks_in)


def items_of(output: DataFrame) -> list:
    return decode(other_items(output).collect())


def to_partitions(frame: DataFrame, number: Column, count: int) -> DataFrame:
    """Sends each row to the partition with its `number`, by a key that Spark hashes there."""
    keys = F.lit(np.array(_keys_for(count), np.int32))
    return frame.repartition(count, keys[number])


@functools.lru_cache(maxsize=8)
def _keys_for(count: int) -> list[int]:
    found: dict[int, int] = {}
    for key in itertools.takewhile(lambda _: len(found) < count, itertools.count()):
        found.setdefault(spark_hash(key) % count, key)
    return [found[number] for number in range(count)]


def spark_hash(value: int) -> int:
    """Spark's `hash` of an int: 32-bit MurmurHash3 with the seed 42."""

    def times(one: int, other: int) -> int:
        return one * other % 2**32

    def turned(word: int, bits: int) -> int:
        return (word << bits | word >> 32 - bits) % 2**32

    word = 42 ^ times(turned(times(value, 0xCC9E2D51), 15), 0x1B873593)
    word = times(turned(word, 13) * 5 + 0xE6546B64, 1) ^ 4
    word = times(word ^ word >> 16, 0x85EBCA6B)
    word = times(word ^ word >> 13, 0xC2B2AE35)
    word ^= word >> 16
    return word - 2**32 * (word >= 2**31)
