"""A run: successive stages whose columns one compiled program adds to a frame.

A stage's own `transform` still decides what the columns are. It is given an empty frame of those
that it names, which is quick, and shows the new fields with their metadata, or refuses.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from py4j.java_gateway import JavaObject
from pyspark.ml.common import _java2py
from pyspark.sql import DataFrame

from spark_dist.cluster.backends.classic.jvm import java_frame, scratch_folder
from spark_dist.cluster.data.columns import is_case_sensitive
from spark_dist.compiler import Program, encode
from spark_dist.compiler.statements import type_of
from spark_dist.engines.tables import Stored
from spark_dist.stages import Attributes, Field, Fitted, Kind, Params, Source, Step
from spark_dist.stages.columns import LabelPiece, Storage
from spark_dist.stages.java import NotCompilable, Value
from spark_dist.stages.steps import needed, published

Transform = Callable[[DataFrame], DataFrame]

_STORAGES: dict[str, Storage] = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint", "boolean"), "integer"),
    "float": "float",
    "double": "double",
}
_ARRAYS = ("array<double>", "array<float>")
_NOT_ATOMIC = ("array", "map", "struct", "vector", "matrix")
_ABSENT = -1


@dataclass(frozen=True)
class _Column:
    """A field that `Planner.java` holds under this `number`.

    Either a `step` makes it, or it is the frame's own and its number is its position.
    """

    number: int
    name: str
    type: str
    width: int
    has_labels: bool
    step: Step | None = None

    @property
    def storage(self) -> Storage | None:
        if self.type.startswith("decimal"):
            return int(self.type[:-1].partition(",")[2])
        return _STORAGES.get(self.type)


class Run:
    """The stages so far. `planner` is the frame's own."""

    def __init__(self, frame: DataFrame, planner: JavaObject) -> None:
        self._frame, self._planner, self._program = frame, planner, Program()
        self._fold = str if is_case_sensitive(frame) else str.lower
        self._given = [_Column(**one) for one in self._describe(frame)]
        self._columns = list(self._given)
        self._places: dict[str, list[int]] = {}
        for place, column in enumerate(self._columns):
            self._places.setdefault(self._fold(column.name), []).append(place)
        self.spark, self.is_empty = frame.sparkSession, True

    def add(
        self, params: Params, fitted: Callable[[], Fitted], probe: Transform, transform: Transform
    ) -> None:
        """Takes one more stage, or raises `NotCompilable` and stays as it was.

        `probe` is its `transform`, or a quicker form of that, which may refuse more.
        """
        named = {self._fold(name) for name in _strings(params)} & self._places.keys()
        places = sorted(place for name in named for place in self._places[name])
        fields = self._probe(probe, transform, places)
        steps = dict(published(params.class_name, fitted().outputs(params, self._read)))
        before = [self._fold(self._columns[place].name) for place in places]
        after = [self._fold(one["name"]) for one in fields]
        made = {
            at: _Column(**one, step=steps[one["name"]])
            for at, one in enumerate(fields)
            if one["name"] in steps
        }
        is_whole = all(at in made for at in range(len(before), len(after)))
        if after[: len(before)] != before or not is_whole or len(set(after)) < len(after):
            raise NotCompilable("it makes other columns than its steps do")
        if any(name in self._places for name in after[len(before) :]):  # which no Param names
            raise NotCompilable("it makes a column that exists")
        outputs = [steps[one.name] for one in made.values()]
        for source in needed(outputs, self._program):
            if isinstance(source, Field) and source.number == _ABSENT:
                raise NotCompilable(f"column '{source.name}' is not a plain one of the frame")
        self._program.add(outputs)
        for at, column in made.items():
            if at < len(places):
                self._columns[places[at]] = column
            else:
                self._places[after[at]] = [len(self._columns)]
                self._columns.append(column)
        self.is_empty &= not made

    def finish(self) -> DataFrame:
        """The frame after the stages."""
        if self.is_empty:
            return self._frame
        compiled = self._program.compiled(one.step for one in self._columns if one.step)
        inputs = [[[one.number, self._cast(one)] for one in own] for own in compiled.inputs]
        places = [
            np.array([one.number, *(compiled.outputs[one.step] if one.step else ())], np.int32)
            for one in self._columns
        ]
        layout: list[Value] = [inputs, -1 if compiled.filter is None else compiled.filter, places]
        # py4j would send the program as text.
        with tempfile.NamedTemporaryFile(dir=scratch_folder(self.spark.sparkContext)) as file:
            file.write(compiled.encoded)
            file.flush()
            return DataFrame(self._planner.scored(file.name, encode(layout)), self.spark)

    def _probe(self, probe: Transform, transform: Transform, places: list[int]) -> list[dict]:
        """The fields that the stage makes of these columns."""
        numbers = np.array([self._columns[place].number for place in places], np.int32)
        empty = DataFrame(self._planner.empty(encode([numbers])), self.spark)
        try:
            return self._describe(probe(empty))
        except Exception as refusal:
            if not self.is_empty:
                raise NotCompilable("it refuses an empty frame") from refusal
        # A VectorAssembler may read a first row. Any other error is the stage's own to raise.
        fields, count = self._describe(transform(self._frame)), len(self._columns)
        if len(fields) < count:
            raise NotCompilable("it drops columns")
        return [*(fields[place] for place in places), *fields[count:]]

    def _describe(self, frame: DataFrame) -> list[dict]:
        return json.loads(self._planner.describe(java_frame(frame)))

    def _read(self, name: str, kind: Kind, /, labels: object = None) -> Source:
        places = self._places.get(self._fold(name), ())
        if len(places) != 1 or "." in name or "`" in name:
            return Field(name, kind, number=_ABSENT)  # an output may be skipped for want of it
        column = self._columns[places[0]]
        if kind == "number or vector":
            kind = "vector" if column.type == "vector" else "number"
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
        attributes = Attributes(column.width if kind == "vector" else 1, labels=pieces)
        kind = "number" if kind == "typed number" else kind
        return Field(column.name, kind, (), None, column.storage, column.number, attributes)

    def _labels(self, column: _Column) -> LabelPiece:
        labels = _java2py(self.spark.sparkContext, self._planner.labels(column.number))
        return LabelPiece(pa.array(labels, pa.large_string()))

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
