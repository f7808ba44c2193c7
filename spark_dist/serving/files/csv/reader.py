"""Reads a CSV file's rows as text, a batch at a time. A row is read, reported or refused."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.errors import DataError
from spark_dist.serving.files.csv.cells import DASHES, Batch, is_among, name_key, with_nulls
from spark_dist.serving.files.csv.dialect import CsvDialect, records
from spark_dist.serving.files.csv.header import FIRST_LINES, find_header
from spark_dist.serving.files.csv.totals import without_totals

_MOST_CELLS = 1 << 20
_QUOTING = (
    'Remove the quote, or put the whole cell in quotes and write the quote itself as "", not as '
    "\\\". Spark's CSV writer does so with escape='\"'."
)


class CsvFile:
    """A CSV file, which may be compressed.

    Args:
        wanted: Names of columns, by which the header is found.
        keeps_spaces: Whether spaces after a delimiter are part of a cell's untrimmed text. They
            never are if the header has them too.

    Attributes:
        names: The columns' names. An unnamed first column, such as pandas's index, is `_c0`.
        notes: What the user should know of how the file was read, by subject.
    """

    def __init__(
        self,
        path: Path,
        dialect: CsvDialect,
        wanted: Collection[str] = (),
        keeps_spaces: bool = False,
    ) -> None:
        self.path, self.dialect = path, dialect
        self.notes: dict[str, str] = {}
        with self._lines(dialect.skip_lines) as lines:
            first = list(itertools.islice(lines, FIRST_LINES))
            self.header = find_header(first, dialect, dialect.delimiter_of(path), wanted)
            first = first[self.header.line - 1 - dialect.skip_lines :]
            self._check_header(first)
        self._keeps_spaces = keeps_spaces and f"{self.header.delimiter} " not in first[0]
        if self.header.has_title:
            self.notes["title"] = f"left out what is above the header on line {self.header.line}"
        self._positions = self._named_columns(wanted)
        self.names = list(self._positions)

    def error(self, words: str) -> DataError:
        return DataError(f"{self.path}: {words}")

    def find(self, name: str) -> str | None:
        """The header's spelling of a column's name."""
        if name in self._positions:
            return name
        found = [own for own in self.names if name_key(own) == name_key(name)]
        if len(found) > 1:
            raise self.named_twice(name)
        return found[0] if found else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise self.error(
                f"column '{name}' does not exist. Line {self.header.line} names these: "
                f"{self.names!r:.600}. If the header is further down, pass --skip-lines. If it is "
                "split wrongly or garbled, pass --delimiter or --encoding."
            )
        return found

    def batches(self, size: int = 10_000) -> Iterator[Batch]:
        """The records, from the file's start at each call. No batch is empty."""
        size = min(size, max(1, _MOST_CELLS // len(self.header.cells)))
        with self._lines(self.header.last_line) as lines:
            batches = self._batches(lines, size)
            yield from batches if self.dialect.keep_totals else without_totals(batches, self.notes)

    def _check_header(self, lines: list[str]) -> None:
        try:
            names = next(records(lines, self.header.delimiter, strict=True))
        except csv.Error as error:
            raise _malformed(self.header.line, error) from None
        if self.header.last_line > self.header.line:
            self._refuse_swallowed_rows(names, self.header.line)

    def _named_columns(self, wanted: Collection[str]) -> dict[str, int]:
        positions: dict[str, int] = {}
        for at, name in enumerate([self.header.cells[0] or "_c0", *self.header.cells[1:]]):
            if name in positions and name_key(name) in map(name_key, wanted):
                raise self.named_twice(name)
            while name in positions:
                name = f"{name}_{at + 1}"
                self.notes[name] = f"called column {at + 1} '{name}', since its name is taken"
            if name:
                positions[name] = at
        return positions

    def named_twice(self, name: str) -> DataError:
        return self.error(f"line {self.header.line} names two columns '{name}'. Rename one.")

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.path), self.dialect.encoding, newline="")

    @contextlib.contextmanager
    def _lines(self, skipped: int) -> Iterator[Iterator[str]]:
        """The lines after those skipped. Errors in reading them get the file's name."""
        try:
            with self._open() as text:
                first = text.readline().removeprefix("\ufeff")
                yield itertools.islice(itertools.chain([first], text), skipped, None)
        except DataError as error:
            raise self.error(str(error)) from None
        except UnicodeError as error:
            raise self.error(
                f"line {self._line_of(error):,} is not text in {self.dialect.encoding}. Save the "
                "file as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"cannot read {self.path}: {error}") from None

    def _line_of(self, error: UnicodeError) -> int:
        """Text is decoded in blocks, so the line is some way past the last that could be read."""
        line = 1
        with contextlib.suppress(UnicodeError), self._open() as text:
            for _ in text:
                line += 1
        if isinstance(error, UnicodeDecodeError):
            line += len((error.object[: error.start] + b".").splitlines()) - 1
        return line

    def _batches(self, text: Iterator[str], size: int) -> Iterator[Batch]:
        reader = records(text, self.header.delimiter, strict=True, keeps_spaces=self._keeps_spaces)
        width, first_line, ended = len(self.header.cells), self.header.last_line + 1, 0
        left_out = {"empty rows": 0, "repeats of the header": 0}
        while True:
            cells: list[str] = []
            lines, began = [], ended
            try:
                for row in itertools.islice(reader, size):
                    line, ended = first_line + ended, reader.line_num
                    if len(row) == width:
                        if first_line + ended > line + 1:
                            self._refuse_swallowed_rows(row, line)
                        cells += row
                        lines.append(line)
                    elif "".join(row).strip():
                        raise self._ragged(row, line, first_line + ended - 1)
                    elif width == 1:
                        left_out["empty rows"] += 1
            except csv.Error as error:
                raise _malformed(first_line + ended, error) from None
            if ended == began:
                break
            if batch := self._batch(cells, np.array(lines, np.int64), left_out):
                yield batch
        for what, count in left_out.items():
            if count:
                self.notes[what] = f"left out {what}: {count:,}"

    def _batch(self, cells: list[str], lines: np.ndarray, left_out: dict[str, int]) -> Batch:
        names, width = self.header.cells, len(self.header.cells)
        untrimmed = pa.array(cells, pa.string())
        flat = pc.utf8_trim_whitespace(untrimmed)
        is_filled = ~is_among(flat, ["", *DASHES]).reshape(-1, width)
        starts = np.arange(len(lines)) * width
        is_kept: np.ndarray = np.ones(len(lines), bool)
        if width > 1:  # in a single column, these are values
            is_kept = np.any(is_filled, axis=1)
            left_out["empty rows"] += int((~is_kept).sum())
            for row in np.flatnonzero(is_among(flat.take(starts + 1), names[1:2]) & is_kept):
                found = flat[row * width : (row + 1) * width].to_pylist()
                if [found[0].lstrip("\ufeff"), *found[1:]] == names:
                    is_kept[row] = False
                    left_out["repeats of the header"] += 1
        for at in range(1, width):
            if not names[at] and is_filled[:, at].any():
                raise DataError(
                    f"line {lines[is_filled[:, at].argmax()]:,} has a value in column "
                    f"{at + 1}, which has no name on line {self.header.line}. Name the column. If "
                    "the header is further down, pass --skip-lines."
                )
        nulls, starts = ["", *self.dialect.nulls], starts[is_kept]

        def rows_of(text: pa.Array) -> pa.RecordBatch:
            columns = [with_nulls(text.take(starts + at), nulls) for at in self._positions.values()]
            return pa.record_batch(columns, self.names)

        rows = rows_of(flat)
        return Batch(rows, rows if flat == untrimmed else rows_of(untrimmed), lines[is_kept])

    def _ragged(self, row: list[str], line: int, last_line: int) -> DataError:
        width, delimiter = len(self.header.cells), self.header.delimiter
        if last_line > line:
            remedy = f"A quote on it is not closed until line {last_line:,}. {_QUOTING}"
        elif len(row) > width:
            remedy = (
                f"Put cells that hold {delimiter!r} in quotes. If the header is further down, pass "
                "--skip-lines."
            )
        else:
            remedy = "Add the missing fields, or remove the line if it is not a record."
        return DataError(
            f"line {line:,} does not have the {width} fields of the header on line "
            f"{self.header.line}, but {len(row)}: {delimiter.join(row)!r:.80}. {remedy}"
        )

    def _refuse_swallowed_rows(self, row: list[str], line: int) -> None:
        """Two stray quotes make one valid cell of all between them, whose lines look like rows."""
        if self.dialect.multiline:
            return
        self.notes.setdefault("breaks", f"kept line breaks inside quotes, first on line {line:,}")
        for at, cell in enumerate(row):
            fields = [one.count(self.header.delimiter) + 1 for one in re.split(r"[\r\n]+", cell)]
            ends_fit = len(fields) > 1 and at + fields[0] == len(row) and fields[-1] == at + 1
            if ends_fit and 2 * fields[1:-1].count(len(row)) >= len(fields[1:-1]):
                raise DataError(
                    f"line {line:,} opens a quote that takes in the next lines, which look like "
                    f"rows: {cell!r:.80}. If they are one cell, pass --multiline. {_QUOTING}"
                )


def _malformed(line: int, error: csv.Error) -> DataError:
    if "NUL" in str(error):  # only Python 3.10 refuses it
        return DataError(f"line {line:,} has a NUL character. Remove it.")
    return DataError(f"line {line:,} has a stray quote ({error}). {_QUOTING}")
