"""What is wrong with the rows, in terms of the user's columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_dist.cluster import wire
from spark_dist.cluster.wire import Fault, Header, Kind
from spark_dist.engines import HostBlock
from spark_dist.errors import DataError

BAD_MARK = -1.2345e308
"""The weight of a row whose `held_out` is null. A negative weight is then -infinity."""


@dataclass(frozen=True)
class Columns:
    """The columns of a fit. `features` is one vector or array column, or several plain ones.

    With `classes`, labels must be whole numbers from 0 to below it. Rows for which the boolean
    column `held_out` is true arrive with their weight negated.
    """

    features: str | tuple[str, ...]
    label: str | None = None
    weight: str | None = None
    classes: int | None = None
    held_out: str | None = None

    def feature(self, position: int | None = None) -> str:
        if isinstance(self.features, tuple):
            return "featuresCols" if position is None else f"column '{self.features[position]}'"
        where = "" if position is None else f" (at index {position})"
        return f"column '{self.features}'{where}"


def check_header(header: Header, width: int, columns: Columns) -> None:
    if header.kind == Kind.FAULT:
        raise DataError(_describe(Fault(header.details[0]), *header.details[1:], columns))
    if header.width != width:
        raise DataError(_describe(Fault.RAGGED, width, header.width, columns))


def checked_blocks(packed: Iterable[Any], width: int, columns: Columns) -> Iterator[HostBlock]:
    for data in packed:
        check_header(wire.header_of(data), width, columns)
        block = wire.decode(data)
        _check_features(block, columns)
        if (label := block.label) is not None:
            _require(np.isfinite(label), label, f"label column '{columns.label}'", "be finite")
            if columns.classes is not None:
                _require(
                    (label >= 0) & (label < columns.classes) & (label == np.floor(label)),
                    label,
                    f"label column '{columns.label}'",
                    f"be whole numbers from 0 to {columns.classes - 1}",
                )
        if (weight := block.weight) is not None:
            if columns.held_out:
                if (weight == BAD_MARK).any():
                    raise DataError(f"column '{columns.held_out}' holds a null")
                if np.isneginf(weight).any():
                    raise DataError(f"weight column '{columns.weight}' holds a negative number")
                weight = abs(weight)
            _require(
                np.isfinite(weight) & (weight >= 0),
                weight,
                f"weight column '{columns.weight}'",
                "be finite and not negative",
            )
        yield block


def _check_features(block: HostBlock, columns: Columns) -> None:
    values = block.features.data if block.is_sparse else block.features.reshape(-1)
    with np.errstate(all="ignore"):
        if np.isfinite(values @ values):  # the fastest scan there is
            return
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        position = block.features.indices[bad[0]] if block.is_sparse else bad[0] % block.width
        found = _spell(values[bad[0]])
        raise DataError(f"{columns.feature(int(position))} holds {found}; features must be finite")


def _require(valid: np.ndarray, values: np.ndarray, column: str, rule: str) -> None:
    if not valid.all():
        raise DataError(f"{column} holds {_spell(values[valid.argmin()])}; its values must {rule}")


def _spell(value: float) -> str:
    return "NaN" if np.isnan(value) else str(float(value)).replace("inf", "infinity")


def _describe(fault: Fault, first: int, second: int, columns: Columns) -> str:
    if fault == Fault.NULL_ELEMENT:
        return f"{columns.feature(first)} holds a null"
    return {
        Fault.NULL_FEATURES: f"{columns.feature()} holds a null",
        Fault.NULL_LABEL: f"label column '{columns.label}' holds a null",
        Fault.NULL_WEIGHT: f"weight column '{columns.weight}' holds a null",
        Fault.RAGGED: f"{columns.feature()} has rows of different lengths: {first} and {second}",
        Fault.TOO_WIDE: f"{columns.feature()} has a row of length {first}; "
        f"lengths from 1 to {wire.MAX_WIDTH} are supported",
        Fault.BAD_INDICES: f"{columns.feature()} has a sparse vector whose indices "
        f"do not ascend from 0 to below its size, {first}",
    }[fault]
