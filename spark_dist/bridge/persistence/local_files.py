"""Writes files as Hadoop's local file system does, without its `chmod` process for each of them."""

import stat
import struct
import zlib
from functools import partial
from pathlib import Path

_BYTES_PER_CHECKSUM = 512


def copy_tree(source: Path, target: Path, umask: int) -> None:
    """Copies a folder, and gives each file the checksums that Hadoop verifies as it reads."""
    _make_folder(target, umask)
    for entry in source.iterdir():
        if entry.is_dir():
            copy_tree(entry, target / entry.name, umask)
        else:
            _copy_file(entry, target / entry.name, umask)


def _make_folder(folder: Path, umask: int) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent, umask)
        folder.mkdir(exist_ok=True)
        inherited = folder.stat().st_mode & stat.S_ISGID  # a shared folder's files keep its group
        folder.chmod(0o777 & ~umask | inherited)


def _copy_file(source: Path, target: Path, umask: int) -> None:
    checksums = target.with_name(f".{target.name}.crc")
    with source.open("rb") as given, target.open("wb") as copy, checksums.open("wb") as sums:
        for path in (target, checksums):
            path.chmod(0o666 & ~umask)
        sums.write(b"crc\0" + struct.pack(">i", _BYTES_PER_CHECKSUM))
        for chunk in iter(partial(given.read, _BYTES_PER_CHECKSUM), b""):
            copy.write(chunk)
            sums.write(struct.pack(">I", zlib.crc32(chunk)))
