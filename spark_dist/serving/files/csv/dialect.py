"""What the user says about a CSV file."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _csv import Reader

# A cell may hold a document or a vector. A limit stops an unclosed quote from filling the memory.
_MOST_CHARACTERS = 1 << 26


@dataclass(frozen=True)
class CsvDialect:
    """The command line's options for CSV. The file itself shows what is None.

    Attributes:
        decimal: The decimal mark: a point or a comma.
        nulls: Cells that mean null in any column, besides empty ones.
        not_nulls: Usual spellings of null that are values in this file.
        skip_lines: How many lines to pass over before looking for the header.
        multiline: Whether quoted cells may hold lines that look like rows.
        keep_totals: Whether rows that look like totals are records.
    """

    delimiter: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    nulls: Sequence[str] = ()
    not_nulls: Sequence[str] = ()
    skip_lines: int = 0
    multiline: bool = False
    keep_totals: bool = False

    def delimiter_of(self, path: Path) -> str:
        """The delimiter that was given, or else the one that the file's name suggests."""
        return self.delimiter or ("\t" if ".tsv" in map(str.lower, path.suffixes) else ",")


def is_csv(path: Path) -> bool:
    """Whether the file's name is that of delimited text, compressed or not."""
    return bool(re.search(r"\.(csv|tsv|txt)(\.(gz|bz2|zst))?$", path.name, re.IGNORECASE))


def records(
    lines: Iterable[str], delimiter: str, strict: bool, keeps_spaces: bool = False
) -> "Reader":
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CHARACTERS))
    skips_spaces = not keeps_spaces and delimiter != " "
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces, strict=strict)
