"""A server that loads its models, and perhaps scores, before it forks its workers."""

import os
import subprocess
import sys

import pytest

from tests.support.boosters import frame_of, records, regressor
from tests.support.serving import saved

SERVER = """
import os, signal, sys
import numpy as np
from spark_dist import serving

def forked(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

values = np.random.default_rng(0).normal(size=(1000, 3))
rows = [{"features": list(row), "x": row[0], "a.b c": row[1], "city": ""} for row in values]
predictor = serving.load(sys.argv[1])
score = lambda: list(predictor.predict(rows)["prediction"])
forked(score)
expected = score()

def check():
    assert score() == expected

forked(lambda: (check(), forked(check)))
check()
"""


def estimator_of(library):
    if library != "torch":
        return regressor(library, 1)
    from spark_dist.torch import TorchRegressor

    return TorchRegressor(labelCol="target", epochs=1, batchSize=1000)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "torch"])
def test_a_child_scores_as_its_parent(spark, tmp_path, library):
    spark.conf.set("spark.dist.driverData", "1m")
    frame = frame_of(spark, records(300).dropna(subset="x"))
    folder = saved(estimator_of(library).fit(frame), tmp_path)
    threads = {**os.environ, "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", SERVER, folder], check=True, env=threads)
