"""Keeps OpenMP usable in a child process, as in a server that loads a model and then forks.

GNU OpenMP keeps a pool of idle threads for each thread that has used it. A child inherits the
record of that pool without its threads, and waits for them for ever. Other OpenMP runtimes, BLAS
and Arrow see to a fork themselves.
"""

import ctypes
import functools
import os

from threadpoolctl import ThreadpoolController

_SOFT_PAUSE = 1  # omp_pause_soft, which keeps the runtime's settings
_with_stale_pools: list[ctypes.CDLL] = []


@functools.cache
def make_forks_safe() -> None:
    """From now on, a fork first ends the idle threads. Each process starts its own when needed."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_end_pools, after_in_child=_avoid_stale_pools)


def _end_pools() -> None:
    """Each wheel may bring its own copy of the runtime."""
    runtimes = [
        one.dynlib for one in ThreadpoolController().select(prefix="libgomp").lib_controllers
    ]
    _with_stale_pools[:] = [one for one in runtimes if not _end_pool(one)]


def _end_pool(runtime: ctypes.CDLL) -> bool:
    pause = getattr(runtime, "omp_pause_resource_all", None)  # since GCC 9
    return pause is not None and pause(_SOFT_PAUSE) == 0


def _avoid_stale_pools() -> None:
    for runtime in _with_stale_pools:
        runtime.omp_set_num_threads(1)
