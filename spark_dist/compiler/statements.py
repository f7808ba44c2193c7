"""One step as Java statements, whose variables are not yet given registers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from spark_dist.stages import Field, Source, Step
from spark_dist.stages.java import NotCompilable, Value

NUMBER = "double"
_TYPES = {
    **dict.fromkeys(("number", "typed number", "integer", "float"), NUMBER),
    **dict.fromkeys(("string", "label"), "UTF8String"),
    "vector": "Vec",
    "tokens": "Terms",
}


@dataclass(frozen=True, eq=False)
class Kernel:
    """A call of a kernel's constructor."""

    name: str
    arguments: Sequence[Value]

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in self.arguments if isinstance(one, np.ndarray))


@dataclass(frozen=True, eq=False)
class Variable:
    """A register of a Java type. It starts with a number, a kernel, or a new one of a class."""

    type: str
    start: float | Kernel | str | None = None


Operand: TypeAlias = Source | Variable


def type_of(operand: Operand) -> str:
    if isinstance(operand, Variable):
        return operand.type
    if operand.kind not in _TYPES:
        raise NotCompilable(f"Java has no column of the kind '{operand.kind}'")
    return _TYPES[operand.kind]


class Statements:
    """The `Code` of a step, whose `lines` name its `operands` as $0, $1 and so on.

    The last line is the expression of its `result`.
    """

    def __init__(self, result: Operand, stage: str, inputs: Sequence[Source]) -> None:
        self.result, self.inputs = result, tuple(inputs)
        self.names = [stage, *(one.name for one in inputs)]
        """For errors."""
        self.operands: list[Operand] = []
        self.lines: list[str] = []

    @classmethod
    def of_step(cls, step: Step, *, tests_row: bool = False) -> "Statements":
        """With `tests_row`, the result is 1 for a row that the step keeps, and 0 for others."""
        own = cls(Variable(NUMBER) if tests_row else step, step.stage, step.inputs)
        type_of(own.result)
        inputs, operation = [own.operand(one) for one in step.inputs], step.operation
        for at, one in enumerate(step.inputs):
            if isinstance(one, Field) and one.kind == "vector" and not operation.reads_null_as_nan:
                inputs[at] = f"Vec.whole({inputs[at]}, {at})"
        if tests_row:
            own.add(f"{operation.java_valid(own, *inputs)} ? 1 : 0")
        else:
            own.add(operation.java(own, *inputs))
        return own

    @classmethod
    def of_input(cls, field: Field, given: Variable) -> "Statements":
        """Reads a vector or a document from Catalyst's form of it."""
        own = cls(field, "transform", [])
        own.names.append(field.name)
        own.add(f"{own.buffer(type_of(field))}.read({own.operand(given)})")
        return own

    def operand(self, operand: Operand) -> str:
        self.operands.append(operand)
        return f"${len(self.operands) - 1}"

    def is_number(self, position: int) -> bool:
        return type_of(self.inputs[position]) == NUMBER

    def number(self, value: float) -> str:
        return self.operand(Variable(NUMBER, float(value)))

    def kernel(self, name: str, *arguments: Value) -> str:
        return self.operand(Variable(name, Kernel(name, arguments)))

    def buffer(self, name: str = "Vec") -> str:
        return self.operand(Variable(name, name.replace(".", "$")))

    def add(self, statement: str) -> None:
        self.lines.append(statement)
