"""Housekeeping in Spark's Python workers, which outlive their tasks."""

import contextlib
import functools
import gc
import re
from pathlib import Path

import psutil


def begin_task() -> None:
    _freeze_imports()
    with contextlib.suppress(OSError):  # Linux: forget the peak memory of earlier tasks
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int:
    """The most resident bytes in this task; where the system keeps no peak, the present ones."""
    with contextlib.suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(peak[1]) * 1024
    return psutil.Process().memory_info().rss


@functools.cache
def _freeze_imports() -> None:
    """Spark collects garbage after every task. Walking SciPy's objects each time costs 30 ms."""
    gc.collect()
    gc.freeze()
