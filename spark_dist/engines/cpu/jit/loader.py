"""Loading a kernel's machine code into this process, without Numba.

The code is a line that lists the C functions that it needs, and then an object file.
"""

import ctypes
import functools
import pickle
from collections.abc import Callable

import numpy as np

from spark_dist.engines.cpu.jit import elf

Entry = Callable[[tuple[object, ...]], object]
"""Runs a kernel, or returns NotImplemented if the arguments are not of its types."""

_ENTRY_NAME = "spark_dist_entry"
_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)
_engines: list[object] = []  # they own the code


def can_link(code: bytes) -> bool:
    return not missing_functions(code)


def missing_functions(code: bytes) -> list[str]:
    """Those that the code needs and this process lacks. LLVM would abort over one."""
    names = code.partition(b"\n")[0].decode().split()
    return [name for name in names if not hasattr(ctypes.pythonapi, name)]


def load(code: bytes) -> Entry:
    image = code.partition(b"\n")[2]
    address = elf.link(image, _ENTRY_NAME) or _link_with_llvm(image)
    return functools.partial(_ENTRY(address), _SUPPORT)


def _link_with_llvm(image: bytes) -> int:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(""), target.create_target_machine(opt=0, jit=True)
    )
    engine.add_object_file(binding.ObjectFileRef.from_data(image))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(_ENTRY_NAME)


def _copy_array(address: int, size: int, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address, size)
    return array


def _raise(pickled: bytes) -> None:
    kind, arguments, _ = pickle.loads(pickled)
    raise kind(*arguments or ())


# In the order of `compiler.entry.Support`.
_SUPPORT = np.ndarray, object.__basicsize__, NotImplemented, _copy_array, _raise
