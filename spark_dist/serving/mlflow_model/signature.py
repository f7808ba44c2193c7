"""The MLflow signature of a loaded model.

MLflow checks rows against it before the model sees them, and has no type for an integer or a
boolean that may be null, for a decimal that keeps its digits, or for a vector. Such a column is of
any type to MLflow, and the model casts it.
"""

from collections.abc import Collection

import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import AnyType, Array

from spark_dist.serving.column_types.schema import spelled
from spark_dist.serving.column_types.spark_types import is_number_type
from spark_dist.serving.plan import Plan
from spark_dist.stages import Field, Kind
from spark_dist.utils.column_names import name_parts

_OUTPUTS: dict[Kind, DataType | Array] = {
    "integer": DataType.integer,
    "float": DataType.float,
    "vector": Array(DataType.double),
    "string": DataType.string,
    "tokens": Array(DataType.string),
}


def signature(plan: Plan, table: Collection[str]) -> ModelSignature:
    """`table` has the names of those columns that the rows are known to have."""
    inputs: dict[str, DataType | AnyType] = {}
    for field in plan.inputs:
        column, is_nested = _column_of(field.name, table)
        kind = AnyType() if is_nested else _input(field)
        inputs[column] = kind if inputs.get(column, kind) == kind else AnyType()
    outputs = [ColSpec(_output(one, plan), one.name) for one in plan.outputs]
    return ModelSignature(
        Schema([ColSpec(kind, name) for name, kind in inputs.items()]), Schema([*outputs])
    )


def _column_of(name: str, table: Collection[str]) -> tuple[str, bool]:
    """The column as the table spells it, and whether the name is that of a field in it."""
    first, *nested = name_parts(name)
    if (found := spelled(first, table)) and name not in table:
        return found, bool(nested)
    return (first, bool(nested)) if "`" in name else (spelled(name, table) or name, False)


def _input(field: Field) -> DataType | AnyType:
    if field.kind in ("string", "label") or field.type == pa.string():
        return DataType.string
    is_floating = field.type is not None and pa.types.is_floating(field.type)
    return DataType.double if is_floating and field.kind in ("number", "scalar") else AnyType()


def _output(field: Field, plan: Plan) -> DataType | Array:
    if field.kind == "scalar" and field.type is not None:
        return DataType.double if is_number_type(field.type) else DataType.string
    if field.kind == "array":
        return _of_arrow(field.type or pa.list_(pa.list_(pa.float64())))
    if field.kind == "integer" and plan.drops_rows:
        return DataType.double  # a skipped row has NaN
    return _OUTPUTS.get(field.kind, DataType.double)


def _of_arrow(kind: pa.DataType) -> DataType | Array:
    if pa.types.is_list(kind):
        return Array(_of_arrow(kind.value_type))
    if pa.types.is_integer(kind):
        return DataType.long
    return DataType.double if pa.types.is_floating(kind) else DataType.string
