"""Feature stages of categories: `StringIndexer`, `IndexToString` and `OneHotEncoder`."""

import functools
import math
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.features.base import SKIP_OR_KEEP, refuse
from spark_dist.algorithms.features.one_hot import OneHot
from spark_dist.algorithms.features.string_indexer import LabelLookup
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.serving.columns import Column, Label, Labels, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.stages.registry import unsupported
from spark_dist.serving.steps import Cells, Field, Step

# A number, as Spark casts it to a string.
_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d*)(?P<fraction>\.\d+(?:E-?\d+)?)?|Infinity)", re.ASCII)
# Up to this many values, a dense array is quicker to make and to use than a sparse matrix.
_FEW_VALUES = 1 << 13


class LabelPositions:
    """The positions of a `StringIndexer`'s labels.

    A number is matched by its value, since 1 may have been the label "1" or "1.0" in the fit.
    """

    def __init__(self, labels: list[str], handle_invalid: str) -> None:
        self._count, self._handle_invalid = len(labels), handle_invalid
        self._by_text = {label: at for at, label in enumerate(labels)}
        self._by_value: dict[Label, int] = {}
        self._by_float32: dict[Label, int] = {}
        for at, label in enumerate(labels):
            if found := _NUMBER.fullmatch(label):
                is_whole = not (found["fraction"] or label.endswith("Infinity"))
                self._by_value.setdefault(int(label) if is_whole else _signed(float(label)), at)
                if found["fraction"]:
                    with np.errstate(over="ignore"):
                        self._by_float32.setdefault(_signed(float(np.float32(label))), at)
        # Labels such as 1.1 and 1.10 were strings.
        self.is_numeric = 0 < len(labels) == len(self._by_value)

    def apply(self, column: Labels) -> list[Column]:
        def words(row: int) -> str:
            code = column.codes[row]
            what = "a null" if code < 0 else f"the unseen label {column.values[code]!r}"
            return f"holds {what}. {SKIP_OR_KEEP}"

        indices = self._indices(column)
        if self._handle_invalid != "keep":
            refuse(indices < 0, words)
        return [numbers(indices % (self._count + 1))]  # -1 becomes the index after the last

    def valid_rows(self, column: Labels) -> np.ndarray:
        return self._indices(column) >= 0

    def unseen(self, column: Labels) -> list[Cells]:
        return [Cells.where(self._indices(column) < 0)]

    def _indices(self, column: Labels) -> np.ndarray:
        return column.mapped(list(map(self._position, column.values)))

    def _position(self, label: Label) -> int:
        if isinstance(label, str):
            return self._by_text.get(label, -1)
        key = _signed(label)
        return self._by_value.get(key, self._by_float32.get(key, -1))


def _signed(value: float) -> Label:
    """A key that tells -0.0 from 0.0, as their labels do."""
    return "-0.0" if value == 0 and math.copysign(1, value) < 0 else value


def string_indexer(stage: SavedStage) -> Iterator[Step]:
    handling, every = stage.text("handleInvalid"), stage.row()["labelsArray"].as_py()
    for (name, output), labels in zip(stage.column_pairs(), every, strict=True):
        index = LabelPositions(labels, handling)
        known = (*labels, "__unknown") if handling == "keep" else tuple(labels)
        yield Step(
            stage.name,
            (Field(name, "numeric label" if index.is_numeric else "label"),),
            (Field(output, "number", known),),
            index.apply,
            index.valid_rows if handling == "skip" else None,
            is_optional=True,  # as in MLlib, so that rows need no label
            unseen=index.unseen,
        )


def index_to_string(stage: SavedStage) -> Iterator[Step]:
    ((name, output),) = stage.column_pairs()
    source = stage.earlier.get(name.lower())
    if not (labels := stage.texts("labels") or (source.labels if source else ())):
        raise unsupported(stage, f"it has no labels, and column '{name}' brings none. Set labels.")
    lookup = LabelLookup(pa.array(labels, pa.large_string()))

    def apply(column: Numbers) -> list[Column]:
        used, codes = np.unique(lookup.apply(column).codes, return_inverse=True)
        return [Labels(np.where(column.is_null, -1, codes), [labels[at] for at in used])]

    yield Step(stage.name, (Field(name, "number"),), (Field(output, "string"),), apply)


def one_hot_encoder(stage: SavedStage) -> Iterator[Step]:
    keeps, sizes = stage.text("handleInvalid") == "keep", stage.row()["categorySizes"].as_py()
    for (name, output), size in zip(stage.column_pairs(), sizes, strict=True):
        encoder = OneHot(size, size + keeps - stage.flag("dropLast"), keeps)
        apply = functools.partial(_encode, encoder)
        yield Step(stage.name, (Field(name, "number"),), (Field(output, "vector"),), apply)


def _encode(encoder: OneHot, column: Numbers) -> list[Column]:
    height = len(column.values)
    if height * encoder.width > _FEW_VALUES:
        return [encoder.apply(column)]
    indices, is_set = encoder.set_elements(column)
    rows = is_set.nonzero()[0]
    dense = np.zeros((height, encoder.width))
    dense[rows, indices[rows]] = 1.0
    return [Vectors(dense, column.is_null)]
