"""The body of a table block, which holds raw columns with their nulls.

Each column is a few buffers. A buffer is its length in bytes as an int64, then its bytes, padded
with zeros to a multiple of 8. Lengths, counts and sizes are int32, with -1 for a null.

    number  a byte for each row that is 1 for a null; float64 values, with NaN for a null
    string  each row's length in bytes; the text, in UTF-8 that may be malformed
    tokens  each row's count of strings; then the strings, as above
    vector  each row's size; its count of stored values; the values; and for the rows that store
            fewer values than their size, the values' int32 indices

An array of doubles is written as a vector, with NaN for a null element. The header's width is the
number of vector and array columns.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from spark_dist.cluster.data import block_format
from spark_dist.engines.tables import Batch, Column, Numbers, Strings, Tokens, Vectors
from spark_dist.errors import DataError

ColumnKind = Literal["number", "string", "tokens", "vector", "array"]

BLOCK_BYTES = block_format.BLOCK_BYTES - (64 << 10)
"""A block ends with the row that takes it past this size."""
_MOST_OF_A_BLOCK = 0.9


@dataclass(frozen=True)
class RawColumn:
    """A packed column: its `key` in the table, and its `name` for messages."""

    key: Hashable
    name: str
    kind: ColumnKind


@dataclass(frozen=True)
class RawColumns:
    """The columns of a table. They are those of its frame, in order and of their kinds' types."""

    columns: tuple[RawColumn, ...]


def encode(rows: int, vector_columns: int, buffers: Iterable[np.ndarray]) -> bytes:
    parts: list[bytes] = []
    for buffer in buffers:
        parts += [np.int64(buffer.nbytes).tobytes(), buffer.tobytes(), bytes(-buffer.nbytes % 8)]
    return block_format.assemble(block_format.Kind.TABLE, rows, vector_columns, (), *parts)


def decode(block: block_format.Packed, raw: RawColumns) -> Batch:
    """A column is a view into the block, and so keeps it alive, only if it is most of the block."""
    buffers = _buffers(np.frombuffer(block, np.uint8))
    return {column.key: _decode_column(column, buffers, len(block)) for column in raw.columns}


def _buffers(block: np.ndarray) -> Iterator[np.ndarray]:
    position = block_format.HEADER_BYTES
    while position < len(block):
        size = int(block[position : position + 8].view(np.int64)[0])
        yield block[position + 8 : position + 8 + size]
        position += 8 + size + -size % 8


def _decode_column(column: RawColumn, buffers: Iterator[np.ndarray], block_bytes: int) -> Column:
    if column.kind == "number":
        is_null = next(buffers).astype(bool)
        return Numbers(next(buffers).view(np.float64).copy(), is_null)
    if column.kind == "string":
        return _decode_strings(buffers)
    if column.kind == "tokens":
        counts = next(buffers).view(np.int32)
        return Tokens(_decode_strings(buffers), _starts(counts), counts < 0)
    return _decode_vectors(column.name, buffers, block_bytes)


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(np.maximum(counts, 0)))


def _decode_strings(buffers: Iterator[np.ndarray]) -> Strings:
    from spark_dist.engines.tables import arrow  # tables of numbers do without PyArrow's import

    lengths = next(buffers).view(np.int32)
    codes, dictionary = arrow.dictionary_encode(arrow.strings_of(_starts(lengths), next(buffers)))
    given = Strings(np.where(lengths < 0, -1, codes), dictionary)
    if (decoded := arrow.decoded(dictionary)) is dictionary:
        return given
    merged, dictionary = arrow.dictionary_encode(decoded)
    return Strings(np.where(lengths < 0, -1, merged[codes]), dictionary, given)


def _decode_vectors(name: str, buffers: Iterator[np.ndarray], block_bytes: int) -> Vectors:
    sizes, counts = next(buffers).view(np.int32), next(buffers).view(np.int32)
    values, given = next(buffers).view(np.float64), next(buffers).view(np.int32)
    is_null, width = sizes < 0, max(0, int(sizes.max()))
    if len(others := sizes[~is_null & (sizes != width)]):
        raise DataError(f"column '{name}' has rows of different lengths: {others[0]} and {width}")
    if width > block_format.MAX_WIDTH:
        raise DataError(
            f"column '{name}' has a row of length {width}; "
            f"lengths up to {block_format.MAX_WIDTH} are supported"
        )
    if (counts == width).all():
        values = values if values.nbytes >= _MOST_OF_A_BLOCK * block_bytes else values.copy()
        return Vectors(values.reshape(len(sizes), width), is_null)
    starts, in_sparse_row = _starts(counts), np.repeat(counts != width, counts)
    if len(given) == np.count_nonzero(in_sparse_row) and ((given >= 0) & (given < width)).all():
        indices = np.arange(len(values)) - np.repeat(starts[:-1], counts)
        indices[in_sparse_row] = given
        matrix = sparse.csr_matrix((values.copy(), indices, starts), shape=(len(sizes), width))
        if matrix.has_canonical_format:
            return Vectors(matrix, is_null)
    raise DataError(
        f"column '{name}' has a sparse vector whose indices do not ascend from 0 to below its "
        f"size, {width}"
    )
