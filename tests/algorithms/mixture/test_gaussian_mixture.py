import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, metrics, mixture

from spark_dist.algorithms.mixture import compiled_step, gaussian_mixture
from spark_dist.algorithms.mixture.model import GaussianMixtureModel
from spark_dist.errors import DataError
from tests.support.ranks import fit

X, _ = datasets.load_iris(return_X_y=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("origin", [0.0, 1e6])
def test_its_steps_are_scikit_learns(engine, origin):
    copies, spreads = np.arange(len(X)) % 3, np.tile(np.eye(4), (3, 1, 1))
    start = GaussianMixtureModel(np.array([0.2, 0.3, 0.5]), X[::60] + origin, spreads)
    rival = mixture.GaussianMixture(
        3,
        tol=0,
        reg_covar=0,
        max_iter=6,
        weights_init=start.weights,
        means_init=X[::60],
        precisions_init=spreads,
    ).fit(X.repeat(copies, axis=0))
    found = fit(
        *(gaussian_mixture, X + origin, None, copies),
        **{"engine": engine, "ranks": 3, "layout": "mixed", "k": 3, "max_iter": 6, "start": start},
    )
    assert_allclose(found.weights, rival.weights_, rtol=1e-7)
    assert_allclose(found.means - origin, rival.means_, rtol=1e-7)
    assert_allclose(found.covariances, rival.covariances_, atol=1e-8)
    assert found.log_likelihood == pytest.approx(rival.lower_bound_ * copies.sum())


@pytest.mark.parametrize("width", [1, 12, 47])
def test_kernels_take_the_steps_of_arrays(monkeypatch, width):
    x = datasets.make_blobs(1203, width, centers=3, cluster_std=20, random_state=0)[0]
    options = {"k": 3, "max_iter": 3, "height": 700}
    found = fit(gaussian_mixture, x, **options)
    monkeypatch.setattr(compiled_step, "_WIDEST", 0)
    expected = fit(gaussian_mixture, x, **options)
    assert_allclose(found.covariances, expected.covariances, atol=1e-9)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
    assert found.sizes.tolist() == expected.sizes.tolist()


def test_it_separates_clusters_whose_densities_vanish():
    x, truth = datasets.make_blobs(900, 60, centers=3, cluster_std=3, random_state=0)
    found = fit(gaussian_mixture, x, k=3)
    nearest = ((x[:, None] - found.means) ** 2).sum(axis=2).argmin(axis=1)
    assert metrics.adjusted_rand_score(truth, nearest) == 1
    assert found.sizes.tolist() == [300] * 3


def test_degenerate_rows():
    x = np.c_[X[:, :2], np.full(len(X), 7.0), X[:, 0] * 2]
    x[0, 1] = 1e3
    for rows in (x, x[[1, 2] * 5]):
        found = fit(gaussian_mixture, rows, k=4)
        assert np.isfinite(found.covariances).all() and np.isfinite(found.log_likelihood)
        assert found.covariances.any(axis=(1, 2)).all()
        assert_allclose(found.weights @ found.means, rows.mean(axis=0))
    with pytest.raises(DataError, match="all rows are the same"):
        fit(gaussian_mixture, np.ones((5, 2)))


def test_the_sample_and_float32_do_not_change_where_it_converges(engine, monkeypatch):
    x = datasets.make_blobs(5000, 3, centers=3, cluster_std=2, random_state=1)[0]
    plain = fit(gaussian_mixture, x, k=3, tol=1e-9, height=2000)
    for name in ("_FP32_FROM_WORK", "_LEAST_SAMPLE"):
        monkeypatch.setattr(gaussian_mixture, name, 500)
    found = fit(gaussian_mixture, x, k=3, tol=1e-9, height=2000, engine=engine, ranks=2)
    assert found.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-11)
    assert not found.use_fp32
