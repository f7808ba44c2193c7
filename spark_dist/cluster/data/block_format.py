"""The bytes of a block, as both packers write them. Blocks never outlive a session.

    header     8 int32: kind, rows, width, three details, 0 (in an inventory, a CRC), total bytes
    directory  for each row column: a byte for its type, a uint16 length, and its name in UTF-8
    columns    for each row column, its values
    dense      values, row by row
    CSR        values, int32 columns, int32 row starts x (rows + 1)

The directory and each row column are padded with zeros to a multiple of 8 bytes. The details of
features are their count of values, the bytes of one value, and the directory's bytes. Those of a
fault are its code and two numbers. An Arrow block's body is an IPC stream, and `table_format.py`
defines a table block's.
"""

import functools
import struct
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np
from pyspark.serializers import Serializer, SpecialLengths, read_int
from scipy import sparse

from spark_dist.engines import HostBlock

MAX_WIDTH = 1 << 26

_HEADER = struct.Struct("=6iIi")
HEADER_BYTES = _HEADER.size
_SLAB_BYTES = 32 << 20

COLUMN_TYPES = {"float64": 1, "int64": 2, "bool": 3}
"""The types of row columns, and their codes in a directory. `RowColumns.java` has the same."""
_ENTRY = struct.Struct("=BH")

Packed = bytes | np.ndarray
"""One block in this format."""


class BlockSize(NamedTuple):
    """The range of a block's size, in bytes. Within it, a block is the size of 256 dense rows.

    The size counts every byte of the block. Only a block of a single row may be larger.
    """

    least: int
    most: int

    def for_width(self, width: int) -> int:
        return min(self.most, max(self.least, 256 * 8 * width))


# Just under a multiple of the JVM's heap regions, which large arrays occupy whole.
BLOCK_BYTES = (4 << 20) - 1024
MAX_BLOCK_BYTES = 256 << 20
KEPT_BLOCKS = BlockSize(BLOCK_BYTES, BLOCK_BYTES)
# Blocks that are read once are smaller, and stay in the cache all the way from the JVM to BLAS.
STREAMED_BLOCKS = BlockSize(1_000_000, BLOCK_BYTES)


class Kind(IntEnum):
    """What a block's body holds. A `FAULT` block reports invalid input in place of rows."""

    DENSE = 0
    CSR = 1
    FAULT = 2
    ARROW = 3
    TABLE = 4


class Fault(IntEnum):
    """The kinds of invalid input that a packer reports."""

    NULL_FEATURES = 0
    NULL_ELEMENT = 1
    NULL_COLUMN = 2
    RAGGED = 3
    TOO_WIDE = 4
    BAD_INDICES = 5


def directory_of(columns: Iterable[tuple[str, str]]) -> bytes:
    """The directory of row columns with these names and types."""
    entries = b"".join(
        _ENTRY.pack(COLUMN_TYPES[dtype], len(name.encode())) + name.encode()
        for name, dtype in columns
    )
    return entries + _padding(len(entries))


@functools.lru_cache(maxsize=16)
def _read_directory(directory: bytes) -> tuple[tuple[str, str], ...]:
    types = {code: dtype for dtype, code in COLUMN_TYPES.items()}
    columns, position = [], 0
    while position < len(directory) and directory[position]:
        code, length = _ENTRY.unpack_from(directory, position)
        position += _ENTRY.size + length
        columns.append((directory[position - length : position].decode(), types[code]))
    return tuple(columns)


def _padding(nbytes: int) -> bytes:
    return bytes(-nbytes % 8)


class Header(NamedTuple):
    """A block's decoded header, as the module's docstring lays it out."""

    kind: int
    rows: int
    width: int
    details: tuple[int, int, int]
    nbytes: int
    checksum: int = 0


def read_headers(data: Packed) -> list[Header]:
    return [Header(f[0], f[1], f[2], f[3:6], f[7], f[6]) for f in _HEADER.iter_unpack(bytes(data))]


def header_of(block: Packed) -> Header:
    return read_headers(block[:HEADER_BYTES])[0]


def inventory_header(block: bytes) -> bytes:
    *fields, _, nbytes = _HEADER.unpack(block[:HEADER_BYTES])
    return _HEADER.pack(*fields, zlib.crc32(block), nbytes)


def assemble(
    kind: Kind, rows: int, width: int, details: tuple[int, ...], *parts: bytes | memoryview
) -> bytes:
    nbytes = HEADER_BYTES + sum(memoryview(part).nbytes for part in parts)
    return b"".join([_HEADER.pack(kind, rows, width, *(*details, 0, 0, 0)[:3], 0, nbytes), *parts])


def encode(block: HostBlock) -> bytes:
    matrix = block.features
    directory = directory_of((name, values.dtype.name) for name, values in block.columns.items())
    parts: list[bytes | memoryview] = [directory]
    for values in block.columns.values():
        parts += [values.data, _padding(values.nbytes)]
    if isinstance(matrix, np.ndarray):
        parts.append(matrix.reshape(-1).data)
    else:
        arrays = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        parts += [array.data for array in arrays]
    kind = Kind.CSR if block.is_sparse else Kind.DENSE
    details = matrix.size, matrix.dtype.itemsize, len(directory)
    return assemble(kind, block.height, block.width, details, *parts)


def decode(data: Packed) -> HostBlock:
    """Views into `data`, which holds a dense or CSR block."""
    kind, rows, width, (count, value_bytes, directory_bytes), *_ = header_of(data)
    position = HEADER_BYTES

    def read(dtype: str, length: int) -> np.ndarray:
        nonlocal position
        part: np.ndarray = np.frombuffer(data, dtype, length, position)
        position += part.nbytes
        return part

    columns = {}
    for name, dtype in _read_directory(read("uint8", directory_bytes).tobytes()):
        columns[name] = read(dtype, rows)
        position += -position % 8
    values = read(f"f{value_bytes}", count)
    if kind == Kind.DENSE:
        return HostBlock(values.reshape(rows, width), columns)
    parts = (values, read("int32", count), read("int32", rows + 1))
    return HostBlock(sparse.csr_matrix(parts, shape=(rows, width)), columns)


class BlockReader(Serializer):
    """A deserializer that reads blocks from Spark's socket straight into their final memory.

    Runs on an executor. Dense blocks that will be kept share large slabs, which the kernel backs
    with huge pages: touching fresh small pages would cost more than the transfer.
    """

    def __init__(self, *, kept: bool) -> None:
        self._kept = kept

    def load_stream(self, stream: BufferedIOBase) -> Iterator[np.ndarray]:
        slab = np.empty(0, np.uint8)
        while (length := read_int(stream)) != SpecialLengths.END_OF_DATA_SECTION:
            header = stream.read(HEADER_BYTES)
            if self._kept and _has_dense_rows(header_of(header)):
                if length > len(slab):
                    slab = np.empty(max(length, _SLAB_BYTES), np.uint8)
                block, slab = slab[:length], slab[length + -length % 64 :]
            else:
                block = np.empty(length, np.uint8)
            block[:HEADER_BYTES] = np.frombuffer(header, np.uint8)
            if stream.readinto(block[HEADER_BYTES:].data) != length - HEADER_BYTES:
                raise EOFError("Spark's stream of blocks ended early")
            yield block


def _has_dense_rows(header: Header) -> bool:
    return header.kind == Kind.DENSE or (header.kind == Kind.TABLE and header.width > 0)
