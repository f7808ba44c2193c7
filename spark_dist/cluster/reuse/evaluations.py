"""What evaluations reuse: an earlier one's summaries, or the rows that another model scored."""

import contextlib
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar, cast

from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import Helpers, java_frame, java_names
from spark_dist.cluster.reuse.commits import Commits
from spark_dist.cluster.reuse.keeping import Claim, Kept
from spark_dist.cluster.reuse.lineage import lineage_helper

Summary = TypeVar("Summary")

_MOST_RECENT, _MOST_SUMMARY_BYTES = 8, 8 << 20

_lock = threading.Lock()
_summaries: OrderedDict[Hashable, object] = OrderedDict()
_seen_inputs: deque[tuple[str, "weakref.ref[DataFrame]"]] = deque(maxlen=_MOST_RECENT)
_inputs: "weakref.WeakKeyDictionary[DataFrame, weakref.ref[DataFrame]]" = (
    weakref.WeakKeyDictionary()
)


def scored_from(given: DataFrame, scored: DataFrame) -> DataFrame:
    """Returns `scored`, which programs seldom hold. What is kept for it lasts as `given` does."""
    _inputs[scored] = weakref.ref(given)
    return scored


def remembered(
    key: Hashable | None, summarize: Callable[[], tuple[Summary, int]], commits: Commits
) -> Summary:
    """The summary that this key had lately, or else a new one. `summarize` gives its bytes too."""
    if (found := _summaries.get(key)) is not None:
        return cast(Summary, found)
    summary, nbytes = summarize()
    if key and nbytes <= _MOST_SUMMARY_BYTES and not commits.have_landed():
        with _lock:
            _summaries[key] = summary
            if len(_summaries) > _MOST_RECENT:
                _summaries.popitem(last=False)
    return summary


def forget_evaluations() -> None:
    with _lock:
        _summaries.clear()
        _seen_inputs.clear()


@contextlib.contextmanager
def over_kept_input(
    frame: DataFrame, selected: DataFrame, classes: Helpers, commits: Commits
) -> Iterator[JavaObject | None]:
    """A query that gives `selected`, some repeatable columns of `frame`, by scoring stored rows.

    It is None where storing them would not pay. Rows are stored when a second frame scores them,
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
    claim = Claim(key, given() if given else frame, commits)
    is_seen = any(seen == key and by() is not frame for seen, by in _seen_inputs.copy())
    if not (claim.kept or is_seen or cut.isSampled()):
        _seen_inputs.append((key, weakref.ref(frame)))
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
