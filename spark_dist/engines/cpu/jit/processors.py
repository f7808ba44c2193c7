"""The families of processors that kernels are compiled for, by LLVM's names."""

import contextlib
import functools
import os
import platform
import sys

PLATFORM = f"{sys.platform}-{platform.machine()}"

_V3 = {"avx", "avx2", "bmi1", "bmi2", "cx16", "f16c", "fma", "abm", "movbe", "popcnt", "sse4_2"}
_V4 = {*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3}
_LINUX_NAMES = {"bmi": "bmi1", "lzcnt": "abm", "sse4.2": "sse4_2"}
_IS_X86 = platform.machine() == "x86_64"

SHIPPED_CPUS = list(_LEVELS) if _IS_X86 else ["generic"]
"""An image seldom runs on the kind of processor that built it."""


@functools.cache
def host_cpus() -> list[str]:
    """Those whose code this host can run, the quickest first."""
    if not _IS_X86:
        return SHIPPED_CPUS
    features = _host_features()
    cpus = [*(cpu for cpu, needed in _LEVELS.items() if needed <= features), "x86-64"]
    highest = os.environ.get("NUMBA_CPU_NAME")
    return cpus[cpus.index(highest) :] if highest in cpus else cpus


def _host_features() -> set[str]:
    """Both sources leave out the instructions whose registers the system does not save."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("flags"):
                return set(line.split())
    from llvmlite import binding

    found = binding.get_host_cpu_features()
    return {_LINUX_NAMES.get(name, name) for name in found if found[name]}
