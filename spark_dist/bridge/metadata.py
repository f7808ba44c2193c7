"""Reads column metadata: the classes of a label, and which features are categorical.

StringIndexer, VectorIndexer, Binarizer and similar stages write it.
"""

import weakref
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_dist.algorithms.base import ColumnMetadata
from spark_dist.cluster.data.columns import Finder
from spark_dist.cluster.settings import is_remote
from spark_dist.errors import DataError
from spark_dist.stages.arities import BINARY

MAX_CLASSES = 100_000
_classes: "weakref.WeakKeyDictionary[DataFrame, dict[str, int | None]]" = (
    weakref.WeakKeyDictionary()
)

Attribute = Mapping[str, Any]
"""MLlib's description of one number, as JSON."""


def attribute_of(field: T.StructField) -> Attribute:
    return field.metadata.get("ml_attr", {})


def attributes_in(field: T.StructField) -> dict[int, Attribute]:
    """Those of a vector column's described elements, by position."""
    groups = attribute_of(field).get("attrs", {})
    return {one["idx"]: {**one, "type": kind} for kind, some in groups.items() for one in some}


def arity_of(attribute: Attribute) -> int | None:
    if attribute.get("type") == "binary":
        return BINARY
    return attribute.get("num_vals") or len(attribute.get("vals", ())) or None


def classes_of(frame: DataFrame, label: str) -> int | None:
    found = Finder(frame).number(label)
    if is_remote(frame.sparkSession):
        return arity_of(attribute_of(found.field))
    known = _classes.setdefault(frame, {})  # a fit asks several times, and Spark analyses each
    if found.quoted not in known:
        known[found.quoted] = arity_of(attribute_of(frame.select(found.quoted).schema[0]))
    return known[found.quoted]


def of_features(
    frame: DataFrame, features: str | tuple[str, ...], *, needs_arities: bool = True
) -> ColumnMetadata:
    """Which features are categorical. A `ChiSqSelector` may call some so, and give no arity."""
    finder = Finder(frame, with_attributes=True)
    if isinstance(features, tuple):
        attributes = {at: attribute_of(finder.find(name).field) for at, name in enumerate(features)}
        names, column = dict(enumerate(features)), ""
    else:
        attributes, column = attributes_in(finder.features(features).field), features
        names = {at: one["name"] for at, one in attributes.items() if "name" in one}
    arities = {at: arity for at, one in attributes.items() if (arity := arity_of(one))}
    found = ColumnMetadata(None, arities, names, column)
    for position, attribute in attributes.items():
        if needs_arities and attribute.get("type") == "nominal" and position not in arities:
            feature = found.feature(position)
            raise DataError(f"{feature} is categorical, but its metadata lacks its values")
    return found
