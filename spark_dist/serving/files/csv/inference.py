"""Reads CSV files for training, where no model says which columns are numbers."""

import collections
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.serving.files.csv.cells import (
    NUMBER_NULLS,
    TEXT_NULLS,
    TRUTH_WORDS,
    Batch,
    Cell,
    category_key,
    doubles,
    is_among,
    matches,
    name_key,
    respelled,
    with_nulls,
)
from spark_dist.serving.files.csv.numbers import NUMBER, NumberColumns
from spark_dist.serving.files.csv.reader import CsvFile

# A number with or without a unit. A letter straight after a whole number makes a code, such as 2D.
_QUANTITY = (
    rf"(?:-?[A-Z]{{0,2}}\p{{Sc}}\pZ?|[<>~'])?(?:{NUMBER})(?:\pZ?[%\p{{Sc}}]|\pZ[\pL°/]+)?"
    r"|-?\d+[.,]\d+[\pL°/]+|-?\d+(?:[kcm]?[gm]|m?l|lbs?|oz|ms|°[CF]?)"
)


@dataclass
class _Profile:
    """What a column holds, besides nulls."""

    values: int = 0
    quantities: int = 0
    no_number: tuple[CsvFile, Cell] | None = None
    truth_words: collections.Counter[str] = field(default_factory=collections.Counter)

    def add(self, file: CsvFile, batch: Batch, name: str) -> None:
        nulls = (NUMBER_NULLS | TEXT_NULLS).difference(file.dialect.not_nulls)
        cells = with_nulls(batch.cells[name], nulls)
        count = len(cells) - cells.null_count
        self.values += count
        if doubles(cells) is not None:
            self.quantities += count
            return
        self.quantities += int(matches(cells, _QUANTITY).sum())
        if self.no_number is None:
            is_other = cells.is_valid().to_numpy(zero_copy_only=False) & ~matches(cells, NUMBER)
            if cell := batch.first(name, is_other):
                self.no_number = file, cell
        is_truth = is_among(pc.ascii_lower(cells), TRUTH_WORDS)
        self.truth_words.update(cells.filter(is_truth).to_pylist())


class TypedReader:
    """The rows of some CSV files as doubles and strings. A first pass finds the columns' types.

    Args:
        columns: The columns to read. The default is all that have a name and a value.
        text: Columns that hold categories, even if they look like numbers.
        label: A column of classes, in which two that differ only in case are refused.
    """

    def __init__(
        self,
        files: Sequence[CsvFile],
        columns: Sequence[str] | None = None,
        text: Collection[str] = (),
        label: str | None = None,
    ) -> None:
        self._files, self._notes = files, list[str]()
        self._null_counts = collections.Counter[tuple[str, str]]()
        self._classes: dict[str, Cell] = {}
        first = files[0]
        self._label = label and first.require(label)
        names = map(first.require, columns) if columns else self._named_columns(first)
        self._profiles = {name: _Profile() for name in names}
        text, rows = set(map(first.require, text)), 0
        for file in files:
            own = {name: file.require(name) for name in self._profiles}
            for batch in file.batches():
                rows += len(batch)
                for name, profile in self._profiles.items():
                    profile.add(file, batch, own[name])
        if not rows:
            raise first.error(f"there are no rows below the header on line {first.header.line}")
        types = {name: self._type(name, name in text) for name in self._profiles}
        for name in (name for name, kind in types.items() if kind is None):
            if columns or name == self._label:
                raise first.error(f"column '{name}' is empty")
            self._notes.append(f"left out column '{name}', which is empty")
        self.schema = pa.schema({name: kind for name, kind in types.items() if kind})

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the files were read."""
        nulls = (
            f"read {text!r} as null in column '{name}' ({count:,} in all; --not-null keeps it)"
            for (name, text), count in self._null_counts.items()
        )
        of_files = (note for file in self._files for note in file.notes.values())
        return [*of_files, *self._notes, *nulls]

    def batches(self) -> Iterator[pa.RecordBatch]:
        for file in self._files:
            own = {name: file.require(name) for name in self.schema.names}
            numeric = [own[one.name] for one in self.schema if one.type == pa.float64()]
            numbers = NumberColumns(file, numeric)
            for batch in file.batches():
                columns = [
                    _without_nan(numbers.plain(batch, spelling).cast(pa.float64()))
                    if spelling in numeric
                    else self._categories(file, batch, name)
                    for name, spelling in own.items()
                ]
                yield pa.record_batch(columns, schema=self.schema)

    def _named_columns(self, file: CsvFile) -> list[str]:
        counts = collections.Counter(name_key(name) for name in file.header.cells if name)
        for name in file.names:
            if counts[name_key(name)] > 1:
                raise file.named_twice(name)
        if file.header.cells[0]:
            return file.names
        self._notes.append("left out the first column, which has no name")
        return file.names[1:]

    def _type(self, name: str, is_text: bool) -> pa.DataType | None:
        profile = self._profiles[name]
        if is_text or not profile.values:
            return pa.string() if is_text else None
        if profile.no_number is None:
            return pa.float64()
        if 2 * profile.quantities < profile.values:
            return pa.string()
        file, cell = profile.no_number
        raise file.error(
            f"{cell}, which mostly holds numbers. Write numbers without units, and remove lines "
            "that are not records. If the cell stands for a null, name it with --null. If the "
            "column holds categories, name it with --text."
        )

    def _categories(self, file: CsvFile, batch: Batch, name: str) -> pa.Array:
        own, nulls = file.require(name), TEXT_NULLS.difference(file.dialect.not_nulls)
        cells = batch.cells[own]
        self._null_counts.update(
            (name, x) for x in cells.filter(is_among(cells, nulls)).to_pylist()
        )
        # The most frequent spelling comes last, and so stays.
        words = reversed(self._profiles[name].truth_words.most_common())
        usual = {category_key(word): word for word, _ in words}
        cells = with_nulls(cells, nulls)
        cells = respelled(cells, lambda text: usual.get(key := category_key(text), key))
        if name == self._label:
            for text in cells.drop_null().unique().to_pylist():
                self._add_class(file, Cell(batch.lines[cells.index(text).as_py()], own, text))
        return cells

    def _add_class(self, file: CsvFile, cell: Cell) -> None:
        known = self._classes.setdefault(cell.text.casefold(), cell)
        if known.text != cell.text:
            raise file.error(
                f"{cell}, and line {known.line:,} has {known.text!r:.60}. Spell each class in one "
                "way, or pass --case-sensitive if these are two classes."
            )


def _without_nan(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(values), None, values)
