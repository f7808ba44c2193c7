"""The tree grower without Spark, against scikit-learn and the definitions."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn import tree as sklearn_tree

from spark_dist.algorithms.trees import boosting, forest, grower
from spark_dist.algorithms.trees.binned.binning import bin_rows
from spark_dist.algorithms.trees.binned.edges import Edges
from spark_dist.algorithms.trees.contributions import Explainer
from spark_dist.algorithms.trees.options import TreeOptions
from spark_dist.engines import Rows
from spark_dist.errors import DataError
from spark_dist.utils.snapshots import Snapshots
from tests.support.ranks import blocks_of, fit, make_engine


def goes_left(tree, node, row):
    value = row[tree.feature[node]]
    return (
        tree.categories[node][int(value)]
        if node in tree.categories
        else value <= tree.threshold[node]
    )


def leaves(tree, x):
    def of(row, node=0):
        return (
            of(row, tree.child[node] + (not goes_left(tree, node, row)))
            if tree.child[node]
            else node
        )

    return np.array([of(row) for row in x])


def predictions(model, x):
    return np.array([tree.prediction[leaves(tree, x)] for tree in model.trees])


def assert_same(one, other):
    for a, b in zip(one.trees, other.trees, strict=True):
        for field in ("child", "feature", "threshold", "count"):
            assert_array_equal(getattr(a, field), getattr(b, field))
        assert_allclose(a.stats, b.stats, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("impurity", ["gini", "entropy", "variance"])
def test_a_tree_is_scikit_learns(engine, impurity):
    load = datasets.load_diabetes if impurity == "variance" else datasets.load_wine
    x, y = load(return_X_y=True)
    x, w = x.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, len(y))
    rules = {"max_depth": 4, "min_samples_leaf": 8, "min_weight_fraction_leaf": 0.03}
    theirs = sklearn_tree.DecisionTreeRegressor(**rules)
    if impurity != "variance":
        theirs = sklearn_tree.DecisionTreeClassifier(criterion=impurity, **rules)
    theirs.fit(x, y, w)
    options = {"max_depth": 4, "min_instances": 8, "min_weight_fraction": 0.03, "prune": False}
    (tree,) = fit(
        forest, x, y, w, engine=engine, ranks=3, impurity=impurity, max_bins=500, **options
    ).trees
    assert_allclose(tree.prediction[leaves(tree, x)], theirs.predict(x))
    assert_allclose(
        tree.impurity[leaves(tree, x)], theirs.tree_.impurity[theirs.apply(x)], atol=1e-9
    )
    assert_array_equal(tree.count[leaves(tree, x)], np.bincount(leaves(tree, x))[leaves(tree, x)])


@given(
    seed=st.integers(0, 1000),
    density=st.sampled_from([0.04, 1.0]),
    impurity=st.sampled_from(["gini", "variance"]),
    subset=st.sampled_from(["all", "sqrt", "0.5"]),
    weighted=st.booleans(),
    other=st.fixed_dictionaries(
        {
            "engine": st.sampled_from(["numpy", "torch"]),
            "ranks": st.integers(1, 4),
            "threads": st.sampled_from([1, 2, 5]),
            "layout": st.sampled_from(["sparse", "mixed"]),
            "histogram_bytes": st.sampled_from([0, 50_000, 1 << 28]),
        }
    ),
)
def test_a_forest_does_not_depend_on_the_layout(seed, density, impurity, subset, weighted, other):
    draws = np.random.default_rng(seed)
    x = draws.normal(size=(400, 12)) * (draws.random((400, 12)) < density)
    x[:, 0], x[:, 1] = draws.integers(0, 4, 400) * (x[:, 0] != 0), 0
    x[:, 11] += 1e-3 * np.arange(400) * (density == 1)
    y = np.digitize(x[:, 2] + x[:, 0] % 2 + draws.normal(size=400), [0, 1])
    w = draws.uniform(0.5, 2, 400) if weighted else None
    options = {
        "impurity": impurity,
        "feature_subset": subset,
        "trees": 3,
        "bootstrap": True,
        "max_depth": 4,
        "arities": {0: 4},
    }
    by_label = np.argsort(y, kind="stable")
    expected = fit(forest, x, y, w, layout="sparse" if density < 1 else "dense", **options)
    assert_same(
        fit(forest, x[by_label], y[by_label], w if w is None else w[by_label], **options, **other),
        expected,
    )


@pytest.mark.parametrize(("classes", "min_instances"), [(2, 1), (5, 7), (11, 1)])
def test_screened_features_give_the_forest_of_whole_histograms(classes, min_instances, monkeypatch):
    draws = np.random.default_rng(classes)
    x = draws.normal(size=(1500, 30)).round(1) * (draws.random((1500, 30)) < 0.6)
    x[:, 3], x[:, 9] = 0, x[:, 1]  # one cannot be split, and two tie
    y = (x[:, :3].sum(axis=1) + draws.normal(size=1500)).astype(int) % classes
    options = {"impurity": "gini", "trees": 4, "bootstrap": True, "feature_subset": "9"}
    options |= {"max_depth": 6, "min_instances": min_instances}
    expected = fit(forest, x, y, engine="torch", **options)
    assert_same(fit(forest, x, y, **options), expected)
    monkeypatch.setattr(grower, "_CHUNK_BYTES", 20_000)
    assert_same(fit(forest, x, y, threads=3, **options), expected)


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@pytest.mark.parametrize("weighted", [False, True])
def test_boosting_in_ranges_of_rows_is_that_of_arrays(loss, weighted, monkeypatch):
    monkeypatch.setattr("spark_dist.engines.cpu.binned._MAX_RANGE_ROWS", 200)
    draws, errors = np.random.default_rng(0), {"numpy": [], "torch": []}
    x, w = draws.normal(size=(1300, 7)), draws.uniform(0.5, 2, 1300) if weighted else None
    y = x[:, 0] * x[:, 6] + draws.normal(size=1300)
    options = {"loss": loss, "rounds": 3, "max_depth": 3, "min_instances": 20}
    found, expected = (
        fit(
            *(boosting, x, y > 0 if loss == "logistic" else y, w),
            **{"engine": name, **options},
            progress=lambda _, __, error, own=own: own.append(error),
        )
        for name, own in errors.items()
    )
    assert_same(found, expected)
    assert_allclose(*errors.values(), rtol=1e-12)


@pytest.mark.parametrize("bins", [2, 8, 9, 64, 65, 256, 600])
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_bin_is_the_number_of_edges_below(bins, layout):
    draws = np.random.default_rng(bins)
    table = np.full((2, 1 << (bins - 1).bit_length()), np.inf)
    table[0, : bins - 1], table[1, 0] = np.sort(draws.normal(size=bins - 1)), 0
    x = draws.choice(np.r_[table[0, : bins - 1], draws.normal(size=bins), 0, -9, 9], (301, 3))
    edges = Edges(np.array([0, 2]), table, np.zeros(2, int), False, len(x), len(x))
    rows = Rows.load(make_engine("numpy"), 3, blocks_of(x, layout=layout))
    assert_array_equal(bin_rows(rows, edges, {}).values, (table < x[:, [0, 2], None]).sum(axis=2))


def test_drawn_features_that_tie_are_chosen_alike():
    x = np.tile(np.arange(20.0)[:, None], 4)
    model = fit(forest, x, x[:, 0], trees=400, max_depth=1, feature_subset="3")
    chosen = np.bincount([tree.feature[0] for tree in model.trees], minlength=4)
    assert abs(chosen - 100).max() < 4 * math.sqrt(75)


@pytest.mark.parametrize(("bootstrap", "rate"), [(True, 1.0), (True, 0.3), (False, 0.5)])
def test_copies_of_a_row_are_sampled_apart(bootstrap, rate):
    x = np.tile([[0.0], [1.0]], (5000, 1))
    model = fit(forest, x, x[:, 0], ranks=2, trees=8, bootstrap=bootstrap, subsampling_rate=rate)
    counts = np.array([tree.count[1:] for tree in model.trees])
    assert abs(counts - 5000 * rate).max() < 4 * math.sqrt(5000 * rate) and counts.std() > 10


def test_boosting_is_its_definition(engine):
    x, y = datasets.load_diabetes(return_X_y=True)
    x, scores = x.astype(np.float32), 0
    for number in range(5):
        theirs = sklearn_tree.DecisionTreeRegressor(max_depth=3, min_samples_leaf=10)
        scores += (0.3 if number else 1) * theirs.fit(x, 2 * (y - scores) if number else y).predict(
            x
        )
    options = {"rounds": 5, "step": 0.3, "max_depth": 3, "min_instances": 10, "max_bins": 400}
    model = fit(boosting, x, y + 1e9, engine=engine, ranks=2, **options)
    assert_allclose(model.weights @ predictions(model, x) - 1e9, scores, atol=1e-4)


def test_wide_sparse_rows(engine):
    draws = np.random.default_rng(0)
    columns = np.column_stack([draws.integers(0, 2, 2000), draws.integers(2, 300_000, (2000, 5))])
    x = sparse.csr_matrix(
        (np.ones(12_000), (np.repeat(np.arange(2000), 6), columns.ravel())), (2000, 300_000)
    )
    (tree,) = fit(forest, x, columns[:, 0], engine=engine, height=1000, impurity="gini").trees
    assert (tree.feature[0], tree.prediction[1:].tolist()) == (0, [1, 0])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("all", 10),
        ("sqrt", 4),
        ("log2", 4),
        ("onethird", 4),
        ("1", 1),
        ("1.0", 10),
        ("0.25", 3),
        ("99", 10),
    ],
)
def test_feature_subsets(name, count):
    assert TreeOptions(feature_subset=name).features_per_node(10) == count


def test_an_outlier_or_huge_weights_spoil_nothing():
    x = np.append(np.arange(200.0) % 2, 5)[:, None]
    y = np.append(x[:-1, 0] + np.random.default_rng(0).normal(0, 0.1, 200), 1e12)
    (tree,) = fit(forest, x, y).trees
    assert_allclose(tree.impurity[leaves(tree, x[:2])], [y[:-1:2].var(), y[1::2].var()], rtol=1e-3)
    (tree,) = fit(forest, x, x[:, 0] > 0, np.full(201, 1e160), impurity="gini").trees
    assert tree.prediction[1:].tolist() == [0, 1]


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_rounding_does_not_decide_the_sign_of_absolute_loss(ranks):
    x = np.arange(300.0)[:, None] % 3
    y = np.random.default_rng(2).gamma(2, 100, 300) * (x[:, 0] > 0)
    model = fit(boosting, x, y, ranks=ranks, loss="absolute", rounds=2)
    assert model.weights @ predictions(model, x[:1]) == pytest.approx([0.1])


@pytest.mark.parametrize("weight", [1e-170, 2.0, 1e160])
def test_the_scale_of_the_weights_does_not_choose_the_feature(weight):
    x = np.random.default_rng(0).normal(size=(500, 4))
    found = fit(forest, x, x[:, 3] > 0, np.full(500, weight), impurity="gini", max_depth=1)
    assert found.trees[0].feature[0] == 3


def test_nothing_to_split():
    for x, y, depth in (
        (np.ones((9, 2)), np.arange(9), 5),
        (np.eye(9), np.arange(9), 0),
        (np.eye(9), [4] * 9, 5),
    ):
        (tree,) = fit(forest, x, y, max_depth=depth).trees
        assert tree.prediction.tolist() == [4]


def test_many_categories_are_cut_in_the_order_of_their_means():
    draws = np.random.default_rng(0)
    x = draws.permutation(3000) % 500
    y = draws.integers(3, size=3000) + 1.0
    means = np.bincount(x, y) / 6
    theirs = sklearn_tree.DecisionTreeRegressor(max_depth=1).fit(means[x, None], y)
    (tree,) = fit(forest, 1.0 * x[:, None], y, max_depth=1, max_bins=500, arities={0: 500}).trees
    assert_array_equal(tree.categories[0], means <= theirs.tree_.threshold[0])


def test_bad_categories():
    x = np.array([[0.0], [1.0], [2.5]])
    with pytest.raises(DataError, match=r"feature 0 holds 2\.5.* from 0 to 2"):
        fit(forest, x, [0, 1, 1], arities={0: 3})


def test_contributions_are_shapley_values():
    draws = np.random.default_rng(0)
    x = np.column_stack([draws.normal(size=(500, 3)), draws.integers(0, 5, 500)])
    (tree,) = fit(
        forest, x, x[:, 0] * x[:, 1] + x[:, 3] % 2 * x[:, 2], max_depth=7, arities={3: 5}
    ).trees
    assert tree.categories

    def worth(row, known, node=0):
        if not (left := tree.child[node]):
            return tree.prediction[node]
        if tree.feature[node] in known:
            return worth(row, known, left + (not goes_left(tree, node, row)))
        return (
            sum(tree.count[side] * worth(row, known, side) for side in (left, left + 1))
            / tree.count[node]
        )

    found = Explainer([tree], [tree.prediction[:, None]], [tree.stats[:, 0]]).explain(x[:3])
    for row, (values,) in zip(x[:3], found, strict=True):
        expected = np.append(np.zeros(4), worth(row, ()))
        for order in itertools.permutations(range(4)):
            for place, feature in enumerate(order):
                expected[feature] += (
                    worth(row, order[: place + 1]) - worth(row, order[:place])
                ) / 24
        assert_allclose(values, expected, atol=1e-12)


@pytest.mark.parametrize("density", [0.04, 1.0])
def test_ranks_that_grow_whole_trees_give_the_same_forest(engine, density):
    draws = np.random.default_rng(0)
    x = draws.normal(size=(500, 12)) * (draws.random((500, 12)) < density)
    y = x[:, :4].sum(axis=1) + draws.normal(size=500)
    options = {"trees": 70, "bootstrap": True, "max_depth": 2, "layout": "sparse", "engine": engine}
    taken = []
    by_tree = fit(
        *(forest, x, y),
        **{"ranks": 2, "every_rank": True, **options},
        snapshots=lambda rank: Snapshots(None, taken.append if rank == 0 else None),
    )
    by_rows = fit(forest, x, y, ranks=2, histogram_bytes=10_000, **options)
    (halfway, *_) = (saved for saved in taken if "trees" in saved)
    assert len(halfway["trees"].value) == 64
    resumed = fit(forest, x, y, ranks=3, **options, snapshots=lambda rank: Snapshots(halfway))
    for found in (*by_tree, resumed):
        assert_same(found, by_rows)


def test_values_at_an_edge_or_either_zero_go_left():
    tiny = 5e-324
    x = np.array([-1e308, -tiny, -0.0, 0.0, tiny, 2 * tiny, 1.0, np.nextafter(1, 2), 1e308])[
        :, None
    ]
    y = np.array([0, 1, 2, 2, 3, 4, 5, 6, 7.0])
    assert_allclose(predictions(fit(forest, x, y, max_depth=8), x)[0], y, atol=1e-12)
