"""What evaluations reuse: an earlier one's summaries, or the rows that another model scored."""

import contextlib
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator

import numpy as np
from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import Helpers, java_frame, java_names
from spark_dist.cluster.reuse.keeping import Claim, Kept
from spark_dist.cluster.reuse.lineage import lineage_helper

_MOST_RECENT, _MOST_SUMMARY_BYTES = 8, 8 << 20

_lock = threading.Lock()
_summaries: OrderedDict[Hashable, list[np.ndarray]] = OrderedDict()
_seen_inputs: deque[str] = deque(maxlen=_MOST_RECENT)
_inputs: "weakref.WeakKeyDictionary[DataFrame, weakref.ref[DataFrame]]" = (
    weakref.WeakKeyDictionary()
)


def scored_from(given: DataFrame, scored: DataFrame) -> DataFrame:
    """Returns `scored`, which programs seldom hold. What is kept for it lasts as `given` does."""
    _inputs[scored] = weakref.ref(given)
    return scored


def remembered(key: Hashable, summarize: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    """What `summarize` gave for this key lately, or else gives now. The arrays are read-only."""
    if (found := _summaries.get(key)) is None:
        found = summarize()
        if sum(one.nbytes for one in found) <= _MOST_SUMMARY_BYTES:
            with _lock:
                _summaries[key] = found
                if len(_summaries) > _MOST_RECENT:
                    _summaries.popitem(last=False)
    return found


def forget_evaluations() -> None:
    with _lock:
        _summaries.clear()
        _seen_inputs.clear()


@contextlib.contextmanager
def over_kept_input(
    frame: DataFrame, selected: DataFrame, classes: Helpers
) -> Iterator[JavaObject | None]:
    """A query that gives `selected`, some repeatable columns of `frame`, by scoring stored rows.

    It is None where storing them would not pay. Rows are stored when they are scored a second time,
    or at once if they are a split, which is a small part of what must be read and sorted for it.
    """
    context = frame.sparkSession.sparkContext
    helper = lineage_helper(context)
    assert helper
    try:
        cut = helper.scoredInput(java_frame(selected))
    except Py4JError:  # a plan of some other build of Spark
        cut = None
    if not cut:
        yield None
        return
    key, given = cut.key(), _inputs.get(frame)
    claim = Claim(key, given() if given else frame)
    if not (claim.kept or key in _seen_inputs or cut.isSampled()):
        _seen_inputs.append(key)
        yield None
        return
    kept = claim.kept or Kept(context, _on_disk(cut.inputRows(), classes))
    try:
        yield cut.over(kept.rdd.mapPartitions(classes.new("RowBlocks", True)))  # unpacks
    except BaseException:
        kept.release()
        raise
    claim.keep(kept)


def _on_disk(rows: JavaObject, classes: Helpers) -> JavaObject:
    """There they evict nothing that the user has cached."""
    blocks = rows.mapPartitions(classes.new("RowBlocks", False))  # unpacks
    level = java_names().org.apache.spark.storage.StorageLevel.DISK_ONLY()
    with contextlib.suppress(Py4JError):  # a platform may refuse, and the rows are then read anew
        blocks.setName("spark_dist rows").persist(level)
    return blocks
