"""CPU kernels: loops that are written in Python, compiled by Numba and shipped as machine code.

A kernel is declared with `kernel`, `types`, `intrinsics` and `simd`. `keys` names its code, `cache`
finds it and `loader` runs it. Only `compiler`, which makes it, imports Numba.
"""
