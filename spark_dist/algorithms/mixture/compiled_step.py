"""The sums of an EM step on the host, by kernels."""

import numpy as np

from spark_dist.algorithms.mixture import kernels
from spark_dist.algorithms.mixture.model import LogDensities
from spark_dist.engines import Engine
from spark_dist.engines.cpu.jit.simd import WIDE_LANES, padded
from spark_dist.engines.cpu.vectors import TILE, aligned_zeros

# Wider, a component's root falls out of the cache, and BLAS is quicker.
_WIDEST = 256
_GROUPS, _ROWS_PER_PRODUCT = 8, 64


def has_kernels(engine: Engine, width: int) -> bool:
    return bool(engine.kernels) and width <= _WIDEST


class CompiledDensities:
    """`LogDensities` with triangular roots, which halve the work, and products of this dtype."""

    def __init__(self, given: LogDensities, center: np.ndarray, dtype: str) -> None:
        self._given, self._center, self._dtype = given, center, np.dtype(dtype).type
        self._means = (given.means - center).astype(dtype)
        k, width = given.means.shape
        upper = np.asarray(np.linalg.qr(given.roots.transpose(0, 2, 1), mode="r"))
        self._triangles = np.zeros((k * width, padded(width, TILE)), dtype)
        self._triangles[:, :width] = upper.transpose(0, 2, 1).reshape(-1, width)

    def by_component(self, engine: Engine, x: np.ndarray) -> np.ndarray:
        return self._logs(x)[:, : len(x)]

    def add_step(self, least: float, x: np.ndarray, weight: np.ndarray, *sums: np.ndarray) -> None:
        """Adds to the likelihood, and to the masses, first moments and lower second moments."""
        (totals, masses, firsts, seconds), (height, width) = sums, x.shape
        shares = self._logs(x := np.ascontiguousarray(x))
        tops, wholes = np.empty((2, shares.shape[1]))
        kernels.to_shares(shares, tops, wholes)
        totals[0] += weight @ (tops + np.log(wholes))[:height]
        factors, rows = weight / wholes[:height], np.empty(height + 1, np.int64)
        stride = padded(padded(width + 1, TILE), WIDE_LANES)
        products = aligned_zeros((len(masses), stride, stride), self._dtype)
        pulled = aligned_zeros((_ROWS_PER_PRODUCT, stride), self._dtype)
        for j, mean in enumerate(self._given.means):
            masses[j] += kernels.add_moments(
                x, mean, shares[j], factors, least, products[j], pulled, rows
            )
        firsts += products[:, width, :width]
        seconds += products[:, :width, :width]

    def _logs(self, x: np.ndarray) -> np.ndarray:
        """Padded to whole vectors, as if the last row were repeated."""
        width, lanes = x.shape[1], 64 // self._means.itemsize
        logs = np.empty((len(self._means), padded(len(x), lanes)))
        scratch = aligned_zeros(((_GROUPS + 1) * width, lanes), self._dtype)
        model = self._center, self._means, self._triangles, self._given.constants
        kernels.log_densities(
            np.ascontiguousarray(x), *model, logs, scratch[width:], scratch[:width]
        )
        return logs
