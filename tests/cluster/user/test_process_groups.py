"""How `run` takes part in torch.distributed, also where a release has other private names."""

import os
import sys

import psutil
import pytest
import torch.distributed as dist

import spark_dist.collective
from spark_dist.cluster.executor.work import lone_rank
from spark_dist.cluster.user import torchrun
from spark_dist.cluster.user.torchrun import TorchrunOptions, launched
from spark_dist.engines import Device
from spark_dist.errors import SettingError

C10D = dist.distributed_c10d


def running(*barred):
    reasons = {name: f"{name} is barred." for name in barred}
    return launched(lone_rank(Device(), 1), TorchrunOptions(None, range(0), reasons))


def renamed_handlers(patch):
    patch.delitem(sys.modules, "torch.distributed.rendezvous")


def other_parameters(patch):
    helper = C10D._new_process_group_helper
    patch.setattr(C10D, "_new_process_group_helper", lambda *args, **more: helper(*args, **more))


def no_stand_in(patch):
    patch.setitem(sys.modules, "spark_dist.collective.process_group", None)
    patch.delattr(spark_dist.collective, "process_group", raising=False)


@pytest.mark.parametrize("change", [renamed_handlers, other_parameters, no_stand_in])
def test_a_changed_torch_works_but_is_refused_barred_sockets(change, monkeypatch):
    before = dist.init_process_group
    monkeypatch.setattr(torchrun, "retire", lambda: setattr(C10D._world, "group_count", 0))
    change(monkeypatch)
    for barred in ([], ["nccl"]):
        with running(*barred):
            dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
            assert dist.get_backend_config(dist.new_group()) == dist.get_backend_config()
            assert "cpu:gloo" in dist.get_backend_config()
    with running("gloo"):
        for start in (dist.init_process_group, lambda: dist.init_device_mesh("cpu", (1,))):
            with pytest.raises(SettingError, match=r"gloo is barred\. .* PyTorch 2"):
                start()
    assert dist.init_process_group is before


@pytest.mark.parametrize(("barred", "backend"), [([], "gloo"), (["gloo"], "spark_dist")])
def test_a_library_may_call_torchs_helper_with_keywords(barred, backend):
    with running(*barred):
        dist.init_process_group("gloo")
        group, _ = C10D._new_process_group_helper(
            1, 0, [], "gloo", dist.HashStore(), group_name="own", timeout=dist.default_pg_timeout
        )
        assert (dist.get_backend(group), group.group_name) == (backend, "own")


def test_a_tcp_url_of_the_master_address_gets_the_confined_store():
    with running():
        dist.init_process_group(
            "gloo", "tcp://{MASTER_ADDR}:{MASTER_PORT}".format(**os.environ), rank=0, world_size=1
        )
        listening = [one for one in psutil.Process().net_connections() if one.status == "LISTEN"]
        ours = [one.laddr for one in listening if one.laddr.port == int(os.environ["MASTER_PORT"])]
        assert [address.ip for address in ours] == ["127.0.0.1"]
