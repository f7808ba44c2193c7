"""Compiling all of the package's kernels ahead of time, on every core."""

import functools
import importlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from spark_dist.engines.cpu.jit import cache
from spark_dist.engines.cpu.jit.kernel import Kernel
from spark_dist.engines.cpu.jit.processors import SHIPPED_CPUS

if TYPE_CHECKING:
    from importlib.abc import Traversable

_MOST_PROCESSES = 8  # each takes about 300 MiB


@functools.cache
def all_kernels() -> list[Kernel]:
    modules = map(importlib.import_module, _modules(resources.files("spark_dist"), "spark_dist"))
    values = (value for module in modules for value in vars(module).values())
    return list(dict.fromkeys(value for value in values if isinstance(value, Kernel)))


def build(folder: Path) -> list[Path]:
    """Puts every kernel's code in `folder`, and compiles only what cannot be found."""
    folder.mkdir(parents=True, exist_ok=True)
    paths, missing = [], []
    for number, kernel in enumerate(all_kernels()):
        for version, signature in enumerate(kernel.signatures):
            own = [folder / kernel.file_name(signature, cpu) for cpu in SHIPPED_CPUS]
            paths += own
            if not all(map(_copy, own)):
                missing.append((len(kernel.function.__code__.co_code), number, version, own))
    if missing:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        count = min(cores, len(missing), _MOST_PROCESSES)
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            longest_first = sorted(missing, reverse=True)
            for task in [pool.submit(_compile, *one[1:]) for one in longest_first]:
                task.result()
    return paths


def ship(folder: Path) -> None:
    """As `build`, and removes the folder's outdated code."""
    current = build(folder)
    for path in set(folder.glob("*.kernel")).difference(current):
        path.unlink(missing_ok=True)


def _modules(folder: "Traversable", package: str) -> list[str]:
    """Those that may declare a kernel. Importing all would need optional libraries."""
    found = []
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        if file.is_dir():
            found += _modules(file, f"{package}.{file.name}")
        elif file.name.endswith(".py") and b".jit.kernel import " in file.read_bytes():
            found.append(f"{package}.{file.name.removesuffix('.py')}".removesuffix(".__init__"))
    return found


def _copy(path: Path) -> bool:
    if code := cache.read(path.name):
        cache.write(path, code)
    return code is not None


def _compile(number: int, version: int, paths: list[Path]) -> None:
    kernel = all_kernels()[number]
    with cache.lock(f"{kernel.name}-{version}"):
        if all(map(_copy, paths)):  # another build has made it meanwhile
            return
        codes = kernel.compile(kernel.signatures[version], SHIPPED_CPUS)
        for path, code in zip(paths, codes, strict=True):
            cache.write(path, code)
            cache.keep(path.name, code)  # for the next build
