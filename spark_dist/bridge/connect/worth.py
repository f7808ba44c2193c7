"""Decides whether a Connect frame is so large that compiling its `transform` pays."""

import itertools
import re
import weakref
from collections.abc import Sequence
from typing import cast

from pyspark.errors import PySparkException
from pyspark.ml import Transformer
from pyspark.ml.feature import ImputerModel
from pyspark.sql import DataFrame
from pyspark.sql.connect.dataframe import DataFrame as RemoteFrame
from pyspark.sql.connect.plan import LogicalPlan

from spark_dist.cluster.backends.connect.discovery import default_partitions

# Compiling saves more time than it takes from so many bytes for each core, times the stages.
LEAST_WORK = 16 << 20
# The same for a session's first compiled `transform`, which also builds the jar.
FIRST_LEAST_WORK = 192 << 20
# A smaller frame is not worth the round trip that counts the cores.
_LEAST_BYTES = 1 << 20

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")  # an unknown size is given in EiB
_SIZE = re.compile(r"^([ :+-]*)\w.* Statistics\(sizeInBytes=([\d.E+]+) (\w+)", re.MULTILINE)
_SAME_ROWS = ("Drop", "Project", "TransformerRelation", "WithColumns", "WithColumnsRenamed")

_shares: "weakref.WeakKeyDictionary[LogicalPlan, float]" = weakref.WeakKeyDictionary()


def is_worth_compiling(frame: DataFrame, stages: Sequence[Transformer], has_jar: bool) -> bool:
    """A source is asked about once, however many stages follow it one by one."""
    count = sum(not isinstance(one, ImputerModel) for one in stages)  # which needs no UDF
    source = vars(frame)["_plan"]
    while type(source).__name__ in _SAME_ROWS and source._child:
        source = source._child
    if not count or type(source).__name__ == "LocalRelation":
        return False
    if source not in _shares:
        try:
            _shares[source] = _bytes_per_core(RemoteFrame(source, frame.sparkSession))  # type: ignore[arg-type]
        except PySparkException:  # an action will raise it
            return False
    return _shares[source] * count >= (LEAST_WORK if has_jar else FIRST_LEAST_WORK)


def _bytes_per_core(frame: RemoteFrame) -> float:
    """By the optimizer's estimate. An unknown size counts as none, and a stream's as endless."""
    size = _estimated_size(frame._explain_string(mode="cost"))
    if size is None:
        return float("inf") if frame.isStreaming else 0
    if size < _LEAST_BYTES:
        return 0
    cores = default_partitions(cast(DataFrame, frame).sparkSession)
    return size / cores if cores else 0


def _estimated_size(explained: str) -> float | None:
    """The bytes of a plan's result or of its known sources, if fewer: joins are overestimated."""
    nodes = [
        (len(indent), float(number) * 1024 ** _UNITS.index(unit) if unit in _UNITS else None)
        for indent, number, unit in _SIZE.findall(explained)
    ]
    pairs = itertools.pairwise([*nodes, (0, None)])
    leaves = [size for (depth, size), (following, _) in pairs if following <= depth]
    if not (known := [size for size in leaves if size is not None]):
        return None
    return sum(known) if nodes[0][1] is None else min(sum(known), nodes[0][1])
