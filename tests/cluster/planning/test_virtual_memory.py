"""YARN's check of virtual memory, in the planner, the doctor and a rank."""

import math
import resource
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from spark_dist import diagnosis
from spark_dist.cluster.backends.classic.jobs import worker_variables
from spark_dist.cluster.executor import allocators, memory
from spark_dist.cluster.planning.elastic import Patience, replanned
from spark_dist.cluster.planning.hardware import check_address_space
from spark_dist.cluster.planning.route import DataSize, Setbacks, choose_route
from spark_dist.cluster.planning.virtual_memory import virtual_limit
from spark_dist.cluster.routes import out_of_memory
from spark_dist.errors import (
    DeviceUnavailable,
    OutOfMemory,
    RecoveryWarning,
    SettingError,
    UnsupportedError,
)
from tests.cluster.planning.test_containers import FIT, LARGE, MEBIBYTE, POD, YARN, cluster

CHECKED = {"yarn.nodemanager.resource.memory.enforced": "false"}
RATIO, STEP = "yarn.nodemanager.vmem-pmem-ratio", "yarn.scheduler.minimum-allocation-mb"


def among_sparks(hadoop):
    return {f"spark.hadoop.{name}": value for name, value in (CHECKED | hadoop).items()}


@pytest.mark.parametrize(
    ("hadoop", "mebibytes"),
    [
        ({}, math.inf),
        (CHECKED, 2048 * 2.1),
        ({"yarn.nodemanager.elastic-memory-control.enabled": "true"}, 2048 * 2.1),
        (CHECKED | {"yarn.nodemanager.vmem-check-enabled": "false"}, math.inf),
        (CHECKED | {RATIO: "5", STEP: "32"}, 1408 * 5),
        (CHECKED | {STEP: "32", "yarn.resourcemanager.scheduler.class": "a.FairScheduler"}, 4300.8),
    ],
)
def test_the_limit_is_the_node_managers(hadoop, mebibytes):
    assert virtual_limit(hadoop.get, 1408 * MEBIBYTE) == pytest.approx(mebibytes * MEBIBYTE)


def test_ranks_are_as_many_as_have_address_space():
    def ranks(master, **hadoop):
        found = cluster(master, more=among_sparks(hadoop), memory="1g", memoryOverhead="3g")
        return choose_route(found, FIT, LARGE).plan.ranks, found.has_room_to_stream

    assert ranks(YARN) == ranks(POD, **{RATIO: "1"}) == (4, True)
    assert ranks(YARN, **{RATIO: "1.3"}) == (2, False)


def test_without_any_a_fit_is_refused_before_a_row_is_packed():
    tight = cluster(YARN, more=among_sparks({STEP: "32"}))
    with pytest.raises(UnsupportedError, match=r"virtual memory leaves .* 0 MiB"):
        choose_route(tight, FIT, DataSize())
    with pytest.raises(DeviceUnavailable, match="vmem-check-enabled=false"):
        check_address_space(cluster(YARN, more=among_sparks({}), memoryOverhead="4g"), "gpu")


def executors(count, overhead="1g", **more):
    """Of 4 cores. By default, each has address space for one rank."""
    one = cluster(YARN, more=among_sparks({}), memoryOverhead=overhead)
    every = tuple(replace(one.executors[0], id=str(n)) for n in range(count))
    return replace(one, executors=every, **more)


@pytest.mark.parametrize(
    ("tight", "most"),
    [
        (executors(2), 2),
        (executors(1, most_executors=3), 3),
        (executors(2, dynamic_allocation=True, most_executors=9), 1),
    ],
)
def test_too_many_workers_are_refused_with_both_remedies(tight, most):
    asking = replace(FIT, num_workers=4)
    words = rf"1,135 MiB, enough for 1 .*memoryOverhead=3g\. Or lower numWorkers to {most}\."
    with pytest.raises(SettingError, match=words):
        choose_route(tight, asking, DataSize())
    assert choose_route(tight, replace(FIT, num_workers=most), LARGE).plan.ranks == most
    roomy = replace(tight, virtual_room=executors(1, "3g").virtual_room)
    assert choose_route(roomy, asking, LARGE).plan.ranks == 4


def test_workers_that_are_asked_for_are_spread_and_stay_so_after_a_loss():
    plan = choose_route(executors(3, version=(3, 5, 0)), replace(FIT, num_workers=3), LARGE).plan
    assert plan.rank_slots == {"0": 1, "1": 1, "2": 1}
    assert replanned(plan, executors(2), 3, deals_late=True, elastic=False).ranks == 2
    insisting = replace(FIT, num_workers=3, patience=Patience(insists=True))
    with pytest.raises(SettingError, match="lower numWorkers to 2"):
        choose_route(executors(2, most_executors=3), insisting, LARGE, Setbacks(unreachable=True))


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"checks_container": False}, UnsupportedError),
        ({"num_workers": 1}, SettingError),
        ({"has_fallback": False}, SettingError),
    ],
)
def test_no_setting_gets_a_rank_that_has_no_address_space(given, error):
    with pytest.raises(error, match=r"too little for a rank\. Set spark\.executor\.memoryOverhead"):
        choose_route(executors(1, virtual_room=600 * MEBIBYTE), replace(FIT, **given), DataSize())


def test_rows_spill_within_host_memory_if_they_could_not_be_mapped(monkeypatch):
    monkeypatch.setattr(memory, "room_under_cap", lambda: 600 * MEBIBYTE)
    limits = memory.MemoryLimits(host=4 << 30, virtual_allowance=1 << 30)
    assert limits.budget(1, 0).host == 300 * MEBIBYTE
    assert replace(limits, host=MEBIBYTE).budget(1, 0).host == MEBIBYTE


def test_a_rank_that_runs_out_of_address_space_names_the_settings(monkeypatch):
    def launch(plan, work):
        raise OutOfMemory("rank 1 failed with MemoryError")

    monkeypatch.setattr(out_of_memory, "_replace_idle_workers", lambda *_: None)
    plan = choose_route(executors(2), replace(FIT, num_workers=2), LARGE).plan
    words = "virtual memory leaves .*memoryOverhead=3g. Or lower numWorkers"
    with pytest.warns(RecoveryWarning), pytest.raises(UnsupportedError, match=words):
        out_of_memory.launch_within_memory(None, SimpleNamespace(launch=launch), plan, None)


def test_the_doctor_reads_yarns_settings_and_its_remedy_suffices(tmp_path, monkeypatch):
    site, conf = tmp_path / "yarn-site.xml", {"spark.master": YARN, "spark.executor.cores": "4"}
    entries = (
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in CHECKED.items()
    )
    site.write_text(f"<configuration>{''.join(entries)}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    conf["spark.executor.memoryOverhead"] = "2g"
    found = diagnosis.of_settings(conf)
    assert any("check of virtual memory" in finding.text for finding in found.findings)
    assert not diagnosis.of_settings(conf | found.corrections).findings
    site.write_text("<configuration>")
    with pytest.raises(SettingError, match=r"cannot read .*yarn-site\.xml"):
        diagnosis.of_settings(conf)


def test_a_rank_cannot_map_more_than_its_share(monkeypatch):
    monkeypatch.setattr(allocators, "spare_address_space", lambda: None)
    monkeypatch.setattr(memory, "_held_by_others", lambda ranks, size_of: 100 * MEBIBYTE)
    before = resource.getrlimit(resource.RLIMIT_AS)
    share = psutil.Process().memory_info().vms + 900 * MEBIBYTE
    with memory.MemoryLimits(virtual_allowance=2 * share + 100 * MEBIBYTE).capped(2):
        assert allocators.address_space() == share
        with pytest.raises(MemoryError):
            bytes(1 << 30)
    assert resource.getrlimit(resource.RLIMIT_AS) == before


@pytest.mark.parametrize("start", ["allocators.spare_address_space()", "spark_dist.install()"])
def test_arrow_reserves_no_gibibyte_in_a_container(monkeypatch, start):
    program = f"""
import spark_dist
from spark_dist.cluster.executor import allocators
{start}
import psutil, pyarrow
before = psutil.Process().memory_info().vms
pyarrow.allocate_buffer(1000)
assert psutil.Process().memory_info().vms - before < 256 << 20
"""
    monkeypatch.setenv("NM_HOST", "node")
    subprocess.run([sys.executable, "-c", program], check=True)


def test_workers_that_load_arrow_first_are_set_up_by_their_environment():
    context = SimpleNamespace(environment={"OWN": "1"})
    with worker_variables(context, {"OWN": "2", **allocators.SMALL_RESERVATIONS}):
        assert context.environment == {"OWN": "1", **allocators.SMALL_RESERVATIONS}
    assert context.environment == {"OWN": "1"}
