"""`Interaction`: each row's Kronecker product of several columns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Attributes, FeatureStage, Params, Read, Schema, Step, register
from spark_dist.stages.arities import BINARY, Arities, nominal
from spark_dist.stages.concatenation import with_explicit_zeros
from spark_dist.stages.fitted import not_numeric
from spark_dist.stages.java import Code, compressed
from spark_dist.stages.params import require
from spark_dist.stages.steps import InvalidValue, Operation, refuse, refuse_nulls

MAX_WIDTH = 1 << 26
# A vector may be sparse however wide it is, so its width must not make batches tiny.
_MOST_DENSE_WIDTH = 1 << 10


@register("Interaction")
class Interaction(FeatureStage):
    """Multiplies numbers and vectors, after one-hot encoding their nominal features."""

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        names = params.texts("inputCols")
        require(0 < len(names) == len(set(names)), "inputCols is empty, or repeats a column")
        for name in names:
            if is_vector := schema.is_vector(name):
                require(schema.has_attributes(name), f"column '{name}' has no attributes")
            else:
                require(schema.storage(name) is not None, not_numeric(name))
            schema.read(name, "vector" if is_vector else "number")
        schema.write(params.text("outputCol"), "vector")

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        inputs = [read(name, "number or vector") for name in params.texts("inputCols")]
        factors = (Factor(one.attributes.width, nominal(one.attributes.arities)) for one in inputs)
        yield params.text("outputCol"), Interact(tuple(factors), params.version).of(*inputs)


@dataclass(frozen=True)
class Factor:
    """An input of `width` features, with the number of `categories` of each nominal one.

    As in MLlib, a feature of one category counts as a number, and so does a binary one.
    """

    width: int
    categories: Mapping[int, int]

    @cached_property
    def counts(self) -> np.ndarray:
        """The elements that each feature becomes."""
        counts = np.ones(self.width, np.int32)
        counts[list(self.categories)] = list(self.categories.values())
        return counts.clip(min=1)

    @property
    def size(self) -> int:
        return self.width + sum(max(count, 1) - 1 for count in self.categories.values())

    def encoded(self, column: Numbers | Vectors, position: int) -> sparse.csr_matrix:
        """The values that Spark stores, zeros too, since those turn an infinity into NaN."""
        refuse_nulls(column, position)
        given = column.values[:, None] if isinstance(column, Numbers) else column.as_stored().matrix
        rows = with_explicit_zeros(given) if isinstance(given, np.ndarray) else given
        if not self.categories:
            return rows
        if rows.shape[1] != self.width:
            raise InvalidValue(
                "has categories at unknown places. Declare the types of the columns that it is "
                "made of in column_types; they must be numbers, or vectors that a stage makes.",
                position,
            )
        values, counts = rows.data, self.counts[rows.indices]
        is_nominal = counts > 1
        is_index = (values >= 0) & (values < counts) & (values == np.floor(values))
        refuse(
            is_nominal & ~is_index,
            lambda at: f"holds {values[at]}, which is not one of its {counts[at]} categories",
            position,
        )
        starts = (self.counts.cumsum() - self.counts)[rows.indices]
        indices = starts + np.where(is_nominal, values, 0).astype(np.int32)
        parts = np.where(is_nominal, 1.0, values), indices, rows.indptr
        return sparse.csr_matrix(parts, (rows.shape[0], self.size))


@dataclass(frozen=True)
class Interact(Operation[Numbers | Vectors]):
    """All products of an element of each factor. The last factor's element varies fastest."""

    factors: tuple[Factor, ...]
    spark_version: tuple[int, ...]

    def apply(self, *columns: Numbers | Vectors) -> Vectors:
        *others, product = (one.encoded(columns[at], at) for at, one in enumerate(self.factors))
        for factor in reversed(others):  # in MLlib's order of rounding
            product = _row_products(factor, product)
        product = product if others else product.copy()
        product.eliminate_zeros()
        return Vectors.compressed(product, self.spark_version)

    def java(self, code: Code, *inputs: str) -> str:
        product = f"Factor.one({code.buffer()})"
        for at, factor in reversed(list(enumerate(self.factors))):
            kernel = code.kernel("Factor", factor.counts)
            product = f"{kernel}.times({inputs[at]}, {product}, {code.buffer()}, {at})"
        return compressed(f"Factor.withoutZeros({product})", self.spark_version)

    def describe(self, *inputs: Attributes) -> Attributes:
        first, *others = self.factors
        if others:
            return Attributes(math.prod(one.size for one in self.factors))
        ends = first.counts.cumsum().tolist()
        runs = (range(ends[at] - first.counts[at], ends[at]) for at in sorted(first.categories))
        return Attributes(first.size, Arities((one, BINARY) for one in runs))

    @property
    def dense_width(self) -> int:
        return min(math.prod(one.width or 1 for one in self.factors), _MOST_DENSE_WIDTH)


def _row_products(left: sparse.csr_matrix, right: sparse.csr_matrix) -> sparse.csr_matrix:
    """Each row's Kronecker product."""
    if (width := left.shape[1] * right.shape[1]) > MAX_WIDTH:
        raise InvalidValue(f"gives {width:,} products with the others, of at most {MAX_WIDTH:,}")
    lefts, rights = np.diff(left.indptr), np.diff(right.indptr).astype(np.int64)
    partners = np.repeat(rights, lefts)
    shifts = np.repeat(right.indptr[:-1], lefts) - (partners.cumsum() - partners)
    of_right = np.arange(partners.sum()) + np.repeat(shifts, partners)
    values = np.repeat(left.data, partners) * right.data[of_right]
    indices = np.repeat(left.indices * right.shape[1], partners) + right.indices[of_right]
    starts = np.append(0, (lefts * rights).cumsum())
    return sparse.csr_matrix((values, indices, starts), (left.shape[0], width))
