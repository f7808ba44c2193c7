"""Joins a model's loaded stages into one graph of steps over the columns of the user's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from spark_dist.engines.tables import Numbers, Strings, Tokens, Vectors
from spark_dist.serving import conversion
from spark_dist.serving.column_types import schema
from spark_dist.serving.containers import LoadedStage
from spark_dist.serving.folder import Fold, reporting_damage
from spark_dist.serving.labels import LabelPositions, Labels
from spark_dist.serving.sql.scope import Scope
from spark_dist.stages import (
    Attributes,
    Column,
    Field,
    InvalidValue,
    Kind,
    NeedsSpark,
    Operation,
    Source,
    Step,
)
from spark_dist.stages.columns import Scalars
from spark_dist.stages.dictionary import Dictionary
from spark_dist.stages.steps import needed, published
from spark_dist.utils.column_names import name_parts

_OUTPUT_TYPES: dict[Kind, pa.DataType] = {
    "number": pa.float64(),
    "integer": pa.int32(),
    "float": pa.float32(),
    "string": pa.string(),
}
_CLASSES: dict[Kind, tuple[type, ...]] = {
    **dict.fromkeys(("number", "typed number", "integer", "float"), (Numbers,)),
    "vector": (Vectors,),
    "number or vector": (Numbers, Vectors),
    "tokens": (Tokens,),
}


@dataclass(frozen=True)
class Output:
    """A column that a stage writes. One that is hidden, or has no name, is in no result."""

    field: Field
    step: Step
    is_hidden: bool


@dataclass(frozen=True)
class Pipeline:
    """The `outputs` of a model's stages in their order, and the steps that later stages read.

    `labels` are the steps by which SQL computes a model's label, and which nothing else needs.
    SQL reads the names `taken_for_aliases` as it would if the rows had no such columns.
    """

    outputs: Sequence[Output]
    reread: frozenset[Step]
    labels: frozenset[Source]
    taken_for_aliases: Sequence[str]
    fold: Fold


def link(
    stages: Sequence[LoadedStage],
    declared: Mapping[str, pa.DataType],
    recorded: Mapping[str, pa.DataType],
    scope: Scope,
) -> Pipeline:
    """The stages as one graph of steps.

    A column of the rows has its `declared` type, or the `recorded` one, or one a stage saved.
    """
    fold = scope.fold
    remembered = {
        one.originals.get(name, name): schema.widest_type(storage)
        for one in stages
        for name, storage in one.fitted.input_storages(one.params).items()
    }
    written: dict[str, Output] = {}
    outputs: list[Output] = []
    reread: set[Step] = set()

    def read(
        stage: LoadedStage, name: str, kind: Kind, /, labels: Dictionary | None = None
    ) -> Source:
        name = stage.originals.get(name, name)
        field = Field(name, kind, attributes=Attributes(width=0))
        if labels and kind == "label":
            field = replace(
                field, kind="numeric label" if labels.index(LabelPositions).is_numeric else kind
            )
        elif labels:
            field = replace(field, labels=tuple(labels.texts))
        earlier = written.get(fold(name)) or written.get(".".join(name_parts(fold(name))))
        if not earlier:
            # SQL needs the exact type, and not the widest of its kind.
            others = (recorded,) if stage.keeps else (recorded, remembered)
            field = schema.typed(field, stage.saved.name, declared, others)
            return replace(field, attributes=Attributes()) if field.kind == "number" else field
        reread.add(earlier.step)
        if kind == "scalar" and earlier.step.kind in ("scalar", "vector", "tokens", "array"):
            return earlier.step
        field = schema.with_type(field, earlier.field.type) or field
        own = _CLASSES.get(earlier.step.kind)
        suits = own and set(own) <= set(_CLASSES.get(field.kind, ()))
        if suits:
            return earlier.step
        converted = _Convert(field).of(earlier.step)
        converted.storage = field.storage or converted.storage
        return converted

    for stage in stages:
        with reporting_damage(stage.saved.path):
            try:
                made = published(
                    stage.saved.name, stage.fitted.outputs(stage.params, partial(read, stage))
                )
            except NeedsSpark as why:
                raise stage.saved.unsupported(str(why)) from None
        made = [(n, s) for n, s in made if not (s.operation.is_optional and fold(n) in written)]
        for obstacle in filter(None, (step.operation.needs_spark for _, step in made)):
            raise stage.saved.unsupported(obstacle)
        if keeps := stage.keeps:
            outputs = [x if keeps(x.field.name) else replace(x, is_hidden=True) for x in outputs]
        new = [Output(Field(n, s.kind, type=_type_of(s)), s, n in stage.hidden) for n, s in made]
        written |= {fold(one.field.name): one for one in new if one.field.name}
        scope.add(name for name, _ in made)
        outputs += new
    names = {fold(str(one.params.values.get("labelCol", ""))) for one in stages} - {""}
    labels = [one.step for one in outputs if fold(one.field.name) in names]
    for_labels = _only_for(labels, outputs)
    return Pipeline(outputs, frozenset(reread), for_labels, scope.taken_for_aliases, fold)


def _only_for(labels: Sequence[Step], outputs: Sequence[Output]) -> frozenset[Source]:
    own = frozenset(needed(labels))
    if not any(one.kind == "scalar" for one in own):
        return frozenset()
    return own.difference(needed(one.step for one in outputs if one.step not in own))


def _type_of(source: Source) -> pa.DataType | None:
    while isinstance(source, Step) and source.operation.keeps_type:
        source = source.inputs[0]
    if isinstance(source, Field):
        return source.type
    if (own := source.operation.array_type) is not None:
        return own
    return _OUTPUT_TYPES.get(source.kind)


@dataclass(frozen=True)
class _Convert(Operation[Column]):
    """Gives one stage's output as a later one reads it, which is the `field`."""

    field: Field

    def apply(self, *columns: Column) -> Column:
        (column,), kind = columns, self.field.kind
        if isinstance(column, _CLASSES.get(kind, ())):
            return column
        if isinstance(column, Scalars):
            return conversion.from_arrow(column.array, self.field)
        if kind == "scalar" and isinstance(column, Numbers | Strings):
            return Scalars(conversion.to_arrow(column, self.field.type))
        if isinstance(column, Strings) and kind not in _CLASSES:
            return Labels(column.codes, column.values)
        if isinstance(column, Numbers) and kind.endswith("label"):
            return conversion.labels_of(column, self.field)
        raise InvalidValue(f"is not of the kind '{kind}'")

    @property
    def kind(self) -> Kind:
        return self.field.kind

    @property
    def array_type(self) -> pa.DataType | None:
        return self.field.type
