"""The types of a model's columns: recorded in the fit, or declared by the user."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from spark_dist.errors import SettingError
from spark_dist.serving.column_types import spark_types
from spark_dist.serving.folder import SavedStage
from spark_dist.stages import Field, Kind
from spark_dist.stages.columns import Storage
from spark_dist.utils.column_names import name_parts
from spark_dist.utils.saved_format import INPUT_SCHEMA, SQL_CONF_KEY, check_version

_WIDEST = {"double": pa.float64(), "float": pa.float32(), "integer": pa.int64()}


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


def recorded_conf(root: SavedStage) -> dict[str, str] | None:
    """Spark's settings in the fit, if that saw the rows before any `SQLTransformer` did."""
    if not (root.path / INPUT_SCHEMA).exists():
        return None
    try:
        conf = json.loads(root.lines(INPUT_SCHEMA)).get(SQL_CONF_KEY)
        return None if conf is None else {name: str(value) for name, value in conf.items()}
    except (AttributeError, ValueError) as error:
        raise root.damaged(INPUT_SCHEMA) from error


def special_strings(
    root: SavedStage, column_types: Mapping[str, str | SparkType]
) -> dict[tuple[str, ...], str]:
    """The type of each collated or `CHAR` column or nested field, by its path.

    A declared `string` does not undo a recorded one, since `dtypes` calls a `CHAR` so.
    """
    found: dict[tuple[str, ...], str] = {}
    for name, kind in column_types.items():
        for path in ((name,), tuple(name_parts(name))):
            found.update(spark_types.special_strings_in_name(type_name(kind), path))
    if (root.path / INPUT_SCHEMA).exists():
        try:
            saved = json.loads(root.lines(INPUT_SCHEMA))
            found.update(spark_types.special_strings_in_json(saved["schema"]))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise root.damaged(INPUT_SCHEMA) from error
    return found


def type_name(kind: str | SparkType) -> str:
    return kind.simpleString() if hasattr(kind, "simpleString") else str(kind)


def declared_types(column_types: Mapping[str, str | SparkType]) -> dict[str, pa.DataType]:
    types = {}
    for name, kind in column_types.items():
        try:
            types[name] = spark_types.from_name(type_name(kind))
        except ValueError:
            raise SettingError(
                f"the type of column '{name}' must be one of Spark's, such as int, float, string "
                f"or decimal(10,2), not {kind!r}"
            ) from None
    return types


def typed(
    field: Field,
    stage: str,
    declared: Mapping[str, pa.DataType],
    others: Sequence[Mapping[str, pa.DataType]],
) -> Field:
    """A column of the rows, with its declared type, or the first of the `others` that suits."""
    if (kind := _find(field.name, declared)) is None:
        return next(
            filter(None, (with_type(field, _find(field.name, one)) for one in others)), field
        )
    if (result := with_type(field, kind)) is None:
        raise SettingError(
            f"column_types gives column '{field.name}' the type {spark_types.name_of(kind)}, "
            f"which {stage} does not read"
        )
    return result


def widest_type(storage: Storage) -> pa.DataType:
    return pa.decimal128(38, storage) if isinstance(storage, int) else _WIDEST.get(storage)


def spelled(name: str, types: Collection[str]) -> str | None:
    """The key that is this name as it is spelled, or else in any letter case or quoted."""
    if name in types:
        return name
    return next((key for key in types if ".".join(name_parts(key)).lower() == name.lower()), None)


def with_type(field: Field, kind: pa.DataType | None) -> Field | None:
    """The field with the type, and the kind that follows from it. None if the two do not suit."""
    if kind is None:
        return None
    element = kind.value_type if spark_types.is_list_type(kind) else None
    readings: dict[Kind, Kind] = {}
    if pa.types.is_string(kind):
        readings = {"string": "string", "label": "label", "numeric label": "label"}
    elif spark_types.is_number_type(kind):
        readings = {"number": "number", "typed number": "number", "number or vector": "number"}
        readings |= {"label": "numeric label", "numeric label": "numeric label"}
    elif element == pa.string():
        readings = {"tokens": "tokens"}
    elif kind == spark_types.VECTOR or (
        element is not None and spark_types.is_number_type(element)
    ):
        readings = {"vector": "vector", "number or vector": "vector"}
    if field.kind == "scalar":  # SQL takes any type, if only to rename its column
        whole = readings.get("tokens") or readings.get("vector")
        readings = {"scalar": whole or "scalar"}
    if field.kind not in readings:
        return None
    return replace(
        field, kind=readings[field.kind], type=kind, storage=spark_types.storage_of(kind)
    )


def _find(name: str, schema: Mapping[str, pa.DataType]) -> pa.DataType | None:
    """The schema's keys may be whole columns or, as in `user.age`, nested fields."""
    parts = name_parts(name)
    for count in range(len(parts), 0, -1):
        kind = _member(".".join(parts[:count]), schema)
        for part in parts[count:]:
            fields = kind if isinstance(kind, pa.StructType) else ()
            kind = _member(part, {one.name: one.type for one in fields})
        if kind is not None and kind != spark_types.OTHER:
            return kind
    return None


def _member(name: str, types: Mapping[str, pa.DataType]) -> pa.DataType | None:
    return types.get(spelled(name, types) or name)
