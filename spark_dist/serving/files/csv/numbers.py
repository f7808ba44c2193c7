"""Numbers as people write them, with a decimal point or comma and with grouped digits."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.files.csv.cells import (
    NUMBER_NULLS,
    Batch,
    Cell,
    doubles,
    matches,
    with_nulls,
)
from spark_dist.serving.files.csv.reader import CsvFile

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " \u00a0\u2009\u202f'\u2019"


def _pattern(mark: str) -> str:
    other = _OTHER_MARK[mark]
    ungrouped = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    groups = rf"\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+"
    if mark == ".":
        groups += r"|\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    digits = rf"(?:{ungrouped}|[1-9](?:{groups})(?:[{mark}]\d*)?)"
    return rf"[-+{chr(0x2212)}]?{digits}|\({digits}\)|{digits}-|(?i:[-+]?inf(?:inity)?|nan)"


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}
NUMBER = "|".join(_PATTERNS.values())
"""A regular expression for a number with either decimal mark."""


class NumberColumns:
    """A file's columns of numbers, which share one decimal mark."""

    def __init__(self, file: CsvFile, names: Sequence[str]) -> None:
        self._file, self._names = file, names
        self._nulls = NUMBER_NULLS.difference(file.dialect.not_nulls)

    def plain(self, batch: Batch, name: str) -> pa.Array:
        """A column with its numbers spelt as in -1234.5. Cells that are no numbers stay."""
        cells = with_nulls(batch.cells[name], self._nulls)
        if doubles(cells) is not None and (
            not pc.any(pc.match_substring(cells, ".")).as_py() or self._mark[0] == "."
        ):
            return cells
        is_number = matches(cells, NUMBER)
        if not is_number.any():
            return cells
        mark, reason = self._mark if (is_number & matches(cells, ".*[.,].*")).any() else (".", "")
        if cell := batch.first(name, is_number & ~matches(cells, _PATTERNS[mark])):
            raise self._file.error(
                f"{cell}, but the decimal mark is {mark!r}, as {reason}. Write all numbers alike."
            )
        text = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_SPACERS}]", "")
        text = pc.replace_substring(pc.replace_substring(text, mark, "."), "\u2212", "-")
        text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        return pc.if_else(is_number, text, cells)

    @functools.cached_property
    def _mark(self) -> tuple[str, str]:
        """The decimal mark, and what shows it: the first number that reads in only one way."""
        if self._file.dialect.decimal:
            return self._file.dialect.decimal, "--decimal says"
        unclear: dict[str, Cell] = {}
        with_whole_numbers: set[str] = set()
        for batch in self._file.batches(1000):
            clear: list[tuple[Cell, str]] = []
            for name in self._names:
                cells = batch.cells[name]
                fits = {mark: matches(cells, pattern) for mark, pattern in _PATTERNS.items()}
                for mark, other in _OTHER_MARK.items():
                    if cell := batch.first(name, fits[mark] & ~fits[other]):
                        clear.append((cell, mark))
                    is_unclear = np.all([*fits.values(), matches(cells, f".*[{mark}].*")], axis=0)
                    if cell := batch.first(name, is_unclear):
                        unclear.setdefault(mark + name, cell)
                if matches(cells, r"-?\d{1,3}").any():
                    with_whole_numbers.add(name)
            if clear:
                cell, mark = min(clear)
                if mark == ",":
                    self._file.notes["decimal"] = f"read decimal commas, since {cell}"
                return mark, str(cell)
        for cell in sorted(unclear.values()):
            if self._may_be_grouped(cell, cell.column in with_whole_numbers):
                raise self._file.error(
                    f"{cell}, whose mark may set off decimals or thousands, and no other number "
                    "shows which. Name the decimal mark with --decimal . or --decimal ,"
                )
        return ".", "is usual"

    def _may_be_grouped(self, cell: Cell, is_beside_whole_numbers: bool) -> bool:
        """Spreadsheets write semicolons where the comma is the decimal mark, and tabs anywhere."""
        delimiter = self._file.header.delimiter
        return (
            "," in cell.text or delimiter == ";" or (delimiter != "," and is_beside_whole_numbers)
        )
