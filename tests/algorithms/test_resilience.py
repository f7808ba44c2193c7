"""Every algorithm resumes from any snapshot, and gives the same model on rows that do not fit."""

import contextlib
import dataclasses
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets

from spark_dist.algorithms import kmeans, pca
from spark_dist.algorithms.kmeans import bisecting
from spark_dist.algorithms.lda import online
from spark_dist.algorithms.linear import glm, linear_regression, linear_svc, logistic_regression
from spark_dist.algorithms.mixture import gaussian_mixture
from spark_dist.algorithms.mlp import perceptron
from spark_dist.algorithms.trees import boosting
from spark_dist.collective import Group
from spark_dist.engines import Budget, Rows, SpillManager
from spark_dist.errors import SettingError
from spark_dist.utils.snapshots import Snapshots
from tests.support.ranks import blocks_of, fit, make_engine

X, Y = datasets.load_digits(return_X_y=True)
X, Y = X[:600] + 1000 * (np.arange(64) == 5), Y[:600] % 3
WIDE = sparse.hstack([sparse.csr_matrix(X[:, 6:]), sparse.csr_matrix((600, 5000))], "csr")
CASES = {
    "newton": (logistic_regression, X, {"reg_param": 0.01, "elastic_net": 0.5, "max_iter": 5}),
    "l-bfgs": (linear_regression, WIDE, {"reg_param": 0.1, "max_iter": 8}),
    "k-means": (kmeans, X, {"k": 8, "max_iter": 6}),
    "cosine": (kmeans, X, {"k": 3, "distance": "cosine", "init_mode": "random"}),
    "bisecting": (bisecting, X, {"k": 6, "max_iter": 4}),
    "boosting": (boosting, X, {"rounds": 6, "subsampling_rate": 0.7}),
    "hinge": (linear_svc, X[:, :12], {"reg_param": 0.1, "max_iter": 12}),
    "irls": (glm, X[:, 18:23], {"variance_power": 1.0, "link": "log"}),
    "em": (gaussian_mixture, X[:, 18:23], {"max_iter": 4}),
    "perceptron": (perceptron, X, {"layers": (64, 4, 3), "max_iter": 5}),
    "lda": (online, X[:, 6:30] // 12, {"k": 2, "max_iter": 4, "rate": 0.1, "offset": 1.0}),
    "lanczos": (pca, WIDE, {"k": 2}),
    "block lanczos": (pca, X @ np.random.default_rng(0).normal(size=(64, 1500)), {"k": 2}),
}


def labels_for(case):
    return Y % 2 if case == "hinge" else Y


def numbers(result):
    if hasattr(result, "trees"):
        return np.concatenate([tree.prediction for tree in result.trees])
    if hasattr(result, "covariances"):
        return result.means
    return np.ravel(dataclasses.astuple(result)[0])


@pytest.mark.parametrize("case", CASES)
def test_a_fit_resumes_on_other_ranks(case, engine):
    algorithm, x, options = CASES[case]
    taken, steps, later_steps = [], [], []
    whole = fit(
        *(algorithm, x, labels_for(case)),
        **{"engine": engine, "ranks": 2, **options},
        snapshots=lambda rank: Snapshots(None, taken.append if rank == 0 else None),
        progress=lambda *step: steps.append(step),
    )
    for saved in (taken[0], taken[len(taken) // 2], taken[-1]):
        later_steps.clear()
        resumed = fit(
            *(algorithm, x, labels_for(case)),
            **{"engine": engine, "ranks": 2 if case == "lanczos" else 1, **options},
            snapshots=lambda rank, saved=saved: Snapshots(saved),
            progress=lambda *step: later_steps.append(step),
        )
        assert_allclose(numbers(resumed), numbers(whole), rtol=1e-7, atol=1e-9)
    assert len(later_steps) <= 2 < len(steps)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_that_began_alone_resumes_on_more_ranks(case):
    algorithm, x, options = CASES[case]
    run, taken = partial(fit, algorithm, x, labels_for(case), **options), []
    whole = run(snapshots=lambda _: Snapshots(None, taken.append))
    for saved in (taken[len(taken) // 2], taken[-1]):
        resumed = run(ranks=3, snapshots=lambda _, saved=saved: Snapshots(saved))
        assert_allclose(numbers(resumed), numbers(whole), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("layout", ["dense", "mixed"])
@pytest.mark.parametrize("case", ["newton", "k-means", "cosine", "boosting"])
def test_rows_beyond_the_budget(case, engine, layout, tmp_path):
    algorithm, x, options = CASES[case]
    x = np.tile(x, (12, 1)) + np.arange(7200)[:, None] % 7

    def run(budget):
        with contextlib.closing(make_engine(engine)) as made:
            made.use_threads(2)
            made.resize = lambda blocks: ([block] for block in blocks)
            with contextlib.closing(SpillManager(made, budget)) as parking:
                blocks = blocks_of(x, np.tile(Y, 12).astype(float), None, layout, 500)
                result = algorithm.fit(
                    Rows.load(made, 64, blocks, parking), Group(), algorithm.Options(**options)
                )
                assert list(tmp_path.iterdir()) == []
                return numbers(result), parking

    found, parking = run(Budget(x.nbytes / 3, x.nbytes / 8, str(tmp_path)))
    assert parking.file.nbytes > x.nbytes / 2 and (parking.host_bytes > 0) == (engine == "torch")
    assert_array_equal(found, run(Budget())[0])


def test_nowhere_to_spill(tmp_path):
    with pytest.raises(SettingError, match=r"cannot spill rows to .*absent.* spark\.local\.dir"):
        SpillManager(make_engine("numpy"), Budget(0, None, str(tmp_path / "absent"))).place(X)


CAPPED = """
import resource, sys, numpy as np, psutil
from spark_dist.algorithms.linear import logistic_regression as algorithm
from spark_dist.cluster.executor.memory import MemoryLimits
from spark_dist.collective import Group
from spark_dist.engines import HostBlock, SpillManager, Rows, create_engine

def fit(blocks):
    draws, engine = np.random.default_rng(0), create_engine("numpy")
    made = (draws.random((2048, 128)) for _ in range(blocks))
    made = (HostBlock(x, {"label": 1.0 * (x[:, 0] > draws.random(len(x)))}) for x in made)
    parking = SpillManager(engine, MemoryLimits().budget(1, 2048 * blocks))
    found = algorithm.fit(Rows.load(engine, 128, made, parking), Group(), algorithm.Options())
    return found.coefficients.tobytes(), parking.file.nbytes

fit(4)  # loads the libraries
cap = psutil.Process().memory_info().vms + (120 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, -1))
capped, spilled = fit(120)
resource.setrlimit(resource.RLIMIT_AS, (cap + (1 << 30), -1))
print(spilled >> 20, (capped, 0) == fit(120))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
@pytest.mark.slow
def test_240_mb_of_rows_under_a_real_cap_of_120(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    spilled, same = subprocess.check_output([sys.executable, "-c", CAPPED], text=True).split()
    assert int(spilled) >= 160 and same == "True"
    assert list(tmp_path.iterdir()) == []
