"""The Numba type of `simd`'s vectors, and its operators."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from llvmlite import ir
from numba.core import types
from numba.core.cpu import CPUContext
from numba.core.datamodel import DataModelManager, models
from numba.core.typing import Signature
from numba.extending import lower_builtin, register_model, type_callable

from spark_dist.engines.cpu.jit.simd import LANES, on_vectors


class Vector(types.Type):
    """The Numba type of some numbers in registers."""

    def __init__(self, dtype: types.Type, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    if TYPE_CHECKING:

        def __add__(self, other: "Vector | float") -> "Vector": ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _define_operator(symbol: Callable[..., object], emit: Callable[..., ir.Value]) -> None:
    def result(a: types.Type, b: types.Type) -> Signature | None:
        is_ours = isinstance(a, Vector) or isinstance(b, Vector)
        return on_vectors([a, b], emit)[0] if is_ours else None

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, given: Sequence[ir.Value]
    ) -> object:
        return on_vectors(signature.args, emit)[1](context, builder, signature, given)

    type_callable(symbol)(lambda _: result)
    for kinds in ((Vector, Vector), (Vector, types.Float), (types.Float, Vector)):
        lower_builtin(symbol, *kinds)(generate)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
