import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets

from spark_dist.algorithms.kmeans import bisecting, cluster_tree
from spark_dist.engines.matrix import as_dense
from spark_dist.engines.tables import Vectors
from spark_dist.errors import SparkDistError
from spark_dist.stages import Params, Tables
from tests.support.ranks import fit

X = datasets.load_digits().data[:700]
W = np.arange(len(X)) % 4 / 2
EUCLIDEAN = Params("BisectingKMeansModel", {"distanceMeasure": "euclidean"})


def leaves_of(tree, x, cosine=False):
    walk = cluster_tree.NearerChild(tree.stored_centers, tree.children, tree.indices, cosine)
    return pickle.loads(pickle.dumps(walk)).apply(Vectors.of(x)).values.astype(int)


@pytest.mark.parametrize(("distance", "offset"), [("euclidean", 1e7), ("cosine", 0)])
def test_each_leaf_is_the_mean_of_the_rows_that_reach_it(engine, distance, offset):
    options, cosine = {"k": 11, "max_iter": 99, "distance": distance}, distance == "cosine"
    spread = {"engine": engine, "ranks": 3, "layout": "mixed", "threads": 2}
    tree = fit(bisecting, X + offset, None, W, **options, **spread)
    plain = fit(bisecting, X, None, W, **options)
    assert_allclose(tree.stored_centers - offset, plain.stored_centers, atol=1e-7)
    leaves = leaves_of(tree, sparse.csr_matrix(X + offset), cosine)
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if cosine else X
    means = np.array([np.average(rows[leaves == at], 0, W[leaves == at]) for at in range(11)])
    means /= np.linalg.norm(means, axis=1, keepdims=True) if cosine else 1
    assert_allclose(plain.stored_centers[plain.leaves], means, atol=1e-9)
    assert_array_equal(tree.sizes, np.bincount(leaves))
    assert tree.cost == pytest.approx(W @ ((rows - means[leaves]) ** 2).sum(axis=1) / (1 + cosine))


@pytest.mark.parametrize("scale", [0.1, 1e12 / 3])
@pytest.mark.parametrize("distinct", [1, 3])
def test_there_are_no_more_leaves_than_distinct_rows(distinct, scale):
    x = np.tile(X[:distinct] * scale, (7, 1))
    tree = fit(bisecting, x, k=8, ranks=2)
    assert tree.sizes.tolist() == np.bincount(leaves_of(tree, x)).tolist() == [7] * distinct


def test_a_far_heavier_row_leaves_the_other_sums_exact():
    weights = np.where(np.arange(len(X)) == 5, 1e18, 1.0)
    tree = fit(bisecting, X, None, weights, k=2, max_iter=99)
    light = 1 - (leaves := leaves_of(tree, X))[5]
    assert_allclose(tree.stored_centers[tree.leaves[light]], X[leaves == light].mean(axis=0))


def test_unused_columns_change_nothing(monkeypatch):
    wide = sparse.hstack([sparse.csr_matrix((len(X), 500)), X], "csr")
    expected = fit(bisecting, wide, k=5, layout="sparse")
    monkeypatch.setattr("spark_dist.algorithms.used_columns._MIN_MODEL_VALUES", 0)
    found = fit(bisecting, wide, k=5, layout="sparse")
    assert sparse.issparse(found.stored_centers)
    assert_allclose(as_dense(found.stored_centers), expected.stored_centers, atol=1e-9)


def test_a_saved_tree_that_is_not_whole_is_damage():
    saved = fit(bisecting, X, k=3).to_tables(EUCLIDEAN)
    table = saved.table("data/data")
    cycle = table.set_column(6, "children", [[[-1, 0]] * len(table)])
    for damaged in (table.slice(0, 4), cycle):
        with pytest.raises((SparkDistError, LookupError, TypeError)):
            cluster_tree.BisectingKMeansModel.from_tables(
                EUCLIDEAN, Tables({"data/data": damaged}, texts=saved.texts)
            )
