"""Reads the Universal Binary JSON that XGBoost writes, whose typed arrays NumPy can view in place.

JSON text takes several times as long, since each of its numbers becomes an object.
"""

import io
import struct

import numpy as np

from spark_dist.stages.java import NotCompilable

_NUMBERS = {
    bytes([marker]): struct.Struct(f">{code}")
    for marker, code in zip(b"iUIulmLMdD", "bBhHiIqQfd", strict=True)
}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def decoded(data: bytes) -> dict:
    """The object that the data consists of."""
    stream = io.BytesIO(data)

    def number(marker: bytes) -> int:
        if marker not in _NUMBERS:
            raise NotCompilable(f"its format has the unknown marker {marker!r}")
        return _NUMBERS[marker].unpack(stream.read(_NUMBERS[marker].size))[0]

    def members() -> dict:
        found = {}
        while (marker := stream.read(1)) != b"}":
            key = stream.read(number(marker)).decode()
            found[key] = value(stream.read(1))
        return found

    def items() -> np.ndarray | list[object]:
        kind = None
        if (marker := stream.read(1)) == b"$":
            kind, marker = _NUMBERS.get(stream.read(1)), stream.read(1)
            if kind is None:
                raise NotCompilable("its format has an unknown type of array")
        if marker != b"#":
            raise NotCompilable("its format has an array without a count")
        count = number(stream.read(1))
        if kind is None:
            return [value(stream.read(1)) for _ in range(count)]
        array = np.frombuffer(data, kind.format, count, stream.tell())
        stream.seek(array.nbytes, io.SEEK_CUR)
        return array

    def value(marker: bytes) -> object:
        if marker in (b"[", b"{"):
            return items() if marker == b"[" else members()
        if marker == b"S":
            return stream.read(number(stream.read(1))).decode(errors="replace")
        return _CONSTANTS[marker] if marker in _CONSTANTS else number(marker)

    stream.read(1)
    return members()
