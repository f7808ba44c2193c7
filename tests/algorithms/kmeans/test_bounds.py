"""Bounds may spare work, but never change which center is nearest."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import datasets

from spark_dist.algorithms import kmeans
from spark_dist.algorithms.kmeans import bounds as kmeans_bounds
from tests.support.ranks import fit, make_engine

KINDS = {
    "numpy": "ElkanBounds",
    "torch": "HamerlyBounds",
    "cuda": "NoBounds",
}


@pytest.mark.parametrize("name", KINDS)
@given(
    seed=st.integers(0, 1000),
    k=st.integers(1, 80),
    scale=st.sampled_from([1e-25, 1e-12, 1, 1e12]),
    stride=st.sampled_from([1e-9, 0.01, 1]),
    dtype=st.sampled_from(["float32", "float64"]),
    width=st.sampled_from([7, 330]),
)
def test_wandering_centers(name, seed, k, scale, stride, dtype, width):
    draws, engine = np.random.default_rng(seed), make_engine(name)
    x = (scale * draws.normal(size=(200, width))).astype(dtype)
    centers = np.repeat(scale * draws.normal(size=(k, width)), 2, axis=0)[:k]  # twins drift apart
    features, step = engine.matrix(x), None
    squares = features.row_squares()
    bounds = kmeans_bounds.bounds_for(engine, features, squares, k)
    assert type(bounds).__name__ == (
        "HamerlyBounds" if (name, width) == ("numpy", 7) else KINDS[name]
    )
    for _ in range(8):
        centers = centers + scale * stride * draws.normal(size=centers.shape)
        step = kmeans_bounds.Step.of(engine, centers, step)
        bounds.reassign(features, squares, step)
        assert (engine.to_host(bounds.center) == cdist(x, centers).argmin(axis=1)).all()


@pytest.mark.parametrize("width", [1, 70, 330])
@pytest.mark.parametrize(("offset", "scale"), [(1e3, 1), (1e7, 1), (1e4, 1e9), (1e4, 1e-12)])
def test_gaps_that_float32_cannot_see(offset, scale, width):
    draws, engine, step = np.random.default_rng(0), make_engine("numpy"), None
    x = scale * (offset * draws.choice([-1, 1], (200, 1)) + draws.normal(size=(200, width)))
    features, centers = engine.matrix(x), x[:17]  # no origin is near both halves
    squares = features.row_squares()
    bounds = kmeans_bounds.bounds_for(engine, features, squares, len(centers))
    for _ in range(4):
        centers = centers + scale * 0.1 * draws.normal(size=centers.shape)
        step = kmeans_bounds.Step.of(engine, centers, step)
        bounds.reassign(features, squares, step)
        assert (bounds.center == cdist(x, centers).argmin(axis=1)).all()


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", ["numpy", "cuda"])
def test_every_kind_takes_the_same_steps(name, distance):
    x = datasets.load_digits().data + np.random.default_rng(0).normal(size=(1797, 64)) + 500
    options = {"k": 12, "init_mode": "random", "distance": distance, "height": 2000, "tol": 0}
    plain, found = (fit(kmeans, x, engine=one, ranks=2, **options) for one in ("torch", name))
    assert_allclose(found.centers, plain.centers, rtol=1e-10)
    assert found.iterations == plain.iterations
