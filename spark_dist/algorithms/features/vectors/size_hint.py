"""`VectorSizeHint`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spark_dist.collective import Group
from spark_dist.engines.tables import Vectors
from spark_dist.errors import UnsupportedError
from spark_dist.stages import Attributes, FeatureStage, Input, Params, Read, Schema, Step, register
from spark_dist.stages.java import Code
from spark_dist.stages.params import require
from spark_dist.stages.steps import Skipping, matrix_of

_HANDLINGS = ("error", "skip", "optimistic")


@register("VectorSizeHint")
class VectorSizeHint(FeatureStage):
    """Declares the size of a column's vectors. It replaces the column."""

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        name, skips = params.text("inputCol"), params.choice("handleInvalid", _HANDLINGS) == "skip"
        params.integer("size", 0)
        require(schema.is_derived(name) or not skips, "the ranks load only vectors of one size")
        schema.read(name, "vector")
        schema.write(name, "vector", like=name)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "VectorSizeHint":
        width, size = inputs[0].attributes.width, params.integer("size")
        if width != size and params.text("handleInvalid") != "error":
            name = params.text("inputCol")
            raise UnsupportedError(f"column '{name}' has {width} features, but its hint is {size}")
        return cls()

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        of_size = OfSize(params.integer("size", 0), params.choice("handleInvalid", _HANDLINGS))
        yield params.text("inputCol"), of_size.of(read(params.text("inputCol"), "vector"))


@dataclass(frozen=True)
class OfSize(Skipping[Vectors]):
    """Passes vectors on. A null, or one of another size, is invalid unless it is `optimistic`."""

    size: int
    handle_invalid: str

    def apply(self, *columns: Vectors) -> Vectors:
        if self.handle_invalid == "error":
            matrix_of(columns[0], self.size)
        return columns[0]

    def java(self, code: Code, *inputs: str) -> str:
        if self.handle_invalid != "error":
            return inputs[0]
        return f"Vec.ofWidth({inputs[0]}, (int) {code.number(self.size)})"

    def valid_rows(self, *columns: Vectors) -> np.ndarray:
        return ~columns[0].is_null & (columns[0].matrix.shape[1] == self.size)

    def java_valid(self, code: Code, *inputs: str) -> str:
        return f"{inputs[0]} != null && {inputs[0]}.size == {code.number(self.size)}"

    def describe(self, *inputs: Attributes) -> Attributes:
        return replace(inputs[0], width=self.size)
