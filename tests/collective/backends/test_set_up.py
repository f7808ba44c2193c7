"""A torch backend's set-up has a deadline, and a fit falls back to tcp. Gloo stands in for NCCL."""

import threading
import types
from functools import partial

import pytest
import torch

from spark_dist.collective import CollectiveError
from spark_dist.collective.backends import torch_backend
from spark_dist.collective.backends.torch_backend import TorchBackend
from tests.support.ranks import on_ranks, outcomes


def connect_and_add(group):
    return group.connect_backend(), group.backend, group.all_reduce(torch.ones(2)).tolist()


@pytest.fixture
def firewall(monkeypatch):
    """Set-up blocks in native code on rank 0, and rank 1's first call never completes."""
    released, aborted = threading.Event(), threading.Event()
    never = types.SimpleNamespace(is_completed=lambda: False)
    group = types.SimpleNamespace(allreduce=lambda *_: never, abort=aborted.set)
    monkeypatch.setattr(torch_backend, "SET_UP_SECONDS", 0.3)
    monkeypatch.setattr(
        TorchBackend, "_create", lambda self, *_: (self._channel.rank or released.wait()) and group
    )
    yield aborted
    released.set()


def test_a_backend_that_connects_is_kept():
    assert on_ranks(connect_and_add, 2, backend="gloo") == [("", "gloo", [2, 2])] * 2


def test_one_that_hangs_is_given_up_on_every_rank(firewall):
    first, second = on_ranks(connect_and_add, 2, backend="gloo")
    assert first == second and first[1:] == ("tcp", [2, 2])
    assert "did not connect in 0.3 s" in first[0] and firewall.wait(10)


def test_one_ranks_error_ends_the_wait_of_all(firewall, monkeypatch):
    create = TorchBackend._create
    monkeypatch.setattr(torch_backend, "SET_UP_SECONDS", 1000)

    def failing(self, *arguments):
        if self._channel.rank == 2:
            raise RuntimeError("Duplicate GPU detected")
        return create(self, *arguments)

    monkeypatch.setattr(TorchBackend, "_create", failing)
    fault = "gloo set-up failed on rank 2: Duplicate GPU detected"
    assert on_ranks(connect_and_add, 3, backend="gloo") == [(fault, "tcp", [3, 3])] * 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs NCCL to fail")
def test_nccl_without_a_gpu_falls_back():
    for fault, *rest in on_ranks(connect_and_add, 2, backend="nccl"):
        assert "nccl" in fault and rest == ["tcp", [2, 2]]


def test_the_store_keeps_to_the_ranks_ports():
    def port_of_store(ports, group):
        group._world.links.ports = ports or [group._world.links.addresses[0][1]]
        return group.connect_backend() or group._route.torch_backend()._store.port

    ports = range(29630, 29640)
    assert set(on_ranks(partial(port_of_store, ports), 2, backend="gloo")) < set(ports)
    fault = "gloo set-up failed on rank 0: none of spark.dist.ports is free"
    assert on_ranks(partial(port_of_store, None), 2, backend="gloo") == [fault] * 2


def test_a_build_without_the_backend_falls_back(monkeypatch):
    monkeypatch.setattr(torch_backend, "is_available", lambda name: False)
    fault = "the nccl backend needs a build of PyTorch that has it"
    assert on_ranks(connect_and_add, 2, backend="nccl") == [(fault, "tcp", [2, 2])] * 2


def test_a_users_own_call_fails_at_the_deadline(firewall):
    errors = outcomes(lambda group: group.all_reduce(torch.ones(1)), 2, backend="gloo")
    assert all(isinstance(error, CollectiveError) for error in errors)
    assert any("did not connect in 0.3 s" in str(error) for error in errors)
