"""Batches of text cells, and the different spellings of one value."""

import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT_NULLS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "Null", "null", r"\N", "?"}
)
DASHES = ("-", "--", "\u2013", "\u2014")
# These are ordinary categories, and so mean null only among numbers. There NaN is a number.
_ONLY_AMONG_NUMBERS = {"None", "none", "na", ".", *DASHES}
NUMBER_NULLS = (TEXT_NULLS | _ONLY_AMONG_NUMBERS) - {"NaN", "nan"}
TRUTH_WORDS = ("yes", "no", "true", "false")


@dataclass(frozen=True)
class Batch:
    """Rows of text, in which empty cells are null, and the line on which each begins."""

    cells: pa.RecordBatch
    untrimmed: pa.RecordBatch
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.cells[rows], self.untrimmed[rows], self.lines[rows])

    def row(self, at: int) -> list[str | None]:
        return [column[at].as_py() for column in self.cells.columns]

    def first(self, name: str, is_wanted: np.ndarray) -> "Cell | None":
        if not is_wanted.any():
            return None
        at = int(is_wanted.argmax())
        return Cell(int(self.lines[at]), name, self.cells[name][at].as_py())


@dataclass(frozen=True, order=True)
class Cell:
    """A cell that a message points to."""

    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"line {self.line:,} has {self.text!r:.60} in column '{self.column}'"


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the cells that match a regular expression in full."""
    return _mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def is_among(cells: pa.Array, texts: Collection[str]) -> np.ndarray:
    return _mask(pc.is_in(cells, pa.array(list(texts), pa.string())))


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def with_nulls(cells: pa.Array, spellings: Collection[str]) -> pa.Array:
    is_null = is_among(cells, spellings)
    return pc.if_else(is_null, None, cells) if is_null.any() else cells


def doubles(cells: pa.Array) -> pa.Array | None:
    """The cells' values, if all are plain numbers or null."""
    try:
        cells[:16].cast(pa.float64())  # Arrow is slow to refuse a long column of words
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def respelled(cells: pa.Array, spelling: Callable[[str], str | None]) -> pa.Array:
    """The cells, with a function applied once to each distinct one."""
    encoded = cells.dictionary_encode()
    distinct = [spelling(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(encoded.indices)


def category_key(text: str) -> str:
    """What the spellings of a category share. Only in yes, no, true and false is case ignored."""
    text = unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")
    return text.lower() if text.lower() in TRUTH_WORDS else text


def name_key(name: str) -> str:
    """What the spellings of a column's name share."""
    return unicodedata.normalize("NFKC", name).strip().lower()
