import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import regression as mllib
from pyspark.ml.linalg import Vectors
from scipy import sparse

from spark_dist.errors import SettingError
from spark_dist.regression import LinearRegression
from tests.support.cases import CONVERGED, regression_objective
from tests.support.frames import arrays, dataset, frame_of


def both(frame, **params):
    params = {**CONVERGED, **params}
    return LinearRegression(**params).fit(frame), mllib.LinearRegression(**params).fit(frame)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"regParam": 3.0, "fitIntercept": False},
        {"regParam": 0.01, "standardization": False},
        {"regParam": 3.0, "solver": "l-bfgs"},
        {"regParam": 2.0, "elasticNetParam": 1.0, "solver": "normal"},
        {"regParam": 0.1, "elasticNetParam": 0.5, "solver": "l-bfgs", "standardization": False},
        {"loss": "huber"},
        {"loss": "huber", "regParam": 0.001, "epsilon": 2.0, "maxBlockSizeInMB": 0.004},
        {"loss": "huber", "regParam": 1e-5, "standardization": False, "fitIntercept": False},
    ],
    ids=str,
)
def test_the_optimum_is_mllibs(spark, params):
    ours, stock = both(dataset(spark, "diabetes"), weightCol="weight", **params)
    found, expected = (regression_objective(m, *arrays("diabetes")) for m in (ours, stock))
    assert found == pytest.approx(expected, rel=1e-6)
    assert_allclose(ours.coefficients, stock.coefficients, rtol=1e-3, atol=0.05)
    assert ours.scale == pytest.approx(stock.scale, rel=1e-4)
    history, theirs = ours.summary.objectiveHistory, stock.summary.objectiveHistory
    assert history[-1] == pytest.approx(theirs[-1], rel=1e-6)
    assert ours.summary.totalIterations == len(history) - 1


@pytest.mark.parametrize(
    "params", [{}, {"weightCol": "weight", "regParam": 0.3}, {"fitIntercept": False}], ids=str
)
def test_the_summary_is_mllibs(spark, params):
    frame = dataset(spark, "diabetes")
    ours, stock = both(frame, **params)
    assert ours.hasSummary
    fit_only = ["coefficientStandardErrors", "tValues", "pValues"]
    anywhere = ["r2", "r2adj", "rootMeanSquaredError", "degreesOfFreedom", "devianceResiduals"]
    for field in fit_only + anywhere:
        expected = getattr(stock.summary, field)
        assert_allclose(getattr(ours.summary, field), expected, rtol=1e-7, atol=1e-14)
    held_out = frame.where("id % 2 = 0")
    assert ours.evaluate(held_out).r2 == pytest.approx(stock.evaluate(held_out).r2)
    assert ours.copy().summary.numInstances == frame.count()


def test_no_p_values_without_a_cholesky_solve(spark):
    model = LinearRegression(regParam=1.0, elasticNetParam=1.0).fit(dataset(spark, "diabetes"))
    with pytest.raises(Exception, match="No p-value available"):
        _ = model.summary.pValues


def test_a_constant_column_and_a_constant_label(spark):
    x, y, _ = arrays("diabetes")
    x = np.column_stack([x, np.full(len(x), 0.1)])
    ours, stock = both(frame_of(spark, x, y), regParam=0.1, solver="l-bfgs")
    assert ours.coefficients[10] == 0
    assert_allclose(ours.coefficients.toArray(), stock.coefficients.toArray(), rtol=1e-4)
    flat = LinearRegression().fit(frame_of(spark, x, np.full(len(x), 0.7)))
    assert (flat.coefficients.numNonzeros(), flat.intercept) == (0, pytest.approx(0.7))


@pytest.mark.slow
def test_wide_sparse_rows_stay_sparse(spark):
    draws, width = np.random.default_rng(0), 300_000
    columns = [np.unique(draws.zipf(1.3, 20) % width) for _ in range(2000)]
    rows = [(Vectors.sparse(width, c, np.ones(len(c))), float((c % 3).sum())) for c in columns]
    frame = spark.createDataFrame(rows, ["features", "label"]).localCheckpoint()
    params = {"regParam": 0.5, "elasticNetParam": 0.5, "solver": "l-bfgs"}
    ours, stock = both(frame, **params)
    assert sum(rank.data_bytes for rank in ours.fitReport.ranks) < 1e6
    difference = sparse.csr_matrix(ours.coefficients.toArray() - stock.coefficients.toArray())
    assert abs(difference).max() < 1e-3
    assert ours.summary.objectiveHistory[-1] == pytest.approx(
        stock.summary.objectiveHistory[-1], rel=1e-6
    )
    with pytest.raises(SettingError, match="at most 4096 features"):
        LinearRegression(solver="normal").fit(frame)


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"regParam": -1.0}, "regParam"),
        ({"solver": "sgd"}, "solver"),
        ({"loss": "huber", "solver": "normal"}, "huber"),
        ({"loss": "huber", "elasticNetParam": 0.5}, "huber"),
        ({"predictionCol": "weight"}, "already exists"),
    ],
)
def test_what_mllib_refuses_is_refused(spark, params, named):
    with pytest.raises(Exception, match=named):
        LinearRegression(**params).fit(dataset(spark, "diabetes"))
