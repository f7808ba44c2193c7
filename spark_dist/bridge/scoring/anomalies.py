"""Plain columns in place of those features of an isolation forest that compiled scoring lacks."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from spark_dist.cluster.data.columns import Finder, features_of
from spark_dist.utils.column_names import quote

_MARKS = re.compile("[.`]")


def plain_features(
    frame: DataFrame, features: str | tuple[str, ...], uid: str
) -> tuple[list[str], dict[str, Column]]:
    """The names to read, and the helper columns among them. Errors show their names."""
    finder, names, helpers = Finder(frame), [], {}
    for at, name in enumerate(features if isinstance(features, tuple) else [features]):
        found = finder.find(name)
        column = found.column if isinstance(features, tuple) else features_of(finder, name)
        element = found.type.elementType if isinstance(found.type, T.ArrayType) else T.DoubleType()
        is_plain = not _MARKS.search(name) and found.quoted.lower() == quote(name).lower()
        if is_plain and isinstance(element, T.FloatType | T.DoubleType):
            names.append(name)
        else:
            names.append(f"{_MARKS.sub('_', name)}, input {at} of {uid}")
            helpers[names[-1]] = column
    return names, helpers
