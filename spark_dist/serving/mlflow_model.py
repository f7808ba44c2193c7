"""A saved model as an MLflow `pyfunc`, whose environment has no Spark."""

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
import pyarrow as pa

import spark_dist
from spark_dist.engines.tables import Vectors
from spark_dist.errors import DataError
from spark_dist.serving.column_types import schema
from spark_dist.serving.column_types.spark_types import is_number_type
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.loading import load
from spark_dist.serving.locations import local_folder
from spark_dist.serving.predictor import Predictor
from spark_dist.serving.rows import FrameRows, as_dict
from spark_dist.serving.sql.conf import declared_conf
from spark_dist.serving.vector_array import VectorArray
from spark_dist.serving.vector_input import doubles_of
from spark_dist.utils.column_names import name_parts
from spark_dist.utils.extras import import_extra
from spark_dist.utils.saved_format import CONVERSIONS_MARK, PARAMS_MARK

if TYPE_CHECKING:
    from mlflow.models.model import ModelInfo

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
    from spark_dist.serving.mlflow_signature import signature

    types = {name: schema.type_name(kind) for name, kind in (column_types or {}).items()}
    conf = declared_conf(sql_conf or {})
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "spark_model")
        data.mkdir()
        if isinstance(model, str | os.PathLike):
            with local_folder(model) as folder:
                load(folder, columns, types, conf)  # refuses a wrong folder before it is copied
                shutil.copytree(folder, data / _MODEL)
        else:
            model.save(f"file://{data / _MODEL}")  # Hadoop would not decode `as_uri`
        predictor = load(data / _MODEL, columns, types, conf)
        wanted = _usual_outputs(predictor) if columns is None else list(columns)
        table = [*schema.recorded_types(SavedStage(data / _MODEL)), *types]
        if input_example is not None:
            types |= dict.fromkeys(_assembled_vectors(predictor, input_example), "vector")
        arguments = {"columns": wanted, "column_types": types, "sql_conf": conf}
        (data / _OPTIONS).write_text(json.dumps(arguments))
        predictor = load(data / _MODEL, wanted, types, conf)
        if input_example is not None:
            input_example = _example(input_example, predictor.input_columns)
            table += input_example.columns.tolist()
        defaults = {
            "signature": signature(predictor.plan, table),
            "pip_requirements": _requirements(data / _MODEL),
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
            loader_module=__name__,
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


class _Pyfunc:
    """What MLflow calls. Vectors leave it as plain arrays, which any caller can serialize."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        paths = [(name_parts(one.name), one.kind) for one in predictor.plan.inputs]
        self._structs = {path[0].lower() for path, _ in paths if len(path) > 1}
        self._arrays = {path[0].lower() for path, kind in paths if kind in ("vector", "tokens")}

    def predict(self, rows: pd.DataFrame, params: None = None) -> pd.DataFrame:
        """A row that a stage skips has nulls, since JSON and `spark_udf` match rows by position."""
        rows = self._as_passed(rows)
        numbered = rows.set_axis(pd.RangeIndex(len(rows)))
        # The frame may be one that MLflow made of JSON or of dicts.
        result = self._predictor.predict(FrameRows(numbered, has_types=False))
        vectors = [name for name, one in result.items() if isinstance(one.array, VectorArray)]
        result = result.assign(**{name: np.asarray(result[name].array) for name in vectors})
        exact = [name for name, kind in result.dtypes.items() if isinstance(kind, pd.ArrowDtype)]
        result = result.assign(**{name: _for_mlflow(name, result[name]) for name in exact})
        if len(result) < len(rows):
            result = result.reindex(numbered.index)
            for name in result.select_dtypes(exclude="number"):
                result[name] = result[name].astype(object).where(result[name].notna(), None)
        return result.set_axis(rows.index)

    def _as_passed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """MLflow takes one row's dict for a dict of columns if it holds an array or a struct."""
        whole: dict[str, object] = {}
        for name in rows.columns if len(rows) else ():
            is_struct = name.lower() in self._structs and rows.index.inferred_type == "string"
            if (is_struct or name.lower() in self._arrays) and _holds_scalars(rows[name]):
                whole[name] = rows[name].to_dict() if is_struct else rows[name].tolist()
        if not whole or (rows.drop(columns=list(whole)).astype(str).nunique() > 1).any():
            return rows
        return pd.DataFrame([rows[:1].to_dict("records")[0] | whole])


def _for_mlflow(name: str, column: pd.Series) -> np.ndarray:
    """SQL's values as doubles or as text, since MLflow's other types hold no null."""
    array = pa.array(column)
    if not is_number_type(array.type):
        return array.cast(pa.string()).to_numpy(zero_copy_only=False)
    doubles = doubles_of(array)
    if (abs(doubles) >= 2**53).any():
        raise DataError(
            f"column '{name}' holds a number with more digits than MLflow's double. Cast it to a "
            "string in the statement, or leave it out of `columns`."
        )
    return doubles


def _holds_scalars(column: pd.Series) -> bool:
    present = (one for one in column if not (pd.api.types.is_scalar(one) and pd.isna(one)))
    return np.isscalar(next(present, None))


def _load_pyfunc(path: str) -> _Pyfunc:
    """The entry point by which MLflow loads the model."""
    options = json.loads(Path(path, _OPTIONS).read_text())
    return _Pyfunc(load(Path(path, _MODEL), **options))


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
