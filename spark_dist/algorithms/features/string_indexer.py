"""`StringIndexer`, and its inverse, `IndexToString`."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.algorithms.features import counting, many_labels
from spark_dist.algorithms.features.counting import Counts
from spark_dist.collective import Group
from spark_dist.engines.tables import Numbers, Stored, Strings, Workspace, arrow
from spark_dist.engines.tables.stored import in_memory
from spark_dist.stages import InvalidValue, Operation, Source, Step, Tables, register, tables
from spark_dist.stages.columns import Attributes, Field, GivenLabels, LabelPiece, Storage, numbers
from spark_dist.stages.dictionary import Dictionary
from spark_dist.stages.fitted import FeatureStage, NeedsSpark, Read
from spark_dist.stages.inputs import Input, Schema, for_each
from spark_dist.stages.java import Code, NotCompilable, literal
from spark_dist.stages.params import HANDLINGS, Params, require
from spark_dist.stages.steps import SKIP_OR_KEEP, Cells, Join, Skipping, refuse

MAX_LABELS = 1 << 24
# More labels than this are sorted by all ranks, may spill, and are looked up by a join.
_FEW_LABELS_BYTES = 2 << 20
_SHORT_DICTIONARY = 64
ORDERS = ("frequencyDesc", "frequencyAsc", "alphabetDesc", "alphabetAsc")
# From this release, StringIndexer counts and sorts in SQL.
_IN_SQL = (4, 0)


def _one_string(text: str) -> pa.Array:
    return arrow.strings_of(np.array([0, len(text)]), np.frombuffer(text.encode(), np.uint8))


@dataclass(frozen=True)
class Labels:
    """A column's `count` labels, in `pieces`. `may_repeat` is known only if they `are_few`."""

    pieces: tuple[Stored[LabelPiece], ...]
    count: int
    are_few: bool = True
    may_repeat: bool = True

    @property
    def strings(self) -> pa.Array:
        return _joined(self.pieces)


@register("StringIndexerModel", estimator="StringIndexer")
@dataclass(frozen=True)
class StringIndexerModel(FeatureStage):
    """Each column's labels."""

    labels: tuple[Labels, ...]

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        params.choice("stringOrderType", ORDERS)
        params.choice("handleInvalid", HANDLINGS)
        for name, output in params.column_pairs():
            require(not schema.is_boolean(name), f"column '{name}' is boolean")
            schema.read(name, "string", with_metadata=False)
            schema.write(output, "number", has_labels=True)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "StringIndexerModel":
        def learn(column: Input[Strings]) -> Labels:
            return LabelOrder.of(params, column.storage).labels_of(column, group)

        return cls(for_each(inputs, learn))

    @classmethod
    def of_counts(
        cls, params: Params, columns: Iterable[tuple[Field, Counts]]
    ) -> "StringIndexerModel":
        return cls(
            tuple(
                LabelOrder.of(params, one.storage).labels_among(counts) for one, counts in columns
            )
        )

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "StringIndexerModel":
        every = (one.values.cast(pa.large_string()) for one in saved.row()["labelsArray"].values)
        return cls(tuple(Labels((in_memory(LabelPiece(one)),), len(one)) for one in every))

    def to_tables(self, params: Params) -> Tables:
        lists = pa.concat_arrays([tables.listed(one.strings) for one in self.labels])
        return Tables.of_row(labelsArray=tables.listed(lists))

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        for (name, output), labels in zip(params.column_pairs(), self.labels, strict=True):
            look_up = LookUp(labels, params.text("handleInvalid"))
            source = read(name, "label", look_up.dictionary)
            if look_up.drops_rows and source.storage in ("double", "float"):
                look_up = replace(look_up, of_floats=True)
            yield output, look_up.of(source)


@dataclass(frozen=True)
class LabelOrder:
    """Learns a column's labels in one of the `ORDERS`.

    With `as_in_java`, strings compare as in Java. A column that was made `of_floats` has no label
    for NaN. With `by_bytes`, malformed strings are told apart before they are decoded, as in SQL,
    and so labels may repeat.
    """

    order: str = "frequencyDesc"
    as_in_java: bool = False
    of_floats: bool = False
    by_bytes: bool = False

    @classmethod
    def of(cls, params: Params, storage: Storage | None) -> "LabelOrder":
        """That of a `StringIndexer`, for a column that was stored so."""
        order, in_sql = params.text("stringOrderType"), params.version >= _IN_SQL
        by_bytes = in_sql or order.startswith("alphabet")
        return cls(order, not in_sql, storage in ("double", "float"), by_bytes)

    def labels_among(self, totals: Counts) -> Labels:
        """From the counts of all a column's strings, which are not yet decoded."""
        if not self.by_bytes and (decoded := arrow.decoded(totals.strings)) is not totals.strings:
            totals = Counts.empty(len(totals.counts)).merge(Counts(decoded, totals.counts))
        counts = self._eligible(totals)
        ordered = arrow.decoded(arrow.take(counts.strings, self._order_of(counts)))
        return Labels((in_memory(LabelPiece(ordered)),), len(ordered))

    def labels_of(self, inputs: Input[Strings], group: Group) -> Labels:
        workspace, shards, own = inputs.workspace, [], np.zeros(2, np.int64)
        for totals in map(self._eligible, counting.sharded_counts(inputs, self._count, group)):
            own += len(totals.strings), totals.nbytes
            shards.append(workspace.store(totals))
        count, nbytes = map(int, group.all_reduce(own))
        if count > MAX_LABELS:
            raise InvalidValue(f"has {count:,} distinct values, of at most {MAX_LABELS:,}")
        if are_few := nbytes <= _FEW_LABELS_BYTES:
            counts = counting.gather_counts(Counts.joined([one.read() for one in shards]), group)
            (ordered,) = group.broadcast_object_list([counts.take(self._order_of(counts)).strings])
            pieces = [in_memory(LabelPiece(arrow.decoded(ordered)))]
        else:
            ranges = many_labels.sort_over_ranks(
                shards, (count, nbytes), self._order_of, workspace, group
            )
            pieces = [workspace.store(LabelPiece(arrow.decoded(strings))) for strings in ranges]
        may_repeat = are_few and pc.any(pc.match_substring(_joined(pieces), "\ufffd")).as_py()
        return Labels(tuple(pieces), count, are_few, bool(may_repeat))

    def _count(self, column: Strings) -> Counts:
        return Counts.of((self.by_bytes and column.undecoded) or column)

    def _eligible(self, counts: Counts) -> Counts:
        """The strings that become labels, as they are compared."""
        if self.of_floats:
            is_nan = pc.index_in(counts.strings, value_set=_one_string("NaN"))
            counts = counts.take(np.flatnonzero(arrow.integers_of(is_nan) < 0))
        return Counts(arrow.decoded(counts.strings), counts.counts) if self.as_in_java else counts

    def _order_of(self, counts: Counts) -> np.ndarray:
        descending = self.order.endswith("Desc")
        if self.order.startswith("frequency"):
            return counts.frequency_order(descending=descending, as_in_java=self.as_in_java)
        return counts.alphabetical_order(as_in_java=self.as_in_java)[:: -1 if descending else 1]


def _joined(pieces: Sequence[Stored[LabelPiece]]) -> pa.Array:
    parts = [piece.read().strings for piece in pieces]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


@dataclass(frozen=True)
class LookUp(Skipping[Strings | GivenLabels]):
    """Replaces each value by its position among the labels. A kept invalid one comes last."""

    labels: Labels
    handle_invalid: str
    of_floats: bool = False
    kind = "number"
    is_optional = True  # as in MLlib, so that rows need no label

    @functools.cached_property
    def dictionary(self) -> Dictionary | None:
        """None for many labels, which are joined."""
        own = self.labels
        return Dictionary(own.strings, may_repeat=own.may_repeat) if own.are_few else None

    def apply(self, *columns: Strings | GivenLabels) -> Numbers:
        column, indices = columns[0], self._positions(*columns)

        def words(row: int) -> str:
            code = column.codes[row]
            what = "a null" if code < 0 else f"the unseen label {column.values[code]!r}"
            return f"holds {what}. {SKIP_OR_KEEP}"

        if self.handle_invalid != "keep":
            refuse(indices < 0, words)
        return numbers(np.where(indices < 0, self.labels.count, indices))

    def java(self, code: Code, *inputs: str) -> str:
        kernel = Dictionary(self.labels.strings).java(code)
        return f"{kernel}.index({inputs[0]}, {literal(self.handle_invalid == 'keep')})"

    def java_valid(self, code: Code, *inputs: str) -> str:
        if self.of_floats and "NaN" in self.labels.strings.to_pylist():
            raise NotCompilable("MLlib drops a NaN even if it is a label")
        return f"{Dictionary(self.labels.strings).java(code)}.find({inputs[0]}) >= 0"

    def describe(self, *inputs: Attributes) -> Attributes:
        extra = [in_memory(LabelPiece(_one_string("__unknown")))] * (self.handle_invalid == "keep")
        count, pieces = self.labels.count, self.labels.pieces
        return Attributes(arities={0: count + len(extra)}, labels=(*pieces, *extra))

    def valid_rows(self, *columns: Strings | GivenLabels) -> np.ndarray:
        return self._positions(*columns) >= 0

    def unseen(self, *columns: Strings | GivenLabels) -> list[Cells]:
        return [Cells.where(self._positions(*columns) < 0)]

    @property
    def join(self) -> Join | None:
        return None if self.labels.are_few else self._join

    def _join(
        self, batches: Callable[[], Iterator[Strings]], workspace: Workspace
    ) -> Iterator[Numbers]:
        found = many_labels.positions_among(self.labels.pieces, batches(), workspace)
        for batch, matches in zip(batches(), found, strict=True):
            known = np.full(len(batch.dictionary) + 1, -1.0)  # the last is for nulls
            for codes, positions in matches:
                known[codes] = positions
            yield numbers(known[batch.codes])

    def _positions(self, column: Strings | GivenLabels, joined: object = None) -> np.ndarray:
        if self.dictionary:
            return self.dictionary.positions(column)
        assert isinstance(joined, Numbers)
        return joined.values


@register("IndexToString")
class IndexToString(FeatureStage):
    """Looks indices up in its `labels`, or without them in the input's own."""

    takes, gives = "number", "string"

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        super().declare(params, schema)
        name = params.text("inputCol")
        require(params.texts("labels") or schema.has_labels(name), f"column '{name}' has no labels")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "IndexToString":
        (column,) = inputs
        pieces = () if params.texts("labels") else column.attributes.labels
        column.workspace.require(2 * sum(piece.nbytes for piece in pieces), "IndexToString")
        return cls()

    def operation(self, params: Params, at: int, source: Source) -> "LabelAt":
        if labels := params.texts("labels"):
            return LabelAt(pa.array(labels, pa.large_string()))
        if not source.attributes.labels:
            raise NeedsSpark(
                f"it has no labels, and column '{source.name}' brings none. Set labels."
            )
        return LabelAt(_joined(source.attributes.labels))


@dataclass(frozen=True)
class LabelAt(Operation[Numbers]):
    """Replaces each index by its label. As in a JVM cast, fractions are cut off and NaN is 0."""

    labels: pa.Array
    kind = "string"

    def apply(self, *columns: Numbers) -> Strings:
        (column,) = columns
        indices = np.trunc(np.nan_to_num(column.values))
        unseen = ~column.is_null & ((indices < 0) | (indices >= len(self.labels)))
        refuse(unseen, lambda row: f"holds the index {column.values[row]}, which has no label")
        codes = np.where(column.is_null, -1, indices).astype(np.int32)
        if len(self.labels) <= _SHORT_DICTIONARY:
            return Strings(codes, self.labels)
        # A batch is counted, spilled and decoded with its dictionary.
        used, places = np.unique(np.maximum(codes, 0), return_inverse=True)
        codes = np.where(column.is_null, -1, places).astype(np.int32)
        return Strings(codes, arrow.take(self.labels, used))

    def java(self, code: Code, *inputs: str) -> str:
        return f"{Dictionary(self.labels).java(code)}.label({inputs[0]})"
