"""Finds the rows of totals that spreadsheets and reports add to a table."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from spark_dist.errors import DataError
from spark_dist.serving.csv_files.cells import NUMBER_NULLS, Batch, doubles, matches, with_nulls

_CAPTION = (
    r"(?i:(?:grand |sub-? ?)?totals?|sum|average|summe|gesamt(?:summe|ergebnis)?|totaal|totale"
    r"|total général|somme|suma|итого|合计|合計|总计|총계|합계) ?:?"
)
# With fewer rows, one is too often the sum of the others by chance.
_LEAST_TERMS = 5


def without_totals(batches: Iterator[Batch], notes: dict[str, str]) -> Iterator[Batch]:
    """Leaves out a last row that is called a total and adds up. Refuses those that are unclear."""
    sums, batch = _Sums(), next(batches, None)
    while batch is not None:
        following = next(batches, None)
        body = batch[:-1] if following is None else batch
        for at in np.flatnonzero(matches(body.cells.column(0), _CAPTION)):
            if _has_caption(row := body.row(at)) and None in row:
                raise _unclear(body, at)
        sums.add(body)
        if following is None:
            row = batch.row(-1)
            agreements = sums.agreements(row)
            if _has_caption(row) and any(agreements.values()):
                notes["totals"] = f"left out the row of totals on line {batch.lines[-1]:,}"
                batch = body
            elif _has_caption(row) or (sums.are_telling(agreements) and not _has_words(row[1:])):
                raise _unclear(batch, -1)
        if batch:
            yield batch
        batch = following


class _Sums:
    """The running sums of the columns of plain numbers."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}
        self._terms: dict[int, int] = {}
        self._largest: dict[int, float] = {}

    def add(self, batch: Batch) -> None:
        for at, cells in enumerate(batch.cells.columns):
            if math.isnan(total := self._sums.get(at, 0.0)):
                continue
            values = doubles(cells) or doubles(with_nulls(cells, NUMBER_NULLS))
            if values is None:
                self._sums[at] = math.nan
            else:
                values = values.filter(pc.greater(pc.abs(values), 0))
                self._sums[at] = total + pc.sum(values, min_count=0).as_py()
                self._terms[at] = self._terms.get(at, 0) + len(values)
                largest = pc.max(pc.abs(values)).as_py() or 0.0
                self._largest[at] = max(self._largest.get(at, 0.0), largest)

    def agreements(self, row: list[str | None]) -> dict[int, bool]:
        """For each of the row's numbers, whether it is its column's sum."""
        return {
            at: math.isclose(float(cell), self._sums[at], rel_tol=1e-9)
            for at, cell in enumerate(row)
            if cell and self._terms.get(at, 0) > 1 and re.fullmatch(r"-?\d+(\.\d+)?", cell)
        }

    def are_telling(self, agreements: dict[int, bool]) -> bool:
        """Whether these show a total that has no caption. Terms that cancel show nothing."""
        return all(agreements.values()) and any(
            self._terms[at] >= _LEAST_TERMS and abs(self._sums[at]) > 2 * self._largest[at]
            for at in agreements
        )


def _has_caption(row: list[str | None]) -> bool:
    """Whether the row is a word such as Total, and then numbers."""
    caption, *others = [cell for cell in row if cell] or [""]
    return bool(others and re.fullmatch(_CAPTION, caption)) and not _has_words(others)


def _has_words(cells: Sequence[str | None]) -> bool:
    return any(cell and cell not in NUMBER_NULLS and not re.search(r"\d", cell) for cell in cells)


def _unclear(batch: Batch, at: int) -> DataError:
    row = ",".join(cell or "" for cell in batch.row(at))
    return DataError(
        f"line {batch.lines[at]:,} looks like a row of totals: {row!r:.80}. Remove it, or pass "
        "--keep-totals if it is a record."
    )
