"""`Imputer`."""

import decimal
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from spark_dist.algorithms.features.quantiles import column_quantiles, local_quantiles
from spark_dist.algorithms.features.reductions import reduce_in_pieces, shuffle_by_hash
from spark_dist.collective import Group
from spark_dist.engines.tables import Numbers
from spark_dist.engines.tables.buckets import Buckets, regrouped
from spark_dist.stages import FeatureStage, Input, Params, Read, Schema, Tables, edges, register
from spark_dist.stages.columns import Storage, TypedNumbers, numbers
from spark_dist.stages.fitted import not_numeric
from spark_dist.stages.inputs import for_each
from spark_dist.stages.java import Code
from spark_dist.stages.params import require
from spark_dist.stages.steps import InvalidValue, Operation, Step, refuse
from spark_dist.utils.saved_format import COLUMN_TYPES_KEY


@register("ImputerModel", estimator="Imputer")
@dataclass(frozen=True)
class ImputerModel(FeatureStage):
    """Each column's surrogate, and its storage in the fit, which MLlib does not save."""

    surrogates: tuple[float, ...]
    storages: tuple[Storage | None, ...]
    honoured = ("missingValue",)

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        params.choice("strategy", ("mean", "median", "mode"))
        params.number("relativeError", 0, 1)
        for names in zip(*params.column_pairs(), strict=True):
            require(len(set(names)) == len(names), "it names a column twice")
        for name, output in params.column_pairs():
            require(schema.storage(name) is not None, not_numeric(name))
            schema.read(name, "number", with_metadata=False)
            schema.write(output, "number", like=name)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "ImputerModel":
        statistic = _Statistic.named_by(params)
        surrogates = for_each(inputs, lambda column: statistic.of(column, group))
        return cls(surrogates, tuple(one.storage for one in inputs))

    @classmethod
    def of_values(
        cls, params: Params, columns: np.ndarray, storages: tuple[Storage | None, ...]
    ) -> "ImputerModel":
        """Medians or modes, from a matrix that has a row for each column's values."""
        return cls(for_each(columns, _Statistic.named_by(params).of_values), storages)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "ImputerModel":
        row, names = saved.row(), [name for name, _ in params.column_pairs()]
        # By the columns of the fit, from which the Params may have been changed.
        storages = dict(
            zip(row, cast(list[Storage], saved.metadata.get(COLUMN_TYPES_KEY, ())), strict=False)
        )
        return cls(
            tuple(float(row[name].as_py()) for name in names), tuple(map(storages.get, names))
        )

    def to_tables(self, params: Params) -> Tables:
        names = (name for name, _ in params.column_pairs())
        row = Tables.of_row(**dict(zip(names, self.surrogates, strict=True)))
        return Tables(row.tables, {COLUMN_TYPES_KEY: list(self.storages)})

    def input_storages(self, params: Params) -> Mapping[str, Storage]:
        pairs = zip(params.column_pairs(), self.storages, strict=True)
        return {name: storage for (name, _), storage in pairs if storage is not None}

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        missing, is_mean = params.number("missingValue"), params.text("strategy") == "mean"
        for (name, output), surrogate in zip(params.column_pairs(), self.surrogates, strict=True):
            suits_any_type = surrogate.is_integer() and abs(surrogate) < 2**24
            source = read(name, "number" if suits_any_type else "typed number")
            yield output, Fill(surrogate, missing, source.storage, is_mean).of(source)


@dataclass(frozen=True)
class _Statistic:
    """The mean, median or mode of a column's values that are not null, NaN or `missing`."""

    strategy: str
    missing: float
    relative_error: float

    @classmethod
    def named_by(cls, params: Params) -> "_Statistic":
        missing, error = params.number("missingValue"), params.number("relativeError")
        return cls(params.text("strategy"), missing, error)

    def of(self, inputs: Input[Numbers], group: Group) -> float:
        with np.errstate(all="ignore"):
            if self.strategy == "mean":
                found = self._mean(inputs, group)
            elif self.strategy == "median":
                half, error = np.array([0.5]), self.relative_error
                found = column_quantiles(inputs, self._present, half, error, group).item()
            else:
                found = self._mode(inputs, group)
        return self._checked(found)

    def of_values(self, values: np.ndarray) -> float:
        if not len(present := self._present(numbers(values))):
            return self._checked(np.nan)
        if self.strategy == "median":
            return local_quantiles(present[None], np.array([0.5]), self.relative_error).item()
        tally = _Tally.of(present)
        return float(tally.values[tally.counts.argmax()])

    def _checked(self, found: float) -> float:
        if np.isnan(found):
            raise InvalidValue(
                f"has no {self.strategy}: its values are all null, NaN or the missingValue"
            )
        return found

    def _present(self, column: Numbers) -> np.ndarray:
        return column.values[~np.isnan(column.values) & (column.values != self.missing)]

    def _mean(self, inputs: Input[Numbers], group: Group) -> float:
        def sums(column: Numbers) -> np.ndarray:
            values = self._present(column)
            return np.array([values.sum(), len(values)])

        own = inputs.reduce(sums, operator.add)
        total, count = group.all_reduce(np.zeros(2) if own is None else own)
        return float(total / count)

    def _mode(self, inputs: Input[Numbers], group: Group) -> float:
        """The smallest of the most frequent values, or NaN if there are none."""
        piece_bytes = inputs.workspace.piece_bytes()
        count = int(group.all_reduce(1 + inputs.nbytes() // piece_bytes, "max"))
        buckets = Buckets[_Tally](
            inputs.workspace, piece_bytes, range(count), lambda some: some.hashes() * count >> 32
        )

        def put_away(parts: list[np.ndarray]) -> None:
            buckets.add([_Tally.of(np.concatenate(parts))])

        if rest := reduce_in_pieces(
            inputs,
            lambda column: [self._present(column)],
            operator.add,
            lambda parts: sum(part.nbytes for part in parts) > piece_bytes,
            put_away,
        ):
            put_away(rest)
        best = 0.0, np.nan
        for bucket in buckets.drain():
            own = nothing = _Tally.of(np.empty(0))
            for piece in regrouped(bucket, piece_bytes):
                own = _Tally.joined([own, piece]).summed()
            if group.size > 1:
                own = _Tally.joined([nothing, *shuffle_by_hash(own, _Tally.hashes, group)]).summed()
            if len(own.values):
                best = min(best, (-float(own.counts.max()), own.values[own.counts.argmax()]))
        return float(min(map(tuple, group.all_gather(np.array(best))))[1])


@dataclass(frozen=True)
class _Tally:
    """Values and their counts. `of` and `summed` give distinct values, in ascending order."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Tally":
        return cls(*np.unique(values + 0.0, return_counts=True))  # adding turns -0.0 into 0.0

    @classmethod
    def joined(cls, parts: Sequence["_Tally"]) -> "_Tally":
        values = np.concatenate([part.values for part in parts])
        return cls(values, np.concatenate([part.counts for part in parts]))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.counts.nbytes

    def take(self, positions: np.ndarray) -> "_Tally":
        return _Tally(self.values[positions], self.counts[positions])

    def hashes(self) -> np.ndarray:
        bits = self.values.view(np.uint64)  # of which a whole number's last are zeros
        mixed = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        return (mixed >> np.uint64(32)).view(np.int64)

    def summed(self) -> "_Tally":
        if (self.values[:-1] < self.values[1:]).all():
            return self
        ordered = self.take(np.argsort(self.values, kind="stable"))  # merges the sorted runs
        starts = np.flatnonzero(np.r_[True, ordered.values[:-1] != ordered.values[1:]])
        return _Tally(ordered.values[starts], np.add.reduceat(ordered.counts, starts))


@dataclass(frozen=True)
class Fill(Operation[Numbers]):
    """Replaces nulls and the `missing` value by the surrogate, cast to the column's storage.

    Where that is not known, the rows may show it. A median or a mode is one of the column's own
    values, but a mean may be cut.
    """

    surrogate: float
    missing: float
    storage: Storage | None
    is_mean: bool
    kind = "number"
    keeps_type = True
    ignores_sign_of_zero = True

    def apply(self, *columns: Numbers) -> Numbers:
        (column,), storage = columns, self.storage
        if storage is None and isinstance(column, TypedNumbers):
            storage = column.storage
        values = column.values  # a null's is NaN
        is_missing = (
            np.isnan(values)
            if math.isnan(self.missing)
            else (values == self.missing) | column.is_null
        )
        if storage is None and self.is_mean and self.surrogate % 1 > 0:
            refuse(
                is_missing,
                lambda _: (
                    f"has a missing value, which becomes {self.surrogate} as a double, but "
                    f"{int(self.surrogate)} as an integer. {edges.DECLARE_IT}"
                ),
            )
        return numbers(np.where(is_missing, _stored(self.surrogate, storage), values))

    def java(self, code: Code, *inputs: str) -> str:
        surrogate = code.number(_stored(self.surrogate, self.storage))
        return f"Numbers.fill({inputs[0]}, {code.number(self.missing)}, {surrogate})"

    @property
    def edges(self) -> np.ndarray | None:
        return None if math.isnan(self.missing) else edges.around(np.array([self.missing]))


def _stored(value: float, storage: Storage | None) -> float:
    if isinstance(storage, int):
        unit, context = decimal.Decimal(1).scaleb(-storage), decimal.Context(prec=80)
        return float(decimal.Decimal(repr(value)).quantize(unit, "ROUND_HALF_UP", context))
    if storage == "integer":
        return float(int(value))
    return float(np.float32(value)) if storage == "float" else value
