"""`OneHotEncoder`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spark_dist.collective import Group
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Attributes, FeatureStage, Params, Tables, register, tables
from spark_dist.stages.arities import BINARY, Arities
from spark_dist.stages.inputs import Input, Schema, for_each
from spark_dist.stages.java import Code, literal
from spark_dist.stages.params import require
from spark_dist.stages.steps import InvalidValue, Operation, Source, refuse, refuse_nulls

MAX_CATEGORIES = 1 << 26
# Up to this many values, a dense array is quicker to make and to use than a sparse matrix.
_FEW_VALUES = 1 << 13


@register("OneHotEncoderModel", estimator="OneHotEncoder")
@dataclass(frozen=True)
class OneHotEncoderModel(FeatureStage):
    """Each column's number of categories: from its metadata, or else from its largest index."""

    sizes: tuple[int, ...]
    takes = "number"
    honoured = ("dropLast",)

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        params.choice("handleInvalid", ("error", "keep"))
        super().declare(params, schema)
        for name, _ in params.column_pairs():
            why = f"the metadata of column '{name}' says that it is continuous"
            require(not schema.is_continuous(name), why)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "OneHotEncoderModel":
        def size(column: Input[Numbers]) -> int:
            if (declared := column.attributes.arities.get(0)) is None:
                largest = column.reduce(_largest_index, max) or 0
                return 1 + int(group.all_reduce(largest, "max"))
            return _checked(params, declared)

        return cls(for_each(inputs, size))

    @classmethod
    def of_declared(cls, params: Params, sizes: Iterable[int]) -> "OneHotEncoderModel":
        return cls(tuple(_checked(params, size) for size in sizes))

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "OneHotEncoderModel":
        sizes = tuple(saved.row()["categorySizes"].as_py())
        require(len(sizes) == len(params.column_pairs()), "it was fitted on other columns")
        return cls(sizes)

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(categorySizes=tables.listed(np.array(self.sizes, np.int32)))

    def operation(self, params: Params, at: int, source: Source) -> "OneHot":
        keeps = params.text("handleInvalid") == "keep"
        return OneHot(self.sizes[at], self.sizes[at] + keeps - params.flag("dropLast"), keeps)


def _checked(params: Params, declared: int) -> int:
    if declared < 2 and params.flag("dropLast") and params.text("handleInvalid") != "keep":
        raise InvalidValue("must have at least two distinct values, since dropLast is set")
    return declared


def _largest_index(column: Numbers) -> int:
    refuse_nulls(column)
    values = column.values
    is_index = (values >= 0) & (values < MAX_CATEGORIES) & (values == np.floor(values))
    refuse(
        ~is_index,
        lambda row: f"holds {values[row]}; its values must be indices below {MAX_CATEGORIES:,}",
    )
    return int(values.max())


@dataclass(frozen=True)
class OneHot(Operation[Numbers]):
    """Sets the element of each row's category. A kept invalid value is one category more.

    A category at or past `width` gives all zeros.
    """

    categories: int
    width: int
    keeps_invalid: bool
    ignores_sign_of_zero = True

    def apply(self, *columns: Numbers) -> Vectors:
        (column,) = columns
        indices, is_set = self._set_elements(column)
        if len(indices) * self.width <= _FEW_VALUES:
            rows, dense = is_set.nonzero()[0], np.zeros((len(indices), self.width))
            dense[rows, indices[rows]] = 1.0
            return Vectors(dense, column.is_null, sparse_below=np.inf)  # Spark stores all as sparse
        starts = np.zeros(len(indices) + 1, np.int32)
        np.cumsum(is_set, out=starts[1:])
        parts = np.ones(starts[-1]), indices[is_set], starts
        return Vectors(sparse.csr_matrix(parts, shape=(len(indices), self.width)), column.is_null)

    def java(self, code: Code, *inputs: str) -> str:
        sizes = f"{code.number(self.categories)}, {code.number(self.width)}"
        keeps = literal(self.keeps_invalid)
        return f"Numbers.oneHot({inputs[0]}, {sizes}, {keeps}, {code.buffer()})"

    def _set_elements(self, column: Numbers) -> tuple[np.ndarray, np.ndarray]:
        """Each row's category, and whether the vector has an element for it."""
        is_valid = (column.values >= 0) & (column.values < self.categories)
        if not self.keeps_invalid:
            refuse(
                ~(is_valid | column.is_null),
                lambda row: (
                    f"holds {column.values[row]}, which is not one of its "
                    f"{self.categories} categories. Set handleInvalid to 'keep' to allow it."
                ),
            )
        indices = np.where(is_valid, column.values, self.categories).astype(np.int32)
        return indices, (indices < self.width) & ~column.is_null

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(self.width, Arities([(range(self.width), BINARY)]))
