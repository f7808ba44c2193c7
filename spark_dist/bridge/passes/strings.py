"""Fits `StringIndexer` and `CountVectorizer` from counts of strings."""

from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.features.counting import Counts
from spark_dist.algorithms.features.string_indexer import StringIndexerModel
from spark_dist.algorithms.features.text.term_counts import CountVectorizerModel
from spark_dist.bridge.passes.columns import Columns, not_empty
from spark_dist.cluster.backends.classic.metric_passes import MetricPasses, NotForJvm
from spark_dist.engines.tables import arrow
from spark_dist.stages import Params

_COLUMNS, _TERMS, _GROUPED = range(3)  # the layouts of `StringCounts`
# Each task holds its summary in its executor's heap, a few times over.
_MOST_BYTES = 16 << 20


class _Counted(NamedTuple):
    """The number of rows, and for each column its strings' occurrences and rows."""

    rows: int
    by_column: list[Counts]


def string_indexer(params: Params, columns: Columns) -> StringIndexerModel:
    return StringIndexerModel.of_counts(
        params, zip(columns.fields, label_counts(columns), strict=True)
    )


def label_counts(columns: Columns) -> list[Counts]:
    """Each column's. If the partitions' counts are too many for the driver, SQL sums them first."""
    count = len(columns.fields)
    if not (found := _count(columns.passes(), _COLUMNS, count)):
        pairs = columns.frame.selectExpr(f"posexplode(array({', '.join(columns.sql)}))")
        grouped = pairs.where("col IS NOT NULL").groupBy("pos", "col").count()
        found = _count(columns.passes(grouped), _GROUPED, count)
    if not found:
        raise NotForJvm("it has too many labels")
    return found.by_column


def count_vectorizer(params: Params, columns: Columns) -> CountVectorizerModel:
    if not (found := _count(columns.passes(), _TERMS, 1)):
        raise NotForJvm("it has too many distinct terms")
    (counts,) = found.by_column
    if arrow.decoded(counts.strings) is not counts.strings:  # several may become one term
        raise NotForJvm(f"column '{columns.fields[0].name}' holds malformed strings")
    return CountVectorizerModel.of_counts(params, counts, found.rows)


def _count(passes: MetricPasses, layout: int, columns: int) -> _Counted | None:
    """None if a partition's counts take more than its share of the driver's memory."""
    share = passes.bytes_per_partition()
    # Grouped counts get more, since any other fit would collect all these labels too.
    most_bytes = 2 * share if layout == _GROUPED else min(_MOST_BYTES, share)
    found = not_empty(passes.summaries(passes.new("StringCounts", layout, columns, most_bytes)))
    if not all(flat[0] for flat in found):
        return None
    owners, parts = zip(*map(_entries, found), strict=True)
    owner, entries, nothing = np.concatenate(owners), Counts.joined(parts), Counts.empty(2)
    by_column = [nothing.merge(entries.take(np.flatnonzero(owner == at))) for at in range(columns)]
    return _Counted(sum(int(flat[0]) for flat in found), by_column)


def _entries(flat: np.ndarray) -> tuple[np.ndarray, Counts]:
    """The column of each of a summary's strings, and their counts."""
    end = 2 + 4 * int(flat[1])
    table = flat[2:end].reshape(-1, 4).T.astype(np.int64)
    strings = arrow.strings_of(np.append(0, table[1].cumsum()), flat[end:].view(np.uint8))
    return table[0], Counts(strings, table[2:])
