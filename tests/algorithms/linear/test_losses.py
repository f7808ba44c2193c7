"""The classifiers' compiled losses, against SciPy's functions."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from spark_dist.algorithms.linear.losses import Batch, Binomial, Multinomial
from spark_dist.engines import create_engine


def evaluated(loss, products, intercepts, label, weight):
    batch = Batch(create_engine("numpy"), products.copy(), label * 1.0, weight, {}, np.empty(0))
    value, slopes, _ = loss.of_products(batch, intercepts, by_one := np.ones(loss.outputs))
    assert_allclose(by_one, 1 + slopes.sum(axis=0), atol=1e-12)
    return value, slopes


@pytest.mark.parametrize("margin", [0, 1e-9, 0.3, 1, 20, 60, 1e4])
def test_the_logistic_loss_is_accurate_however_small(margin):
    for sign in (-1, 1):
        label, weight = np.arange(11) % 2, np.linspace(1, 2, 11)
        margins = sign * margin * (1 - 2.0 * label)
        value, slopes = evaluated(Binomial(), margins, np.zeros(1), label, weight)
        assert_allclose(value, -weight.sum() * special.log_expit(-sign * margin), rtol=2e-14)
        assert_allclose(slopes, weight * (1 - 2 * label) * special.expit(sign * margin), rtol=2e-14)


@pytest.mark.parametrize(("height", "classes", "size"), [(1, 2, 1), (64, 3, 1e3), (139, 11, 5)])
def test_the_cross_entropy(height, classes, size):
    draws = np.random.default_rng(height)
    products, intercepts = size * draws.normal(size=(height, classes)), draws.normal(size=classes)
    label, weight = draws.integers(classes, size=height), draws.random(height)
    value, slopes = evaluated(Multinomial(classes), products, intercepts, label, weight)
    logs, truth = special.log_softmax(products + intercepts, axis=1), np.eye(classes)[label]
    assert_allclose(value, -weight @ (logs * truth).sum(axis=1), rtol=1e-13)
    assert_allclose(slopes, weight[:, None] * (np.exp(logs) - truth), atol=1e-12)


@pytest.mark.parametrize("margin", [np.nan, np.inf])
def test_a_margin_that_overflowed_gives_no_loss_that_a_line_search_would_take(margin):
    for products, label in itertools.product(([margin, 0, 1], [0, 1, margin]), range(3)):
        given = np.array([products]), np.zeros(3), np.array([label]), np.ones(1)
        assert np.isnan(evaluated(Multinomial(3), *given)[0])
