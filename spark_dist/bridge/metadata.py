"""What StringIndexer, VectorIndexer, Binarizer and their like say about a column's values."""

from typing import Any

from pyspark.sql import DataFrame

from spark_dist.cluster.columns import Finder
from spark_dist.errors import DataError

MAX_CLASSES = 100_000


def classes_of(frame: DataFrame, label: str) -> int | None:
    attribute = Finder(frame).number(label).field.metadata.get("ml_attr", {})
    return _arity(attribute.get("type"), attribute)


def arities_of(frame: DataFrame, features: str | tuple[str, ...]) -> dict[int, int]:
    """The number of values of each categorical feature."""
    finder = Finder(frame)
    if isinstance(features, tuple):
        plain = (finder.number(name).field.metadata.get("ml_attr", {}) for name in features)
        described = [(index, one.get("type"), one) for index, one in enumerate(plain)]
    else:
        groups = finder.features(features).field.metadata.get("ml_attr", {}).get("attrs", {})
        described = [(one["idx"], kind, one) for kind, some in groups.items() for one in some]
    arities = {}
    for index, kind, attribute in described:
        if arity := _arity(kind, attribute):
            arities[index] = arity
        elif kind == "nominal":
            raise DataError(f"feature {index} is categorical, but its metadata lacks its values")
    return arities


def _arity(kind: str | None, attribute: dict[str, Any]) -> int | None:
    if kind == "binary":
        return 2
    return attribute.get("num_vals") or len(attribute.get("vals", ())) or None
