"""A saved model as an MLflow `pyfunc`, whose environment has no Spark."""

import importlib.metadata
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

import spark_dist
from spark_dist.column_names import name_parts
from spark_dist.engines.tables import Vectors
from spark_dist.extras import import_extra
from spark_dist.serving.columns import Kind
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.loading import load, local_folder
from spark_dist.serving.predictor import Predictor
from spark_dist.serving.rows import Rows, rows_of
from spark_dist.serving.steps import Field
from spark_dist.serving.vector_array import VectorArray

if TYPE_CHECKING:
    from mlflow.models import ModelSignature
    from mlflow.models.model import ModelInfo
    from mlflow.types import ColSpec

_MODEL, _OPTIONS = "model", "serving.json"
_LIBRARIES = (
    "cryptography",
    "numba",
    "numpy",
    "pandas",
    "psutil",
    "pyarrow",
    "scipy",
    "threadpoolctl",
)
# The further library that a stage needs, by the start of its name.
_EXTRAS = {
    "SparkXGB": "xgboost",
    "LightGBM": "lightgbm",
    "Torch": "torch",
    "ApproximateNearestNeighbors": "faiss",
}


class Saveable(Protocol):
    """A fitted Spark ML model or pipeline."""

    def save(self, path: str) -> None: ...


def log_model(
    model: Saveable | str | os.PathLike[str],
    name: str = "model",
    *,
    columns: Sequence[str] | None = None,
    column_types: Mapping[str, str] | None = None,
    input_example: pd.DataFrame | None = None,
    **options: object,
) -> "ModelInfo":
    """Logs a model to the active MLflow run, as a `pyfunc` with a signature.

    Args:
        model: The local folder of a saved model, or a fitted model. Spark saves a fitted one to a
            temporary folder of the driver, which the executors must be able to write.
        name: The logged model's name.
        columns: The output columns that are wanted. The default is all that `transform` adds, but
            for the vectors that only pass from one stage to another.
        column_types: As for `load`.
        input_example: Some rows. They show which of an assembler's inputs are vectors.
        options: Further arguments of `mlflow.pyfunc.log_model`, such as `registered_model_name`.
    """
    mlflow = import_extra("mlflow")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "spark_model")
        data.mkdir()
        if isinstance(model, str | os.PathLike):
            load(model, columns)  # refuses a wrong folder before it is copied
            shutil.copytree(local_folder(model), data / _MODEL)
        else:
            model.save(f"file://{data / _MODEL}")  # Hadoop would not decode `as_uri`
        predictor = load(data / _MODEL, columns)
        wanted = _usual_outputs(predictor) if columns is None else list(columns)
        arguments = {"columns": wanted, "column_types": dict(column_types or {})}
        (data / _OPTIONS).write_text(json.dumps(arguments))
        pyfunc = _load_pyfunc(str(data))
        if input_example is not None:
            input_example = _example(input_example, pyfunc.predictor.input_columns)
        defaults = {
            "signature": _signature(pyfunc.predictor, input_example),
            "pip_requirements": _requirements(data / _MODEL),
        }
        # The package travels with the model, so the server runs the release that logged it.
        own_code = options.pop("code_paths", None) or []
        assert isinstance(own_code, list)
        return mlflow.pyfunc.log_model(
            name=name,
            loader_module=__name__,
            data_path=str(data),
            code_paths=[str(Path(spark_dist.__file__).parent), *own_code],
            input_example=input_example,
            **(defaults | options),
        )


def _usual_outputs(predictor: Predictor) -> list[str]:
    # The signature lets only the required inputs through, so an indexed label is no output.
    plan = predictor.least_plan
    return [
        one.name for one in plan.outputs if one.kind != "vector" or one not in plan.intermediate
    ]


class _Pyfunc:
    """What MLflow calls. Vectors leave it as plain arrays, which any caller can serialize."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, rows: pd.DataFrame, params: None = None) -> pd.DataFrame:
        result = self.predictor.predict(rows)
        vectors = [name for name, one in result.items() if isinstance(one.array, VectorArray)]
        return result.assign(**{name: np.asarray(result[name].array) for name in vectors})


def _load_pyfunc(path: str) -> _Pyfunc:
    """The entry point by which MLflow loads the model."""
    options = json.loads(Path(path, _OPTIONS).read_text())
    return _Pyfunc(load(Path(path, _MODEL), **options))


def _example(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns that the model reads, with pyspark's vectors as arrays."""
    wanted = {part.lower() for name in names for part in (name, name_parts(name)[0])}
    read = rows[[name for name in rows.columns if name.lower() in wanted]]
    vectors = [name for name in read if len(read) and hasattr(read[name].iloc[0], "toArray")]
    return read.assign(**{name: read[name].map(lambda one: one.toArray()) for name in vectors})


def _signature(predictor: Predictor, example: pd.DataFrame | None) -> "ModelSignature":
    """Numbers are doubles whatever the example holds, since MLflow cuts fractions off integers."""
    from mlflow.models import ModelSignature
    from mlflow.types import Schema

    inputs: dict[str, Field] = {}
    for field in predictor.plan.inputs:
        # A column that some stage reads as a vector is one, whatever else an assembler would take.
        if field.name not in inputs or field.kind == "vector":
            inputs[field.name] = field
    outputs = predictor.plan.outputs
    if example is not None:
        given, scored = rows_of(example), rows_of(predictor.predict(example))
        inputs = {name: _as_found(field, given) for name, field in inputs.items()}
        outputs = [_as_found(field, scored) for field in outputs]
    schemas = [Schema(list(map(_column, fields))) for fields in (inputs.values(), outputs)]
    return ModelSignature(inputs=schemas[0], outputs=schemas[1])


def _as_found(field: Field, rows: Rows) -> Field:
    is_vector = field.kind == "number or vector" and isinstance(rows.read(field), Vectors)
    return Field(field.name, "vector") if is_vector else field


def _column(field: Field) -> "ColSpec":
    from mlflow.types import ColSpec, DataType
    from mlflow.types.schema import AnyType, Array

    types: dict[Kind, DataType | Array | AnyType] = {
        "integer": DataType.integer,
        "float": DataType.float,
        "vector": Array(DataType.double),
        "string": DataType.string,
        "label": DataType.string,
        "numeric label": AnyType(),
        "tokens": Array(DataType.string),
        "array": AnyType(),
    }
    column, *nested = name_parts(field.name) if "`" in field.name else [field.name]
    return ColSpec(AnyType() if nested else types.get(field.kind, DataType.double), column)


def _requirements(folder: Path) -> list[str]:
    """The libraries that scoring imports, at the versions that are installed here."""
    stages = [SavedStage(path.parent, {}).name for path in folder.rglob("metadata")]
    modules = [
        module for start, module in _EXTRAS.items() if any(s.startswith(start) for s in stages)
    ]
    providers = importlib.metadata.packages_distributions()
    packages = [*_LIBRARIES, *(providers[module][0] for module in modules)]
    # A local version, such as +cpu, is on no public index.
    return [f"{one}=={importlib.metadata.version(one).partition('+')[0]}" for one in packages]
