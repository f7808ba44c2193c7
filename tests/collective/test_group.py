import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spark_dist.collective import (
    CollectiveError,
    CollectiveMismatch,
    CollectiveTimeout,
    Group,
    PeerLost,
)
from tests.support.ranks import DEVICE, on_ranks, outcomes

REFERENCES = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max}


@pytest.mark.parametrize("length", [0, 1, 7, 100_003])
@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
def test_every_collective_at_every_size(size, length):
    inputs = np.random.default_rng(size).normal(size=(size, length))
    untouched = inputs.copy()

    def work(group):
        own = inputs[group.rank]
        return (
            group.all_reduce(own),
            [group.broadcast(own, src) for src in range(size)],
            group.all_gather(own),
        )

    results = on_ranks(work, size)
    for total, broadcast, gathered in results:
        np.testing.assert_allclose(total, inputs.sum(axis=0), atol=1e-13)
        assert total.tobytes() == results[0][0].tobytes()
        np.testing.assert_array_equal(broadcast, inputs)
        np.testing.assert_array_equal(gathered, inputs)
    np.testing.assert_array_equal(inputs, untouched)


@given(
    size=st.integers(1, 7),
    shape=st.lists(st.integers(0, 4), max_size=3),
    op=st.sampled_from(list(REFERENCES)),
    dtype=st.sampled_from(["float32", "float64", "int32", "int64"]),
)
def test_reductions_match_numpy(size, shape, op, dtype):
    inputs = np.random.default_rng(0).integers(-3, 4, (size, *shape)).astype(dtype)
    for result in on_ranks(lambda group: group.all_reduce(inputs[group.rank, ...].T, op), size):
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, REFERENCES[op](inputs, axis=0).T)


@pytest.mark.parametrize("op", REFERENCES)
def test_sockets_agree_with_gloo(op):
    inputs = np.random.default_rng(0).normal(size=(3, 40, 2))

    def work(group):
        own = inputs[group.rank]
        return [group.all_reduce(own, op), group.broadcast(own, 2), *group.all_gather(own)]

    np.testing.assert_allclose(on_ranks(work, 3), on_ranks(work, 3, backend="gloo"), rtol=1e-13)


@pytest.mark.parametrize("backend", ["tcp", "gloo"])
def test_results_have_the_form_of_the_input(backend):
    def work(group):
        tensor = torch.full((2,), group.rank + 1.0)
        return group.all_reduce(tensor), group.all_gather(tensor), group.all_gather(group.rank)

    total, tensors, numbers = on_ranks(work, 2, backend=backend)[1]
    assert torch.equal(total, torch.tensor([3.0, 3.0]))
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [2, 2]]
    assert numbers == [0, 1] and np.isscalar(numbers[0])


@pytest.mark.skipif(DEVICE != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("backend", ["tcp", "nccl"])
def test_tensors_on_gpus(backend):
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a GPU for each rank")

    def work(group):
        torch.cuda.set_device(group.rank % torch.cuda.device_count())
        own = torch.full((3,), group.rank + 1.0, device="cuda")
        results = [group.all_reduce(own), group.broadcast(own, 1), *group.all_gather(own)]
        assert all(result.device == own.device for result in results)
        return [result[0].item() for result in results]

    assert on_ranks(work, 2, backend=backend) == [[3, 2, 1, 2]] * 2


@pytest.mark.parametrize("backend", ["tcp", "gloo"])
@pytest.mark.parametrize(
    ("odd_call", "named"),
    [
        (lambda group: group.all_reduce(np.zeros(50_000)), "float64[50000]"),
        (lambda group: group.all_reduce(np.zeros(4, "int64")), "int64[4]"),
        (lambda group: group.all_reduce(np.zeros(4), "max"), "all_reduce[max]"),
        (lambda group: group.broadcast(np.zeros(4)), "broadcast"),
        (lambda group: group.all_gather(np.zeros(4)), "all_gather"),
    ],
)
def test_ranks_that_disagree_are_told_so(odd_call, named, backend):
    def work(group):
        return odd_call(group) if group.rank == 3 else group.all_reduce(np.zeros(4))

    errors = outcomes(work, 5, timeout=30, backend=backend)
    assert all(isinstance(error, CollectiveMismatch | PeerLost) for error in errors)
    assert any(named in str(error) and "rank 3" in str(error) for error in errors)


@pytest.mark.parametrize("calls_first", [0, 1])
@pytest.mark.parametrize("leaver", [0, 1])
def test_a_rank_that_leaves_is_named(leaver, calls_first):
    def work(group):
        for _ in range(calls_first + (group.rank != leaver)):
            group.all_reduce(1)

    error = outcomes(work, 2, timeout=200)[1 - leaver]
    assert isinstance(error, PeerLost)
    assert f"rank {leaver} went away" in str(error)


@pytest.mark.parametrize("sleeper", [0, 1])
def test_a_silent_rank_meets_the_deadline(sleeper):
    def work(group):
        return time.sleep(1.5) if group.rank == sleeper else group.all_reduce(1)

    error = outcomes(work, 2, timeout=0.3)[1 - sleeper]
    assert isinstance(error, CollectiveTimeout)
    assert f"for rank {sleeper}" in str(error)


def test_a_slow_rank_is_waited_for():
    def work(group):
        time.sleep(1.3 * group.rank)
        return group.all_reduce(1)

    assert on_ranks(work, 2) == [2, 2]


def test_bad_arguments():
    group = Group()
    with pytest.raises(ValueError, match="op must be"):
        group.all_reduce(1, "mean")
    with pytest.raises(ValueError, match="src is 1"):
        group.broadcast(1, src=1)
    with pytest.raises(TypeError, match="take numbers"):
        group.all_gather({"a": 1})
    group.close()
    with pytest.raises(CollectiveError, match="closed"):
        group.all_reduce(1)
