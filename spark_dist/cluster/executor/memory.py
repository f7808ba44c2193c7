"""A task's memory budget: how many bytes of rows it may hold before it spills to disk."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from spark_dist.cluster.executor.cgroups import folders_of, read
from spark_dist.cluster.planning.containers import JVM_OVERHEAD_BYTES, LEAST_ROOM, ROWS_SHARE
from spark_dist.engines import Budget, SpillFile
from spark_dist.engines.spill import BYTES_PER_ROW, room_under_cap


@dataclass(frozen=True)
class MemoryLimits:
    """The memory settings, from which each task computes its budget on its executor.

    Attributes:
        host: The user's limit on the rows in host memory.
        device: The same for a device.
        allowance: What an executor's container leaves for all its Python workers.
        heap: The size to which the executor's JVM may grow its heap.
        budget_scale: Shrinks the automatic budget after a task was killed.
        reserved: Working memory that the algorithm is known to need.
        encrypts_spills: Whether what does not fit is encrypted on disk.
    """

    host: int | None = None
    device: int | None = None
    allowance: float = math.inf
    heap: int = 0
    budget_scale: float = 1.0
    reserved: int = 0
    encrypts_spills: bool = False

    def budget(
        self, ranks_on_host: int, rows: int, number: int = 0, ranks_on_executor: int = 0
    ) -> Budget:
        """The memory budget of task `number`, whose `rows` have yet to be loaded.

        The counts of ranks on its host and on its executor include the task itself. Only a task
        with a budget spills, so this is also where encryption is turned on.
        """
        if self.encrypts_spills:
            SpillFile.encrypt_all()
        resident = psutil.Process().memory_info().rss
        free = free_bytes(ranks_on_host, heap=self.heap)
        allowed = min(free, self.allowance / (ranks_on_executor or ranks_on_host) - resident)
        if self.host is not None:  # the user answers for the container
            return Budget(self.host, self.device, _spill_folder(number), resident + free)
        host = ROWS_SHARE * self.budget_scale * (allowed - self.reserved) - BYTES_PER_ROW * rows
        # Refusing a small model would not save a container that is already too small for Python.
        ceiling = resident + max(allowed, min(free, LEAST_ROOM))
        return Budget(host, self.device, _spill_folder(number), ceiling)


def _spill_folder(number: int) -> str | None:
    folders = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")
    return folders[number % len(folders)] or None


def free_bytes(ranks_on_host: int = 1, root: Path = Path("/"), heap: int = 0) -> float:
    """One process's share of what the host and its container have free, within its own cap.

    In a container, the part of the JVM's `heap` that it has yet to touch does not count as free.
    """
    shared = psutil.virtual_memory().available
    for room in _container_room(root):
        shared = min(shared, room - _untouched(heap))
    return max(0, min(shared / ranks_on_host, room_under_cap()))


def _untouched(heap: int) -> int:
    """How much more the JVM that started this worker may come to hold, if it fills its heap."""
    if not heap:
        return 0
    jvms = (parent for parent in psutil.Process().parents() if parent.name() == "java")
    return max(0, next((heap + JVM_OVERHEAD_BYTES - j.memory_info().rss for j in jvms), 0))


def _container_room(root: Path) -> Iterator[int]:
    for folder in folders_of("memory", root):
        limit = (read(folder / "memory.max") or read(folder / "memory.limit_in_bytes")).strip()
        if limit.isdigit():
            used = dict(line.split() for line in read(folder / "memory.stat").splitlines())
            held = used.get("anon") or used.get("total_rss") or 0  # page cache is reclaimable
            yield int(limit) - int(held)
