"""LLVM intrinsics for kernels. They take C-contiguous arrays, and unchecked flat indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from spark_dist.engines.cpu.jit.deferred import cgutils, ir, types
from spark_dist.engines.cpu.jit.kernel import intrinsic

if TYPE_CHECKING:
    from numba.core.cpu import CPUContext
    from numba.core.typing import Context, Signature

    _Values = Sequence[ir.Value]
    _Definition = tuple[Signature, Callable[[CPUContext, ir.IRBuilder, Signature, _Values], object]]


def _address(
    context: CPUContext, builder: ir.IRBuilder, array: types.Array, arguments: _Values
) -> ir.Value:
    """The address of an element. `arguments` begin with the array and the index."""
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _prefetch(_: Context, array: types.Array, index: types.Type) -> _Definition:
    """Starts to bring array[index] into the cache."""

    def generate(context: CPUContext, builder: ir.IRBuilder, _: Signature, given: _Values) -> None:
        address = builder.bitcast(_address(context, builder, array, given), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        call = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(call, [address, word(0), word(3), word(1)])  # for reading, all levels, data

    return types.void(array, types.intp), generate


def _add_one(_: Context, array: types.Array, index: types.Type, value: types.Type) -> _Definition:
    """array[index] += value, on doubles."""

    def generate(context: CPUContext, builder: ir.IRBuilder, _: Signature, given: _Values) -> None:
        address = _address(context, builder, array, given)
        builder.store(builder.fadd(builder.load(address), given[2]), address)

    return types.void(array, types.intp, types.float64), generate


def _add_pair(
    _: Context, array: types.Array, index: types.Type, first: types.Type, second: types.Type
) -> _Definition:
    """array[index] += first and array[index + 1] += second, as one instruction on doubles."""

    def generate(context: CPUContext, builder: ir.IRBuilder, _: Signature, given: _Values) -> None:
        kind = ir.VectorType(ir.DoubleType(), 2)
        address = builder.bitcast(_address(context, builder, array, given), kind.as_pointer())
        pair = ir.Constant(kind, ir.Undefined)
        for lane, value in enumerate(given[2:]):
            pair = builder.insert_element(pair, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(address, align=8), pair), address, align=8)

    return types.void(array, types.intp, types.float64, types.float64), generate


def _copy_values(
    _: Context,
    target: types.Array,
    to: types.Type,
    source: types.Array,
    start: types.Type,
    count: types.Type,
) -> _Definition:
    """target[to : to + count] = source[start : start + count], by memcpy."""

    def generate(context: CPUContext, builder: ir.IRBuilder, _: Signature, given: _Values) -> None:
        ends = (
            _address(context, builder, target, given),
            _address(context, builder, source, given[2:]),
        )
        cgutils.raw_memcpy(
            builder, *ends, given[4], context.get_abi_sizeof(context.get_data_type(source.dtype))
        )

    return types.void(target, types.intp, source, types.intp, types.intp), generate


prefetch: Callable[..., None] = intrinsic(_prefetch)
add_one: Callable[..., None] = intrinsic(_add_one)
add_pair: Callable[..., None] = intrinsic(_add_pair)
copy_values: Callable[..., None] = intrinsic(_copy_values)
