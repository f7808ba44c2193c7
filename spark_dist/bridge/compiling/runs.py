"""A run: successive stages whose columns one compiled program adds to a frame.

A stage's own `transform` still decides what the columns are. It is given an empty frame of those
that it names, which is quick, and shows the new fields with their metadata, or refuses.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import pyarrow as pa
from pyspark.ml import Transformer
from pyspark.sql import DataFrame

from spark_dist.algorithms.features.vectors.slicer import by_indices
from spark_dist.bridge import metadata
from spark_dist.bridge.compiling.planner import Layout, PlannedColumn, Planner, Transform
from spark_dist.bridge.formulas.resolving import formula_columns
from spark_dist.cluster.data.columns import is_case_sensitive
from spark_dist.compiler import Program
from spark_dist.compiler.statements import type_of
from spark_dist.compiler.ties import keeping_ties
from spark_dist.engines.tables import Stored
from spark_dist.stages import Attributes, Field, Kind, Params, Source
from spark_dist.stages.columns import LabelPiece
from spark_dist.stages.java import NotCompilable
from spark_dist.stages.operations import Described
from spark_dist.stages.steps import needed, published

_ARRAYS = ("array<double>", "array<float>")
_NOT_ATOMIC = ("array", "map", "struct", "vector", "matrix")
_ABSENT = -1
# From a filter on a function of so many join keys, Spark infers one on the other side's keys.
_MOST_JOIN_KEYS = 3


class Run:
    """The stages so far, after the planner's frame."""

    def __init__(self, planner: Planner) -> None:
        self._frame, self._planner, self._program = planner.frame, planner, Program()
        self._fold = str if is_case_sensitive(self._frame) else str.lower
        self._given = planner.describe(self._frame)
        self._columns = list(self._given)
        self._places: dict[str, list[int]] = {}
        for place, column in enumerate(self._columns):
            self._places.setdefault(self._fold(column.name), []).append(place)
        self._transforms: list[Transform] = []
        self.is_empty = True

    def add(self, stage: Transformer, transform: Transform) -> None:
        """Takes one more stage, or raises `NotCompilable` and stays as it was.

        `transform` is the stage's uncompiled one.
        """
        params = self._planner.params(stage)
        names = *_strings(params), *formula_columns(stage)
        named = self._places.keys() & map(self._fold, names)
        places = sorted(place for name in named for place in self._places[name])
        fields = self._probe(stage, transform, places)
        fitted = self._planner.fitted(stage, params)
        if params.class_name == "VectorSlicer" and params.texts("names"):
            params = by_indices(params, self._feature_names(params.text("inputCol")))
        steps = dict(published(params.class_name, fitted.outputs(params, self._read)))
        for column, field in zip((self._columns[place] for place in places), fields, strict=False):
            if column.name in steps and steps[column.name].operation.is_optional:
                del steps[column.name]
            if column.name not in steps and column.width != field.width:  # a formula notes its size
                steps[column.name] = Described(Attributes()).of(self._read(column.name, "vector"))
        before = [self._fold(self._columns[place].name) for place in places]
        after = [self._fold(one.name) for one in fields]
        made = {
            at: replace(one, step=steps[one.name])
            for at, one in enumerate(fields)
            if one.name in steps
        }
        is_whole = all(at in made for at in range(len(before), len(after)))
        if after[: len(before)] != before or not is_whole or len(set(after)) < len(after):
            raise NotCompilable("it makes other columns than its steps do")
        if any(name in self._places for name in after[len(before) :]):  # which no Param names
            raise NotCompilable("it makes a column that exists")
        outputs = [steps[one.name] for one in made.values()]
        for source in needed(outputs, self._program):
            if isinstance(source, Field) and source.number == _ABSENT:
                raise NotCompilable(f"the frame has no column '{source.name}'")
        self._program.add(outputs)
        for (at, column), step in zip(made.items(), outputs, strict=True):
            width = column.width or step.attributes.width  # as MLlib describes it to later stages
            step.attributes = replace(step.attributes, width=width, arities=column.arities)
            if at < len(places):
                self._columns[places[at]] = column
            else:
                self._places[after[at]] = [len(self._columns)]
                self._columns.append(column)
        self._transforms.append(transform)
        self.is_empty &= not made

    def finish(self) -> DataFrame:
        """The frame after the stages."""
        if self.is_empty:
            return self._frame
        compiled = self._program.compiled(one.step for one in self._columns if one.step)
        inputs = [[(one.number, self._cast(one)) for one in own] for own in compiled.inputs]
        tying = keeping_ties(compiled.outputs)
        places = {step: (*place, step in tying) for step, place in compiled.outputs.items()}
        columns = [(one.number, *(places[one.step] if one.step else ())) for one in self._columns]
        fragile = [at for at in compiled.refusing if len(inputs[at]) <= _MOST_JOIN_KEYS]
        try:
            layout = Layout(inputs, compiled.filter, columns, fragile)
            return self._planner.scored(compiled.encoded, layout)
        except NotCompilable:
            return reduce(lambda frame, transform: transform(frame), self._transforms, self._frame)

    def _probe(
        self, stage: Transformer, transform: Transform, places: list[int]
    ) -> list[PlannedColumn]:
        """The fields that the stage makes of these columns."""
        try:
            return self._planner.probe(stage, transform, [self._columns[p].number for p in places])
        except Exception as refusal:
            if not self.is_empty:
                raise NotCompilable("it refuses an empty frame") from refusal
        # A VectorAssembler may read a first row. Any other error is the stage's own to raise.
        fields, count = self._planner.describe(transform(self._frame)), len(self._columns)
        if len(fields) < count:
            raise NotCompilable("it drops columns")
        return [*(fields[place] for place in places), *fields[count:]]

    def _read(self, name: str, kind: Kind, /, labels: object = None) -> Source:
        places = self._places.get(self._fold(name), ())
        if len(places) > 1 or "." in name or "`" in name:
            raise NotCompilable(f"column '{name}' is not a plain one of the frame")
        if not places:
            return Field(name, kind, number=_ABSENT)  # an output may be skipped for want of it
        column = self._columns[places[0]]
        if kind == "number or vector":
            kind = "vector" if column.type == "vector" else "number"
        if kind == "scalar":
            kind = "string" if column.storage is None or column.type == "boolean" else "number"
        wanted = Field(name, kind)
        if column.step:
            if type_of(column.step) != type_of(wanted):
                raise NotCompilable(f"column '{name}' needs a cast")
            return column.step
        suits = {
            "double": column.storage is not None,
            "Vec": column.type in ("vector", *_ARRAYS),
            "Terms": column.type == "array<string>",
            "UTF8String": not column.type.startswith(_NOT_ATOMIC),
        }
        if not suits[type_of(wanted)]:
            raise NotCompilable(f"column '{name}' has the type {column.type}")
        pieces = [Stored(partial(self._labels, column), 0)] * column.has_labels
        attributes = Attributes(column.width if kind == "vector" else 1, column.arities, {}, pieces)
        kind = "number" if kind == "typed number" else kind
        return Field(column.name, kind, (), None, column.storage, column.number, attributes)

    def _feature_names(self, name: str) -> dict[int, str | None]:
        """Those in the metadata of a column."""
        if len(places := self._places.get(self._fold(name), [])) != 1:
            raise NotCompilable(f"column '{name}' is not a plain one of the frame")
        field = self._planner.field(self._columns[places[0]].number)
        return {at: one.get("name") for at, one in metadata.attributes_in(field).items()}

    def _labels(self, column: PlannedColumn) -> LabelPiece:
        return LabelPiece(pa.array(self._planner.labels(column.number), pa.large_string()))

    def _cast(self, field: Field) -> str:
        """The type as which a scorer reads one of the frame's columns, or nothing for its own."""
        if self._given[field.number].type in _ARRAYS:
            return "array<double>"
        return {"double": "double", "UTF8String": "string"}.get(type_of(field), "")


def _strings(params: Params) -> Iterator[str]:
    """Any of them may name a column."""
    for value in params.values.values():
        items = value if isinstance(value, list | tuple) else [value]
        yield from (one for one in items if isinstance(one, str))
