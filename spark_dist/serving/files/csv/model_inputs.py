"""Reads CSV files for scoring, where the model says which columns are numbers."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from spark_dist.serving.column_types.spark_types import is_number_type
from spark_dist.serving.files.csv.cells import (
    TEXT_NULLS,
    Batch,
    category_key,
    matches,
    respelled,
    with_nulls,
)
from spark_dist.serving.files.csv.dialect import CsvDialect
from spark_dist.serving.files.csv.numbers import NumberColumns
from spark_dist.serving.files.csv.reader import CsvFile
from spark_dist.serving.plan import Plan
from spark_dist.serving.predictor import Predictor
from spark_dist.stages import Field
from spark_dist.utils.column_names import name_parts

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d|__unknown")
# What a spreadsheet makes of such a date: 31/01/2024, 2024/01/31, 31 Jan 2024 or 45322.
_RESPELLED_DATE = r"\d\d?[-/. ]\w+[-/. ]\d{2,4}|\d{4}[/.]\d\d?[/.]\d\d?|\pL+ \d\d?, \d{4}|\d{5}"


def column_name(field: Field) -> str:
    """The name of a model's input, without its backticks."""
    return ".".join(name_parts(field.name))


class ModelInputs:
    """The columns of a file that a model reads, with their values spelt as the model knows them."""

    def __init__(self, path: Path, dialect: CsvDialect, predictor: Predictor) -> None:
        fields, labels = predictor.plan.inputs, _labels_of(predictor.plan)
        # Spaces change a document's tokens, and may be all that tells two labels apart.
        keeps_spaces = any(map(_is_document, fields)) or any(
            len({label.lstrip() for label in known}) < len(known) for known in labels.values()
        )
        self.file = CsvFile(path, dialect, list(map(column_name, fields)), keeps_spaces)
        self._nulls = TEXT_NULLS.difference(dialect.not_nulls)
        self._sources: dict[Field, str] = {}
        self._structs: list[str] = []
        for field in fields:
            name, (root, *nested) = column_name(field), name_parts(field.name)
            if nested and not self.file.find(name) and (struct := self.file.find(root)):
                self._structs.append(struct)
            elif field in predictor.least_plan.inputs or self.file.find(name):
                self._sources[field] = self.file.require(name)
        self._numeric = [own for field, own in self._sources.items() if _is_numeric(field)]
        self._numbers = NumberColumns(self.file, self._numeric)
        self._labels = {field: _by_spelling(known) for field, known in labels.items()}
        self._dates = {
            field: known[0]
            for field, known in labels.items()
            if len(known) > 1 and all(map(_ISO_DATE.fullmatch, known))
        }

    def of(self, batch: Batch) -> pa.Table:
        columns = {name: batch.cells[name] for name in self._structs}
        # Of several readings of one column, the last is used.
        for field in sorted(self._sources, key=lambda x: (_is_document(x), x in self._labels)):
            columns[column_name(field)] = self._cells(batch, field)
        return pa.table(columns)

    def _cells(self, batch: Batch, field: Field) -> pa.Array:
        name = self._sources[field]
        if name in self._numeric:
            return self._numbers.plain(batch, name)
        if _is_document(field):  # a document may well be "?" or "N/A"
            return batch.untrimmed[name]
        if (labels := self._labels.get(field)) is None:
            return with_nulls(batch.cells[name], self._nulls)
        if field in self._dates and (
            cell := batch.first(name, matches(batch.cells[name], _RESPELLED_DATE))
        ):
            raise self.file.error(
                f"{cell}, but the model knows that column's dates as in {self._dates[field]}. "
                "Write them in that form."
            )
        nulls = {"", *self._nulls, *self.file.dialect.nulls}

        def as_known(text: str) -> str | None:
            key = category_key(text)
            return labels.get(text) or labels.get(key) or (None if key in nulls else text.strip())

        return respelled(batch.untrimmed[name], as_known)


def _is_document(field: Field) -> bool:
    return field.kind == "string" and not field.labels


def _is_numeric(field: Field) -> bool:
    if field.type is not None:
        return is_number_type(field.type)
    return field.kind in ("number", "typed number", "number or vector", "numeric label")


def _labels_of(plan: Plan) -> dict[Field, Sequence[str]]:
    """The labels of each input of categories: its own, or those of the indexers that read it."""
    labels = {field: dict.fromkeys(field.labels) for field in plan.inputs if field.labels}
    for step in plan.steps:
        if (
            step.inputs
            and isinstance(field := step.inputs[0], Field)
            and field.kind.endswith("label")
        ):
            for piece in step.attributes.labels:
                labels.setdefault(field, {}).update(dict.fromkeys(piece.read().strings.to_pylist()))
    return {field: list(known) for field, known in labels.items()}


def _by_spelling(labels: Sequence[str]) -> dict[str, str]:
    """Labels, by their keys and by themselves. Of several with one key, the first is chosen."""
    by_key = {category_key(label): label for label in reversed(labels)}
    return by_key | {label: label for label in labels}
