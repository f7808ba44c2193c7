"""The columns that a stage can read: the scanned frame's, and earlier stages' outputs."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_dist.algorithms.pipeline.preparation import Stage
from spark_dist.bridge import metadata
from spark_dist.cluster.data.columns import Finder, Found, is_vector, matching
from spark_dist.cluster.data.table_format import ColumnKind, RawColumn, RawColumns
from spark_dist.engines.tables.stored import in_memory
from spark_dist.errors import UnsupportedError
from spark_dist.stages import Attributes, FeatureStage, Field, Params
from spark_dist.stages.columns import LabelPiece, Storage
from spark_dist.stages.inputs import TableKind
from spark_dist.utils.column_names import is_plain, quote

_TYPES = {
    "number": T.DoubleType(),
    "string": T.StringType(),
    "vector": VectorUDT(),
    "tokens": T.ArrayType(T.StringType(), containsNull=False),
}
_CASTS = {"number": "double", "string": "string", "array": "array<double>"}


class Unfusable(UnsupportedError):
    """A stage that the ranks do not take. MLlib fits it, or reports what is wrong with it."""


@dataclass(frozen=True)
class Raw:
    """A column of the scanned frame, with the SQL that reads it as its `kind`."""

    kind: ColumnKind
    sql: str


@dataclass(frozen=True)
class _Derived:
    """A stage's output. One that `has_labels` has the strings that its indices stand for."""

    key: Field
    field: T.StructField
    has_labels: bool


class Scope:
    """The columns at one point of a pipeline. It records the `raw` ones that stages have read.

    Stages' names for columns must be exact, and without dots or backticks: MLlib's stages resolve
    other names in ways that differ between stages and releases.
    """

    def __init__(
        self, frame: DataFrame, schema: T.StructType | None = None, added: Collection[str] = ()
    ) -> None:
        """The `added` columns are ours, and not the user's."""
        self.raw: dict[Field, Raw] = {}
        self._added = added
        self._names: tuple[str, ...] = ()
        self._derived: dict[str, _Derived] = {}
        self._folded: set[str] = set()  # all that any copy has derived, to spare most searches
        self._outputs = 0
        self.scan(frame, schema)

    def scan(self, frame: DataFrame, schema: T.StructType | None = None) -> None:
        """Reads this frame from now on. It has all the columns of the one before.

        A `schema` stands in for its own, whose metadata may take long to read.
        """
        self.frame, schema = frame, schema or frame.schema
        self._fields = {field.name: field for field in schema}
        self._names = tuple(dict.fromkeys((*self._names, *self._fields)))
        self._spellings: dict[str, list[str]] = {}
        for field in schema:
            self._spellings.setdefault(field.name.lower(), []).append(field.name)

    def copy(self) -> "Scope":
        copied = copy.copy(self)
        copied.raw, copied._derived = dict(self.raw), dict(self._derived)
        return copied

    def with_outputs(self, inside: "Scope", names: Sequence[str]) -> "Scope":
        """After stages that led to the scope `inside`, and whose other outputs are temporary."""
        after = inside.copy()
        kept = {name: inside._derived[name] for name in names if name in inside._derived}
        after._derived = self._derived | kept
        after._names = tuple(dict.fromkeys((*self._names, *kept)))
        return after

    def users_fields(self) -> list[T.StructField]:
        """In the order that they would have after the stages' own `transform`."""
        fields = self._fields | {name: one.field for name, one in self._derived.items()}
        return [fields[name] for name in self._names if name not in self._added]

    def is_derived(self, name: str) -> bool:
        """Whether Spark might take the name for a stage's output, or for a part of one."""
        first = name.replace("`", "").partition(".")[0]
        alike = (one for one in {name, first} if one.lower() in self._folded)
        return any(matching(self.frame, one, self._derived) for one in alike)

    def is_taken(self, name: str) -> bool:
        return bool(self._in_frame(name)) or self.is_derived(name)

    def field(self, name: str) -> T.StructField:
        if name in self._derived:
            return self._derived[name].field
        _require_plain(name)
        if self._in_frame(name) != [name]:
            raise Unfusable(f"the frame has no single column with the exact name '{name}'")
        return self._fields[name]

    def has_labels(self, name: str) -> bool:
        if name in self._derived:
            return self._derived[name].has_labels
        attribute = metadata.attribute_of(self.field(name))
        return attribute.get("type") == "nominal" and "vals" in attribute

    def read(self, name: str, kind: ColumnKind, *, with_metadata: bool = True) -> Field:
        """A stage's input. Raw numbers can also be read as strings, as Spark casts them."""
        field = self.field(name)
        own = kind_of(field.dataType)
        is_cast = (own, kind) == ("number", "string") and name not in self._derived
        if own != kind and not is_cast:
            raise Unfusable(
                f"it does not take column '{name}' of type {field.dataType.simpleString()}"
            )
        if name in self._derived:
            return self._derived[name].key
        return self._read_raw(Found(quote(name), field), name, kind, with_metadata)

    def read_for_estimator(self, name: str, found: Found, *, as_string: bool = False) -> Field:
        """An input of the last estimator, which was `found` in the `placeholder` frame."""
        derived = self._derived.get(found.field.name)
        if derived and found.quoted == quote(found.field.name):
            if as_string and kind_of(found.type) != "string":
                raise Unfusable(f"column '{name}' is of type {found.type.simpleString()}")
            return derived.key
        if as_string:
            return self._read_raw(found, name, "string", with_metadata=False)
        kind = kind_of(found.type)
        if kind not in ("number", "vector", "array"):
            raise Unfusable(f"column '{name}' is of type {found.type.simpleString()}")
        return self._read_raw(found, name, kind, with_metadata=True)

    def write(
        self, name: str, data_type: T.DataType, *, has_labels: bool = False, replaces: bool = False
    ) -> Field:
        """A stage's output. With `replaces`, it may take the place of a column."""
        _require_plain(name)
        if self.is_taken(name) and not (replaces and self.field(name)):
            raise Unfusable(f"its output column '{name}' already exists")
        key = self.new_field(name)
        self._names += () if self.is_taken(name) else (name,)
        self._folded.add(name.lower())
        self._derived[name] = _Derived(key, T.StructField(name, data_type), has_labels)
        return key

    def new_field(self, name: str) -> Field:
        self._outputs += 1
        return Field(name, number=self._outputs)

    def placeholder(self) -> DataFrame:
        """An empty frame with all the columns. Stages' outputs have no metadata yet."""
        fields = [field for field in self.frame.schema if field.name not in self._derived]
        fields += [one.field for one in self._derived.values()]
        return self.frame.sparkSession.createDataFrame([], T.StructType(fields))

    def read_fold(self, name: str) -> Field:
        return self._read_raw(Finder(self.frame).number(name), name, "number", with_metadata=False)

    def _in_frame(self, name: str) -> list[str]:
        return matching(self.frame, name, self._spellings.get(name.lower(), ()))

    def _read_raw(self, found: Found, name: str, kind: ColumnKind, with_metadata: bool) -> Field:
        with_metadata = with_metadata and bool(metadata.attribute_of(found.field))
        # The same for every scope of this frame, so that a search's pipelines share their columns.
        number = -1 - 2 * get_args(ColumnKind).index(kind) - with_metadata
        key = Field(
            name,
            "vector" if kind == "array" else kind,
            storage=_storage_of(found.type),
            number=number,
        )
        if key not in self.raw:
            sql = f"CAST({found.sql} AS {_CASTS[kind]})" if kind in _CASTS else found.sql
            attributes = _attributes(found.field, kind) if with_metadata else Attributes()
            self.raw[replace(key, attributes=attributes)] = Raw(kind, sql)
        return key


class Declaration:
    """The `Schema` in which a stage declares its `inputs` and `outputs`, and the scope `after`."""

    def __init__(self, scope: Scope) -> None:
        self._before, self.after = scope.copy(), scope.copy()
        # A stage reads the columns from before it, even those that it replaces.
        self.after.raw = self._before.raw
        self.inputs: list[Field] = []
        self.outputs: list[Field] = []

    def of(self, fitted_class: type[FeatureStage], params: Params) -> tuple[Stage, Scope]:
        """Has the stage declare itself. Returns it with the scope after it."""
        fitted_class.declare(params, self)
        return Stage(fitted_class, params, tuple(self.inputs), tuple(self.outputs)), self.after

    def storage(self, name: str) -> Storage | None:
        return _storage_of(self._before.field(name).dataType)

    def is_boolean(self, name: str) -> bool:
        return self._before.field(name).dataType == T.BooleanType()

    def is_vector(self, name: str) -> bool:
        return is_vector(self._before.field(name).dataType)

    def is_derived(self, name: str) -> bool:
        return self._before.is_derived(name)

    def has_labels(self, name: str) -> bool:
        return self._before.has_labels(name)

    def has_size(self, name: str) -> bool:
        return self._before.is_derived(name) or bool(
            metadata.attribute_of(self._before.field(name))
        )

    def has_attributes(self, name: str) -> bool:
        field = self._before.field(name)
        return self._before.is_derived(name) or "attrs" in metadata.attribute_of(field)

    def is_continuous(self, name: str) -> bool:
        attribute = metadata.attribute_of(self._before.field(name))
        return bool(attribute) and attribute.get("type", "numeric") == "numeric"

    def read(self, name: str, kind: TableKind, *, with_metadata: bool = True) -> None:
        self.inputs.append(self._before.read(name, kind, with_metadata=with_metadata))

    def write(
        self, name: str, kind: TableKind, *, has_labels: bool = False, like: str | None = None
    ) -> None:
        data_type = self._before.field(like).dataType if like else _TYPES[kind]
        self.outputs.append(
            self.after.write(name, data_type, has_labels=has_labels, replaces=bool(like))
        )


def select_raw(frame: DataFrame, raw: dict[Field, Raw]) -> tuple[DataFrame, RawColumns]:
    """The frame to pack, and its description."""
    columns = RawColumns(tuple(RawColumn(key, key.name, one.kind) for key, one in raw.items()))
    expressions = (f"{one.sql} AS c{number}" for number, one in enumerate(raw.values()))
    return frame.selectExpr(*expressions), columns


def with_vector_sizes(frame: DataFrame, widths: dict[str, int]) -> DataFrame:
    """Adds these columns' sizes to their metadata, or an assembler would run a job to find them."""
    for field in frame.schema:
        if field.name in widths and not metadata.attribute_of(field):
            sized = {**field.metadata, "ml_attr": {"num_attrs": widths[field.name]}}
            column = F.col(quote(field.name)).alias(field.name, metadata=sized)
            frame = frame.withColumn(field.name, column)
    return frame


def kind_of(data_type: T.DataType) -> ColumnKind | None:
    if isinstance(data_type, T.NumericType | T.BooleanType):
        return "number"
    if data_type == T.StringType():  # other collations compare strings in their own ways
        return "string"
    if isinstance(data_type, T.ArrayType):
        of_elements: dict[ColumnKind | None, ColumnKind] = {"string": "tokens", "number": "array"}
        return of_elements.get(kind_of(data_type.elementType))
    return "vector" if is_vector(data_type) else None


def _storage_of(data_type: T.DataType) -> Storage | None:
    if isinstance(data_type, T.DecimalType):
        return data_type.scale
    if isinstance(data_type, T.IntegralType):
        return "integer"
    return data_type.simpleString() if isinstance(data_type, T.NumericType) else None


def _require_plain(name: str) -> None:
    if not is_plain(name):
        raise Unfusable(f"the column name '{name}' is empty or a star, or has a dot or a backtick")


def _attributes(field: T.StructField, kind: ColumnKind) -> Attributes:
    own = metadata.attribute_of(field)
    described = {0: own} if kind == "number" else metadata.attributes_in(field)
    arities = {at: arity for at, one in described.items() if (arity := metadata.arity_of(one))}
    if any(one.get("type") == "nominal" and at not in arities for at, one in described.items()):
        raise Unfusable(f"the metadata of column '{field.name}' lacks its categories")
    if kind != "number":
        names = {at: one["name"] for at, one in described.items() if "name" in one}
        return Attributes(own.get("num_attrs", 1), arities, names)
    if "vals" not in own:
        return Attributes(arities=arities)
    import pyarrow as pa

    labels = LabelPiece(pa.array(own["vals"], pa.large_string()))
    return Attributes(arities=arities, labels=[in_memory(labels)])
