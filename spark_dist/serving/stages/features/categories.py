"""Feature stages of categories: `StringIndexer`, `IndexToString` and `OneHotEncoder`."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.features.base import SKIP_OR_KEEP, refuse
from spark_dist.algorithms.features.one_hot import OneHot
from spark_dist.algorithms.features.string_indexer import LabelLookup
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.serving.columns import Column, Labels, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.stages.features.labels import LabelPositions
from spark_dist.serving.stages.registry import unsupported
from spark_dist.serving.steps import Cells, Field, Step

# Up to this many values, a dense array is quicker to make and to use than a sparse matrix.
_FEW_VALUES = 1 << 13


class _Indexer:
    """One column of a `StringIndexer`."""

    def __init__(self, labels: list[str], handle_invalid: str) -> None:
        self._count, self._handle_invalid = len(labels), handle_invalid
        self.positions = LabelPositions(labels)

    def apply(self, column: Labels) -> list[Column]:
        def words(row: int) -> str:
            code = column.codes[row]
            what = "a null" if code < 0 else f"the unseen label {column.values[code]!r}"
            return f"holds {what}. {SKIP_OR_KEEP}"

        indices = self.positions.of(column)
        if self._handle_invalid != "keep":
            refuse(indices < 0, words)
        return [numbers(indices % (self._count + 1))]  # -1 becomes the index after the last

    def valid_rows(self, column: Labels) -> np.ndarray:
        return self.positions.of(column) >= 0

    def unseen(self, column: Labels) -> list[Cells]:
        return [Cells.where(self.positions.of(column) < 0)]


def string_indexer(stage: SavedStage) -> Iterator[Step]:
    handling, every = stage.text("handleInvalid"), stage.row()["labelsArray"].as_py()
    for (name, output), labels in zip(stage.column_pairs(), every, strict=True):
        index = _Indexer(labels, handling)
        known = (*labels, "__unknown") if handling == "keep" else tuple(labels)
        yield Step(
            stage.name,
            (Field(name, "numeric label" if index.positions.is_numeric else "label"),),
            (Field(output, "number", known),),
            index.apply,
            index.valid_rows if handling == "skip" else None,
            is_optional=True,  # as in MLlib, so that rows need no label
            unseen=index.unseen,
        )


def index_to_string(stage: SavedStage) -> Iterator[Step]:
    ((name, output),) = stage.column_pairs()
    source = stage.earlier.get(stage.fold(name))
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
    return [Vectors(dense, column.is_null, sparse_below=np.inf)]  # Spark stores all as sparse
