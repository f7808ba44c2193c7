"""`VectorSlicer`, and the names by which it finds features."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from spark_dist.algorithms.features.one_hot import OneHot
from spark_dist.algorithms.features.vector_indexer import IndexCategories
from spark_dist.algorithms.features.vectors.selection import Select
from spark_dist.algorithms.features.vectors.size_hint import OfSize
from spark_dist.stages import (
    Attributes,
    FeatureStage,
    Field,
    NeedsSpark,
    Params,
    Read,
    Schema,
    Source,
    Step,
    register,
)
from spark_dist.stages.concatenation import Concatenate
from spark_dist.stages.params import require
from spark_dist.stages.steps import needed

_UNKNOWN = "\0"
"""Stands for a name that only Spark's metadata has."""


@register("VectorSlicer")
class VectorSlicer(FeatureStage):
    """Keeps the features at its `indices`, and then those with its `names`."""

    @classmethod
    def check(cls, params: Params) -> None:
        indices, names = _indices(params), params.texts("names")
        require(indices or names, "it selects no feature")
        require(min(indices, default=0) >= 0 and all(names), "an index or a name is invalid")
        require(len({*indices, *names}) == len(indices) + len(names), "it selects a feature twice")

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        super().declare(params, schema)
        # MLlib also slices vectors of different sizes.
        require(schema.has_size(params.text("inputCol")), "the ranks load only vectors of one size")

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        self.check(params)
        source, width = read(params.text("inputCol"), "vector"), None
        if params.texts("names"):
            names = _names(source)
            params, width = by_indices(params, dict(enumerate(names))), len(names)
        select = Select(np.array(_indices(params)), drops_zeros=True, width=width)
        yield params.text("outputCol"), select.of(source)


def by_indices(params: Params, names: Mapping[int, str | None]) -> Params:
    """A slicer's Params, with indices in place of names. Of equal names, the last counts."""
    positions, indices = {names[at]: at for at in sorted(names)}, _indices(params)
    for name in params.texts("names"):
        if name not in positions:
            raise NeedsSpark(f"no feature of column '{params.text('inputCol')}' is named '{name}'")
        indices.append(positions[name])
    require(len(set(indices)) == len(indices), "its indices and names overlap")
    return params.updated(indices=indices, names=[])


def _indices(params: Params) -> list[int]:
    return np.array(params.items("indices"), int).tolist()


def _names(source: Source) -> list[str | None]:
    """The name that MLlib's metadata gives to each of a vector's features, if any."""
    own = source.attributes
    if isinstance(source, Field):
        if not own.width:
            raise NeedsSpark(
                f"it selects by name, and the features of column '{source.name}' are not known. "
                "If that is a column of numbers, declare its type in column_types"
            )
        return [own.names.get(at) for at in range(own.width)]
    match operation := source.operation:
        case Concatenate():
            parts = map(_assembled, operation.names, source.inputs)
            return [name for part in parts for name in part]
        case OneHot():
            return _categories(source.inputs[0], operation)
        case IndexCategories() | OfSize() if not _is_unsized(source.inputs[0]):
            return _names(source.inputs[0])
        case IndexCategories() | OfSize():
            return [_UNKNOWN] * own.width
        case Select():
            given = {} if _is_unsized(source.inputs[0]) else dict(enumerate(_names(*source.inputs)))
            return [given.get(at, _UNKNOWN) for at in operation.positions.tolist()]
    return [None] * _width(source)


def _width(step: Step) -> int:
    """Serving knows no raw column's width, so one that follows the inputs' is counted anew."""
    if not any(map(_is_unsized, needed([step]))):
        return step.attributes.width
    if fixed := step.operation.describe(*(Attributes(0) for _ in step.inputs)).width:
        return fixed
    widths = (len(_assembled(one.name, one)) for one in step.inputs)
    given = (replace(one.attributes, width=n) for one, n in zip(step.inputs, widths, strict=True))
    return step.operation.describe(*given).width


def _is_unsized(source: Source) -> bool:
    return isinstance(source, Field) and not source.attributes.width


def _assembled(column: str, source: Source) -> list[str]:
    if not source.kind.endswith("vector"):
        return [column]
    return [f"{column}_{at if name is None else name}" for at, name in enumerate(_names(source))]


def _categories(index: Source, one_hot: OneHot) -> list[str | None]:
    labels = [text for one in index.attributes.labels for text in one.read().strings.to_pylist()]
    return [*(labels or [_UNKNOWN] * one_hot.categories), "invalidValues"][: one_hot.width]
