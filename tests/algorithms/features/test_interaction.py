"""The products of `Interaction`, against NumPy's Kronecker product."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from spark_dist.algorithms.features.formulas.interaction import Factor, Interact
from spark_dist.engines.tables import Vectors
from spark_dist.stages import InvalidValue
from spark_dist.stages.columns import numbers

ROWS = 7


def column_and_encoding(form, draws):
    """A factor, its column, and the same rows with their categories one-hot encoded."""
    codes, values = draws.integers(3, size=ROWS), draws.normal(size=(ROWS, 3))
    values[draws.random(values.shape) < 0.5] = 0
    if form == "number":
        return Factor(1, {}), numbers(values[:, 0]), values[:, :1]
    if form == "category":
        return Factor(1, {0: 3}), numbers(codes), np.eye(3)[codes]
    if form == "mixed":
        rows = np.column_stack([values[:, 0], codes, values[:, 1]])
        encoded = np.column_stack([values[:, 0], np.eye(3)[codes], values[:, 1]])
        return Factor(3, {1: 3}), Vectors.of(rows), encoded
    return Factor(3, {}), Vectors.of(sparse.csr_matrix(values)), values


@given(
    st.lists(st.sampled_from(["number", "category", "mixed", "sparse"]), min_size=1, max_size=4),
    st.integers(0, 1000),
)
def test_each_row_is_a_kronecker_product(forms, seed):
    draws = np.random.default_rng(seed)
    factors, columns, encoded = zip(
        *(column_and_encoding(one, draws) for one in forms), strict=True
    )
    operation = Interact(factors, (4, 3))
    found = operation.apply(*columns).matrix
    expected = np.array([reduce(np.kron, rows) for rows in zip(*encoded, strict=True)])
    assert_allclose(found.toarray(), expected, rtol=1e-14)
    assert found.has_canonical_format and found.nnz == np.count_nonzero(expected)
    assert operation.describe().width == expected.shape[1]


def test_only_a_stored_zero_meets_an_infinity():
    operation, infinite = (
        Interact((Factor(1, {}), Factor(2, {})), (4, 3)),
        numbers(np.array([np.inf])),
    )
    row = np.array([[0.0, 2.0]])
    with np.errstate(invalid="ignore"):
        found = [
            operation.apply(infinite, Vectors.of(one)) for one in (row, sparse.csr_matrix(row))
        ]
    assert_array_equal([one.matrix.toarray()[0] for one in found], [[np.nan, np.inf], [0, np.inf]])


@pytest.mark.parametrize("value", [-1.0, 0.5, 3.0, np.nan])
def test_a_category_must_be_an_index(value):
    operation = Interact((Factor(1, {}), Factor(1, {0: 3})), (4, 3))
    with pytest.raises(InvalidValue, match="not one of its 3 categories") as refusal:
        operation.apply(numbers(np.ones(1)), numbers(np.array([value])))
    assert refusal.value.position == 1


def test_the_products_have_a_limit():
    wide = Vectors.of(sparse.csr_matrix((1, 1 << 16)))
    with pytest.raises(InvalidValue, match="4,294,967,296 products"):
        Interact((Factor(1 << 16, {}),) * 2, (4, 3)).apply(wide, wide)
