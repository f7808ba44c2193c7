"""Finds the rows of totals that spreadsheets and reports add to a table."""

import math
import re
from collections.abc import Iterator

import pyarrow.compute as pc

from spark_dist.errors import DataError
from spark_dist.serving.files.csv.cells import NUMBER_NULLS, Batch, doubles, matches, with_nulls

_CAPTION = (
    r"(?i:(?:grand |sub-? ?)?totals?|sum|average|summe|gesamt(?:summe|ergebnis)?|totaal|totale"
    r"|total général|somme|suma|итого|合计|合計|总计|총계|합계) ?:?"
)
# With fewer rows, one is too often the sum of the others by chance.
_LEAST_TERMS = 5


def without_totals(batches: Iterator[Batch], notes: dict[str, str]) -> Iterator[Batch]:
    """Leaves out a last row that is called a total and adds up. Refuses those that are unclear."""
    sums, batch = _Sums(), next(batches, None)
    categories: set[str | None] = set()  # captions that have turned out to be values
    while batch is not None:
        following = next(batches, None)
        body, start = batch[:-1] if following is None else batch, 0
        firsts = body.cells.column(0)
        for caption in firsts.filter(matches(firsts, _CAPTION)).unique().to_pylist():
            if caption not in categories:
                at = firsts.index(caption).as_py()
                sums.add(body[start:at])
                row, start = body.row(at), at
                if _has_caption(row) and (None in row or sums.matched_by(row)):
                    raise _unclear(body, at)
                categories.add(caption)
        sums.add(body[start:])
        if following is None:
            row = batch.row(-1)
            is_called_total = _has_caption(row) and row[0] not in categories
            if is_called_total and sums.matched_by(row):
                notes["totals"] = f"left out the row of totals on line {batch.lines[-1]:,}"
                batch = body
            elif is_called_total or any(map(sums.is_telling, sums.matched_by(row))):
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

    def matched_by(self, row: list[str | None]) -> list[int]:
        """The columns in which the row has the sum."""
        return [
            at
            for at, cell in enumerate(row)
            if self._terms.get(at, 0) > 1
            and cell
            and re.fullmatch(r"-?\d+(\.\d+)?", cell)
            and math.isclose(float(cell), self._sums[at], rel_tol=1e-9)
        ]

    def is_telling(self, at: int) -> bool:
        """Whether a row would not have this column's sum by chance, as where terms cancel."""
        return self._terms[at] >= _LEAST_TERMS and abs(self._sums[at]) > 2 * self._largest[at]


def _has_caption(row: list[str | None]) -> bool:
    """Whether the row is a word such as Total, and then numbers."""
    caption, *others = [cell for cell in row if cell] or [""]
    are_numbers = all(cell in NUMBER_NULLS or re.search(r"\d", cell) for cell in others)
    return bool(others and re.fullmatch(_CAPTION, caption)) and are_numbers


def _unclear(batch: Batch, at: int) -> DataError:
    row = ",".join(cell or "" for cell in batch.row(at))
    return DataError(
        f"line {batch.lines[at]:,} looks like a row of totals: {row!r:.80}. Remove it, or pass "
        "--keep-totals if it is a record."
    )
