"""Where machine code is kept: in the package, which is built with it, or else in a disk cache.

A file's name holds the code's key, so it is found whatever the path of the source. The file opens
with a checksum, and is ignored if that is wrong.
"""

import contextlib
import fcntl
import hashlib
import os
import pkgutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

SHIPPED = Path(__file__).with_name("shipped")

unshipped: set[str] = set()
"""The kernels that this process has compiled, and that a build for its platform would include."""

# A process that holds a kernel's lock for longer may be stopped, so the kernel is compiled again.
_LOCK_SECONDS = 30.0
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read(name: str) -> bytes | None:
    for content in _contents(name):
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() == checksum:
            return code
    return None


def write(path: Path, code: bytes) -> None:
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    partial.write_bytes(hashlib.sha256(code).digest() + code)
    partial.replace(path)


def keep(name: str, code: bytes) -> None:
    """Adds code to the cache, if it can. A full disk must not fail the fit."""
    with contextlib.suppress(OSError):
        if folder := writable_folder():
            write(folder / name, code)


@contextlib.contextmanager
def lock(kernel: str) -> Iterator[None]:
    """Keeps the host's other threads and processes from compiling a kernel, for a while."""
    with contextlib.ExitStack() as cleanup:
        deadline = time.monotonic() + _LOCK_SECONDS
        with contextlib.suppress(OSError):  # some file systems have no locks
            if folder := writable_folder():
                file = cleanup.enter_context(open(folder / f"{kernel}.lock", "a"))
                while not _try_lock(file.fileno()) and time.monotonic() < deadline:
                    time.sleep(0.02)
                cleanup.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child has it open too
        yield


def writable_folder() -> Path | None:
    """The first of the cache's folders that can be written."""
    return next(filter(can_write, _folders()), None)


def can_write(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _contents(name: str) -> Iterator[bytes]:
    with contextlib.suppress(OSError):  # the package may be a zip file
        yield pkgutil.get_data(__name__, f"{SHIPPED.name}/{name}") or b""
    for folder in _folders():
        with contextlib.suppress(OSError):
            yield (folder / name).read_bytes()


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "spark-dist")
        return
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(users):  # not for a user who has no home
        yield Path(users, "spark-dist", "kernels")
    with contextlib.suppress(OSError):
        yield _private_folder()


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _private_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"spark-dist-kernels-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:  # cached code is run as it is found
        raise PermissionError(f"{folder} is not private")
    return folder
