import contextlib

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from spark_dist.engines import HostBlock, Rows, StreamedRows, create_engine
from tests.support.ranks import blocks_of, make_engine

FORMS = [
    *((name, layout) for name in ("numpy", "torch") for layout in (np.asarray, sparse.csr_matrix)),
    ("cuda", np.asarray),
]


@pytest.mark.parametrize(("name", "layout"), FORMS)
@given(
    height=st.integers(1, 40),
    width=st.sampled_from([1, 2, 9, 600]),
    density=st.sampled_from([0, 0.01, 0.3, 1]),
    dtype=st.sampled_from(["float32", "float64"]),
    transformed=st.booleans(),
)
def test_kernels_match_their_definitions(name, layout, height, width, density, dtype, transformed):
    draws, engine = np.random.default_rng(height), make_engine(name)
    put, get = engine.array, engine.to_host
    stored = draws.normal(size=(height, width)) * (draws.random((height, width)) < density)
    matrix, x = engine.matrix(layout(stored.astype(dtype))), stored.astype(dtype).astype(float)
    weights, groups = draws.random(height), draws.integers(3, size=height)
    if transformed:
        origin = draws.normal(size=width) * (np.arange(width) % 2)
        matrix = matrix.shifted(put(origin)).row_scaled(put(weights))
        x = (x - origin) * weights[:, None]
        if height % 2:
            matrix, x = matrix.shifted(put(2 * origin)), x - 2 * origin

    def check(found, expected):
        assert get(found).dtype == np.float64
        assert_allclose(get(found), expected, rtol=1e-11, atol=1e-11)

    for columns in ((), (3,)):
        right, left = draws.normal(size=(width, *columns)), draws.normal(size=(height, *columns))
        check(matrix.dot(put(right)), x @ right)
        check(matrix.ready().transposed_dot(put(left)), x.T @ left)
    check(matrix.row_squares(), (x**2).sum(axis=1))
    check(matrix.column_squares(put(weights)), weights @ x**2)
    for found, power in zip(matrix.column_sums(put(weights)), (1, 2), strict=True):
        check(found, weights @ x**power)
    check(matrix.take(put(groups % height)).filled(), x[groups % height])
    points = draws.normal(size=(3, width))
    check(matrix.squared_distances(put(points), put(groups)), ((x - points[groups]) ** 2).sum(1))

    gram = put(np.ones((width, width)))
    matrix.add_gram(gram, put(weights))
    matrix.add_gram(gram, None)
    check(engine.xp.tril(gram), np.tril(1 + x.T @ (x * (1 + weights)[:, None])))
    sums = put(np.ones((3, width)))
    matrix.add_by_group(sums, put(groups), put(weights))
    check(sums, 1 + (np.eye(3)[groups].T * weights) @ x)


def test_many_rows_are_added_by_group(engine):
    draws, made = np.random.default_rng(0), make_engine(engine)
    x, groups = draws.normal(size=(3000, 40)), draws.integers(5, 90, size=3000)
    total = made.array(np.zeros((100, 40)))
    made.matrix(x).add_by_group(total, made.array(groups), made.array(np.ones(3000)))
    assert_allclose(made.to_host(total), np.eye(100)[groups].T @ x, atol=1e-11)


def test_fingerprints_depend_on_values_alone():
    draws = np.random.default_rng(0)
    x = np.unique(draws.integers(-2, 3, size=(2000, 8)), axis=0).astype(float)
    multipliers = draws.integers(-(2**63), 2**63, 8) | 1
    found = []
    for name, layout in FORMS:
        engine = make_engine(name)
        for stored in (x, x.astype("float32"), np.where(x == 0, -0.0, x)):
            prints = engine.matrix(layout(stored)).fingerprints(engine.array(multipliers))
            found.append(engine.to_host(prints))
    assert (np.array(found) == found[0]).all()
    assert len(set(found[0])) == len(x)


@pytest.mark.parametrize("layout", ["dense", "sparse", "mixed"])
@pytest.mark.parametrize("kind", [Rows.load, StreamedRows])
def test_loading_keeps_order_and_drops_rows_of_no_weight(engine, layout, kind):
    made, seen = make_engine(engine), []
    x, weights = np.arange(3000.0).reshape(-1, 3), np.arange(1000.0) % 3
    rows = kind(made, 3, blocks_of(x, x[:, 0].copy(), weights, layout))
    rows.accumulate(1, lambda block, _: seen.append(block))
    found = np.concatenate([made.to_host(block.features.filled()) for block in seen])
    assert_allclose(found, x[weights > 0])
    assert_allclose(np.concatenate([made.to_host(block.label) for block in seen]), found[:, 0])


def test_float32_rows_stay_float32_and_are_not_copied():
    x = np.ones((5000, 100), "float32")
    rows = Rows.load(make_engine("numpy"), 100, [HostBlock(x)]).shifted(np.ones(100))
    assert len(rows.blocks) > 1
    assert all(np.shares_memory(block.features.stored, x) for block in rows.blocks)


def test_threads_give_repeatable_sums():
    engine, x = make_engine("numpy"), np.random.default_rng(0).normal(size=(5000, 4))
    engine.use_threads(3)
    rows = Rows.load(engine, 4, blocks_of(x))

    def add(block, total):
        total += block.features.transposed_dot(block.weight)

    totals = [rows.accumulate(4, add) for _ in range(10)]
    engine.close()
    assert len({total.tobytes() for total in totals}) == 1
    assert_allclose(totals[0], x.sum(axis=0))


def test_blas_has_threads_only_in_a_solvers_passes():
    def blas_threads():
        # Faiss, which another test may have imported, has its own BLAS. No pass calls that one.
        pools = [one for one in threadpoolctl.threadpool_info() if "faiss" not in one["filepath"]]
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    engine = create_engine("numpy")
    engine.use_threads(2)
    with contextlib.closing(engine), threadpoolctl.threadpool_limits(2):
        every = blas_threads()
        with engine.iterating():
            assert engine.run_threads([blas_threads]) == [every]
            assert engine.run_threads([blas_threads] * 2) == [{1}] * 2
            assert blas_threads() == {1}
        assert blas_threads() == every


@pytest.mark.parametrize("numbers", [0, 3, 150])
def test_the_gram_matrix_of_numbers_beside_one_hot_columns(numbers, monkeypatch):
    monkeypatch.setattr("spark_dist.engines.cpu.sparse._FILLED_VALUES", 1000)
    draws = np.random.default_rng(0)
    x = np.c_[np.eye(100)[draws.integers(100, size=2000)], draws.normal(size=(2000, numbers))]
    x, weights = draws.permutation(x, axis=1), draws.random(2000)
    total = np.zeros((x.shape[1], x.shape[1]))
    create_engine("numpy").matrix(sparse.csr_matrix(x)).add_gram(total, weights)
    assert_allclose(np.tril(total), np.tril(x.T * weights @ x), atol=1e-10)
