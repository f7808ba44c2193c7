"""The operation that joins columns into one vector."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from spark_dist.engines.matrix import DENSE_SHARE, HostMatrix, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages.arities import Arities
from spark_dist.stages.columns import Attributes
from spark_dist.stages.java import Code, compressed
from spark_dist.stages.params import NEWEST_SPARK
from spark_dist.stages.steps import SKIP_OR_KEEP, InvalidValue, Skipping, Source, Step, refuse

_Input: TypeAlias = Numbers | Vectors


@dataclass(frozen=True)
class Concatenate(Skipping[_Input]):
    """Joins numbers and vectors into one vector. A null or a NaN number is invalid.

    `names` are the inputs'. Their `widths` serve for a batch of nothing but nulls. Without
    `handle_invalid`, an error names no remedy. `spark_version` decides which rows count as sparse.
    """

    names: tuple[str, ...]
    widths: tuple[int, ...]
    handle_invalid: str | None
    spark_version: tuple[int, ...] | None
    ignores_sign_of_zero = True

    @classmethod
    def columns(
        cls,
        inputs: Sequence[Source],
        handle_invalid: str | None,
        spark_version: tuple[int, ...] | None = None,
    ) -> Step:
        names, widths = zip(*((one.name, one.attributes.width) for one in inputs), strict=True)
        return cls(names, widths, handle_invalid, spark_version).of(*inputs)

    def apply(self, *columns: _Input) -> Vectors:
        widths = [self._width(column, position) for position, column in enumerate(columns)]
        if self.handle_invalid != "keep":
            for position, column in enumerate(columns):
                self._refuse_invalid(column, position)
        parts = [_as_matrix(*pair) for pair in zip(columns, widths, strict=True)]
        if sum(part.size for part in parts) >= DENSE_SHARE * parts[0].shape[0] * sum(widths):
            return Vectors.compressed(
                np.hstack([as_dense(part) for part in parts]), self.spark_version
            )
        runs: list[sparse.csr_matrix] = []
        for is_sparse, alike in itertools.groupby(parts, sparse.issparse):
            run = list(alike)
            runs += run if is_sparse else [with_explicit_zeros(np.hstack(run))]
        whole = sparse.hstack(runs, "csr")
        whole.eliminate_zeros()
        return Vectors.compressed(whole, self.spark_version)

    def java(self, code: Code, *inputs: str) -> str:
        code.add(f"{(out := code.buffer())}.sparse(0)")
        for at, one in enumerate(inputs):
            part = one if code.is_number(at) else f"{one}, {code.number(self.widths[at])}"
            code.add(f"Assembly.append({out}, {part}, {self.java_handling}, {at})")
        return compressed(out, self.spark_version or NEWEST_SPARK)

    @property
    def java_handling(self) -> str:
        """The Java constant that says what becomes of an invalid value."""
        name = {"keep": "KEEP", None: "REFUSE_PLAINLY"}.get(self.handle_invalid, "REFUSE")
        return f"Assembly.{name}"

    def java_valid(self, code: Code, *inputs: str) -> str:
        code.add(f"{(stays := code.number(1))} = 1")
        for at, one in enumerate(inputs):
            code.add(f"if ({one} {f'!= {one}' if code.is_number(at) else '== null'}) {stays} = 0")
        return f"{stays} == 1"

    def describe(self, *inputs: Attributes) -> Attributes:
        arities = []
        names: dict[int, str] = {}
        start = 0
        for name, one in zip(self.names, inputs, strict=True):
            arities.append((start, one.arities))
            names |= {start + position: f"{name}_{own}" for position, own in one.names.items()}
            if one.width == 1:
                names[start] = name
            start += one.width
        return Attributes(start, Arities.joined(arities), names)

    def valid_rows(self, *columns: _Input) -> np.ndarray:
        return ~np.any([_is_invalid(column) for column in columns], axis=0)

    def _width(self, column: _Input, position: int) -> int:
        if isinstance(column, Numbers):
            return 1
        width = column.matrix.shape[1] or self.widths[position]
        if not width and column.is_null.all():
            raise InvalidValue("holds nothing but nulls, so it has no size", position)
        return width

    def _refuse_invalid(self, column: _Input, position: int) -> None:
        remedy = f". {SKIP_OR_KEEP}" if self.handle_invalid else ""
        refuse(
            _is_invalid(column),
            lambda row: f"holds {'a null' if column.is_null[row] else 'NaN'}{remedy}",
            position,
        )


def _is_invalid(column: _Input) -> np.ndarray:
    return np.isnan(column.values) if isinstance(column, Numbers) else column.is_null


def _as_matrix(column: _Input, width: int) -> HostMatrix:
    """With NaN for each element of a null."""
    if isinstance(column, Numbers):
        return column.values[:, None]
    if not np.count_nonzero(column.is_null):
        return column.matrix
    nans = sparse.csr_matrix(column.is_null[:, None]) @ sparse.csr_matrix(np.full(width, np.nan))
    if column.is_null.all():
        return nans.sorted_indices()
    # Sparse, since adding an array to a sparse matrix gives a `numpy.matrix`.
    return sparse.csr_matrix(column.matrix) + nans.sorted_indices()


def with_explicit_zeros(dense: np.ndarray) -> sparse.csr_matrix:
    """Far quicker than SciPy's conversion, which goes through coordinates."""
    height, width = dense.shape
    indices = np.tile(np.arange(width, dtype=np.int32), height)
    return sparse.csr_matrix((dense.ravel(), indices, np.arange(height + 1) * width), dense.shape)
