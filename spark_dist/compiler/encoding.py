"""Encodes nested lists, numbers, strings and arrays for `Values.java`, in little-endian order.

A value is a letter for its type, then a double or else a 32-bit number or size, then any contents.
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from spark_dist.stages.java import Value

_ARRAY_TAGS = {"float64": b"D", "float32": b"F", "int64": b"J", "int32": b"I", "uint8": b"B"}


def encode(values: Sequence[Value]) -> bytes:
    return b"".join(_pieces(values))


def _pieces(value: Value) -> Iterator[bytes | memoryview]:
    if value is None:
        yield b"n"
    elif isinstance(value, float):
        yield struct.pack("<cd", b"d", value)
    elif isinstance(value, int):
        yield struct.pack("<ci", b"z" if isinstance(value, bool) else b"i", value)
    elif isinstance(value, str):
        yield from _sized(b"s", value.encode())
    elif isinstance(value, bytes):
        yield from _sized(b"B", value)
    elif isinstance(value, np.ndarray):
        flat = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).ravel()
        yield from _sized(_ARRAY_TAGS[value.dtype.name], flat.view(np.uint8).data)
    else:
        yield struct.pack("<ci", b"L", len(value))
        for item in value:
            yield from _pieces(item)


def _sized(tag: bytes, contents: bytes | memoryview) -> Iterator[bytes | memoryview]:
    yield struct.pack("<ci", tag, len(contents))
    yield contents
