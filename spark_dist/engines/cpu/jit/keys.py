"""The key of a kernel's machine code: a hash of all that it is compiled from.

That is the text of its module, the value of every global that it names, the same for each function
that it calls, and the text of the compiler. The versions of Python, NumPy and Numba are left out,
since the code uses only their stable binary interfaces.
"""

import functools
import hashlib
import inspect
import marshal
from collections.abc import Callable, Iterator
from importlib import resources
from types import CodeType, FunctionType, ModuleType
from typing import cast

import numpy as np


class Source:
    """A Python function that becomes machine code."""

    def __init__(self, function: Callable[..., object], *options: bool) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function, self.options = cast(FunctionType, function), options
        self.name = f"{function.__module__}.{function.__name__}"
        self.text = _module_text(self.function)  # the file may have changed by the first call

    @property
    def key(self) -> str:
        parts = [_compiler_text(), *_describe(self, (), set())]
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _describe(value: object, names: tuple[str, ...], seen: set[int]) -> Iterator[str]:
    """`names` are those in the code that uses the value, and so include its attributes."""
    if isinstance(value, Source | FunctionType):
        function = value.function if isinstance(value, Source) else value
        yield f"{type(value).__name__} {function.__module__} {function.__qualname__}"
        if id(value) not in seen and (isinstance(value, Source) or _is_ours(function.__module__)):
            seen.add(id(value))
            source = value if isinstance(value, Source) else Source(function)
            yield f"{source.options} {source.text}"
            yield from _describe_inputs(function, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        for name in names if _is_ours(value.__name__) else ():
            if (member := vars(value).get(name)) is not None:
                yield name
                yield from _describe(member, tuple(one for one in names if one != name), seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype.descr} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple | list):
        yield f"{len(value)} {getattr(value, '_fields', ())}"
        for member in value:
            yield from _describe(member, names, seen)
    elif isinstance(value, type):
        yield f"{value.__name__} {getattr(value, '_fields', ())}"
        for name in names if _is_ours(value.__module__) else ():  # an enum's members, say
            if isinstance(member := getattr(value, name, None), int | float | value):
                yield repr(member)
    else:
        yield repr(value)


def _describe_inputs(function: FunctionType, seen: set[int]) -> Iterator[str]:
    names = tuple(sorted(set(_names(function.__code__))))
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    yield from _describe((enclosed, function.__defaults__), names, seen)
    for name in names:
        if name in function.__globals__:
            yield name
            yield from _describe(function.__globals__[name], names, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "spark_dist"


def _module_text(function: FunctionType) -> str:
    try:
        return "".join(inspect.findsource(inspect.getmodule(function) or function)[0])
    except (OSError, TypeError):  # typed at a prompt, or installed without its source
        return marshal.dumps(function.__code__).hex()


@functools.cache
def _compiler_text() -> str:
    files = resources.files("spark_dist.engines.cpu.jit.compiler").iterdir()
    sources = (file for file in files if file.name.endswith((".py", ".pyc")))
    texts = sorted(file.read_bytes().replace(b"\r", b"") for file in sources)
    return hashlib.sha256(b"".join(texts)).hexdigest()
