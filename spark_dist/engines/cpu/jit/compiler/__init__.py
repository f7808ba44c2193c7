"""From a kernel's Python to machine code that runs without Numba.

`frontend` has Numba write LLVM's IR, `entry` adds the function that Python calls, and `backend`
optimizes both for each processor. An edit of any file here outdates all compiled code.
"""
