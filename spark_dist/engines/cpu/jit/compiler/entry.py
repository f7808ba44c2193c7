"""The function that Python calls: it checks and unpacks the arguments, and releases the GIL.

It uses only Python's stable ABI, and the fields of an array that NumPy 1 and 2 have in common.
"""

import enum
import functools

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler import CompileResult
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import from_dtype

from spark_dist.engines.cpu.jit.signatures import Array, Element, Kind, Record, Signature

NAME = "spark_dist_entry"

_BYTE, _INT, _LONG, _POINTER = cgutils.int8_t, cgutils.int32_t, cgutils.intp_t, cgutils.voidptr_t
_LONGS = _LONG.as_pointer()
# What follows the object's header: data, ndim, shape, strides, base, dtype and flags.
_ARRAY = ir.LiteralStructType([_POINTER, _INT, _LONGS, _LONGS, _POINTER, _POINTER, _INT])
# The same for a dtype: its scalars' class, kind, character and byte order.
_DTYPE = ir.LiteralStructType([_POINTER, _BYTE, _BYTE, _BYTE])
_C_CONTIGUOUS = 1


class Support(enum.IntEnum):
    """The places in the tuple that the loader passes before the tuple of arguments."""

    ARRAY_CLASS, HEADER_BYTES, NOT_IMPLEMENTED, COPY_ARRAY, RAISE = range(5)


def numba_type(kind: Kind) -> types.Type:
    if isinstance(kind, Record):
        return types.BaseTuple.from_types(list(map(numba_type, kind.members)), kind.made_by)
    element = from_dtype(np.dtype(kind.dtype))
    if isinstance(kind, Element):
        return element
    return types.Array(element, kind.ndim, "C" if kind.is_contiguous else "A")


class EntryWriter:
    """Writes the entry of one signature into `module`."""

    def __init__(self, module: ir.Module, kernel: CompileResult) -> None:
        self._module, self._kernel, self._context = module, kernel, kernel.target_context
        self._function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER] * 2), NAME)
        self._builder = ir.IRBuilder(self._function.append_basic_block())
        self._python = self._context.get_python_api(self._builder)
        self._mismatch = self._function.append_basic_block()

    def write(self, signature: Signature) -> None:
        builder, python, own = self._builder, self._python, self._kernel.signature
        with builder.goto_block(self._mismatch):
            python.err_clear()
            python.incref(refusal := self._support(Support.NOT_IMPLEMENTED))
            builder.ret(refusal)
        self._header = python.long_as_longlong(self._support(Support.HEADER_BYTES))
        arguments = self._members(self._function.args[1], signature)
        callee = self._context.declare_function(self._module, self._kernel.fndesc)
        thread = python.save_thread()
        call = self._context.call_conv.call_function
        status, result = call(builder, callee, own.return_type, own.args, arguments)
        python.restore_thread(thread)
        with builder.if_then(status.is_error, likely=False):
            pickled, size = (self._field(status.excinfoptr, at) for at in range(2))
            builder.ret(self._call(Support.RAISE, "y#", pickled, builder.sext(size, _LONG)))
        boxed = self._box(result, own.return_type)
        if self._context.enable_nrt:
            self._context.nrt.decref(builder, own.return_type, result)
        builder.ret(boxed)

    def _members(self, given: ir.Value, kinds: Signature) -> list[ir.Value]:
        self._require_equal(self._python.tuple_size(given), len(kinds))
        members = (self._python.tuple_getitem(given, at) for at in range(len(kinds)))
        return list(map(self._unbox, members, kinds))

    def _unbox(self, given: ir.Value, kind: Kind) -> ir.Value:
        if isinstance(kind, Record):
            members = self._members(given, kind.members)
            return self._context.make_tuple(self._builder, numba_type(kind), members)
        is_array = self._c("PyObject_IsInstance", _INT, given, self._support(Support.ARRAY_CLASS))
        self._require_equal(is_array, isinstance(kind, Array))
        return self._array(given, kind) if isinstance(kind, Array) else self._number(given, kind)

    def _number(self, given: ir.Value, kind: Element) -> ir.Value:
        builder, python, wanted = self._builder, self._python, numba_type(kind)
        if not isinstance(wanted, types.Integer):
            wide, number = types.float64, python.float_as_double(given)
        elif wanted.signed:
            wide, number = types.int64, python.long_as_longlong(given)
        else:
            index = self._c("PyNumber_Index", _POINTER, given)
            self._require(cgutils.is_not_null(builder, index))
            wide, number = types.uint64, python.long_as_ulonglong(index)
            python.decref(index)
        self._require(cgutils.is_null(builder, python.err_occurred()))
        narrow = self._context.cast(builder, number, wide, wanted)
        if isinstance(wanted, types.Integer):
            again = self._context.cast(builder, narrow, wanted, wide)
            self._require(builder.icmp_signed("==", again, number))
        return narrow

    def _array(self, given: ir.Value, kind: Array) -> ir.Value:
        builder, dtype = self._builder, np.dtype(kind.dtype)
        fields = self._fields(given, _ARRAY)
        data, ndim, shape, strides, _, description, flags = fields
        _, _, character, byte_order = self._fields(description, _DTYPE)
        aliases = (one for one in "?bBhHiIlLqQfd" if np.dtype(one) == dtype)
        matches = (builder.icmp_signed("==", character, _BYTE(ord(one))) for one in aliases)
        self._require(functools.reduce(builder.or_, matches))
        size, swapped = dtype.itemsize, ord(np.dtype("int64").newbyteorder().str[0])
        self._require(builder.icmp_signed("!=", byte_order, _BYTE(swapped)))
        self._require_equal(ndim, kind.ndim)
        self._require_equal(builder.and_(flags, _INT(_C_CONTIGUOUS)), kind.is_contiguous)
        array = self._context.make_array(numba_type(kind))(self._context, builder)
        lengths, steps = (
            [builder.load(builder.gep(values, [_LONG(axis)])) for axis in range(kind.ndim)]
            for values in (shape, strides)
        )
        populate_array(array, builder.bitcast(data, array.data.type), lengths, steps, size, None)
        return array._getvalue()

    def _box(self, value: ir.Value, kind: types.Type) -> ir.Value:
        builder = self._builder
        if isinstance(kind, types.Tuple | types.UniTuple):
            members = map(self._box, cgutils.unpack_tuple(builder, value, len(kind)), kind)
            return self._build(f"({'N' * len(kind)})", *members)
        if isinstance(kind, types.Array) and kind.layout == "C":
            array = self._context.make_array(kind)(self._context, builder, value)
            address = builder.ptrtoint(array.data, _LONG)
            size, dtype = builder.mul(array.nitems, array.itemsize), self._text(str(kind.dtype))
            shape = cgutils.unpack_tuple(builder, array.shape)
            form = f"nns({'n' * kind.ndim})"
            return self._call(Support.COPY_ARRAY, form, address, size, dtype, *shape)
        if isinstance(kind, types.Integer | types.Float | types.Boolean | types.NoneType):
            return self._python.from_native_value(types.unliteral(kind), value)
        raise TypeError(f"a kernel cannot return {kind}")

    def _call(self, which: Support, form: str, *values: ir.Value) -> ir.Value:
        arguments = self._build(f"({form})", *values)
        result = self._c("PyObject_CallObject", _POINTER, self._support(which), arguments)
        self._python.decref(arguments)
        return result

    def _build(self, form: str, *values: ir.Value) -> ir.Value:
        kind = ir.FunctionType(_POINTER, [_POINTER], var_arg=True)
        build = cgutils.get_or_insert_function(self._module, kind, "_Py_BuildValue_SizeT")
        return self._builder.call(build, [self._text(form), *values])

    def _c(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self._module, kind, name)
        return self._builder.call(function, arguments)

    def _text(self, text: str) -> ir.Value:
        return self._context.insert_const_string(self._module, text)

    def _support(self, which: Support) -> ir.Value:
        return self._python.tuple_getitem(self._function.args[0], int(which))

    def _fields(self, given: ir.Value, layout: ir.LiteralStructType) -> list[ir.Value]:
        body = self._builder.bitcast(self._builder.gep(given, [self._header]), layout.as_pointer())
        return [self._field(body, at) for at in range(len(layout.elements))]

    def _field(self, structure: ir.Value, at: int) -> ir.Value:
        return self._builder.load(cgutils.gep_inbounds(self._builder, structure, 0, at))

    def _require_equal(self, value: ir.Value, number: int) -> None:
        self._require(self._builder.icmp_signed("==", value, value.type(int(number))))

    def _require(self, condition: ir.Value) -> None:
        rest = self._function.append_basic_block()
        self._builder.cbranch(condition, rest, self._mismatch)
        self._builder.position_at_end(rest)
