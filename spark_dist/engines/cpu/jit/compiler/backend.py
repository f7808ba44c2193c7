"""From a kernel's IR to an object file for each kind of processor."""

import functools
import re
from collections.abc import Sequence

from llvmlite import binding
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock

from spark_dist.engines.cpu.jit.compiler import entry
from spark_dist.engines.cpu.jit.compiler.frontend import Unoptimized, translate
from spark_dist.engines.cpu.jit.compiler.runtime import RUNTIME
from spark_dist.engines.cpu.jit.keys import Source
from spark_dist.engines.cpu.jit.loader import missing_functions
from spark_dist.engines.cpu.jit.signatures import Signature

_WRAPPED_FROM_C = re.compile(r"numba_((?:erfc?|exp2|frexp|ldexp|lgamma|log2)f?)")
_KEPT_WHOLE = ("NRT_incref", "NRT_decref")  # Numba's pruning of reference counts looks for them


def compile_kernel(
    source: Source,
    signature: Signature,
    cpus: Sequence[str],
    allocates: bool,
    reorders: bool,
) -> list[bytes]:
    """The code for each processor, in the loader's format."""
    with global_compiler_lock:
        module = _whole_module(source, signature, allocates, reorders)
        codes = [_machine_code(module.clone(), cpu) for cpu in cpus]
    if missing := missing_functions(codes[0]):
        raise TypeError(f"{source.name} needs more than the C library: {', '.join(missing)}")
    return codes


def _whole_module(
    source: Source, signature: Signature, allocates: bool, reorders: bool
) -> binding.ModuleRef:
    kernel = translate(source, tuple(map(entry.numba_type, signature)), allocates, reorders)
    library = Unoptimized(entry.NAME)
    written = library.create_ir_module(entry.NAME)
    with kernel.target_context.push_code_library(library):
        entry.EntryWriter(written, kernel).write(signature)
    library.add_ir_module(written)
    library.add_llvm_module(binding.parse_assembly(RUNTIME))
    library.add_linking_library(kernel.library)
    library.finalize()
    module = library._final_module
    for value in (*module.functions, *module.global_variables):
        if value.name.startswith("numba.dynamic.globals"):
            raise TypeError(f"{source.name} uses a global by its address. Pass it instead.")
        if wrapped := _WRAPPED_FROM_C.fullmatch(value.name):
            value.name = wrapped[1]
        if not value.is_declaration and value.name not in (entry.NAME, *_KEPT_WHOLE):
            value.linkage = "internal"
    return module


def _machine_code(module: binding.ModuleRef, cpu: str) -> bytes:
    library = _generator(cpu).create_library(entry.NAME)
    library.add_llvm_module(module)
    library.finalize()
    values = *library._final_module.functions, *library._final_module.global_variables
    needed = (one.name for one in values if one.is_declaration and not one.name.startswith("llvm."))
    return " ".join(needed).encode() + b"\n" + library.emit_native_object()


@functools.cache
def _generator(cpu: str) -> codegen.CPUCodegen:
    """Numba's optimizer and its options for code that is loaded into a process, for any `cpu`."""

    class Generator(codegen.JITCPUCodegen):
        _library_class = codegen.AOTCodeLibrary

        def _get_host_cpu_name(self) -> str:
            return cpu

        def _get_host_cpu_features(self) -> str:
            return ""

        def _add_module(self, module: binding.ModuleRef) -> None:
            pass

    return Generator(cpu)
