"""SIMD vectors of floats or doubles, for kernels whose loops are too short to auto-vectorize.

A vector has `LANES` numbers, and a wide one a cache line of them: `LANES` doubles or `WIDE_LANES`
floats. That is one register of AVX-512, or two of AVX2. Vectors have the four operators of
arithmetic, in which a number stands for a vector of it.

Arrays are C-contiguous, and indices are flat and unchecked. The order of every sum is fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from spark_dist.engines.cpu.jit.deferred import Vector, cgutils, ir, types
from spark_dist.engines.cpu.jit.kernel import intrinsic

if TYPE_CHECKING:
    from numba.core.cpu import CPUContext
    from numba.core.typing import Context, Signature

    _Values = Sequence[ir.Value]
    _Definition = tuple[Signature, Callable[[CPUContext, ir.IRBuilder, Signature, _Values], object]]

LANES, WIDE_LANES = 8, 16


def padded(length: int, lanes: int = LANES) -> int:
    """The length, rounded up to whole vectors."""
    return -(-length // lanes) * lanes


def _wide(dtype: types.Type) -> Vector:
    return Vector(dtype, WIDE_LANES if dtype == types.float32 else LANES)


def _address(
    context: CPUContext, builder: ir.IRBuilder, array: types.Array, given: _Values, kind: Vector
) -> ir.Value:
    data = context.make_array(array)(context, builder, given[0]).data
    return builder.bitcast(builder.gep(data, [given[1]]), context.get_value_type(kind).as_pointer())


def _lanes(indices: Sequence[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(cgutils.int32_t, len(indices)), list(indices))


def on_vectors(
    arguments: Sequence[types.Type],
    emit: Callable[..., ir.Value],
    result: types.Type | None = None,
    kind: Vector | None = None,
) -> _Definition:
    """`emit(builder, *vectors)`. Arguments that are numbers become vectors like the others."""
    vector = kind or next(one for one in arguments if isinstance(one, Vector))

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, given: _Values
    ) -> object:
        def spread(value: ir.Value) -> ir.Value:
            if isinstance(value.type, ir.VectorType):
                return value
            empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
            first = builder.insert_element(empty, value, cgutils.int32_t(0))
            return builder.shuffle_vector(first, empty, _lanes([0] * vector.lanes))

        found = emit(builder, *map(spread, given))
        is_tuple = isinstance(found, list)
        return context.make_tuple(builder, signature.return_type, found) if is_tuple else found

    taken = (one if isinstance(one, Vector) else vector.dtype for one in arguments)
    return (result or vector)(*taken), generate


def _call(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), vectors)


def _loading(array: types.Array, kind: Vector) -> _Definition:
    def generate(
        context: CPUContext, builder: ir.IRBuilder, _: Signature, given: _Values
    ) -> object:
        return builder.load(_address(context, builder, array, given, kind), align=1)

    return kind(array, types.intp), generate


def _load(_: Context, array: types.Array, index: types.Type) -> _Definition:
    """array[index : index + LANES]."""
    return _loading(array, Vector(array.dtype))


def _load_wide(_: Context, array: types.Array, index: types.Type) -> _Definition:
    """The wide vector that starts at array[index]."""
    return _loading(array, _wide(array.dtype))


def _store(_: Context, array: types.Array, index: types.Type, vector: Vector) -> _Definition:
    """Writes the vector from array[index] on."""
    kind = Vector(array.dtype, vector.lanes)

    def generate(context: CPUContext, builder: ir.IRBuilder, _: Signature, given: _Values) -> None:
        builder.store(given[2], _address(context, builder, array, given, kind), align=1)

    return types.void(array, types.intp, kind), generate


def _splat(_: Context, value: types.Type) -> _Definition:
    """A vector with the value in every lane."""
    return on_vectors([value], lambda _, vector: vector, kind=Vector(value))


def _splat_wide(_: Context, value: types.Type) -> _Definition:
    """A wide vector with the value in every lane."""
    return on_vectors([value], lambda _, vector: vector, kind=_wide(value))


def _multiply_add(_: Context, left: Vector, right: Vector, addend: Vector) -> _Definition:
    """left * right + addend, fused where the processor can."""
    return on_vectors([left, right, addend], lambda b, *three: _call(b, "fmuladd", *three))


def _lesser(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _minimum(_: Context, left: Vector, right: Vector) -> _Definition:
    """The lesser of each pair of lanes, or the right one if either is NaN."""
    return on_vectors([left, right], _lesser)


def _where_less(
    _: Context, left: Vector, right: Vector, then: Vector, otherwise: Vector
) -> _Definition:
    """`then` in the lanes where left < right, and `otherwise` in the rest."""

    def emit(builder: ir.IRBuilder, *four: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", *four[:2]), *four[2:])

    return on_vectors([left, right, then, otherwise], emit)


def _floor(_: Context, vector: Vector) -> _Definition:
    return on_vectors([vector], lambda builder, one: _call(builder, "floor", one))


def _power_of_two(_: Context, exponents: Vector) -> _Definition:
    """For doubles that are whole numbers from −1022 to 1023."""

    def emit(builder: ir.IRBuilder, given: ir.Value) -> ir.Value:
        longs = ir.VectorType(ir.IntType(64), LANES)
        # Beside 2⁵², the biased exponent is in the lowest bits.
        biased = builder.fadd(given, ir.Constant(given.type, [2.0**52 + 1023] * LANES))
        bits = builder.shl(builder.bitcast(biased, longs), ir.Constant(longs, [52] * LANES))
        return builder.bitcast(bits, given.type)

    return on_vectors([exponents], emit)


def _at_most(_: Context, left: Vector, right: Vector) -> _Definition:
    """An integer with a bit set for each lane in which left <= right."""

    def emit(builder: ir.IRBuilder, *pair: ir.Value) -> ir.Value:
        bits = builder.bitcast(builder.fcmp_ordered("<=", *pair), ir.IntType(pair[0].type.count))
        return builder.zext(bits, ir.IntType(64))

    return on_vectors([left, right], emit, types.int64)


def _first_lane(_: Context, bits: types.Type) -> _Definition:
    """The lowest bit that is set."""

    def generate(_: CPUContext, builder: ir.IRBuilder, __: Signature, given: _Values) -> object:
        return builder.cttz(given[0], cgutils.false_bit)

    return types.int64(types.int64), generate


def _reduced(
    builder: ir.IRBuilder, combine: Callable[..., ir.Value], *vectors: ir.Value
) -> list[ir.Value]:
    """Combines each vector's halves until one lane is left. Two that are halved share a vector."""
    left, length = list(vectors), vectors[0].type.count
    while length := length // 2:
        pairs = list(zip(left[::2], left[1::2], strict=True)) if left[1:] else [left * 2]
        lanes = range(left[0].type.count * min(len(left), 2))
        halves = [_lanes([at for at in lanes if at // length % 2 == odd]) for odd in (0, 1)]
        left = [
            combine(builder, *(builder.shuffle_vector(*pair, half) for half in halves))
            for pair in pairs
        ]
    return [builder.extract_element(left[0], cgutils.int32_t(at)) for at in range(len(vectors))]


def _total(_: Context, vector: Vector) -> _Definition:
    """The sum of the lanes."""
    return on_vectors([vector], lambda b, one: _reduced(b, ir.IRBuilder.fadd, one)[0], vector.dtype)


def _totals(_: Context, a: Vector, b: Vector, c: Vector, d: Vector) -> _Definition:
    """The `total` of each, in fewer steps."""

    def emit(builder: ir.IRBuilder, *four: ir.Value) -> list[ir.Value]:
        return _reduced(builder, ir.IRBuilder.fadd, *four)

    return on_vectors([a, b, c, d], emit, types.UniTuple(a.dtype, 4))


def _least(_: Context, vector: Vector) -> _Definition:
    """The least of the lanes."""
    return on_vectors([vector], lambda b, one: _reduced(b, _lesser, one)[0], vector.dtype)


load: Callable[..., Vector] = intrinsic(_load)
load_wide: Callable[..., Vector] = intrinsic(_load_wide)
store: Callable[..., None] = intrinsic(_store)
splat: Callable[..., Vector] = intrinsic(_splat)
splat_wide: Callable[..., Vector] = intrinsic(_splat_wide)
multiply_add: Callable[..., Vector] = intrinsic(_multiply_add)
minimum: Callable[..., Vector] = intrinsic(_minimum)
where_less: Callable[..., Vector] = intrinsic(_where_less)
floor: Callable[..., Vector] = intrinsic(_floor)
power_of_two: Callable[..., Vector] = intrinsic(_power_of_two)
at_most: Callable[..., int] = intrinsic(_at_most)
first_lane: Callable[..., int] = intrinsic(_first_lane)
total: Callable[..., float] = intrinsic(_total)
totals: Callable[..., tuple[float, float, float, float]] = intrinsic(_totals)
least: Callable[..., float] = intrinsic(_least)
