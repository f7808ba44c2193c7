"""Scores saved Spark ML models in an ordinary Python process, with neither pyspark nor Java."""

from spark_dist.serving.loading import load
from spark_dist.serving.mlflow_model import log_model
from spark_dist.serving.predictor import Predictor, Scored
from spark_dist.serving.vector_array import VectorArray

__all__ = ["Predictor", "Scored", "VectorArray", "load", "log_model"]
