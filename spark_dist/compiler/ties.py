"""Finds the outputs that cannot tell apart rows which a sort takes for equal."""

from collections.abc import Iterable

from spark_dist.compiler.statements import NUMBER, type_of
from spark_dist.stages import Field, Source, Step
from spark_dist.stages.steps import needed


def keeping_ties(outputs: Iterable[Step]) -> set[Source]:
    """The columns that sort as equal in rows whose inputs differ only as -0.0 and 0.0 do."""
    exact: set[Source] = set()
    equal: set[Source] = set()
    for one in needed(outputs):
        if isinstance(one, Field):
            is_exact = type_of(one) not in (NUMBER, "Vec") or one.storage == "integer"
            is_equal = True
        else:
            is_exact = exact.issuperset(one.inputs)
            is_equal = one.operation.ignores_sign_of_zero and equal.issuperset(one.inputs)
        exact.update([one] * is_exact)
        equal.update([one] * (is_exact or is_equal))
    return equal
