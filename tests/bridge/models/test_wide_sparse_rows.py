"""Under 1 MB of rows with 2²⁰ features, in workers whose address space is capped at 2 GB."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import classification as mllib
from pyspark.ml.linalg import SparseVector
from scipy import sparse

from spark_dist.classification import LogisticRegression, NaiveBayes
from spark_dist.clustering import KMeans
from tests.support import sessions

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap"),
]

ROWS, WIDTH, PER_ROW, CLASSES = 2000, 1 << 20, 30, 8
_draws = np.random.default_rng(0)
_cells = np.arange(ROWS).repeat(PER_ROW), _draws.integers(WIDTH, size=ROWS * PER_ROW)
X = sparse.csr_matrix((_draws.random(ROWS * PER_ROW), _cells), (ROWS, WIDTH))
Y = _draws.integers(CLASSES, size=ROWS)


@pytest.fixture
def frame():
    settings = {"spark.executor.pyspark.memory": "2g", "spark.executor.cores": "2"}
    settings["spark.python.daemon.module"] = "pyspark.daemon"  # the tests' own holds PyTorch
    spark = sessions.shared("local-cluster[1,2,1024]", **settings)
    spark.conf.set("spark.dist.driverData", "0")
    rows = [(SparseVector(WIDTH, x.indices, x.data), float(y)) for x, y in zip(X, Y, strict=True)]
    yield spark.createDataFrame(rows, ["features", "label"])
    sessions.reset(spark)


def checked_k_means(estimator, frame):
    """Fits, and compares the summary with a direct computation from the model's centers."""
    model = estimator.fit(frame)
    assert model.fitReport.route != "driver"
    centers = np.array(model.clusterCenters())
    assert centers.shape == (20, WIDTH)
    # Only k-means on cosines leaves every center with a length of 1.
    is_unit = np.allclose(np.linalg.norm(centers, axis=1), 1)
    assert is_unit == (estimator.getDistanceMeasure() == "cosine")
    assert_array_equal(np.flatnonzero(centers.any(axis=0)), np.unique(X.indices))
    nearest = (np.einsum("ij,ij->i", centers, centers) - 2 * X @ centers.T).argmin(axis=1)
    assert_array_equal(model.summary.clusterSizes, np.bincount(nearest, minlength=20))
    assert model.predict(SparseVector(WIDTH, X[7].indices, X[7].data)) == nearest[7]
    return model


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("mode", ["k-means||", "random"])
def test_k_means(frame, mode, distance):
    checked_k_means(KMeans(k=20, initMode=mode, distanceMeasure=distance, seed=1), frame)


def test_k_means_from_an_initial_model(frame):
    first = KMeans(k=20, seed=1).fit(frame)
    later = checked_k_means(KMeans(k=20, seed=2).setInitialModel(first), frame)
    assert later.summary.numIter == 1  # the first fit converged
    assert later.summary.trainingCost == pytest.approx(first.summary.trainingCost, rel=1e-12)


def test_multinomial_logistic_regression(frame):
    model = LogisticRegression(regParam=0.01, maxIter=15).fit(frame)
    assert model.fitReport.route != "driver"
    margins = X @ model.coefficientMatrix.toArray().T + model.interceptVector.toArray()
    assert_array_equal(margins.argmax(axis=1), Y)


def test_naive_bayes(frame):
    model = NaiveBayes().fit(frame)
    assert model.fitReport.route != "driver"
    assert_allclose(model.theta.toArray(), mllib.NaiveBayes().fit(frame).theta.toArray())
