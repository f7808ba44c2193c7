"""Decorators that turn Python functions into kernels: compiled code that releases the GIL."""

import functools
import hashlib
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, cast

from spark_dist.engines.cpu.jit import cache, loader
from spark_dist.engines.cpu.jit.keys import Source
from spark_dist.engines.cpu.jit.processors import PLATFORM, SHIPPED_CPUS, host_cpus
from spark_dist.engines.cpu.jit.signatures import Signature, declared, kind_of

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Kernel(Source, Generic[T]):
    """A function whose machine code is loaded when first needed, and compiled if there is none.

    It must not write to an array that is read-only, and an array that it returns is a copy.
    """

    def __init__(self, function: Callable[..., T], allocates: bool, reorders: bool) -> None:
        super().__init__(function, allocates, reorders)
        self._loaded: dict[Signature, loader.Entry] = {}
        self._usual: list[loader.Entry] = []

    def __call__(self, *arguments: object, **keywords: object) -> T:
        for entry in () if keywords else self._usual:  # each checks the types, in machine code
            if (result := entry(arguments)) is not NotImplemented:
                return cast(T, result)
        bound = inspect.signature(self.function).bind(*arguments, **keywords)
        bound.apply_defaults()
        signature = tuple(map(kind_of, bound.args, self.signatures[0]))
        if signature not in self._loaded:
            entry = self._load(signature)
            is_first = self._loaded.setdefault(signature, entry) is entry  # of racing threads
            if signature not in self.signatures:
                _log.info("%s was called with undeclared types: %s", self.name, signature)
            elif is_first:
                self._usual.append(entry)
        if (result := self._loaded[signature](bound.args)) is NotImplemented:
            raise TypeError(f"the arguments of {self.name} do not fit {signature}")
        return cast(T, result)

    @functools.cached_property
    def signatures(self) -> list[Signature]:
        """Those that are shipped. Any other is compiled when it is called."""
        return declared(self.function)

    def file_name(self, signature: Signature, cpu: str) -> str:
        key = hashlib.sha256(f"{self.key} {signature} {PLATFORM}".encode()).hexdigest()
        return f"{self.name.removeprefix('spark_dist.')}-{key[:32]}-{cpu}.kernel"

    def compile(self, signature: Signature, cpus: Sequence[str]) -> list[bytes]:
        """The code for each kind of processor."""
        from spark_dist.engines.cpu.jit.compiler.backend import compile_kernel

        return compile_kernel(self, signature, cpus, *self.options)

    def _load(self, signature: Signature) -> loader.Entry:
        names = {cpu: self.file_name(signature, cpu) for cpu in host_cpus()}

        def find() -> bytes | None:
            found = filter(None, map(cache.read, names.values()))
            return next(filter(loader.can_link, found), None)

        if (code := find()) is None:
            with cache.lock(self.name):
                if (code := find()) is None:
                    best = host_cpus()[0]
                    _log.info("compiling %s for %s", self.name, best)
                    (code,) = self.compile(signature, [best])
                    cache.keep(names[best], code)
                    if best in SHIPPED_CPUS and signature in self.signatures:
                        cache.unshipped.add(self.name)
        return loader.load(code)


class _Inlined(Source):
    """A function that only kernels call."""

    def __call__(self, *arguments: object) -> object:
        raise TypeError(f"only a kernel can call {self.name}")

    @functools.cached_property
    def _numba_type_(self) -> object:
        from spark_dist.engines.cpu.jit.compiler.frontend import function_type

        return function_type(self, *self.options)


def compiled(
    *, allocates: bool = False, reorders: bool = False
) -> Callable[[Callable[..., T]], Kernel[T]]:
    """Makes a kernel.

    One that `allocates` may make arrays, at the price of reference counts, which slow both the
    compiler and the loops. One that `reorders` may take sums in any order, so they vectorize.
    """
    return lambda function: Kernel(function, allocates, reorders)


def subroutine(function: Callable[..., T]) -> Callable[..., T]:
    """Makes a function that only kernels call. It is inlined, with the options of each."""
    return cast(Callable[..., T], _Inlined(function, False))


def intrinsic(definition: Callable[..., object]) -> Callable[..., T]:
    """As Numba's `intrinsic`. The code that it generates must suit every processor."""
    return cast(Callable[..., T], _Inlined(definition, True))
