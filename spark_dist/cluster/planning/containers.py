"""The memory that an executor's container leaves for Python, and how many ranks fit in it.

YARN and Kubernetes kill a container whose processes together pass its limit. The JVM may fill its
heap at any time, so Python can count only on what the container was given beyond the heap.
"""

import math

JVM_OVERHEAD_BYTES = 250 << 20
"""What the JVM itself takes outside its heap: classes, compiled code, threads and buffers."""
WORKER_BYTES = 200 << 20
"""A Python worker with its libraries and compiled kernels, before any rows."""
TORCH_WORKER_BYTES = 800 << 20
"""The same with PyTorch. Its CUDA build takes 640 MiB to train a tiny module, even on CPUs."""
STREAMING_WORKER_BYTES = 110 << 20
"""A Python worker that only sums the rows as they pass."""
ROWS_SHARE = 0.6
"""The share of a rank's free memory that rows may take. The rest is for the algorithm."""
LEAST_ROOM = 100 << 20
"""What a lone rank needs besides its worker. It is little, since rows can spill."""
# A further rank is worth its worker only with this much.
_ROOM_PER_RANK = 256 << 20
# A row's label, its weight and the least state that an algorithm keeps for it cannot spill.
_RESIDENT_BYTES_PER_ROW = 32


def python_room(container_bytes: int | None) -> float:
    """The bytes that all Python workers of an executor may use together."""
    return math.inf if container_bytes is None else container_bytes - JVM_OVERHEAD_BYTES


def worker_bytes(engine: str) -> int:
    return TORCH_WORKER_BYTES if engine == "torch" else WORKER_BYTES


def has_room_for_a_rank(container_bytes: int | None, worker: int, rows: float = 0) -> bool:
    needed = worker + max(LEAST_ROOM, _RESIDENT_BYTES_PER_ROW * rows)
    return python_room(container_bytes) >= needed


def ranks_with_room(container_bytes: int | None, worker: int) -> float:
    """The most ranks that are worth running on an executor. At least 1."""
    if container_bytes is None:
        return math.inf
    return max(1, python_room(container_bytes) // (worker + _ROOM_PER_RANK))


def overhead_for(ranks: int, worker: int, data_bytes: float = 0) -> int:
    """The bytes beyond the heap in which an executor's ranks keep all these rows in memory."""
    rows = max(ranks * _ROOM_PER_RANK, data_bytes / ROWS_SHARE)
    return int(JVM_OVERHEAD_BYTES + ranks * worker + rows)


def as_gibibytes(nbytes: float) -> str:
    """A value for a Spark setting, rounded up."""
    return f"{math.ceil(nbytes / 2**30)}g"
