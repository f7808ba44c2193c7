"""`PolynomialExpansion`.

A term is a product x[j₁]·x[j₂]·… with j₁ ≥ j₂ ≥ …, multiplied in that order. For a degree d, its
index in MLlib's output is C(j₁ + d, d) + C(j₂ + d − 1, d − 1) + … − 1. So each term is one of a
lower degree times one more feature, and both its value and its index follow from that one's.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spark_dist.algorithms.features.vectors.selection import dense_rows, without_sparse_zeros
from spark_dist.collective import Group
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Attributes, FeatureStage, Input, Params, Source, register
from spark_dist.stages.java import Code
from spark_dist.stages.steps import InvalidValue, Operation, matrix_of

MAX_TERMS = 2**31 - 2
"""MLlib's limit."""
_FEW_TERMS = 1 << 10


def count_terms(features: int, degree: int) -> int:
    return math.comb(features + degree, degree) - 1


@register("PolynomialExpansion")
@dataclass(frozen=True)
class PolynomialExpansion(FeatureStage):
    """All products of up to `degree` features.

    The ranks cut their batches by `most_stored`, which bounds the values that a row stores.
    """

    most_stored: int = 1

    @classmethod
    def check(cls, params: Params) -> None:
        params.integer("degree", 1)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "PolynomialExpansion":
        (column,), degree = inputs, params.integer("degree")
        most = column.attributes.width
        if count_terms(most, degree) > _FEW_TERMS:
            own = column.reduce(_most_stored, max) or 0
            most = int(group.all_reduce(own, "max"))
            copies = 8 * column.workspace.host.num_threads
            terms = min(count_terms(most, degree), MAX_TERMS)
            column.workspace.require(8 * copies * terms, f"a row of {terms:,} polynomial terms")
        return cls(most)

    def operation(self, params: Params, at: int, source: Source) -> "Expand":
        return Expand(params.integer("degree", 1), self.most_stored)


def _most_stored(column: Vectors) -> int:
    matrix = column.as_stored().matrix
    return matrix.shape[1] if isinstance(matrix, np.ndarray) else int(np.diff(matrix.indptr).max())


@dataclass(frozen=True)
class Expand(Operation[Vectors]):
    """The terms up to a `degree`. As in MLlib, a product that has reached 0 stays 0.

    A sparse row stays sparse, and stores no zero.
    """

    degree: int
    most_stored: int

    def apply(self, *columns: Vectors) -> Vectors:
        (column,) = columns
        matrix, width = matrix_of(column), column.matrix.shape[1]
        if (count := count_terms(width, self.degree)) > MAX_TERMS:
            raise InvalidValue(f"has {width} features, too many for the degree {self.degree}")
        is_narrow = isinstance(matrix, np.ndarray) and count <= _FEW_TERMS
        # Unless a term is NaN or infinite, it makes no difference which zeros Spark leaves out.
        if is_narrow and column.sparse_below and np.isfinite(terms := self._of_dense(matrix)).all():
            return Vectors(terms, column.is_null, np.inf, dense_rows(column) | (terms != 0))
        stored = column.as_stored().matrix
        is_dense = isinstance(stored, np.ndarray)
        return Vectors.of(self._of_dense(stored) if is_dense else self._of_sparse(stored))

    def java(self, code: Code, *inputs: str) -> str:
        arguments = f"{inputs[0]}, (int) {code.number(self.degree)}, {code.buffer()}"
        return f"{code.buffer('Polynomial')}.expand({arguments})"

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(count_terms(inputs[0].width, self.degree))

    @property
    def dense_width(self) -> int:
        return count_terms(self.most_stored, self.degree)

    def _of_dense(self, matrix: np.ndarray) -> np.ndarray:
        height, width = matrix.shape
        terms = np.empty((count_terms(width, self.degree), height))
        by_feature, features = np.ascontiguousarray(matrix.T), np.arange(width)
        for _, indices, values in self._terms(by_feature, features, 0 * features, width):
            terms[indices] = values
        return np.ascontiguousarray(terms.T)

    def _of_sparse(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        height, width = matrix.shape
        rows = np.repeat(np.arange(height), np.diff(matrix.indptr))
        found = self._terms(matrix.data, matrix.indices, matrix.indptr[rows], width)
        lasts, indices, values = map(np.concatenate, zip(*found, strict=True))
        shape = height, count_terms(width, self.degree)
        terms = sparse.csr_matrix((values, (rows[lasts], indices)), shape)
        return without_sparse_zeros(terms, matrix)

    def _terms(
        self, factors: np.ndarray, features: np.ndarray, firsts: np.ndarray, width: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each degree, its terms' last factors, their indices and their values.

        Each factor is of one of the `features`, and its row's factors start at its `firsts`.
        """
        steps = [np.ones(width, np.int64)]  # steps[d][j] is C(j + d, d)
        for _ in range(self.degree):
            steps.append(steps[-1].cumsum())
        lasts, indices, values = np.arange(len(factors)), steps.pop()[features] - 1, factors + 0.0
        yield lasts, indices, values
        for step in steps[:0:-1]:
            counts = lasts - firsts[lasts] + 1
            parents = np.repeat(np.arange(len(lasts)), counts)
            lasts = np.arange(len(parents)) + (lasts + 1 - counts.cumsum())[parents]
            indices, values = indices[parents] + step[features[lasts]], values[parents]
            np.multiply(values, factors[lasts], out=values, where=values != 0)
            values += 0.0  # for -0.0
            yield lasts, indices, values
