import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special
from sklearn import datasets, linear_model

from spark_dist.algorithms.linear import logistic_regression, solver_plan
from spark_dist.algorithms.linear.preconditioner import sketch_of
from spark_dist.algorithms.moments import moments_of
from spark_dist.benchmark.datasets.synthetic import Shape
from spark_dist.collective import Group
from spark_dist.engines import HostBlock, Rows
from spark_dist.errors import DataError, SettingError, UnsupportedError
from tests.support.ranks import fit, make_engine


def log_loss(x, y, coefficients, intercepts):
    margins = x @ coefficients.T + intercepts
    if margins.shape[1] == 1:
        margins = np.c_[np.zeros(len(y)), margins]
    return -special.log_softmax(margins, axis=1)[np.arange(len(y)), y.astype(int)].mean()


def problem(seed, rows, width, classes):
    draws = np.random.default_rng(seed)
    x = draws.normal(size=(rows, width)) + draws.normal(size=(rows, 1))
    scores = x @ draws.normal(size=(width, classes)) / width**0.5
    return x, (scores + draws.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.fixture(params=["newton", "quasi-newton"])
def either_solver(request, monkeypatch):
    if request.param == "quasi-newton":
        monkeypatch.setattr(solver_plan, "MAX_NEWTON_VARIABLES", 0)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("classes", [2, 3])
def test_elastic_net_matches_scikit_learn(engine, either_solver, classes, share):
    x, y = problem(0, 500, 12, classes)
    options = {"reg_param": 0.02, "elastic_net": share, "standardization": False, "tol": 1e-12}
    found = fit(logistic_regression, x, y, engine=engine, ranks=3, layout="mixed", **options)
    peer = linear_model.LogisticRegression(C=1 / (0.02 * 500), l1_ratio=share, solver="saga")
    peer.set_params(tol=1e-10, max_iter=10**5, random_state=0).fit(x, y)
    assert_allclose(found.coefficients, peer.coef_, atol=1e-5)
    assert_allclose(found.intercepts, peer.intercept_, atol=1e-5)
    assert (np.diff(found.history) < 0).all()


@given(seed=st.integers(0, 1000), classes=st.integers(2, 4), intercept=st.booleans())
def test_the_default_tolerance_reaches_the_optimum(seed, classes, intercept):
    x, y = problem(seed, 4000, 25, classes)
    found = fit(logistic_regression, x, y, height=1000, fit_intercept=intercept)
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-10, fit_intercept=intercept).fit(x, y)
    ours = log_loss(x, y, found.coefficients, found.intercepts)
    assert_allclose(found.history[-1], ours, rtol=1e-10)
    assert ours <= log_loss(x, y, peer.coef_, peer.intercept_) * (1 + 1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_sketch_reaches_the_same_optimum_in_fewer_passes(engine, classes, monkeypatch):
    draws = np.random.default_rng(0)
    factors = draws.normal(size=(3000, 8))
    x = factors @ draws.normal(size=(8, 200)) + 0.5 * draws.normal(size=(3000, 200)) + 10
    y = (factors[:, :classes] + x[:, :classes] + draws.gumbel(size=(3000, classes))).argmax(axis=1)
    options = {"reg_param": 1e-3, "standardization": False, "tol": 1e-12, "max_iter": 2000}
    options |= {"engine": engine, "ranks": 3, "height": 800}
    monkeypatch.setattr(solver_plan, "MAX_NEWTON_VARIABLES", 0)
    monkeypatch.setattr(solver_plan, "MAX_BLOCK_VALUES", 0)
    found = fit(logistic_regression, x, y, **options)
    monkeypatch.setattr(solver_plan, "MAX_SKETCHED_WIDTH", 0)
    plain = fit(logistic_regression, x, y, **options)
    peer = linear_model.LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert_allclose(found.coefficients, peer.coef_, atol=1e-5)
    assert len(found.history) < len(plain.history) / 2


@pytest.mark.parametrize(("classes", "intercept"), [(2, True), (3, True), (3, False)])
def test_hessian_blocks_reach_the_optimum_in_fewer_passes(engine, classes, intercept, monkeypatch):
    draws = np.random.default_rng(0)
    chain = draws.normal(size=(3000, 60)).cumsum(axis=1)
    x = np.c_[chain, draws.random((3000, 2)) < 1e-3, np.zeros(3000)]
    y = (np.diff(chain)[:, :classes] + draws.gumbel(size=(3000, classes))).argmax(axis=1)
    options = {"reg_param": 1e-3, "standardization": False, "tol": 1e-12, "max_iter": 2000}
    options |= {"engine": engine, "ranks": 3, "height": 800, "fit_intercept": intercept}
    monkeypatch.setattr(solver_plan, "MAX_NEWTON_VARIABLES", 0)
    found = fit(logistic_regression, x, y, **options)
    monkeypatch.setattr(solver_plan, "MAX_BLOCK_VALUES", 0)
    plain = fit(logistic_regression, x, y, **options)
    peer = linear_model.LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-12)
    peer.set_params(fit_intercept=intercept).fit(x, y)
    assert_allclose(found.coefficients, peer.coef_, atol=1e-5)
    assert len(found.history) < len(plain.history) / 3


@pytest.mark.parametrize("classes", [2, 3])
def test_one_hot_rows_take_few_newton_steps(engine, classes):
    made = Shape(8000, 200, "one-hot").sample(8000, 0)
    x = sparse.hstack([2000 + made.features[:, :1].toarray(), made.features[:, 1:]], "csr")
    y = np.digitize(made.target, [0, 1][: classes - 1])
    options = {"reg_param": 1e-3, "standardization": False, "tol": 1e-12}
    found = fit(logistic_regression, x, y, engine=engine, ranks=2, height=1500, **options)
    centered = x.toarray() - x.toarray().mean(axis=0)
    peer = linear_model.LogisticRegression(C=1 / 8, solver="newton-cholesky", tol=1e-12)
    assert_allclose(found.coefficients, peer.fit(centered, y).coef_, atol=1e-6)
    assert len(found.history) <= 12


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("heavy", ["weights", "rows"])
def test_a_few_heavy_rows_do_not_mislead_the_sketch(seed, heavy):
    draws = np.random.default_rng(seed)
    x, weights = draws.normal(size=(20_000, 128)), np.ones(20_000)
    if heavy == "weights":
        weights[:10] = 2000
    else:
        x[:10] *= 45
    rows = Rows.load(make_engine("numpy"), 128, [HostBlock(x, {"weight": weights})])
    found = sketch_of(rows, Group(), moments_of(rows, Group(), full=False))
    assert found is None or found.variances.max() < 10 * found.rest


def test_rare_features_and_a_rare_class_survive_sampling():
    draws = np.random.default_rng(0)
    x = np.c_[draws.normal(size=(60_000, 40)), draws.random((60_000, 20)) < 2e-4]
    y = x[:, 0] + 4 * x[:, 40:].sum(axis=1) + draws.logistic(size=60_000) > 5
    found = fit(logistic_regression, x, y, height=5000, threads=2, reg_param=1e-8)
    peer = linear_model.LogisticRegression(C=1 / 6e-4, solver="newton-cholesky", tol=1e-12)
    scaled = x / x.std(axis=0, ddof=1)
    peer.fit(scaled, y)
    best = log_loss(scaled, y, peer.coef_, peer.intercept_) + 5e-9 * (peer.coef_**2).sum()
    assert_allclose(found.history[-1], best, rtol=1e-6)


@pytest.mark.parametrize("bound_intercept", [False, True])
def test_bounds_match_scipy(either_solver, bound_intercept):
    x, y = problem(1, 300, 6, 2)
    x = x * [1, 2, 3, 4, 5, 6] + 1
    lower, upper = np.array([[0.2, -1, -1, 0, 0, -np.inf]]), np.array([[1, 0, 0.01, 1, 1, 1]])
    extra = {"lower_intercepts": np.array([2.0])} if bound_intercept else {}
    options = {"lower_coefficients": lower, "upper_coefficients": upper, "tol": 1e-12, **extra}
    found = fit(logistic_regression, x, y, ranks=2, **options)
    best = optimize.minimize(
        lambda v: log_loss(x, y, v[None, :-1], v[-1]),
        np.zeros(7),
        bounds=[*zip(lower[0], upper[0], strict=True), (2 if bound_intercept else None, None)],
        tol=1e-14,
    )
    assert_allclose(np.r_[found.coefficients[0], found.intercepts], best.x, atol=1e-5)


@pytest.mark.slow
def test_wide_sparse_rows(engine):
    x = sparse.random(2000, 30_000, 0.001, "csr", random_state=0)
    y = x @ np.random.default_rng(0).normal(size=30_000) > 0
    options = {"reg_param": 1e-3, "standardization": False}
    found = fit(logistic_regression, x, y, engine=engine, ranks=2, height=500, **options)
    peer = linear_model.LogisticRegression(C=0.5, tol=1e-12, max_iter=1000).fit(x, y)
    best = log_loss(x, y, peer.coef_, peer.intercept_) + 5e-4 * (peer.coef_**2).sum()
    assert_allclose(found.history[-1], best, rtol=1e-6)


@pytest.mark.parametrize("name", ["wine", "digits", "breast_cancer"])
def test_separable_classes_end_with_a_finite_perfect_model(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    found = fit(logistic_regression, x, y, height=2000)
    assert np.isfinite(found.coefficients).all()
    assert log_loss(x, y, found.coefficients, found.intercepts) < 1e-7


def test_large_offsets_change_only_the_intercept(engine):
    x, y = problem(2, 300, 4, 2)
    x = np.round(x * 64)
    plain = fit(logistic_regression, x, y)
    found = fit(logistic_regression, x + 1e11, y, engine=engine, ranks=2, layout="mixed")
    assert_allclose(found.coefficients, plain.coefficients, rtol=1e-6)


def test_max_iter_and_progress():
    heard = []
    x, y = problem(0, 200, 3, 2)
    found = fit(logistic_regression, x, y, max_iter=2, progress=lambda *state: heard.append(state))
    assert heard == [("optimise", step, value) for step, value in enumerate(found.history)]
    assert len(heard) == 3
    assert not fit(logistic_regression, x, y, max_iter=0).coefficients.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"family": "binomial"}, DataError, "3 classes"),
        ({"thresholds": 2}, SettingError, "2 values for 3 classes"),
        ({"lower_coefficients": np.zeros((1, 3))}, SettingError, r"needs \(3, 3\)"),
        (
            {"lower_intercepts": np.ones(3), "upper_intercepts": np.zeros(3)},
            SettingError,
            "lowerBoundsOnIntercepts",
        ),
        ({"classes": 10**8}, UnsupportedError, "that a model may hold"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fit(logistic_regression, *problem(0, 60, 3, 3), ranks=2, **options)
