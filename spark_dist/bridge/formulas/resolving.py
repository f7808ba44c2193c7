"""Resolves a formula into columns, by MLlib's own parser."""

from collections.abc import Iterable

from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark.errors import IllegalArgumentException
from pyspark.ml.feature import RFormulaModel
from pyspark.ml.param import Params
from pyspark.sql import types as T

from spark_dist.algorithms.features.formulas.design import Formula
from spark_dist.bridge.models import java
from spark_dist.bridge.params import has_jvm
from spark_dist.stages import InvalidParam

_COLUMNS = "_formula_columns"


def resolve(text: str, fields: Iterable[T.StructField]) -> Formula:
    """The formula of this text, in which a dot stands for the `fields`."""
    spark = java.spark_package()
    try:
        parsed = spark.ml.feature.RFormulaParser.parse(text)
    except (IllegalArgumentException, Py4JError):  # a platform may allow only public methods
        raise InvalidParam("its formula cannot be parsed") from None
    schema = T.StructType([T.StructField(one.name, one.dataType) for one in fields])
    return formula_of(parsed.resolve(spark.sql.types.DataType.fromJson(schema.json())))


def formula_of(resolved: JavaObject) -> Formula:
    """From MLlib's `ResolvedRFormula`."""
    terms = resolved.terms()
    # By index, because py4j ends an iteration with a Java exception, which takes 40 ms.
    each = (terms.apply(at) for at in range(terms.size()))
    columns = tuple(tuple(map(term.apply, range(term.size()))) for term in each)
    return Formula(resolved.label(), columns, resolved.hasIntercept())


def formula_columns(stage: Params) -> list[str]:
    """The columns that an `RFormulaModel` reads, which no Param names. Other stages have none."""
    if not (isinstance(stage, RFormulaModel) and has_jvm(stage)):
        return []
    if _COLUMNS not in vars(stage):
        try:
            formula = formula_of(vars(stage)["_java_obj"].resolvedFormula())
        except Py4JError:
            return []
        vars(stage)[_COLUMNS] = [*formula.columns, *filter(None, [formula.label])]
    return vars(stage)[_COLUMNS]
