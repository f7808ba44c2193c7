import contextlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from spark_dist.algorithms.mlp import float32_rows
from spark_dist.algorithms.mlp.float32_rows import Float32Rows
from spark_dist.engines import Budget, Rows, SpillManager, create_engine
from tests.support.ranks import blocks_of

ENGINE = create_engine("numpy")
X = np.random.default_rng(0).integers(3, size=(640, 4)) * 1.0
LABEL, WEIGHT = np.arange(640.0), np.arange(1.0, 641)


def loaded(layout, spill_manager=None):
    return Rows.load(ENGINE, 4, blocks_of(X, LABEL, WEIGHT, layout, height=20), spill_manager)


def is_kept(converted):
    leader = converted.leaders.blocks[0]
    return converted.read(leader) is converted.read(leader)


@pytest.mark.parametrize("spills", [False, True])
def test_runs_have_every_row_and_are_enough_for_the_threads(spills):
    origin = np.array([0, 7.0, 0, 0])
    with contextlib.closing(SpillManager(ENGINE, Budget(0) if spills else Budget())) as manager:
        converted = Float32Rows(loaded("mixed", manager).shifted(origin), 0)
        runs = [converted.read(leader) for leader in converted.leaders.blocks]
        assert is_kept(converted) != spills
    assert len(runs) == 16
    assert {run.features.as_numpy().dtype.name for run in runs} == {"float32"}
    assert_array_equal(np.vstack([run.features.filled() for run in runs]), X - origin)
    assert_array_equal(np.hstack([[run.label, run.weight] for run in runs]), [LABEL, WEIGHT])


def test_the_copy_leaves_the_solver_its_memory(monkeypatch):
    monkeypatch.setattr(float32_rows, "free_memory", lambda _: 100_000)
    assert is_kept(Float32Rows(loaded("dense"), 70_000))
    assert not is_kept(Float32Rows(loaded("dense"), 90_000))


def test_a_large_sparse_block_is_not_filled_in(monkeypatch):
    monkeypatch.setattr(float32_rows, "_MOST_FILLED_VALUES", 79)
    converted = Float32Rows(loaded("mixed"), 0)
    dense, large = map(converted.read, converted.leaders.blocks[:2])
    assert dense.features.as_numpy().dtype == np.float32
    assert sparse.issparse(large.features.on_host())
