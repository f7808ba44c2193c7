"""Finds a CSV file's header and delimiter in its first lines."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from spark_dist.errors import DataError
from spark_dist.serving.files.csv.cells import name_key
from spark_dist.serving.files.csv.dialect import CsvDialect, records

FIRST_LINES = 100
_DELIMITERS = ",;\t|"
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """A file's header, from `line` to `last_line`. `cells` has one for each field of a row."""

    cells: list[str]
    delimiter: str
    line: int
    last_line: int
    has_title: bool = False


def find_header(
    lines: Sequence[str], dialect: CsvDialect, usual_delimiter: str, wanted: Collection[str]
) -> Header:
    """The record that names most of the `wanted` columns, or else the first.

    `lines` are those that follow the dialect's `skip_lines`.
    """
    delimiters, above = list(dict.fromkeys(usual_delimiter + _DELIMITERS)), dialect.skip_lines
    if lines and (hint := _EXCELS_HINT.fullmatch(lines[0])):
        delimiters, lines, above = [hint[1]], lines[1:], above + 1
    keys = set(map(name_key, wanted))
    candidates = [
        candidate
        for delimiter in dialect.delimiter or delimiters
        for candidate in _candidates(_filled_records(lines, delimiter, above), keys)
    ]
    if not candidates:
        raise DataError("the file is empty. It needs a header line that names the columns.")
    (named, *_), header = max(candidates, key=lambda candidate: candidate[0])
    if not named and _is_data(header.cells):
        raise DataError(
            f"line {header.line} holds numbers, not the columns' names. Add a header line."
        )
    return header


def _filled_records(lines: Sequence[str], delimiter: str, above: int) -> list[Header]:
    reader, found, line = records(lines, delimiter, strict=False), [], above + 1
    with contextlib.suppress(csv.Error):  # reading the rows reports it, with its line
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                found.append(Header(cells, delimiter, line, above + reader.line_num))
            line = above + reader.line_num + 1
    return found


def _candidates(found: list[Header], keys: set[str]) -> Iterator[tuple[tuple[int, ...], Header]]:
    """The records that could be the header, each with its rank."""
    for at, record in enumerate(found):
        named, width = len(keys.intersection(map(name_key, record.cells))), len(record.cells)
        # What looks like a row is never passed over as a title.
        above = (one.cells for one in found[:at] if len(one.cells) >= width)
        if at and (not named or any(2 * sum(map(bool, cells)) > width for cells in above)):
            continue
        rows = [one.cells for one in found[at + 1 :]]
        cells = _as_wide_as(rows, record.cells)
        agreeing = sum(len(row) == len(cells) for row in rows) if width > 1 else 0
        header = Header(cells, record.delimiter, record.line, record.last_line, has_title=at > 0)
        yield (named, width > 1, agreeing, width), header


def _as_wide_as(rows: list[list[str]], names: list[str]) -> list[str]:
    """Allows for a delimiter at the end of only the header, or of every row but the header."""
    if len(rows) < 2 or len(widths := set(map(len, rows))) > 1:
        return names
    (width,) = widths
    if any(names[width:]) or any(any(row[len(names) :]) for row in rows):
        return names
    return (names + [""] * width)[:width]


def _is_data(cells: list[str]) -> bool:
    """Whether most are numbers. Numbers that are names, such as years, come in order."""
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    return 2 * len(numbers) > len(cells) and any(a >= b for a, b in itertools.pairwise(numbers))
