"""The selectors' tests and the operations on vectors, beside scikit-learn and without Spark."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import feature_selection
from sklearn.preprocessing import PolynomialFeatures

from spark_dist.algorithms.features.selectors.univariate import select
from spark_dist.algorithms.features.text.ngrams import JoinTerms
from spark_dist.algorithms.features.vectors.polynomial import Expand
from spark_dist.algorithms.features.vectors.selection import Select
from spark_dist.algorithms.statistics.f_tests import ClassSums, Spread
from spark_dist.engines.matrix import as_dense
from spark_dist.engines.tables import Vectors, arrow
from spark_dist.stages import InvalidValue

SEEDS = st.integers(0, 2**32)


def in_batches(cls, x, y):
    parts = [
        cls.of(layout(x[rows]), y[rows])
        for layout, rows in zip(
            (np.array, sparse.csr_matrix, sparse.csr_matrix, np.array),
            np.split(np.arange(len(y)), [7, 8, 25]),
            strict=True,
        )
    ]
    return functools.reduce(cls.merge, parts)


def rows_with_zeros(draws, height, width):
    return draws.normal(size=(height, width)) * (draws.random((height, width)) < 0.5)


@given(SEEDS)
def test_f_tests_and_variances(seed):
    draws = np.random.default_rng(seed)
    classes = draws.permutation(np.arange(40) % 3) * 1.5
    x = rows_with_zeros(draws, 40, 4) + np.outer(classes, [0, 0, 1, 0]) + [0, 0, 0, 100]
    y = classes + draws.normal(size=40)
    expected = feature_selection.f_classif(x, classes)[1]
    assert_allclose(in_batches(ClassSums, x, classes).p_values(), expected, rtol=1e-6)
    spread = in_batches(Spread, x, y)
    assert_allclose(spread.p_values(), feature_selection.f_regression(x, y)[1], rtol=1e-6)
    assert_allclose(spread.variances, x.var(axis=0, ddof=1))


def test_a_constant_has_no_variance_and_no_p_value():
    x, y = np.full((40, 3), [0.1, 0, 1e9 / 3]), np.arange(40) % 3 / 7
    assert not in_batches(Spread, x, y).variances.any()
    assert all(np.isnan(in_batches(cls, x, y).p_values()).all() for cls in (Spread, ClassSums))


@pytest.mark.parametrize(
    ("mode", "threshold", "expected"),
    [
        ("numTopFeatures", 3, [2, 4, 5]),
        ("numTopFeatures", 50, [2, 4, 5, 3, 0, 1]),
        ("percentile", 0.3, [2]),
        ("fpr", 0.25, [2, 4, 5]),
        ("fpr", 0.0, []),
        ("fwe", 0.75, [2, 4]),
        ("fdr", 0.375, [2, 4, 5, 3]),
    ],
)
def test_tiny_p_values_tie_and_nan_comes_last(mode, threshold, expected):
    p_values = np.array([1.0, np.nan, 1e-20, 0.25, 1e-90, 0.2])
    assert select(p_values, mode, threshold).tolist() == expected


@given(SEEDS, st.integers(1, 5), st.integers(1, 4))
def test_polynomial_terms(seed, width, degree):
    x = rows_with_zeros(np.random.default_rng(seed), 6, width)
    reference = PolynomialFeatures(degree, include_bias=False).fit(x)
    expected = reference.transform(x)[:, np.lexsort(reference.powers_.T)]
    for column in (Vectors.of(x), Vectors.of(sparse.csr_matrix(x)), Vectors.compressed(x, (4, 0))):
        assert_allclose(as_dense(Expand(degree, 1).apply(column).matrix), expected)


@given(SEEDS, st.booleans())
def test_a_selection_keeps_each_rows_form(seed, drops_zeros):
    draws = np.random.default_rng(seed)
    x, positions = rows_with_zeros(draws, 9, 12), draws.permutation(12)[:5]
    x[0], chosen = 0, x[:, positions]
    chosen[0] = 0
    counts = np.where(np.count_nonzero(x, axis=1) >= 6, 5, np.count_nonzero(chosen, axis=1))
    for matrix in (x, sparse.csr_matrix(x)):
        column = Vectors(matrix, np.zeros(9, bool), sparse_below=6)
        found = Select(positions, drops_zeros).apply(column).as_stored().matrix
        assert_array_equal(found.toarray(), chosen)
        assert_array_equal(np.diff(found.indptr), counts)


def test_too_short_and_too_long_vectors_are_refused():
    with pytest.raises(InvalidValue, match="has 3 features, so none has the index 3"):
        Select(np.array([3, 0])).apply(Vectors.of(np.ones((1, 3))))
    with pytest.raises(InvalidValue, match="too many for the degree 3"):
        Expand(3, 1).apply(Vectors.of(sparse.csr_matrix((1, 3000))))


@given(st.lists(st.lists(st.text("a é", max_size=2), max_size=5), min_size=1), st.integers(1, 4))
def test_ngrams(documents, n):
    found = JoinTerms(n).apply(arrow.tokens_of(documents, np.zeros(len(documents), bool)))
    terms = [found.terms.values[code] for code in found.terms.codes]
    assert len(set(found.terms.values)) == len(found.terms.values)
    for at, own in enumerate(documents):
        expected = [" ".join(own[start : start + n]) for start in range(len(own) - n + 1)]
        assert terms[found.starts[at] : found.starts[at + 1]] == expected
