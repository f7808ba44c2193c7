import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from spark_dist.algorithms import als
from spark_dist.algorithms.als import checkpoint, shuffle, solving
from spark_dist.algorithms.als.top_scores import top_scores
from spark_dist.benchmark.datasets.synthetic import ratings
from spark_dist.engines import Budget
from spark_dist.utils.snapshots import Snapshots
from tests.support.ranks import fit

_draws = np.random.default_rng(0)
# Some have more ratings than factors and some fewer; pairs repeat, and ids may be negative.
PAIRS = np.floor(_draws.random((900, 2)) ** 3 * [90, 50]) * 1001 - 5005
RATINGS = _draws.integers(-1, 6, len(PAIRS)) * 1.0


def factors(results):
    """For users and for items: ids in order, and their factors."""
    for side in ("users", "items"):
        shards = [getattr(result, side).columns for result in results]
        ids, values = (np.concatenate([s[name] for s in shards]) for name in ("id", "features"))
        yield np.sort(ids), values[np.argsort(ids)].astype(float)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("implicit", [False, True])
def test_each_user_solves_its_own_problem_on_any_ranks(engine, implicit, nonnegative):
    options = {"rank": 6, "max_iter": 3, "implicit": implicit, "nonnegative": nonnegative}
    options |= {"alpha": 2.0, "every_rank": True}
    results = fit(als, PAIRS, RATINGS, engine=engine, ranks=3, threads=2, **options)
    (users, x), (items, y) = factors(results)
    assert_array_equal(users, np.unique(PAIRS[:, 0]))
    assert all(0 < len(result.users.columns["id"]) < len(users) for result in results)
    for user, found in zip(users, x, strict=True):
        own = PAIRS[:, 0] == user
        rated, r = y[np.searchsorted(items, PAIRS[own, 1])], RATINGS[own]
        matrix, right = rated.T @ rated + 0.1 * len(r) * np.eye(6), rated.T @ r
        if implicit:
            matrix = y.T @ y + (rated.T * 2 * abs(r)) @ rated + 0.1 * (r > 0).sum() * np.eye(6)
            right = rated.T @ ((1 + 2 * abs(r)) * (r > 0))
        root = np.linalg.cholesky(matrix)
        bounded = optimize.nnls(root.T, np.linalg.solve(root, right))[0]
        assert_allclose(
            found, bounded if nonnegative else np.linalg.solve(matrix, right), atol=1e-5
        )
    (_, alone), _ = factors(fit(als, PAIRS, RATINGS, **options))
    assert_allclose(x, alone, atol=1e-6)


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("rank", [1, 8, 17])
def test_the_kernel_solves_as_batches_do(monkeypatch, rank, implicit):
    options = {"rank": rank, "max_iter": 2, "implicit": implicit, "every_rank": True}
    found = fit(als, PAIRS, RATINGS, **options)
    monkeypatch.setattr(solving, "_KERNEL_RANKS", (0, 0))
    assert_same_factors(found, fit(als, PAIRS, RATINGS, **options), "exact")


def test_ids_may_span_all_of_int32():
    pairs = np.array([[-(2**31), 2**31 - 1], [2**31 - 1, -(2**31)], [0, 2**31 - 1]], float)
    found = fit(als, pairs, [1.0, 2.0, 3.0], rank=2, reg_param=1e-9, every_rank=True)
    (users, x), (items, y) = factors(found)
    scores = x[users.searchsorted(pairs[:, 0])] * y[items.searchsorted(pairs[:, 1])]
    assert_allclose(scores.sum(axis=1), [1, 2, 3], rtol=1e-5)


def test_it_recovers_a_matrix_of_low_rank_without_a_penalty():
    draws = np.random.default_rng(1)
    truth = draws.normal(size=(60, 2)) @ draws.normal(size=(2, 40))
    seen = np.argwhere(draws.random(truth.shape) < 0.5)
    pairs, given = np.r_[seen, [[99, 0]]] * 1.0, np.append(truth[tuple(seen.T)], 3)
    options = {"rank": 2, "reg_param": 0.0, "max_iter": 40, "every_rank": True}
    (_, x), (_, y) = factors(fit(als, pairs, given, **options))
    assert_allclose(x[:-1] @ y.T, truth, atol=1e-4)
    assert x[-1] @ y[0] == pytest.approx(3, rel=1e-5)


@given(st.integers(0, 99), st.integers(1, 2500), st.integers(1, 70))
def test_top_scores_are_those_of_a_stable_sort(seed, items, count):
    draws = np.random.default_rng(seed)
    queries, items = (draws.integers(-3, 4, (n, 3)).astype(np.float32) for n in (130, items))
    places, scores = top_scores(queries, items, count)
    assert_array_equal(places, np.argsort(-queries @ items.T, axis=1, kind="stable")[:, :count])
    assert_array_equal(scores, np.take_along_axis(queries @ items.T, places, 1))


@pytest.mark.parametrize("implicit", [False, True])
def test_rounds_in_float32_stay_with_the_exact_ones(engine, monkeypatch, implicit):
    options = {"rank": 6, "max_iter": 4, "implicit": implicit, "engine": engine, "every_rank": True}
    (_, exact), _ = factors(fit(als, PAIRS, RATINGS, **options))
    monkeypatch.setattr(als, "_APPROXIMATE_FROM_RANK", 0)
    (_, found), _ = factors(fit(als, PAIRS, RATINGS, **options))
    assert 0 < abs(found - exact).max() < 1e-4


@pytest.mark.parametrize(
    "options",
    [{}, {"reg_param": 0.03}, {"implicit": True}, {"implicit": True, "alpha": 40.0}],
    ids=str,
)
def test_conjugate_gradients_reach_the_objective_of_exact_solves(monkeypatch, options):
    users, items, given = ratings(20_000, 50_000, 0)
    pairs, first = np.unique(np.c_[users, items] * 1.0, axis=0, return_index=True)
    given, rules = given[first], als.Options(rank=32, **options)

    def trained(**how):
        (user_ids, x), (item_ids, y) = factors(
            fit(als, pairs, given, rank=32, height=5000, every_rank=True, **options, **how)
        )
        return x, y, x[user_ids.searchsorted(pairs[:, 0])], y[item_ids.searchsorted(pairs[:, 1])]

    def objective(x, y, of_users, of_items):
        scores, liked = (of_users * of_items).sum(axis=1), given > 0
        squares = (of_users**2 + of_items**2).sum(axis=1)
        if not rules.implicit:
            return ((given - scores) ** 2 + rules.reg_param * squares).sum()
        rated = (1 + rules.alpha * abs(given)) * (liked - scores) ** 2 - scores**2
        return ((x @ y.T) ** 2).sum() + (rated + rules.reg_param * liked * squares).sum()

    found, spread = trained(), trained(ranks=3, threads=2)
    monkeypatch.setattr(als, "_APPROXIMATE_FROM_RANK", 100)
    exact = trained()
    assert objective(*found) <= objective(*exact) * 1.001
    assert not np.array_equal(found[0], exact[0])
    assert_allclose(spread[0], found[0], atol=2e-3)


SOLVERS = {
    "exact": {"rank": 6},
    "implicit": {"rank": 6, "implicit": True},
    "nonnegative": {"rank": 6, "nonnegative": True},
    "conjugate gradients": {"rank": 24, "implicit": True},
}


def assert_same_factors(found, expected, solver):
    for (ids, values), (all_ids, wanted) in zip(factors(found), factors(expected), strict=True):
        assert_array_equal(ids, all_ids)
        assert_allclose(values, wanted, atol=1e-4 if solver == "conjugate gradients" else 1e-6)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("solver", SOLVERS)
def test_spilled_ratings_give_the_same_factors(engine, solver, ranks, monkeypatch, tmp_path):
    monkeypatch.setattr(shuffle, "_MIN_PASS_RATINGS", 100)
    options = {"max_iter": 3, "engine": engine, "every_rank": True, **SOLVERS[solver]}
    engines = []

    def budget(rank):  # one rank that is short of room makes all of them spill
        return Budget(0 if rank == ranks - 1 else np.inf, None, str(tmp_path))

    found = fit(
        als, PAIRS, RATINGS, ranks=ranks, threads=2, budget=budget, engines=engines, **options
    )
    assert sum(one.spilled_bytes for one in engines) > 2 * 8 * len(PAIRS)
    assert_same_factors(found, fit(als, PAIRS, RATINGS, **options), solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fit_resumes_on_any_ranks(engine, solver):
    options = {"max_iter": 4, "engine": engine, "every_rank": True, **SOLVERS[solver]}
    taken, steps = [], []

    def recording(rank):
        return Snapshots(None, taken.append if rank == 0 else None)

    whole = fit(als, PAIRS, RATINGS, ranks=2, snapshots=recording, **options)
    assert len(taken) == 3
    for saved, ranks, left in ((taken[0], 3, {2, 3, 4}), (taken[-1], 1, {4})):
        steps.clear()
        resumed = fit(
            als,
            PAIRS,
            RATINGS,
            ranks=ranks,
            snapshots=lambda rank, saved=saved: Snapshots(saved),
            progress=lambda phase, step, _: steps.append(step),
            **options,
        )
        assert set(steps) == left
        assert_same_factors(resumed, whole, solver)


def test_checkpoints_that_are_too_large_or_of_other_ids_are_not_used(monkeypatch):
    options, taken = {"rank": 3, "max_iter": 3, "every_rank": True}, []
    fit(
        als,
        PAIRS[:400],
        RATINGS[:400],
        snapshots=lambda _: Snapshots(None, taken.append),
        **options,
    )
    resumed = fit(als, PAIRS, RATINGS, ranks=2, snapshots=lambda _: Snapshots(taken[0]), **options)
    assert_same_factors(resumed, fit(als, PAIRS, RATINGS, **options), "exact")

    taken.clear()
    monkeypatch.setattr(checkpoint, "MAX_CHECKPOINT_BYTES", 1000)
    fit(als, PAIRS, RATINGS, ranks=2, snapshots=lambda _: Snapshots(None, taken.append), **options)
    assert taken == []
