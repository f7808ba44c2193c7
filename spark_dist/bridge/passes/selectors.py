"""Fits the feature selectors from moments, sums and counts of each feature."""

import numpy as np

from spark_dist.algorithms.features.distinct_values import DistinctValues
from spark_dist.algorithms.features.selectors import univariate
from spark_dist.algorithms.features.selectors.base import Selector
from spark_dist.algorithms.features.selectors.variance import VarianceThresholdSelectorModel
from spark_dist.algorithms.statistics.chi_square import Contingency
from spark_dist.algorithms.statistics.f_tests import ClassSums, Spread
from spark_dist.bridge.passes.columns import Columns
from spark_dist.bridge.passes.vectors import Summary, run_pass, summaries
from spark_dist.cluster.backends.classic.metric_passes import NotForJvm
from spark_dist.engines.tables.table import merge_pairwise
from spark_dist.stages import Params

# A task's table of counts is up to four times the size of its summary.
_MOST_VALUES = 1 << 21


def variance_selector(params: Params, columns: Columns) -> Selector:
    def spread(found: Summary) -> Spread:
        mean, scatter = np.pad(found.numbers.reshape(2, -1), ((0, 0), (0, 1)))  # for no label
        return Spread(found.rows, mean, scatter, np.zeros_like(mean))

    parts = map(spread, summaries(columns, "FeatureMoments", 2))
    return VarianceThresholdSelectorModel.of_spread(params, merge_pairwise(parts, Spread.merge))


def chi_square_selector(params: Params, columns: Columns) -> Selector:
    return univariate.ChiSqSelectorModel.of_summary(params, _contingency(columns))


def univariate_selector(params: Params, columns: Columns) -> Selector:
    kind, found = univariate.summary_class(params), univariate.UnivariateFeatureSelectorModel
    if kind is Contingency:
        return found.of_summary(params, _contingency(columns))
    parts = _labelled(columns, "LabelSums", kind is ClassSums)
    if kind is ClassSums:
        return found.of_summary(params, merge_pairwise(map(_class_sums, parts), ClassSums.merge))
    return found.of_summary(params, merge_pairwise(map(_spread, parts), Spread.merge))


def _labelled(columns: Columns, java_class: str, *arguments: object) -> list[Summary]:
    passes = columns.passes()
    share = min(_MOST_VALUES, passes.bytes_per_partition() // 8)
    found = run_pass(columns, passes, passes.new(java_class, share, *arguments))
    if not all(one.rows for one in found):
        raise NotForJvm(f"a partition's statistics are more than {share:,} numbers")
    return found


def _spread(found: Summary) -> Spread:
    mean, scatter, cross, _ = np.split(found.numbers, _ends(found.width))
    return Spread(found.rows, mean, scatter, np.append(cross, scatter[-1]))


def _class_sums(found: Summary) -> ClassSums:
    mean, scatter, squares, rest = np.split(found.numbers, _ends(found.width))
    classes = rest.reshape(-1, 2 + found.width)
    spread = Spread(found.rows, mean, scatter, np.zeros_like(mean))
    return ClassSums(classes[:, 0], classes[:, 1], classes[:, 2:], squares, spread)


def _ends(width: int) -> np.ndarray:
    """Those of the first parts of a summary of `LabelSums`."""
    return np.cumsum([width + 1, width + 1, width])


def _contingency(columns: Columns) -> Contingency:
    found, (features, label) = _labelled(columns, "ValueCounts"), columns.fields
    entries = np.concatenate([one.numbers for one in found]).reshape(-1, 4)
    entries, width = entries[entries[:, 0].argsort()], found[0].width
    labels, firsts = np.unique(entries[:, 0], return_index=True)
    univariate.require_few_cells(len(labels), width)

    def counts_of(own: np.ndarray) -> DistinctValues:
        every = DistinctValues(own[:, 1].astype(int), own[:, 2], own[:, 3].astype(np.int64))
        rows = every.counts[every.columns < 0].sum()
        return every.select(every.columns >= 0).with_zeros(rows, width)

    parts = map(counts_of, np.split(entries, firsts[1:]))
    return Contingency.of_counts(labels, parts, width, (features.name, label.name))
