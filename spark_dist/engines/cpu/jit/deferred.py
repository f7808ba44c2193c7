"""What intrinsics use of Numba and llvmlite, imported only when a kernel is compiled."""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

__all__ = ["Vector", "cgutils", "ir", "types"]


@dataclass
class _Module:
    _name: str

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # tools that inspect a module's values must not set it off
            raise AttributeError(name)
        return getattr(importlib.import_module(self._name), name)


@dataclass
class _Class:
    module: str
    name: str

    def __call__(self, *arguments: object) -> object:
        return self._imported()(*arguments)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._imported())

    def _imported(self) -> type:
        return getattr(importlib.import_module(self.module), self.name)


if TYPE_CHECKING:
    from llvmlite import ir
    from numba.core import cgutils, types

    from spark_dist.engines.cpu.jit.compiler.vector import Vector
else:
    cgutils, ir, types = map(_Module, ("numba.core.cgutils", "llvmlite.ir", "numba.core.types"))
    Vector = _Class("spark_dist.engines.cpu.jit.compiler.vector", "Vector")
