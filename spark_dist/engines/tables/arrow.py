"""Conversions between NumPy and Arrow arrays. `pyarrow.array` is slower: it imports pandas."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spark_dist.engines.tables.columns import Strings, Tokens

# Java replaces an encoded surrogate as a whole, and Python byte by byte. They agree on all else.
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")


def strings_of(starts: np.ndarray, text: np.ndarray, kind: pa.DataType | None = None) -> pa.Array:
    """The array whose item i is `text[starts[i]:starts[i + 1]]`, in UTF-8."""
    buffers = [None, pa.py_buffer(starts.astype(np.int64)), pa.py_buffer(text)]
    return pa.Array.from_buffers(kind or pa.large_string(), len(starts) - 1, buffers)


def of_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [one.encode() for one in texts]
    starts = np.cumsum([0, *map(len, encoded)])
    return strings_of(starts, np.frombuffer(b"".join(encoded), np.uint8))


def parts_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The `starts` and `text` of an array of large strings. Starts count from 0."""
    if not len(strings):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offsets, text = strings.buffers()
    starts = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return starts - starts[0], np.frombuffer(text, np.uint8)[starts[0] : starts[-1]]


def decoded(strings: pa.Array) -> pa.Array:
    """The strings as Java reads them, with U+FFFD for malformed bytes. Valid ones are kept."""
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid:
        texts = (_SURROGATE.sub(b"\xff", one) for one in strings.cast("large_binary").to_pylist())
        return pa.array([one.decode(errors="replace") for one in texts], pa.large_string())
    return strings


def take(strings: pa.Array, positions: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(positions, np.int64))]
    return strings.take(pa.Array.from_buffers(pa.int64(), len(positions), buffers))


def integers_of(array: pa.Array) -> np.ndarray:
    """An array of int32 or uint64 positions, with -1 for each null."""
    if not len(array):
        return np.empty(0, np.int32)
    validity, data = array.buffers()
    dtype = np.int32 if array.type.bit_width == 32 else np.int64
    values = np.frombuffer(data, dtype, len(array) + array.offset)[array.offset :]
    if not array.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
    return np.where(bits[array.offset : array.offset + len(array)], values, -1)


def dictionary_encode(strings: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each string's position among the distinct ones, and those."""
    encoded = strings.dictionary_encode()
    return integers_of(encoded.indices), encoded.dictionary


def tokens_of(documents: Sequence[Sequence[str | None]], is_null: np.ndarray) -> Tokens:
    terms = pa.array(list(itertools.chain.from_iterable(documents)), pa.large_string())
    starts = np.cumsum([0, *map(len, documents)])
    return Tokens(Strings(*dictionary_encode(terms)), starts, is_null)
