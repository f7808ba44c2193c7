"""Reads CSV files for scoring, where the model says which columns are numbers."""

import re

import pyarrow as pa

from spark_dist.serving.csv_files.cells import (
    TEXT_NULLS,
    Batch,
    category_key,
    matches,
    respelled,
    with_nulls,
)
from spark_dist.serving.csv_files.numbers import NumberColumns
from spark_dist.serving.csv_files.reader import CsvFile
from spark_dist.serving.predictor import Predictor
from spark_dist.serving.steps import Field
from spark_dist.serving.vector_input import is_number_type

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# What a spreadsheet makes of such a date: 31/01/2024, 2024/01/31, 31 Jan 2024 or 45322.
_RESPELLED_DATE = r"\d\d?[-/. ]\w+[-/. ]\d{2,4}|\d{4}[/.]\d\d?[/.]\d\d?|\pL+ \d\d?, \d{4}|\d{5}"


def column_name(field: Field) -> str:
    """The name that a model's input has in a header, where nothing is nested."""
    is_quoted = field.name.startswith("`") and field.name.endswith("`")
    return field.name[1:-1].replace("``", "`") if is_quoted else field.name


class ModelInputs:
    """The columns of a file that a model reads, with their values spelt as the model knows them."""

    def __init__(self, file: CsvFile, predictor: Predictor) -> None:
        plan, required = predictor.plan, predictor.least_plan.inputs
        self._file, self._nulls = file, TEXT_NULLS.difference(file.dialect.not_nulls)
        self._sources = {
            field: file.require(column_name(field))
            for field in plan.inputs
            if field in required or file.find(column_name(field))
        }
        self._numeric = [own for field, own in self._sources.items() if _is_numeric(field)]
        self._numbers = NumberColumns(file, self._numeric)
        self._labels: dict[str, dict[str, str]] = {}
        for call in plan._calls:
            source, output = call.step.inputs[0], call.step.outputs[0]
            if source in self._sources and source.kind.endswith("label"):
                self._labels.setdefault(self._sources[source], {}).update(_by_spelling(output))
        self._dates = [name for name, labels in self._labels.items() if _are_dates(labels)]

    def of(self, batch: Batch) -> pa.Table:
        return pa.table({column_name(one): self._cells(batch, one) for one in self._sources})

    def _cells(self, batch: Batch, field: Field) -> pa.Array:
        name = self._sources[field]
        if name in self._numeric:
            return self._numbers.plain(batch, name)
        if field.kind == "string":  # a document may well be "?" or "N/A"
            return batch.cells[name]
        if (labels := self._labels.get(name)) is None:
            return with_nulls(batch.cells[name], self._nulls)
        if name in self._dates and (
            cell := batch.first(name, matches(batch.cells[name], _RESPELLED_DATE))
        ):
            raise self._file.error(
                f"{cell}, but the model knows that column's dates as in {min(labels)}. Write them "
                "in that form."
            )

        def as_known(text: str) -> str | None:
            label = labels.get(text) or labels.get(category_key(text))
            return label or (None if text in self._nulls else text)

        return respelled(batch.cells[name], as_known)


def _is_numeric(field: Field) -> bool:
    if field.type is not None:
        return is_number_type(field.type)
    return field.kind in ("number", "typed number", "number or vector", "numeric label")


def _by_spelling(indices: Field) -> dict[str, str]:
    """An indexer's labels, by their keys and by themselves. Of several, the first is chosen."""
    by_key = {category_key(label): label for label in reversed(indices.labels)}
    return by_key | {label: label for label in indices.labels}


def _are_dates(labels: dict[str, str]) -> bool:
    known = labels.keys() - {"__unknown"}
    return bool(known) and all(map(_ISO_DATE.fullmatch, known))
