"""The `Engine` interface that algorithms are written against."""

import contextlib
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import TypeVar

import numpy as np

from spark_dist.engines.binned import BinnedRows, Bins
from spark_dist.engines.blocks import Block, HostBlock
from spark_dist.engines.budget import Budget
from spark_dist.engines.devices import Device, DeviceMemoryError
from spark_dist.engines.matrix import Array, HostMatrix, Matrix, stack

T = TypeVar("T")

TEMPORARIES = 10
"""A kernel's temporary arrays take at most this many times `scratch_values` float64 values."""


class Engine(ABC):
    """A compute backend: array operations and matrix kernels on the host or on one device.

    `xp` is the array module. Algorithms use only what NumPy and torch spell alike (`exp`, `where`,
    `amax(x, axis=1)`, operators, indexing); the methods here cover the rest.
    """

    name: str
    xp: ModuleType
    num_threads = 1
    """How many blocks may be worked on at once."""
    scratch_values = 1 << 18
    """A good size for a temporary array."""
    runs_ahead = False
    """Whether kernels run asynchronously on a device, which idles after each synchronization.

    Arrays are then torch tensors, and algorithms keep their work off the host.
    """
    has_cuda_kernels = False
    """Whether the kernels of `engines.cuda` do the work on dense rows."""
    has_exact_fp32 = True
    """Whether float32 matrix products round no more than float32 does, as error bounds assume."""
    kernels: ModuleType | None = None
    """The compiled kernels for dense rows, on the host."""
    budget: Budget = Budget()
    """The memory limits of the rank that owns the engine."""
    rank_device: Device = Device()
    """For an engine on the host, the device that its rank owns, which a hosted library may use."""
    spilled_bytes = 0
    """The bytes that algorithms have spilled to disk, such as bins. Rows are counted elsewhere."""

    @property
    def host(self) -> "Engine":
        """The NumPy engine with all the rank's cores, for work that stays on the host."""
        return self

    @property
    def in_float64(self) -> "Engine":
        """The engine for work that has no float32 products to offload: this one, or `host`."""
        return self

    @abstractmethod
    def array(self, host: np.ndarray) -> Array:
        """A host array in the engine's memory, with its dtype. May share memory with it."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def zeros(self, size: int, dtype: str = "float64") -> Array: ...

    @abstractmethod
    def arange(self, size: int) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: str) -> Array:
        """The array in this dtype: itself, if it already is."""

    @abstractmethod
    def positions(self, mask: Array) -> Array:
        """The indices at which a one-dimensional mask is true."""

    @abstractmethod
    def add_at(self, total: Array, positions: Array, values: Array) -> None:
        """total[positions] += values, counting repeated positions each time."""

    @abstractmethod
    def matrix(self, features: HostMatrix) -> Matrix:
        """A `Matrix` from a two-dimensional host array or a SciPy CSR matrix."""

    @abstractmethod
    def resize(self, blocks: Iterable[HostBlock]) -> Iterator[list[HostBlock]]:
        """The same rows in the same order, as the parts of blocks that suit this engine's size."""

    def stacked(self, parts: Sequence[HostMatrix]) -> Matrix:
        """A `Matrix` of the rows of all these host matrices, which have one layout."""
        return self.matrix(stack(parts))

    @abstractmethod
    def binned(self, bins: Bins) -> BinnedRows:
        """Binned rows in the engine's memory, for growing trees."""

    def product(self, left: Array, right: Array) -> Array:
        """left @ right, for a tall `left` of the same dtype."""
        return left @ right

    def transposed_product(self, left: Array, right: Array) -> Array:
        """left.T @ right, for two tall matrices of one dtype."""
        return left.T @ right

    def gram(self, rows: Array) -> Array:
        """The Gram matrix rows.T @ rows, to the rows' own precision."""
        return rows.T @ rows

    def gram_fp32(self, rows: Array) -> Array:
        """As `gram`, where float32 precision is enough."""
        return self.gram(rows)

    def add_gram_fp32(self, total: Array, rows: Array) -> None:
        """total += `gram_fp32`. Only the lower triangle is reliable."""
        total += self.gram_fp32(rows)

    def fill_in_rows(self, table: Array, columns: Array, value: float) -> None:
        """table[i, columns[i]] = value, for every row i."""
        table[self.arange(len(table)), columns] = value

    def rows_per_chunk(self, values_per_row: int) -> int:
        """The most rows that a temporary array of this width may have. CPU blocks need no limit."""
        return sys.maxsize

    def chunks(self, block: Block, values_per_row: int) -> Iterator[Block]:
        """The block's rows, in pieces of at most `rows_per_chunk`."""
        step, height = self.rows_per_chunk(values_per_row), block.features.height
        if height <= step:
            return iter([block])
        return (block.sliced(slice(at, at + step)) for at in range(0, height, step))

    @abstractmethod
    def kth_least(self, table: Array, k: int) -> Array:
        """The k-th smallest value of each row, counting from 1."""

    def largest(self, values: Array, count: int) -> Array:
        """The indices of the `count` largest values, in any order."""
        return np.argpartition(-values, count - 1)[:count]

    def sorted(self, values: Array) -> Array:
        """The values in ascending order. The argument may be overwritten."""
        values.sort()
        return values

    def unique(self, values: Array) -> tuple[Array, Array, Array]:
        """The sorted distinct values, each one's first index, and each value's place in them."""
        return np.unique(values, return_index=True, return_inverse=True)

    def median(self, values: Array) -> float:
        """The middle value, or the lower of two."""
        return float(self.kth_least(values[None], (len(values) + 1) // 2)[0])

    def column_major(self, table: Array) -> Array:
        """The same table, laid out for operations along its few columns."""
        return table

    def rows_at(self, table: Array, places: Array) -> Array:
        """table[places]."""
        return table[places]

    def own_products(self, matrices: Array) -> Array:
        """M @ M.T for each of a stack of matrices."""
        return matrices @ matrices.swapaxes(1, 2)

    def solve_definite(self, matrices: Array, rights: Array) -> Array:
        """Solve M x = right for a batch of positive definite M, which may be overwritten."""
        return self.xp.linalg.solve(matrices, rights[:, :, None])[:, :, 0]

    def free_bytes(self) -> int | None:
        """The device's free memory; None if the engine uses host memory."""
        return None

    def device_room(self) -> float:
        """How many more bytes may be kept on the device, leaving room for temporary arrays."""
        free = self.free_bytes()
        return math.inf if free is None else free - TEMPORARIES * 8 * self.scratch_values

    def require_device_memory(self, needed: float, what: str) -> None:
        """Raises `DeviceMemoryError` if the engine has a device without so many bytes free."""
        if (free := self.free_bytes()) is not None and needed > free:
            raise DeviceMemoryError(
                f"{what} needs {math.ceil(needed / 2**20):,} MiB of device memory, and "
                f"{free >> 20:,} MiB are free. Use more devices, lower spark.dist.deviceMemory, "
                "or set device='cpu'."
            )

    def use_threads(self, threads: int) -> None:  # noqa: B027 (optional to override)
        """Say how many cores the rank has, for engines that run threads of their own."""

    def run_threads(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return [job() for job in jobs]

    def map_on_host(self, work: Callable[[slice], T], count: int) -> list[T]:
        """`work` on slices that cover `count` items, on the cores that this engine leaves idle."""
        return [work(slice(0, count))]

    def iterating(self) -> contextlib.AbstractContextManager[object]:
        """A context for iterative solvers, in which BLAS is multithreaded only during a pass."""
        return contextlib.nullcontext()

    def close(self) -> None:  # noqa: B027 (optional to override)
        """Release threads and device memory."""
