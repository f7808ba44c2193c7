"""`StringIndexer`, and its inverse, `IndexToString`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.algorithms.features import counting
from spark_dist.algorithms.features.base import (
    SKIP_OR_KEEP,
    Attributes,
    Inputs,
    InvalidValue,
    Transform,
    refuse,
)
from spark_dist.algorithms.features.counting import Counts
from spark_dist.collective import Group
from spark_dist.engines.tables import Numbers, Strings, arrow

MAX_LABELS = 1 << 24
ORDERS = ("frequencyDesc", "frequencyAsc", "alphabetDesc", "alphabetAsc")


def _one_string(text: str) -> pa.Array:
    return arrow.strings_of(np.array([0, len(text)]), np.frombuffer(text.encode(), np.uint8))


@dataclass(frozen=True)
class StringIndexer:
    """Learns a column's labels in one of the `ORDERS`.

    With `as_in_java`, strings compare as in `Counts.alphabetical`. A column that was made
    `of_floats` has no label for NaN. With `by_bytes`, malformed strings are told apart before they
    are decoded, as in SQL, and so labels may repeat.
    """

    order: str = "frequencyDesc"
    handle_invalid: str = "error"
    as_in_java: bool = False
    of_floats: bool = False
    by_bytes: bool = False

    def fit(self, inputs: Inputs[Strings], group: Group) -> "LabelIndex":
        own = inputs.reduce(self._count, Counts.merge) or Counts.empty(1)
        totals = counting.total_counts(own, group)
        if (count := group.all_reduce(len(totals.strings))) > MAX_LABELS:
            raise InvalidValue(f"has {count:,} distinct values, of at most {MAX_LABELS:,}")
        counts = counting.gather_counts(totals, group)
        if self.of_floats:
            is_nan = pc.index_in(counts.strings, value_set=_one_string("NaN"))
            counts = counts.take(np.flatnonzero(arrow.integers_of(is_nan) < 0))
        (ordered,) = group.broadcast_object_list([self._ordered(counts).strings])
        labels = arrow.decoded(ordered)
        may_repeat = pc.any(pc.match_substring(labels, "\ufffd")).as_py()
        return LabelIndex(labels, self.handle_invalid, bool(may_repeat))

    def _count(self, column: Strings) -> Counts:
        return Counts.of((self.by_bytes and column.undecoded) or column)

    def _ordered(self, counts: Counts) -> Counts:
        if self.as_in_java:
            counts = Counts(arrow.decoded(counts.strings), counts.counts)
        descending = self.order.endswith("Desc")
        if self.order.startswith("frequency"):
            return counts.by_frequency(descending=descending, as_in_java=self.as_in_java)
        ascending = counts.alphabetical(as_in_java=self.as_in_java)
        return ascending.take(np.arange(len(counts.strings))[::-1]) if descending else ascending


@dataclass(frozen=True)
class LabelIndex(Transform[Strings]):
    """Replaces each string by its position among the `labels`. A kept invalid one comes last.

    If the labels `may_repeat`, a string gets the last of its positions, as in MLlib.
    """

    labels: pa.Array
    handle_invalid: str
    may_repeat: bool = False

    def apply(self, *columns: Strings) -> Numbers:
        (column,) = columns
        indices = self._positions(column)

        def words(row: int) -> str:
            code = int(column.codes[row])
            what = "a null" if code < 0 else f"the unseen label {column.dictionary[code].as_py()!r}"
            return f"holds {what}. {SKIP_OR_KEEP}"

        if self.handle_invalid != "keep":
            refuse(indices < 0, words)
        values = np.where(indices < 0, len(self.labels), indices).astype(np.float64)
        return Numbers(values, np.zeros(len(values), bool))

    def describe(self, *inputs: Attributes) -> Attributes:
        extra = [_one_string("__unknown")] if self.handle_invalid == "keep" else []
        labels = pa.concat_arrays([self.labels, *extra])
        return Attributes(arities={0: len(labels)}, labels=labels)

    @property
    def drops_rows(self) -> bool:
        return self.handle_invalid == "skip"

    def valid_rows(self, *columns: Strings) -> np.ndarray:
        return self._positions(columns[0]) >= 0

    def _positions(self, column: Strings) -> np.ndarray:
        if not self.may_repeat:
            return counting.positions_in(self.labels, column)
        from_end = counting.positions_in(self.labels[::-1], column)
        return np.where(from_end < 0, -1, len(self.labels) - 1 - from_end)


@dataclass(frozen=True)
class IndexToString:
    """Looks indices up in `labels`, or without them in the input's own."""

    labels: pa.Array | None = None

    def fit(self, inputs: Inputs[Numbers], group: Group) -> "LabelLookup":
        return LabelLookup(inputs.attributes[0].labels if self.labels is None else self.labels)


@dataclass(frozen=True)
class LabelLookup(Transform[Numbers]):
    """Replaces each index by its label. As in a JVM cast, fractions are cut off and NaN is 0."""

    labels: pa.Array

    def apply(self, *columns: Numbers) -> Strings:
        (column,) = columns
        indices = np.trunc(np.nan_to_num(column.values))
        unseen = ~column.is_null & ((indices < 0) | (indices >= len(self.labels)))
        refuse(unseen, lambda row: f"holds the index {column.values[row]}, which has no label")
        return Strings(np.where(column.is_null, -1, indices).astype(np.int32), self.labels)
