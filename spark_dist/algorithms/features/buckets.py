"""`QuantileDiscretizer`, `Bucketizer` and `Binarizer`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features.quantiles import column_quantiles, sort_keys
from spark_dist.collective import Group
from spark_dist.engines.matrix import as_dense, by_density
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Input, InvalidValue, Operation, Schema, Source, Step, edges, register
from spark_dist.stages.arities import BINARY
from spark_dist.stages.columns import Attributes, Kind
from spark_dist.stages.fitted import FeatureStage, Read
from spark_dist.stages.java import Code, compressed, literal
from spark_dist.stages.params import HANDLINGS, Params, require
from spark_dist.stages.steps import SKIP_OR_KEEP, Skipping, matrix_of, refuse
from spark_dist.stages.tables import Tables

# From this release, Binarizer compares in SQL, and so gives 0 for a null.
_BINARIZES_NULLS = (4, 0)


@register("Bucketizer")
class Bucketizer(FeatureStage):
    """Puts numbers into the buckets between the `splits` that its Params give."""

    takes = gives = "number"
    reads_metadata = False

    @classmethod
    def check(cls, params: Params) -> None:
        params.choice("handleInvalid", HANDLINGS)
        require(params.has("inputCols") == params.has("splitsArray"), "it mixes its two forms")
        for splits in params.for_each_column("splits", "splitsArray"):
            require(len(splits) >= 3 and all(splits[:-1] < splits[1:]), "its splits do not ascend")

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Bucketizer":
        params.for_each_column("splits", "splitsArray")  # checks their number
        return cls()

    def splits(self, params: Params, at: int) -> np.ndarray:
        if params.has("inputCols"):  # not `for_each_column`, which would convert every column's
            return np.array(params.items("splitsArray")[at], float)
        return params.numbers("splits")

    def operation(self, params: Params, at: int, source: Source) -> "Bucketize":
        is_learned = params.uid.lower().startswith("quantilediscretizer")
        return Bucketize(self.splits(params, at), params.text("handleInvalid"), is_learned)


@register(estimator="QuantileDiscretizer")
@dataclass(frozen=True)
class QuantileBuckets(Bucketizer):
    """Each column's splits at its quantiles. MLlib keeps them in the Params of a `Bucketizer`."""

    by_column: tuple[np.ndarray, ...]

    @classmethod
    def check(cls, params: Params) -> None:
        params.choice("handleInvalid", HANDLINGS)
        params.number("relativeError", 0, 1)
        counts = params.for_each_column("numBuckets", "numBucketsArray")
        require(min(map(int, counts)) >= 2, "it has fewer than two buckets")

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "QuantileBuckets":
        error = params.number("relativeError")

        def quantiles(at: int, shares: np.ndarray) -> np.ndarray:
            return column_quantiles(inputs[at], lambda one: one.values, shares, error, group)

        return cls.of_quantiles(params, quantiles)

    @classmethod
    def of_quantiles(
        cls, params: Params, quantiles: Callable[[int, np.ndarray], np.ndarray]
    ) -> "QuantileBuckets":
        """`quantiles` takes a column's position and probabilities."""
        found = []
        for position, count in enumerate(params.for_each_column("numBuckets", "numBucketsArray")):
            inner = quantiles(position, np.arange(1, int(count)) / count)
            # Equal quantiles give fewer buckets. Adding turns -0.0 into 0.0.
            found.append(np.unique(np.r_[-np.inf, inner + 0.0, np.inf]))
            if np.isnan(inner).any() or len(found[-1]) < 3:
                raise InvalidValue("has no finite quantile to split at", position)
        return cls(tuple(found))

    def splits(self, params: Params, at: int) -> np.ndarray:
        return self.by_column[at]


@dataclass(frozen=True)
class Bucketize(Skipping[Numbers]):
    """Numbers each value's interval between the `splits`. A kept NaN is one bucket more.

    Splits that were learned are values of the column.
    """

    splits: np.ndarray
    handle_invalid: str
    is_learned: bool
    kind = "number"

    def apply(self, *columns: Numbers) -> Numbers:
        (column,) = columns
        values, count = column.values, len(self.splits) - 1
        is_nan = np.isnan(values)
        if self.handle_invalid != "keep":
            refuse(is_nan & ~column.is_null, lambda _: f"holds NaN. {SKIP_OR_KEEP}")
        buckets = sort_keys(self.splits).searchsorted(sort_keys(values), "right") - 1.0
        buckets[values == self.splits[-1]] = count - 1
        refuse(
            ~is_nan & ((buckets < 0) | (buckets >= count)),
            lambda row: (
                f"holds {values[row]}, which is outside the splits, "
                f"from {self.splits[0]} to {self.splits[-1]}"
            ),
        )
        buckets[is_nan] = count
        buckets[column.is_null] = np.nan
        return Numbers(buckets, column.is_null)

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("Buckets", self.splits, self.handle_invalid == "keep")
        return f"{kernel}.apply({inputs[0]})"

    @property
    def ignores_sign_of_zero(self) -> bool:
        return 0 not in self.splits

    def java_valid(self, code: Code, *inputs: str) -> str:
        return f"{inputs[0]} == {inputs[0]}"

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(arities={0: len(self.splits) - 1})

    def valid_rows(self, *columns: Numbers) -> np.ndarray:
        return ~np.isnan(columns[0].values)

    @property
    def edges(self) -> np.ndarray:
        if self.is_learned:
            return edges.from_floats(self.splits)
        return np.append(self.splits[:-1], edges.above(self.splits[-1:]))


@register("Binarizer")
class Binarizer(FeatureStage):
    """Compares numbers, or the elements of vectors, with a threshold."""

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        params.for_each_column("threshold", "thresholds")
        for name, output in params.column_pairs():
            if schema.storage(name) == "double":
                schema.read(name, "number", with_metadata=False)
                schema.write(output, "number")
            else:
                schema.read(name, "vector")
                schema.write(output, "vector")

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        thresholds = params.for_each_column("threshold", "thresholds")
        for (name, output), threshold in zip(params.column_pairs(), thresholds, strict=True):
            source = read(name, "number or vector")
            kind = source.kind if source.kind.endswith("vector") else "number"
            width = source.attributes.width
            yield output, Binarize(float(threshold), width, params.version, kind).of(source)


@dataclass(frozen=True)
class Binarize(Operation[Numbers | Vectors]):
    """Gives 1 for a value above the threshold, and 0 for any other.

    As in MLlib, a vector's NaN gives 1 under a negative threshold.
    """

    threshold: float
    width: int
    spark_version: tuple[int, ...]
    kind: Kind = "number"
    ignores_sign_of_zero = True

    def apply(self, *columns: Numbers | Vectors) -> Numbers | Vectors:
        (column,) = columns
        if isinstance(column, Numbers):
            is_null = column.is_null & (self.spark_version < _BINARIZES_NULLS)
            return Numbers(np.where(is_null, np.nan, column.values > self.threshold), is_null)
        matrix, threshold = matrix_of(column), self.threshold
        ones = matrix > threshold if threshold >= 0 else ~(as_dense(matrix) <= threshold)
        return Vectors.compressed(by_density(ones.astype(np.float64)), self.spark_version)

    def java(self, code: Code, *inputs: str) -> str:
        (given,), threshold = inputs, code.number(self.threshold)
        if code.is_number(0):
            keeps_null = literal(self.spark_version < _BINARIZES_NULLS)
            return f"Numbers.binarize({given}, {threshold}, {keeps_null})"
        ones = f"Scaling.binarize({given}, {threshold}, {code.buffer()})"
        return compressed(ones, self.spark_version)

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(arities={0: BINARY}) if self.kind == "number" else Attributes(self.width)

    @property
    def dense_width(self) -> int:
        return self.width if self.threshold < 0 else 1

    @property
    def edges(self) -> np.ndarray:
        return edges.above(np.array([self.threshold]))
