"""`FeatureHasher`."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from spark_dist.algorithms.features.hashing import murmur3
from spark_dist.engines.tables import Numbers, Strings, Vectors, arrow
from spark_dist.stages import (
    Attributes,
    FeatureStage,
    Field,
    NeedsSpark,
    Params,
    Read,
    Schema,
    Source,
    Step,
    register,
)
from spark_dist.stages.columns import Scalars
from spark_dist.stages.edges import DECLARE_IT
from spark_dist.stages.java import Code, NotCompilable
from spark_dist.stages.params import require
from spark_dist.stages.steps import InvalidValue, Operation
from spark_dist.utils import java_text

_Input: TypeAlias = Numbers | Strings | Scalars
_NUMBERS = ("number", "integer", "float")
# With more places, Java may write a decimal with an exponent, and Spark's cast may not.
_MOST_PLAIN_PLACES = 6


@register("FeatureHasher")
class FeatureHasher(FeatureStage):
    """Adds a number at the hash of its column's name, and a category's 1 at that of `name=value`.

    Strings, booleans and the `categoricalCols` are categories.
    """

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        names, categorical = params.texts("inputCols"), params.texts("categoricalCols")
        params.integer("numFeatures", 1)
        require(0 < len(names) == len(set(names)), "inputCols is empty, or repeats a column")
        for name in names:
            storage = schema.storage(name)
            is_number = storage is not None and name not in categorical
            if is_number or (storage == "double" and schema.is_derived(name)):
                schema.read(name, "number", with_metadata=False)
            else:
                require(_is_cast_as_in_java(storage), f"column '{name}' has too many places")
                schema.read(name, "string", with_metadata=False)
        schema.write(params.text("outputCol"), "vector")

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        names, categorical = params.texts("inputCols"), params.texts("categoricalCols")
        if not 0 < len(names) == len(set(names)):  # releases differ in how they count a repeat
            raise NeedsSpark("its inputCols is empty, or repeats a column")
        flags = tuple(name in categorical for name in names)
        sources = [_source(name, flag, read) for name, flag in zip(names, flags, strict=True)]
        are_typed = tuple(not isinstance(one, Field) or one.type is not None for one in sources)
        hashing = HashFeatures(tuple(names), flags, are_typed, params.integer("numFeatures", 1))
        yield params.text("outputCol"), hashing.of(*sources)


def _is_cast_as_in_java(storage: str | int | None) -> bool:
    return not (isinstance(storage, int) and storage > _MOST_PLAIN_PLACES)


def _source(name: str, is_categorical: bool, read: Read) -> Source:
    source = read(name, "scalar")
    if source.name != name and source.name.lower() == name.lower():
        raise NeedsSpark(f"it spells column '{source.name}' otherwise")
    if not is_categorical or source.kind not in _NUMBERS or source.storage == "double":
        return source
    if not (isinstance(source, Field) and _is_cast_as_in_java(source.storage)):
        raise NotCompilable(f"only Spark has the text of column '{name}'")
    return read(name, "label")


@dataclass(frozen=True)
class HashFeatures(Operation[_Input]):
    """Hashes the columns with these `names` into sparse vectors. A null adds nothing.

    Numbers that `are_categorical` count by Java's text of them, which depends on their type. So
    the user's own values must be of columns that `are_typed`.
    """

    names: tuple[str, ...]
    are_categorical: tuple[bool, ...]
    are_typed: tuple[bool, ...]
    width: int

    def apply(self, *columns: _Input) -> Vectors:
        shape = len(columns[0].is_null), len(columns)
        indices, values, stays = np.empty(shape, np.int32), np.ones(shape), np.empty(shape, bool)
        for at, given in enumerate(columns):
            column = self._plain(given, at)
            if isinstance(column, Numbers):
                indices[:, at], values[:, at] = self._own_indices[at], column.values
            else:
                name, sign = arrow.of_texts([self.names[at], "="])
                keys = pc.binary_join_element_wise(name, column.dictionary, sign)
                indices[:, at] = np.append(self._indices(keys), 0)[column.codes]
            stays[:, at] = ~column.is_null
        parts = values[stays], indices[stays], np.append(0, stays.sum(axis=1).cumsum())
        hashed = sparse.csr_matrix(parts, (shape[0], self.width))
        hashed.sum_duplicates()
        return Vectors.of(hashed)

    def java(self, code: Code, *inputs: str) -> str:
        kernel = code.kernel("HashedFeatures", self.names, self.width)
        out, key = code.buffer(), code.buffer("Terms")
        code.add(f"{out}.sparse((int) {code.number(self.width)})")
        for at, one in enumerate(inputs):
            if code.is_number(at) and not self.are_categorical[at]:
                code.add(f"{kernel}.addNumber({out}, {at}, {one})")
            else:
                code.add(f"{kernel}.addCategory({out}, {at}, {one}, {key})")
        return out

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(self.width)

    @functools.cached_property
    def _own_indices(self) -> np.ndarray:
        return self._indices(arrow.of_texts(self.names))

    def _indices(self, keys: pa.Array) -> np.ndarray:
        return murmur3(keys) % self.width

    def _plain(self, column: _Input, at: int) -> Numbers | Strings:
        """The column as numbers, or as the text of its categories."""
        if isinstance(column, Scalars):
            return self._of_scalars(column.array, at)
        if isinstance(column, Strings) or not self.are_categorical[at]:
            return column
        # By their bits, which tell -0.0 from 0.0.
        bits, codes = np.unique(column.values.view(np.int64), return_inverse=True)
        texts = [_floating_text(one, False, at) for one in bits.view(float).tolist()]
        return Strings(np.where(column.is_null, -1, codes), arrow.of_texts(texts))

    def _of_scalars(self, array: pa.Array, at: int) -> Numbers | Strings:
        kind, types = array.type, pa.types
        if types.is_string(kind) or types.is_boolean(kind) or types.is_null(kind):
            return Strings(*arrow.dictionary_encode(array.cast(pa.large_string())))
        if not (types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)):
            raise InvalidValue(f"must hold numbers, booleans or strings, not {kind}", at)
        if not self.are_categorical[at]:
            # Arrow's own cast of a decimal may miss the nearest double.
            exact = array.cast(pa.string()) if types.is_decimal(kind) else array
            doubles = exact.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return Numbers(doubles, Scalars(array).is_null)
        if not self.are_typed[at]:
            raise InvalidValue(
                f"holds categories whose hashes depend on its type. {DECLARE_IT}", at
            )
        codes, distinct = arrow.dictionary_encode(array)
        texts = [
            _floating_text(one, types.is_float32(kind), at) if isinstance(one, float) else str(one)
            for one in distinct.to_pylist()
        ]
        return Strings(codes, arrow.of_texts(texts))


def _floating_text(value: float, is_float: bool, position: int) -> str:
    if java_text.depends_on_release(value, is_float):
        raise InvalidValue(f"holds {value}, whose text depends on the release of Java", position)
    return java_text.of_float(value) if is_float else java_text.of_double(value)
