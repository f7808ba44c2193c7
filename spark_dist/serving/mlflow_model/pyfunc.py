"""What MLflow loads and calls."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_dist.errors import DataError
from spark_dist.serving.column_types.spark_types import is_number_type
from spark_dist.serving.loading import load
from spark_dist.serving.predictor import Predictor
from spark_dist.serving.rows import FrameRows
from spark_dist.serving.vector_array import VectorArray
from spark_dist.serving.vector_input import doubles_of
from spark_dist.utils.column_names import name_parts

MODEL, OPTIONS = "model", "serving.json"
"""The saved model, and the arguments of `load`, in a logged model's data."""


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
    options = json.loads(Path(path, OPTIONS).read_text())
    return _Pyfunc(load(Path(path, MODEL), **options))
