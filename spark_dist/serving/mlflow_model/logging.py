"""Logs a saved model to MLflow, with its signature, its requirements and a copy of spark_dist."""

import importlib.metadata
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

import spark_dist
from spark_dist.engines.tables import Vectors
from spark_dist.serving.column_types import schema
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.loading import load
from spark_dist.serving.locations import local_folder
from spark_dist.serving.mlflow_model.pyfunc import MODEL, OPTIONS
from spark_dist.serving.predictor import Predictor
from spark_dist.serving.rows import FrameRows, as_dict
from spark_dist.serving.sql.conf import declared_conf
from spark_dist.utils.column_names import name_parts
from spark_dist.utils.extras import import_extra
from spark_dist.utils.saved_format import CONVERSIONS_MARK, PARAMS_MARK

if TYPE_CHECKING:
    from mlflow.models.model import ModelInfo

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
    "SQLTransformer": "sqlglot",
}


class Saveable(Protocol):
    """A fitted Spark ML model or pipeline."""

    def save(self, path: str) -> None: ...


def log_model(
    model: Saveable | str | os.PathLike[str],
    name: str = "model",
    *,
    columns: Sequence[str] | None = None,
    column_types: Mapping[str, str | schema.SparkType] | None = None,
    sql_conf: Mapping[str, str] | None = None,
    input_example: pd.DataFrame | None = None,
    **options: object,
) -> "ModelInfo":
    """Logs a model to the active MLflow run, as a `pyfunc` with a signature.

    Args:
        model: The path or URL of a saved model, or a fitted model. Spark saves a fitted one to a
            temporary folder of the driver, which the executors must be able to write.
        name: The logged model's name.
        columns: The output columns that are wanted. The default is all that `transform` adds, but
            for the vectors that only pass from one stage to another.
        column_types: As for `load`.
        sql_conf: As for `load`.
        input_example: Some rows. If the model has no types, they show which inputs are vectors.
        options: Further arguments of `mlflow.pyfunc.log_model`, such as `registered_model_name`.
    """
    mlflow = import_extra("mlflow")
    from spark_dist.serving.mlflow_model.signature import signature

    types = {name: schema.type_name(kind) for name, kind in (column_types or {}).items()}
    conf = declared_conf(sql_conf or {})
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "spark_model")
        data.mkdir()
        if isinstance(model, str | os.PathLike):
            with local_folder(model) as folder:
                load(folder, columns, types, conf)  # refuses a wrong folder before it is copied
                shutil.copytree(folder, data / MODEL)
        else:
            model.save(f"file://{data / MODEL}")  # Hadoop would not decode `as_uri`
        predictor = load(data / MODEL, columns, types, conf)
        wanted = _usual_outputs(predictor) if columns is None else list(columns)
        table = [*schema.recorded_types(SavedStage(data / MODEL)), *types]
        if input_example is not None:
            types |= dict.fromkeys(_assembled_vectors(predictor, input_example), "vector")
        arguments = {"columns": wanted, "column_types": types, "sql_conf": conf}
        (data / OPTIONS).write_text(json.dumps(arguments))
        predictor = load(data / MODEL, wanted, types, conf)
        if input_example is not None:
            input_example = _example(input_example, predictor.input_columns)
            table += input_example.columns.tolist()
        defaults = {
            "signature": signature(predictor.plan, table),
            "pip_requirements": _requirements(data / MODEL),
        }
        # The package travels with the model, so the server runs the release that logged it.
        package, unwanted = (
            Path(scratch, "spark_dist"),
            shutil.ignore_patterns("benchmark", "__pycache__"),
        )
        shutil.copytree(Path(spark_dist.__file__).parent, package, ignore=unwanted)
        own_code = options.pop("code_paths", None) or []
        assert isinstance(own_code, list)
        return mlflow.pyfunc.log_model(
            name=name,
            loader_module=__package__,
            data_path=str(data),
            code_paths=[str(package), *own_code],
            input_example=input_example,
            **(defaults | options),
        )


def _usual_outputs(predictor: Predictor) -> list[str]:
    # The signature lets only the required inputs through, so an indexed label is no output.
    plan = predictor.least_plan
    return [
        one.name for one in plan.outputs if one.kind != "vector" or one not in plan.intermediate
    ]


def _assembled_vectors(predictor: Predictor, example: pd.DataFrame) -> list[str]:
    """The inputs that might have been numbers, but hold vectors."""
    rows = FrameRows(example)
    unclear = (one for one in predictor.plan.inputs if one.kind == "number or vector")
    return [one.name for one in unclear if isinstance(rows.read(one), Vectors)]


def _example(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns that the model reads, with values that MLflow can write as JSON."""
    wanted = {part.lower() for name in names for part in (name, name_parts(name)[0])}
    read = rows[[name for name in rows.columns if name.lower() in wanted]]
    objects = [name for name, dtype in read.dtypes.items() if dtype.kind == "O"]
    return read.assign(**{name: read[name].astype(object).map(_plain) for name in objects})


def _plain(value: object) -> object:
    if isinstance(value := as_dict(value), Mapping):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, list | np.ndarray) and len(value) and isinstance(value[0], Decimal):
        return np.array(value, float)
    if isinstance(value, Decimal):
        return str(value)
    return value.toArray() if hasattr(value, "toArray") else value


def _requirements(folder: Path) -> list[str]:
    """The libraries that scoring imports, at the versions that are installed here."""
    owners = (path.parent for path in folder.rglob("metadata"))
    # Some stages keep a model of the older `mllib`, with metadata of its own, as their data.
    saved = [SavedStage(one) for one in owners if one == folder or one.name != "data"]
    marks = (CONVERSIONS_MARK, PARAMS_MARK)  # spark_dist's own statements are not parsed
    stages = [x.name for x in saved if not str(x.params.values.get("statement")).startswith(marks)]
    modules = [
        module for start, module in _EXTRAS.items() if any(s.startswith(start) for s in stages)
    ]
    providers = importlib.metadata.packages_distributions()
    packages = [*_LIBRARIES, *(providers[module][0] for module in modules)]
    # A local version, such as +cpu, is on no public index.
    return [f"{one}=={importlib.metadata.version(one).partition('+')[0]}" for one in packages]
