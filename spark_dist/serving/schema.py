"""The types of a model's columns: recorded in the fit, declared by the user, or made by a stage."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from spark_dist.column_names import name_parts
from spark_dist.errors import SettingError
from spark_dist.saved_format import INPUT_SCHEMA, check_version
from spark_dist.serving import spark_types
from spark_dist.serving.columns import Kind
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.steps import Field, Step, written_as

_OUTPUT_TYPES: dict[Kind, pa.DataType] = {
    "number": pa.float64(),
    "integer": pa.int32(),
    "float": pa.float32(),
    "string": pa.string(),
}


class SparkType(Protocol):
    """One of pyspark's `DataType`s."""

    def simpleString(self) -> str: ...


def recorded_types(root: SavedStage) -> dict[str, pa.DataType]:
    """The type of each column in the fit. There are none if the folder has no schema."""
    if not (root.path / INPUT_SCHEMA).exists():
        return {}
    try:
        saved = dict(json.loads(root.lines(INPUT_SCHEMA)))
        check_version(saved, str(root.path))
        return {one.name: one.type for one in spark_types.from_json(saved["schema"])}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise root.damaged(INPUT_SCHEMA) from error


def declared_types(column_types: Mapping[str, str | SparkType]) -> dict[str, pa.DataType]:
    types = {}
    for name, kind in column_types.items():
        try:
            text = kind.simpleString() if hasattr(kind, "simpleString") else str(kind)
            types[name] = spark_types.from_name(text)
        except ValueError:
            raise SettingError(
                f"the type of column '{name}' must be one of Spark's, such as int, float, string "
                f"or decimal(10,2), not {kind!r}"
            ) from None
    return types


def typed(steps: Sequence[Step], *schemas: Mapping[str, pa.DataType]) -> Iterator[Step]:
    """The steps with their fields' types. An input has that of the first schema that knows it."""
    written: dict[str, Field] = {}

    def type_of(name: str) -> pa.DataType | None:
        if earlier := written_as(name, written):
            return earlier.type
        return next((one for schema in schemas if (one := _find(name, schema)) is not None), None)

    for step in steps:
        inputs = tuple(replace(one, type=type_of(one.name)) for one in step.inputs)
        outputs = tuple(
            replace(one, type=inputs[0].type if step.keeps_type else _OUTPUT_TYPES.get(one.kind))
            for one in step.outputs
        )
        written |= {one.name.lower(): one for one in outputs}
        yield replace(step, inputs=inputs, outputs=outputs)


def _find(name: str, schema: Mapping[str, pa.DataType]) -> pa.DataType | None:
    """The schema's keys may be whole columns or, as in `user.age`, nested fields."""
    parts = name_parts(name)
    for count in range(len(parts), 0, -1):
        kind = _member(".".join(parts[:count]), schema)
        for part in parts[count:]:
            is_struct = kind is not None and pa.types.is_struct(kind)
            kind = _member(part, {one.name: one.type for one in kind}) if is_struct else None
        if kind is not None and kind != spark_types.OTHER:
            return kind
    return None


def _member(name: str, types: Mapping[str, pa.DataType]) -> pa.DataType | None:
    """That of the name as it is spelled, or else in any letter case or quoted."""
    if name in types:
        return types[name]
    alike = (key for key in types if ".".join(name_parts(key)).lower() == name.lower())
    return types.get(next(alike, name))
