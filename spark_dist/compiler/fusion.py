"""Fuses one-hot encoding, assembling and scaling into the dot product that reads them.

No vector is then built for a linear model's margin, which is

    sum of (number * factor) * weight  +  sum of table[category]  +  constant.

The terms are rounded and added in the order that MLlib has for a sparse vector.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features.one_hot import OneHot
from spark_dist.algorithms.features.scalers import Scale
from spark_dist.compiler.statements import NUMBER, Statements, Variable, type_of
from spark_dist.stages import Source, Step
from spark_dist.stages.concatenation import Concatenate
from spark_dist.stages.java import literal
from spark_dist.stages.operations import Affine, OfWidth


@dataclass(frozen=True)
class _Chain:
    """The assembler's step, and what is done to its vector."""

    assembled: Step
    concatenate: Concatenate
    factors: np.ndarray
    affine: Affine


def fused(step: Step) -> tuple[list[Source], list[Statements]] | None:
    """If the step ends such a chain, the numbers that it comes from, and its code given those."""
    if not (chain := _chain_to(step)):
        return None
    assembled, affine, handling = chain.assembled, chain.affine, chain.concatenate.java_handling
    total = Statements(step, assembled.stage, assembled.inputs)
    total.add(f"{(so_far := total.number(0))} = 0")
    sources: list[Source] = []
    code, start = [], 0
    for at, part in enumerate(assembled.inputs):
        own = slice(start, start := start + part.attributes.width)
        factors, weights = chain.factors[own], affine.weights[own]
        if isinstance(part, Step) and isinstance(part.operation, OneHot):
            code.append(_look_up(part, part.operation, factors * weights))
            sources += part.inputs
            value = f"Assembly.checked({total.operand(code[-1].result)}, {handling}, {at})"
        else:
            sources.append(part)
            value = f"Assembly.checked({total.operand(part)}, {handling}, {at})"
            value += f" * {total.number(factors[0])} * {total.number(weights[0])}"
        total.add(f"{so_far} += {value}")
    total.add(f"{so_far} + {total.number(float(affine.constants))}")
    return sources, [*code, total]


def _chain_to(step: Step) -> _Chain | None:
    affine = step.operation
    if not isinstance(affine, Affine) or affine.kind != "number" or affine.is_sparse:
        return None
    source, factors = step.inputs[0], np.ones(len(affine.weights))
    if isinstance(source, Step) and isinstance(source.operation, OfWidth):
        source = source.inputs[0]
    if isinstance(source, Step) and isinstance(scale := source.operation, Scale):
        if scale.center is not None or len(scale.factors) != len(factors):
            return None
        source, factors = source.inputs[0], scale.factors
    if not isinstance(source, Step) or not isinstance(source.operation, Concatenate):
        return None
    # A zero, which a sparse vector omits, must add nothing.
    is_finite = np.isfinite(factors * affine.weights).all()
    if is_finite and _width(source.inputs) == len(factors):
        return _Chain(source, source.operation, factors, affine)
    return None


def _width(parts: Sequence[Source]) -> int | None:
    """None unless each is a number or a one-hot vector, whose width no row can change."""
    widths = [one.attributes.width for one in parts]
    for part, width in zip(parts, widths, strict=True):
        is_one_hot = isinstance(part, Step) and isinstance(part.operation, OneHot)
        if not (width > 0 if is_one_hot else width == 1 and type_of(part) == NUMBER):
            return None
    return sum(widths)


def _look_up(step: Step, one_hot: OneHot, terms: np.ndarray) -> Statements:
    own = Statements(Variable(NUMBER), step.stage, step.inputs)
    table = own.kernel("Numbers", np.append(terms, 0.0))  # a dropped category has no element
    sizes = f"{own.number(one_hot.categories)}, {literal(one_hot.keeps_invalid)}"
    own.add(f"{table}.ofCategory({own.operand(step.inputs[0])}, {sizes})")
    return own
