"""A stage's Params by MLlib's names, whether they come from pyspark or from a saved folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import SupportsFloat, cast

import numpy as np

HANDLINGS = ("error", "skip", "keep")
"""The values of `handleInvalid`."""
NEWEST_SPARK = (4, 3)
"""The saved formats are tested on releases up to this one."""


class InvalidParam(ValueError):
    """A Param that is missing, or whose value MLlib would refuse."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise InvalidParam(otherwise)


@dataclass(frozen=True)
class Params:
    """The values of a stage's Params, with its defaults. Those that are asked for must have one.

    Attributes:
        class_name: The stage's class, without its package.
        values: Numbers, strings and lists of them, as in a saved stage's JSON.
        version: The release of Spark whose behaviour is wanted.
        defaulted: The names whose values were not set, but are defaults.
        read: The names that have been asked for.
    """

    class_name: str
    values: Mapping[str, object] = field(default_factory=dict)
    uid: str = ""
    version: tuple[int, ...] = NEWEST_SPARK
    defaulted: frozenset[str] = frozenset()
    read: set[str] = field(default_factory=set, compare=False)

    def updated(self, **values: object) -> "Params":
        return replace(self, values={**self.values, **values}, defaulted=self.defaulted - {*values})

    def is_set(self, name: str) -> bool:
        return self.has(name) and name not in self.defaulted

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def value(self, name: str) -> object:
        self.read.add(name)
        require(self.has(name), f"{name} is not set")
        return self.values[name]

    def flag(self, name: str) -> bool:
        return bool(self.value(name))

    def text(self, name: str) -> str:
        return str(self.value(name))

    def choice(self, name: str, choices: Sequence[str]) -> str:
        require(self.text(name) in choices, f"{name} is not one of {', '.join(choices)}")
        return self.text(name)

    def column(self, name: str) -> str:
        """A column's name. It is empty if the column is turned off."""
        return self.text(name) if self.has(name) else ""

    def number(self, name: str, least: float | None = None, most: float = np.inf) -> float:
        found = float(cast(SupportsFloat, self.value(name)))  # NaN and infinities are saved as text
        require(least is None or least <= found <= most, f"{name} is out of range")
        return found

    def integer(self, name: str, least: float | None = None) -> int:
        self.number(name, least)
        return int(cast(int, self.value(name)))

    def items(self, name: str) -> list[object]:
        """A list's items. There are none if it is not set."""
        return list(cast(Sequence[object], self.value(name))) if self.has(name) else []

    def texts(self, name: str) -> list[str]:
        return cast(list[str], self.items(name))

    def numbers(self, name: str) -> np.ndarray:
        return np.array(self.value(name), float)

    def vector(self, name: str) -> np.ndarray:
        """The elements of a vector, which MLlib's JSON has as a dense or a sparse struct."""
        if not isinstance(given := self.value(name), Mapping):
            return self.numbers(name)
        if given["type"]:
            return np.array(given["values"], float)
        elements = np.zeros(given["size"])
        elements[given["indices"]] = np.array(given["values"], float)
        return elements

    def column_pairs(self) -> list[tuple[str, str]]:
        """Each input column with its output, from either form of the Params."""
        if not self.has("inputCols"):
            return [(self.text("inputCol"), self.text("outputCol"))]
        inputs, outputs = self.texts("inputCols"), self.texts("outputCols")
        require(0 < len(inputs) == len(outputs), "inputCols and outputCols differ in length")
        return list(zip(inputs, outputs, strict=True))

    def for_each_column(self, single: str, several: str) -> list[np.ndarray]:
        """Numbers for each column: from the Param `several` if that is set, else from `single`."""
        count = len(self.column_pairs())
        if not (self.has("inputCols") and self.has(several)):
            return [self.numbers(single)] * count
        require(len(self.items(several)) == count, f"{several} and inputCols differ in length")
        return [np.array(one, float) for one in self.items(several)]
