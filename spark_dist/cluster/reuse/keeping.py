"""Takes persisted RDDs from the cache, and puts them there, within the application's limits."""

import contextlib
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import cast

from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import Helpers, is_stopped, spark_setting
from spark_dist.cluster.reuse.cache import CACHE, Entry
from spark_dist.cluster.reuse.commits import Commits
from spark_dist.cluster.reuse.lineage import Block, stored_blocks

_BYTES_PER_CORE = 2 << 30
_IDLE_SECONDS, _MOST_DYNAMIC_SECONDS = 1800.0, 60.0


@dataclass
class Kept:
    """A persisted RDD that may outlast its fit, and whatever `state` the next one needs."""

    context: SparkContext
    rdd: JavaObject
    state: object = None

    def blocks(self) -> list[Block]:
        return stored_blocks(self.context, self.rdd.id())

    def release(self) -> None:
        with contextlib.suppress(Py4JError):  # the context may be stopping
            if not is_stopped(self.context):
                self.rdd.unpersist(False)  # blocking=False


class Claim:
    """One fit's or evaluation's hold on the rows with this key. `kept` is None if none are kept."""

    def __init__(self, key: Hashable, owner: DataFrame | None, commits: Commits) -> None:
        self._commits = commits
        self._key, self._owner, self._entry = key, owner, CACHE.take(key)
        self.kept = cast(Kept, self._entry.value) if self._entry else None
        # Programs free memory by unpersisting every RDD.
        if self.kept and not self.kept.rdd.getStorageLevel().isValid():
            self.kept = self._entry = None

    def keep(self, kept: Kept) -> None:
        if not self._entry and self._commits.have_landed():
            kept.release()
            return
        context = kept.context
        entry = self._entry or Entry(self._key, kept, kept.release, _idle_seconds(context))
        entry.nbytes = sum(block.nbytes for block in kept.blocks())
        entry.add_owner(self._owner)
        CACHE.put(entry, room(context))


def room(context: SparkContext) -> int:
    """The most bytes that are kept, in all."""
    return _BYTES_PER_CORE * context.defaultParallelism


def evicted_first(helpers: Helpers) -> JavaObject | None:
    """An `EvictedFirst`. Without one nothing is kept, since it would displace the user's data."""
    try:
        return helpers.new("EvictedFirst")
    except Py4JError:
        return None


def _idle_seconds(context: SparkContext) -> float:
    """Dynamic allocation keeps an executor for as long as it has blocks."""
    is_dynamic = spark_setting(context, "spark.dynamicAllocation.enabled", "false")
    if is_dynamic.strip().lower() != "true":
        return _IDLE_SECONDS
    idle = spark_setting(context, "spark.dynamicAllocation.executorIdleTimeout", "60s")
    seconds = re.fullmatch(r"(\d+)s?", idle.strip().lower())
    return min(float(seconds[1]), _MOST_DYNAMIC_SECONDS) if seconds else _MOST_DYNAMIC_SECONDS
