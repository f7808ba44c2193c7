"""What the ranks must agree on about the labels and weights."""

from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.trees.table import Table
from spark_dist.collective import Group
from spark_dist.errors import DataError


class Labels(NamedTuple):
    """`centre` is the middle of their range, and `scale` its length."""

    centre: float
    scale: float
    largest: float
    weighted: bool
    most_rows: int


def survey_labels(table: Table, group: Group) -> Labels:
    ends = [(sign * table.label).max(initial=-np.inf) for sign in (1, -1)]
    own = np.array([*ends, (table.weight != 1).any(), len(table.label)], float)
    largest, negated, weighted, most_rows = group.all_reduce(own, "max").tolist()
    if max(largest, negated) > 1e150:
        raise DataError("the labels are so large that squares overflow")
    return Labels(
        (largest - negated) / 2, largest + negated, largest, bool(weighted), int(most_rows)
    )
