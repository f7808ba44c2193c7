"""A saved model as an MLflow `pyfunc`, whose environment has no Spark.

Logged models name this package as their loader, so it must keep its name and `_load_pyfunc`.
"""

from spark_dist.serving.mlflow_model.logging import log_model
from spark_dist.serving.mlflow_model.pyfunc import _load_pyfunc

__all__ = ["_load_pyfunc", "log_model"]
