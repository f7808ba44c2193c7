"""The CPU's kernels for products, on shapes that leave parts of vectors and tiles over."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from spark_dist.engines import create_engine
from spark_dist.engines.cpu import products


def whole_numbers(*shape, dtype="float64"):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("doubles", [False, True])
def test_thin_products(dtype, doubles, monkeypatch):
    monkeypatch.setattr(products, "has_32_registers", lambda: doubles)
    for height, width, count in [(1, 1, 1), (4, 9, 2), (53, 131, 10), (26, 48, 32), (71, 5, 51)]:
        x, right = (
            whole_numbers(height, width, dtype=dtype),
            whole_numbers(width, count, dtype=dtype),
        )
        left = whole_numbers(height, count, dtype=dtype)
        assert_array_equal(products.product(x, right), x @ right)
        assert_array_equal(products.transposed_product(x, left), x.T @ left)
        assert_array_equal(products.transposed_product(left, x), left.T @ x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gram_in_parts(dtype):
    for height, width, parts in [(0, 3, 1), (1, 1, 1), (7, 37, 2), (700, 101, 3)]:
        x, total = whole_numbers(height, width, dtype=dtype), np.ones((width, width))
        for part in range(parts):
            products.add_gram(total, x, part, parts)
        assert_array_equal(np.tril(total), np.tril(1 + x.T @ x))


def test_a_gram_matrix_does_not_depend_on_the_threads():
    x, found = np.random.default_rng(0).normal(size=(90, 600)), []
    for threads in (1, 3):
        with contextlib.closing(create_engine("numpy")) as engine:
            engine.use_threads(threads)
            engine.matrix(x).add_gram(total := np.zeros((600, 600)), None)
        found.append(np.tril(total))
    assert_allclose(found[0], np.tril(x.T @ x), atol=1e-11)
    assert_allclose(found[1], found[0], atol=1e-11)


@pytest.mark.parametrize("full_columns", [0, 3, 8, 21])
def test_sparse_rows_with_some_full_columns(full_columns):
    draws = np.random.default_rng(full_columns)
    shares = draws.permutation(np.where(np.arange(300) < full_columns, 0.9, 0.02))
    x = whole_numbers(77, 300) * (draws.random((77, 300)) < shares)
    x[5], x[9, -1] = 0, 1
    matrix, weights = create_engine("numpy").matrix(sparse.csr_matrix(x)), draws.random(77)
    matrix.add_gram(total := np.ones((300, 300)), weights)
    assert_allclose(np.tril(total), np.tril(1 + x.T * weights @ x), atol=1e-11)
    for count in (*range(1, 10), 16, 23):
        right, left = whole_numbers(300, count), whole_numbers(77, count)
        assert_array_equal(matrix.dot(right), x @ right)
        assert_array_equal(matrix.transposed_dot(left), x.T @ left)
