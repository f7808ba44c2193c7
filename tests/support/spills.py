"""What a worker has spilled."""

import os

import numpy as np


def spill_files():
    """The bytes of the unnamed files that this process has open."""
    paths = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    unnamed = [p for p in paths if os.path.isfile(p) and os.readlink(p).endswith("(deleted)")]
    return b"".join(np.fromfile(path, np.uint8).tobytes() for path in unnamed)
