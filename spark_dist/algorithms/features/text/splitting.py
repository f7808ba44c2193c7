"""Splits many texts at once, by a pattern that is one class of characters, as most are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.features.text import java_regex
from spark_dist.engines.tables import Strings, Tokens

_END = b"\xff"  # which UTF-8 never has


@dataclass(frozen=True)
class ByteSplitter:
    """`in_term` has a 1 for each byte that belongs to terms.

    If it `keeps_empty` terms, each other byte ends one, as in Java's `split`.
    """

    in_term: bytes
    keeps_empty: bool

    @classmethod
    def of(cls, pattern: str, *, gaps: bool, drops_empty: bool) -> "ByteSplitter | None":
        """None unless single bytes decide where the pattern's terms begin and end."""
        matched = java_regex.bytes_of_class(pattern.removesuffix("+"))
        if matched is None:
            return None
        is_run, keeps_empty = pattern.endswith("+"), gaps and not drops_empty
        if (is_run or matched[0x80]) if keeps_empty else not (gaps or is_run):
            return None
        return cls(bytes([one != gaps for one in matched[:-1]] + [False]), keeps_empty)

    def split(self, texts: Sequence[str], is_null: np.ndarray) -> Tokens:
        encoded = [text.encode() for text in texts]
        text_ends = np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)) + 1)
        joined = _END.join([b"", *encoded, b""])
        in_term = np.frombuffer(joined.translate(self.in_term), bool)
        edges = np.flatnonzero(in_term[1:] != in_term[:-1]) + 1
        if self.keeps_empty:
            edges = _with_empty_terms(edges, in_term, text_ends)
        starts = np.append(0, edges[::2].searchsorted(text_ends, "right"))
        return Tokens(_terms_between(edges, joined), starts, is_null)


def _with_empty_terms(edges: np.ndarray, in_term: np.ndarray, text_ends: np.ndarray) -> np.ndarray:
    """The edges of all terms up to each text's last that is not empty. An empty text has one."""
    gaps = np.flatnonzero(~in_term)
    every = np.column_stack([gaps[:-1] + 1, gaps[1:]])
    lengths = np.diff(text_ends, prepend=0) - 1
    last_ends = np.append(0, edges[1::2])[edges[1::2].searchsorted(text_ends, "right")]
    limits = np.where(lengths == 0, text_ends, last_ends)
    counts = np.diff(gaps.searchsorted(text_ends), prepend=0)
    return every[gaps[1:] <= np.repeat(limits, counts)].ravel()


def _terms_between(edges: np.ndarray, joined: bytes) -> Strings:
    """What lies between two terms is marked as null, so no text is copied or hashed in vain."""
    validity = np.full(len(edges) // 8 + 1, 0b01010101, np.uint8)
    buffers = map(pa.py_buffer, (validity, np.append(edges, len(joined)), joined))
    encoded = pa.Array.from_buffers(pa.large_string(), len(edges), [*buffers]).dictionary_encode()
    codes = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(edges))
    return Strings(codes[::2].copy(), encoded.dictionary)
