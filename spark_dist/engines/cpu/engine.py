"""The CPU engine: BLAS on blocks that fit the cache, one block to a thread."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dsyrk
from threadpoolctl import ThreadpoolController

from spark_dist.engines.base import Engine, T
from spark_dist.engines.binned import BinnedRows, Bins
from spark_dist.engines.blocks import HostBlock, merge_blocks
from spark_dist.engines.cpu import dense_numba, products
from spark_dist.engines.cpu.sparse import SparseMatrix
from spark_dist.engines.dense import DenseMatrix
from spark_dist.engines.matrix import Matrix
from spark_dist.engines.rows import NARROW_GRAM_WIDTH

# A gradient reads each block twice, and the second read should come from the cache.
_DENSE_BLOCK_VALUES = 256 * 1024
_MIN_BLOCK_ROWS = 192  # with fewer, a wide Gram matrix is read more often than it is worth
# Each sparse block costs a result as long as a row, so it should hold several times that.
_SPARSE_BYTES_PER_COLUMN = 96
_MAX_SPARSE_BLOCK_BYTES = 32 << 20
# Each thread copies all the rows of a Gram matrix, so it needs this many columns of its own.
_GRAM_COLUMNS_PER_THREAD, _LEAST_GRAM_WIDTH = 192, 96
_THREAD_NAME = "spark-dist-compute"
_LARGEST_COMPILED_SYSTEM = 256


class NumpyEngine(Engine):
    """The engine for CPUs, on NumPy and SciPy, with a thread pool that runs blocks in parallel."""

    name = "numpy"
    xp = np
    kernels = dense_numba

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None

    def array(self, host: np.ndarray) -> np.ndarray:
        return np.asarray(host, order="C")

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def zeros(self, size: int, dtype: str = "float64") -> np.ndarray:
        return np.zeros(size, dtype)

    def arange(self, size: int) -> np.ndarray:
        return np.arange(size)

    def cast(self, array: np.ndarray, dtype: str) -> np.ndarray:
        return array.astype(dtype, copy=False)

    def positions(self, mask: np.ndarray) -> np.ndarray:
        return mask.nonzero()[0]

    def add_at(self, total: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
        np.add.at(total, positions, values)

    def matrix(self, features: np.ndarray | sparse.csr_matrix) -> Matrix:
        if sparse.issparse(features):
            return SparseMatrix(self, features)
        return _BlasMatrix(self, features)

    def resize(self, blocks: Iterable[HostBlock]) -> Iterator[list[HostBlock]]:
        def wanted_bytes(block: HostBlock) -> int:
            wanted = min(_SPARSE_BYTES_PER_COLUMN * block.width, _MAX_SPARSE_BLOCK_BYTES)
            return wanted if block.is_sparse else 0

        for block in merge_blocks(blocks, wanted_bytes):
            if block.is_sparse:
                yield [block]
            else:
                most_rows = max(_MIN_BLOCK_ROWS, _DENSE_BLOCK_VALUES // max(block.width, 16))
                yield from ([part] for part in block.split(most_rows))

    def binned(self, bins: Bins) -> BinnedRows:
        from spark_dist.engines.cpu.binned import NumbaRows  # only trees need it

        return NumbaRows(self, bins)

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not products.is_thin(left, right):
            return left @ right
        return np.ascontiguousarray(products.product(left, right))

    def transposed_product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not products.is_thin(left, right):
            return (right.T @ left).T
        if right.shape[1] * right.itemsize % 64 == 0:  # its rows are whole vectors
            return products.transposed_product(left, right)
        return products.transposed_product(right, left).T

    def add_gram_fp32(self, total: np.ndarray, rows: np.ndarray) -> None:
        if not self.try_adding_gram(total, rows):
            super().add_gram_fp32(total, rows)

    def try_adding_gram(self, total: np.ndarray, rows: np.ndarray) -> bool:
        """Adds to the lower triangle with the kernel, unless BLAS would be quicker."""
        is_shared = not threading.current_thread().name.startswith(_THREAD_NAME)
        parts = self.num_threads if is_shared else 1
        least_width = _GRAM_COLUMNS_PER_THREAD * parts if parts > 1 else _LEAST_GRAM_WIDTH
        if len(total) < least_width or not (
            total.flags.c_contiguous and products.has_32_registers()
        ):
            return False
        if self.num_threads == 1 and any(one["num_threads"] > 1 for one in self._blas.info()):
            return False  # the cores are BLAS's alone
        jobs = [functools.partial(products.add_gram, total, rows, at, parts) for at in range(parts)]
        if parts > 1:
            self.run_threads(jobs)
        else:
            jobs[0]()
        return True

    def kth_least(self, table: np.ndarray, k: int) -> np.ndarray:
        return np.partition(table, k - 1, axis=1)[:, k - 1]

    def column_major(self, table: np.ndarray) -> np.ndarray:
        return np.asfortranarray(table)  # NumPy is slow where its innermost loop is short

    def rows_at(self, table: np.ndarray, places: np.ndarray) -> np.ndarray:
        return table.take(places, axis=0, mode="clip")  # far faster than indexing

    def solve_definite(self, matrices: np.ndarray, rights: np.ndarray) -> np.ndarray:
        if rights.shape[1] > _LARGEST_COMPILED_SYSTEM:
            return super().solve_definite(matrices, rights)
        from spark_dist.engines.cpu.cholesky import solve_definite

        return solve_definite(np.ascontiguousarray(matrices), np.ascontiguousarray(rights))

    def use_threads(self, threads: int) -> None:
        self.close()
        self.num_threads = threads

    def run_threads(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        # The thread pool and BLAS share one budget of threads.
        with self._blas_threads(self.num_threads // max(len(jobs), 1)):
            if len(jobs) <= 1:
                return [job() for job in jobs]
            if self._pool is None:
                self._pool = ThreadPoolExecutor(self.num_threads, thread_name_prefix=_THREAD_NAME)
            return list(self._pool.map(lambda job: job(), jobs))

    def iterating(self) -> contextlib.AbstractContextManager[object]:
        # After even one dot product, OpenBLAS's threads spin on the cores that the next pass needs.
        return self._blas_threads(1)

    def _blas_threads(self, count: int) -> contextlib.AbstractContextManager[object]:
        if self.num_threads == 1:  # as on the driver, where BLAS's limit is the user's
            return contextlib.nullcontext()
        return self._blas.limit(limits=max(1, count))

    @functools.cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None


class _BlasMatrix(DenseMatrix):
    """A dense host matrix that uses BLAS and compiled kernels."""

    engine: NumpyEngine

    @property
    def numpy_row_bytes(self) -> int:  # type: ignore[override]
        return self.stored.itemsize * self.width

    def as_numpy(self) -> np.ndarray:
        return np.ascontiguousarray(self.unconverted())

    def dot(self, right: np.ndarray) -> np.ndarray:
        return self.engine.product(self.filled(), right)

    def transposed_dot(self, right: np.ndarray) -> np.ndarray:
        return self.engine.transposed_product(self.filled(), right)

    def column_sums(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return dense_numba.column_sums(self.as_numpy(), weights)

    def squared_distances(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return dense_numba.squared_distances(self.as_numpy(), points, groups)

    def fingerprints(self, multipliers: np.ndarray) -> np.ndarray:
        return dense_numba.fingerprints(self.as_numpy(), multipliers)

    def _add_gram_of(self, total: np.ndarray, values: np.ndarray) -> None:
        if self.engine.try_adding_gram(total, values):
            return
        if self.width <= NARROW_GRAM_WIDTH and self.engine.num_threads > 1:
            total += values.T @ values
        else:
            # In place and one triangle only. It holds the GIL, so it cannot run in parallel.
            dsyrk(1.0, values.T, beta=1.0, c=total.T, lower=0, overwrite_c=1)

    def add_by_group(self, total: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> None:
        dense_numba.add_by_group(self.as_numpy(), total, groups, weights)
