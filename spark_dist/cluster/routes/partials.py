"""Tree aggregation of tasks' partial results, in partition order, so that it is deterministic."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from spark_dist.cluster.backends.base import Partitions
from spark_dist.cluster.control.failures import DETERMINISTIC, Failure
from spark_dist.cluster.executor.task import Outcome
from spark_dist.cluster.executor.work import Value
from spark_dist.errors import DataError

DRIVER_BYTES = 256 << 20


class TreeAggregation(NamedTuple):
    """The limits of a tree aggregation, as in `RDD.treeAggregate`.

    `depth` is MLlib's aggregationDepth, and `result_bytes` is Spark's maxResultSize.
    """

    depth: int
    result_bytes: float

    @property
    def driver_bytes(self) -> float:
        """Summaries are merged on the executors until this much is left for the driver."""
        return min(DRIVER_BYTES, self.result_bytes / 2)


def merge_partials(
    partials: Partitions[Outcome[Value] | Failure],
    merge: Callable[[Value, Value], Value],
    summary_bytes: int,
    aggregation: TreeAggregation,
) -> Outcome[Value]:
    """Merges the tasks' outcomes into one, or raises the first task's failure."""
    count, span, in_order = partials.num_partitions(), 1, functools.partial(_merge, merge)
    fan_in = max(2, math.ceil(count ** (1 / aggregation.depth)))

    def merged(_: int, some: Iterable[Outcome[Value] | Failure]) -> list[Outcome[Value] | Failure]:
        return [in_order(found)] if (found := list(some)) else []

    while count > 1 and count * summary_bytes > aggregation.driver_bytes:
        count, span = math.ceil(count / fan_in), span * fan_in
        partials = partials.shuffle(count, functools.partial(_subtree, span)).map(merged)
    if not (outcomes := partials.collect()):  # a frame may have no partitions, and so no tasks
        raise DataError("the DataFrame is empty: there are no rows to read")
    whole = in_order(outcomes)
    if isinstance(whole, Failure):
        raise whole.as_error(role="the task for partition")
    return whole


def _subtree(span: int, partial: Outcome | Failure) -> int:
    return partial.rank // span


def _merge(
    merge: Callable[[Value, Value], Value], partials: Iterable[Outcome[Value] | Failure]
) -> Outcome[Value] | Failure:
    outcomes = []
    for partial in sorted(partials, key=lambda partial: partial.rank):
        if isinstance(partial, Failure):
            return partial
        outcomes.append(partial)
    try:
        value = functools.reduce(merge, (outcome.value for outcome in outcomes))
    except DETERMINISTIC as error:  # on an executor, Spark would retry it and lose its type
        return Failure.of(error, outcomes[0].rank)
    reports = tuple(report for outcome in outcomes for report in outcome.reports)
    return Outcome(outcomes[0].rank, value, reports)
