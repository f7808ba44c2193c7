"""Loading a kernel's machine code into this process, with llvmlite alone.

The code is a line that lists the C functions that it needs, and then an object file.
"""

import ctypes
import functools
import os
import pickle
import platform
import sys
from collections.abc import Callable

import numpy as np

Entry = Callable[[tuple[object, ...]], object]
"""Runs a kernel, or returns NotImplemented if the arguments are not of its types."""

PLATFORM = f"{sys.platform}-{platform.machine()}"

_V3 = ("avx", "avx2", "bmi", "bmi2", "cx16", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.2")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
X86_LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3}

_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)
_engines: list[object] = []  # they own the code


@functools.cache
def host_cpus() -> list[str]:
    """LLVM's names for the families of processors that include this one, the quickest first."""
    if platform.machine() != "x86_64":
        return ["generic"]
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    cpus = [*(cpu for cpu, needs in X86_LEVELS.items() if all(map(features.get, needs))), "x86-64"]
    highest = os.environ.get("NUMBA_CPU_NAME")
    return cpus[cpus.index(highest) :] if highest in cpus else cpus


def can_link(code: bytes) -> bool:
    return not missing_functions(code)


def missing_functions(code: bytes) -> list[str]:
    """Those that the code needs and this process lacks. LLVM would abort over one."""
    names = code.partition(b"\n")[0].decode().split()
    return [name for name in names if not hasattr(ctypes.pythonapi, name)]


def load(code: bytes) -> Entry:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(""), target.create_target_machine(opt=0, jit=True)
    )
    engine.add_object_file(binding.ObjectFileRef.from_data(code.partition(b"\n")[2]))
    engine.finalize_object()
    _engines.append(engine)
    return functools.partial(_ENTRY(engine.get_function_address("spark_dist_entry")), _SUPPORT)


def _copy_array(address: int, size: int, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address, size)
    return array


def _raise(pickled: bytes) -> None:
    kind, arguments, _ = pickle.loads(pickled)
    raise kind(*arguments or ())


# In the order of `compiler.entry.Support`.
_SUPPORT = np.ndarray, object.__basicsize__, NotImplemented, _copy_array, _raise
