import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn import naive_bayes as rivals

from spark_dist.algorithms import naive_bayes
from spark_dist.errors import DataError
from tests.support.ranks import fit

X, Y = datasets.load_digits(return_X_y=True)
X, Y = X[np.argsort(Y)], np.sort(Y)
W = np.random.default_rng(0).uniform(0.2, 3, len(Y))
RIVALS = {
    "multinomial": rivals.MultinomialNB,
    "complement": rivals.ComplementNB,
    "bernoulli": rivals.BernoulliNB,
}


@pytest.mark.parametrize("kind", RIVALS)
def test_counts_agree_with_scikit_learn(engine, kind):
    x = 1.0 * (X > 7) if kind == "bernoulli" else X
    found = fit(
        naive_bayes, x, Y, W, engine=engine, ranks=3, layout="mixed", kind=kind, smoothing=0.5
    )
    expected = RIVALS[kind](alpha=0.5).fit(x, Y, W).feature_log_prob_
    assert_allclose(found.theta, expected, rtol=1e-10)


def test_gaussians_far_from_zero(engine):
    x = X + 1e9 * (np.arange(64) % 3 == 0)
    found = fit(naive_bayes, x, Y, engine=engine, ranks=3, kind="gaussian")
    rival = rivals.GaussianNB().fit(X, Y)
    assert_allclose(found.sigma, rival.var_, rtol=1e-5)
    assert_allclose(found.theta - (x[0] - X[0]), rival.theta_, atol=1e-6)
    assert_allclose(np.exp(found.pi), rival.class_prior_)


def test_classes_are_the_labels_that_occur_even_without_weight():
    x, y, w = X[:4], [7, 2, 5, 2], [1, 1, 0, 1]
    assert_array_equal(fit(naive_bayes, x, y, w, ranks=2).labels, [2, 5, 7])
    with pytest.raises(DataError, match="class 5 has weight 0"):
        fit(naive_bayes, x, y, w, kind="gaussian")
