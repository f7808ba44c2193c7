"""Estimates of a frame's size, from its plan and Spark's cache. None of them runs a job."""

from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import java_frame, java_names
from spark_dist.cluster.settings import is_remote

_UNKNOWN_SIZE, _LARGE = 2**50, 64 << 20
# Other sources have no size, or must be asked for it.
_SIZED = ("LocalRelation", "LogicalRelation", "OneRowRelation", "Range")
_MULTIPLYING = ("JOIN", "GENERATE")


def estimated_bytes(frame: DataFrame) -> int:
    """The optimizer's estimate of the frame's size; 0 where it has none."""
    if is_remote(frame.sparkSession):
        return 0
    size = int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))
    return size if size < _UNKNOWN_SIZE else 0


def would_evict(frame: DataFrame) -> bool:
    """Whether blocks kept in memory would push their cached frame out of it.

    Spark would then write the frame to disk and read it back, which costs more than the blocks do.
    """
    if not frame.storageLevel.useMemory:
        return False
    status = frame.sparkSession.sparkContext._jsc.sc().getExecutorMemoryStatus().valuesIterator()
    free = 0
    while status.hasNext():
        free += status.next()._2()
    return free < estimated_bytes(frame)


def large_cached_bytes(frame: DataFrame) -> int:
    """The frame's cached size, if it is large and fully cached; else 0."""
    if not frame.storageLevel.useMemory:
        return 0
    caches = frame.sparkSession._jsparkSession.sharedState().cacheManager()
    cache = caches.lookupCachedData(frame._jdf).get().cachedRepresentation()
    if not cache.cacheBuilder().isCachedColumnBuffersLoaded():
        return 0
    size = int(str(cache.computeStats().sizeInBytes()))
    return size if size >= _LARGE else 0


def is_small(frame: DataFrame, limit: int) -> bool:
    """By its sources, since asking the optimizer would fix which caches the frame uses."""
    plan = java_frame(frame).queryExecution().analyzed()
    patterns = java_names().org.apache.spark.sql.catalyst.trees.TreePattern
    if plan.isStreaming() or any(plan.containsPattern(patterns.withName(n)) for n in _MULTIPLYING):
        return False
    leaves, total = plan.collectLeaves(), 0
    for leaf in map(leaves.apply, range(leaves.size())):
        if leaf.nodeName() not in _SIZED:
            return False
        if (total := total + int(str(leaf.computeStats().sizeInBytes()))) >= limit:
            return False
    return True
