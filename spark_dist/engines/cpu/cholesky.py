"""A batched Cholesky solver for small systems, where LAPACK's call overhead would dominate."""

import numpy as np

from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import F64_2D, F64_3D


@subroutine
def solve_in_place(factor: np.ndarray, x: np.ndarray, inverses: np.ndarray) -> None:
    """`factor` begins with a system's lower triangle, and `x` as its right-hand side."""
    size = len(x)
    for j in range(size):
        top, square, known = factor[j], 0.0, 0.0
        for k in range(j):
            square += top[k] * top[k]
            known += top[k] * x[k]
        # A pivot lost to rounding means a singular direction, whose solution is set to 0.
        pivot = top[j] - square
        inverse = inverses[j] = 1 / np.sqrt(pivot) if pivot > 1e-14 * top[j] else 0.0
        x[j] = (x[j] - known) * inverse
        for i in range(j + 1, size - 3, 4):  # four rows share each load of the top one
            a, b, c, d = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
            p = q = r = s = 0.0
            for k in range(j):
                p += a[k] * top[k]
                q += b[k] * top[k]
                r += c[k] * top[k]
                s += d[k] * top[k]
            a[j], b[j] = (a[j] - p) * inverse, (b[j] - q) * inverse
            c[j], d[j] = (c[j] - r) * inverse, (d[j] - s) * inverse
        for i in range(size - (size - j - 1) % 4, size):
            a, p = factor[i], 0.0
            for k in range(j):
                p += a[k] * top[k]
            a[j] = (a[j] - p) * inverse
    for j in range(size - 1, -1, -1):
        top, value = factor[j], x[j] * inverses[j]
        x[j] = value
        for k in range(j):
            x[k] -= top[k] * value


@compiled(allocates=True, reorders=True)
def solve_definite(matrices: F64_3D, rights: F64_2D) -> np.ndarray:
    """Solve each positive definite system. Overwrites lower triangles with Cholesky factors."""
    solutions, inverses = rights.copy(), np.empty(rights.shape[1])
    for number in range(len(matrices)):
        solve_in_place(matrices[number], solutions[number], inverses)
    return solutions
