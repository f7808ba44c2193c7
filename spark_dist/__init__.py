"""Faster pyspark.ml training on CPUs and GPUs. Importing this module does not import pyspark."""

import importlib
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "run":
        return importlib.import_module("spark_dist.cluster.run").run
    raise AttributeError(f"module 'spark_dist' has no attribute {name!r}")
