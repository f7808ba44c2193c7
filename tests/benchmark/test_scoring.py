"""That the benchmark of the boosters' scoring runs, and that its sides agree."""

import json

import numpy as np
import pytest

from spark_dist.benchmark import scoring
from spark_dist.benchmark.datasets import public
from spark_dist.benchmark.datasets.base import Sample

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_scoring(spark, monkeypatch, library):
    draws = np.random.default_rng(0)
    x = np.c_[draws.normal(size=500), draws.integers(4, size=500)]
    label = 1.0 * (x[:, 0] + x[:, 1] % 2 > 1)
    monkeypatch.setattr(public, "flights", lambda: public.Table(Sample(x, label, label), {1: 4}))
    monkeypatch.setattr(scoring, "ROUNDS", 3)
    results = json.loads(json.dumps(scoring.compare(library, spark, 1, 1)))
    means = {side: found["mean"] for side, found in results.items()}
    assert means.keys() >= {"compiled", "uncompiled", "library"}
    assert list(means.values()) == pytest.approx([means["library"]] * len(means), abs=1e-7)
    assert f"{library}, 3 rounds" in scoring.describe(library, results)
