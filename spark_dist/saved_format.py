"""What writers and readers of saved models share: the format's version, its marks and its rules."""

from collections.abc import Mapping

from spark_dist.errors import SparkDistError

FORMAT_VERSION = 1
VERSION_KEY = "sparkDistFormat"
MODEL_EXTRAS = "spark_dist"
"""The folder, beside MLlib's files, that holds a model's added Params."""
NESTED_MODEL = "model"
"""The folder that holds a model which is saved as a Python stage."""
CONVERSIONS_MARK = "-- spark_dist "
"""The start of the SQL statement that converts a model's input columns."""
PARAMS_MARK = "-- spark_dist_params "
"""The start of the SQL statement that only records added Params of the model after it."""
INPUT_SCHEMA = "input_schema"
"""The folder, beside a model's metadata, that holds the types of the columns in the fit."""
COLUMN_TYPES_KEY = "sparkDistColumnTypes"
"""The entry of an imputer's metadata that has the types of the columns in the fit."""

# From this release, the size that Spark estimates for a sparse vector is 4 bytes larger.
_COUNTS_SIZE_FIELD = (4, 1)


def sparse_limit(size: int, spark_version: tuple[int, ...]) -> float:
    """Spark compresses a vector of this size to a sparse one if it has fewer non-zeros."""
    return (8 * size - (12 if spark_version < _COUNTS_SIZE_FIELD else 16)) / 12


def check_version(saved: Mapping[str, object], path: str) -> None:
    if saved.get(VERSION_KEY) != FORMAT_VERSION:
        raise SparkDistError(
            f"{path} is in spark_dist's format {saved.get(VERSION_KEY)}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade spark_dist."
        )
