"""`TargetEncoder`, which Spark has from 4.0.

A category of n rows becomes w·(their mean label) + (1 - w)·(the mean of all labels), where
w = n / (n + smoothing).
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.collective import Group
from spark_dist.engines.tables import Numbers
from spark_dist.errors import UnsupportedError
from spark_dist.stages import FeatureStage, Input, Params, Read, Schema, Tables, register, tables
from spark_dist.stages.columns import Attributes, numbers
from spark_dist.stages.fitted import not_numeric
from spark_dist.stages.inputs import for_each
from spark_dist.stages.java import Code, literal
from spark_dist.stages.params import require
from spark_dist.stages.steps import Cells, InvalidValue, Operation, Step, refuse

MAX_CATEGORIES = 1 << 20
# MLlib saves nulls, and all rows together, as these categories.
_NULL, _ALL = -1, 2**31 - 1
_FEW_CATEGORIES = 1 << 14
_SAVED = ("categories", "counts", "stats")


@register("TargetEncoderModel", estimator="TargetEncoder")
@dataclass(frozen=True, eq=False)
class TargetEncoderModel(FeatureStage):
    """For each column, three rows: its categories in order, their counts, and their labels' stats.

    A stat is the sum of binary labels, or the mean of continuous ones.
    """

    by_column: tuple[np.ndarray, ...]

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        params.choice("handleInvalid", ("error", "keep"))
        params.choice("targetType", ("binary", "continuous"))
        params.number("smoothing", 0)
        names, outputs = zip(*_column_pairs(params), strict=True)
        for name in (*names, params.text("labelCol")):
            require(schema.storage(name) is not None, not_numeric(name))
            schema.read(name, "number", with_metadata=False)
        for output in outputs:
            schema.write(output, "number")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "TargetEncoderModel":
        *columns, label = inputs
        is_binary = params.text("targetType") == "binary"
        try:
            totals = functools.partial(_totals, is_binary=is_binary)
            whole = reduce_over_ranks(label, group, totals, operator.add)
            refuse(whole[:1] == 0, lambda _: "holds nothing but nulls and NaN")
        except InvalidValue as invalid:
            raise InvalidValue(invalid.words, len(columns)) from None

        def bounded(sums: np.ndarray) -> np.ndarray:
            if sums.shape[1] > MAX_CATEGORIES:
                raise UnsupportedError(f"a column has over {MAX_CATEGORIES:,} categories to encode")
            if sums.shape[1] > _FEW_CATEGORIES:  # threads and ranks each have some such sums
                copies = 8 * label.workspace.host.num_threads + group.size
                label.workspace.require(copies * sums.nbytes, "TargetEncoder")
            return sums

        def learn(column: Input[Numbers]) -> np.ndarray:
            sums = reduce_over_ranks(
                column,
                group,
                lambda *batch: bounded(_sums_of_batch(*batch)),
                lambda *parts: bounded(_summed(*np.hstack(parts))),
                label,
            )
            found = np.column_stack([sums, [_ALL, *whole]])
            found[2] /= 1 if is_binary else found[1]
            return found

        return cls(for_each(columns, learn))

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "TargetEncoderModel":
        rows = saved.table().sort_by("index").to_struct_array()
        every = [np.array([tables.list_of(row[name]) for name in _SAVED]) for row in rows]
        require(len(every) == len(_column_pairs(params)), "it was fitted on other columns")
        require(all(_ALL in one[0] for one in every), "it was fitted on no labels")
        return cls(tuple(one[:, one[0].argsort()] for one in every))

    def to_tables(self, params: Params) -> Tables:
        columns = {
            name: pa.concat_arrays([tables.listed(one[at]) for one in self.by_column])
            for at, name in enumerate(_SAVED)
        }
        index = np.arange(len(self.by_column), dtype=np.int32)
        return Tables({"data": pa.table({"index": index, **columns})})

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        keeps = params.text("handleInvalid") == "keep"
        for (name, output), own in zip(_column_pairs(params), self.by_column, strict=True):
            categories, counts, stats = own
            means = stats / counts if params.text("targetType") == "binary" else stats
            weights = counts / (counts + params.number("smoothing"))
            with np.errstate(invalid="ignore"):  # a label may be infinite
                encodings = weights * means + (1 - weights) * means[-1]
            yield output, Encode(categories, encodings, keeps).of(read(name, "number"))


def _column_pairs(params: Params) -> list[tuple[str, str]]:
    """Unlike other stages, it mixes both forms of the Params, and ignores the default outputCol."""

    def names(side: str) -> list[str]:
        return [params.text(side)] if params.is_set(side) else params.texts(f"{side}s")

    inputs, outputs = names("inputCol"), names("outputCol")
    if not (outputs or params.has("outputCols")):
        outputs = [f"{name}_indexed" for name in inputs]
    require(0 < len(inputs) == len(outputs), "it needs input columns, and an output for each")
    return list(zip(inputs, outputs, strict=True))


def _totals(label: Numbers, is_binary: bool) -> np.ndarray:
    """The count and the sum of the labels that are neither null nor NaN."""
    values = label.values[~np.isnan(label.values)]
    if is_binary:
        remedy = "labels must be 0 or 1 unless targetType is 'continuous'"
        refuse((values != 0) & (values != 1), lambda row: f"holds {values[row]}; {remedy}")
    return np.array([len(values), values.sum()])


def _sums_of_batch(column: Numbers, label: Numbers) -> np.ndarray:
    if (is_missing := np.isnan(label.values)).any():
        rows = np.flatnonzero(~is_missing)
        column, label = column.take(rows), label.take(rows)
    values = column.values
    is_index = (values >= 0) & (values < _ALL) & (values == np.floor(values))
    refuse(
        ~(is_index | column.is_null),
        lambda row: f"holds {values[row]}; its values must be indices below {_ALL:,}",
    )
    return _summed(np.where(is_index, values, _NULL), None, label.values)


def _summed(categories: np.ndarray, counts: np.ndarray | None, sums: np.ndarray) -> np.ndarray:
    """Three rows: the distinct categories in order, and the totals of each."""
    if categories.max(initial=0) < 2 * len(categories):  # so that nothing need be sorted
        places = categories.astype(np.intp) - _NULL
        distinct = np.arange(places.max() + 1) + _NULL
    else:
        distinct, places = np.unique(categories + 0.0, return_inverse=True)  # 0.0 for -0.0
    totals = np.array([distinct, np.bincount(places, counts), np.bincount(places, sums)], float)
    return totals[:, totals[1] > 0]


@dataclass(frozen=True, eq=False)
class Encode(Operation[Numbers]):
    """Replaces each category by its encoding. The last of those is for any that is unseen."""

    categories: np.ndarray
    encodings: np.ndarray
    keeps_unseen: bool
    kind = "number"
    ignores_sign_of_zero = True

    def apply(self, *columns: Numbers) -> Numbers:
        column, positions = columns[0], self._positions(*columns)

        def words(row: int) -> str:
            what = "null" if column.is_null[row] else f"category {column.values[row]}"
            return f"holds an unseen {what}. Set handleInvalid to 'keep' to allow it."

        if not self.keeps_unseen:
            refuse(positions < 0, words)
        return numbers(self.encodings[positions])

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("Encodings", self.categories + 0.0, self.encodings)  # 0.0 for -0.0
        return f"{kernel}.of({inputs[0]}, {literal(self.keeps_unseen)})"

    def describe(self, *inputs: Attributes) -> Attributes:
        """MLlib calls the output categorical, with a value for each distinct encoding."""
        return Attributes(arities={0: len(np.unique(self.encodings))})

    def unseen(self, *columns: Numbers) -> list[Cells]:
        return [Cells.where(self._positions(*columns) < 0)]

    def _positions(self, column: Numbers) -> np.ndarray:
        """Each row's place among the categories, or -1."""
        is_possible = (column.values >= 0) & (column.values < _ALL)
        values = np.where(is_possible, column.values, _NULL)
        places = (values - self.categories[0]).astype(np.intp).clip(0, len(self.categories) - 1)
        missed = np.flatnonzero(self.categories[places] != values)  # few, if indices have no gap
        places[missed] = self.categories.searchsorted(values[missed])
        is_seen = (self.categories[places] == values) & (is_possible | column.is_null)
        return np.where(is_seen, places, -1)
