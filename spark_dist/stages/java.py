"""What an operation needs in order to write itself in Java.

A number is a `double`, with a NaN of its own for a null. A vector is a `Vec`, a document is `Terms`
and a string is Spark's `UTF8String`. Those classes, and the kernels, are in `java/*/kernels`.
"""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np

from spark_dist.utils.saved_format import sparse_overhead

Value: TypeAlias = "bool | int | float | str | bytes | np.ndarray | Sequence[Value] | None"
"""An argument of a kernel's constructor. An array is flattened, and a sequence is an `Object[]`."""

MOST_TABLE_BYTES = 1 << 26
"""The driver holds several copies of a model's tables while it compiles them."""


class NotCompilable(Exception):
    """Compiled scoring lacks a stage or an input, and leaves it to the stage's `transform`."""


class TooLarge(NotCompilable):
    """A model's tables exceed `MOST_TABLE_BYTES`."""


class Code(Protocol):
    """One step's code. A model's numbers and strings enter only through it, and never as text."""

    def is_number(self, position: int) -> bool:
        """Whether the step's input is, where it may also be a vector."""

    def number(self, value: float) -> str:
        """A `double` variable that starts with this value."""

    def kernel(self, name: str, *arguments: Value) -> str:
        """An instance of a kernel class, which an executor's threads share."""

    def buffer(self, name: str = "Vec") -> str:
        """An instance of a kernel class that is this step's own, and is reused for each row."""

    def add(self, statement: str) -> None:
        """Runs a statement before the step's result is computed."""


def require_small(nbytes: int) -> None:
    if nbytes > MOST_TABLE_BYTES:
        raise TooLarge


def literal(flag: bool) -> str:
    return "true" if flag else "false"


def compressed(vector: str, spark_version: tuple[int, ...]) -> str:
    """A vector of the step's own, in the form that `Vector.compressed` would give it."""
    return f"{vector}.compress({sparse_overhead(spark_version)})"
