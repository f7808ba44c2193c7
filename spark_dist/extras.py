"""Libraries that only some estimators need."""

import importlib
from typing import Any

from spark_dist.errors import SettingError

_PACKAGES = {"faiss": "faiss-cpu", "umap": "umap-learn"}


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise SettingError(
            f"this estimator needs {_PACKAGES[module]}. Install it on every executor with: "
            f"pip install {_PACKAGES[module]}"
        ) from None
