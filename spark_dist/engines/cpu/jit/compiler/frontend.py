"""Numba's translation of a function to LLVM's IR, unoptimized, so that it suits any processor."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType

from llvmlite import ir
from numba import extending, typeof
from numba.core import codegen, compiler, types
from numba.core.cpu import CPUContext, FastMathOptions
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typing import Signature

from spark_dist.engines.cpu.jit.compiler import vector  # noqa: F401 (defines its operators)
from spark_dist.engines.cpu.jit.keys import Source

_REORDERED_SUMS = {"reassoc", "contract"}


class Unoptimized(codegen.CPUCodeLibrary):
    """A library that only links its modules."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)

    def _optimize_functions(self, module: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def translate(
    source: Source, arguments: tuple[types.Type, ...], allocates: bool, reorders: bool
) -> compiler.CompileResult:
    return _translate(source.function, source.key, arguments, allocates, reorders)


@functools.cache  # the key is there because a global may be set anew
def _translate(
    function: FunctionType,
    _: str,
    arguments: tuple[types.Type, ...],
    allocates: bool,
    reorders: bool,
) -> compiler.CompileResult:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model = allocates, "numpy"
    flags.fastmath = FastMathOptions(_REORDERED_SUMS if reorders else False)
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = Unoptimized(function.__name__)
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)


def function_type(source: Source, is_intrinsic: bool) -> types.Type:
    """The type by which Numba calls an intrinsic or a subroutine."""
    declared = extending.intrinsic(source.function if is_intrinsic else _caller(source))
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(declared)


def _caller(source: Source) -> Callable[..., object]:
    """The definition of an intrinsic that calls a subroutine."""
    own = inspect.signature(source.function)

    def translated(arguments: Sequence[types.Type]) -> compiler.CompileResult:
        caller = ConfigStack().top()
        return translate(source, tuple(arguments), caller.nrt, bool(caller.fastmath))

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, given: Sequence[ir.Value]
    ) -> ir.Value:
        callee = translated(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, callee.signature, given)

    def define(_: object, *arguments: types.Type, **keywords: types.Type) -> object:
        given = own.bind(*arguments, **keywords).arguments
        kinds = (given.get(name) or typeof(one.default) for name, one in own.parameters.items())
        return translated([types.unliteral(kind) for kind in kinds]).signature, generate

    context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
    define.__name__ = source.function.__name__
    vars(define)["__signature__"] = own.replace(parameters=[context, *own.parameters.values()])
    return define
