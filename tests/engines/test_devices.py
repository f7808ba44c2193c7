import json
import os
import subprocess
import sys

import pytest

from spark_dist.engines import Device, DeviceError, create_engine
from spark_dist.engines.devices import DEVICE_KINDS, discovery_script, visible_index


@pytest.mark.parametrize(
    ("address", "mask", "index"),
    [
        ("2", None, 2),
        ("5", "3,5", 1),
        ("0", "3,5", None),
        ("GPU-b", "GPU-a,GPU-b", 1),
        ("1", "GPU-a,GPU-b", 1),
        ("made-up", None, None),
    ],
)
def test_addresses_are_translated_under_a_mask(address, mask, index):
    assert visible_index(address, mask) == index


def test_a_missing_device_is_named():
    with pytest.raises(DeviceError, match="device gpu:63 is not there"):
        create_engine("torch", Device("gpu", "63"))


def test_missing_torch_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(DeviceError, match="needs the package torch"):
        create_engine("torch")


def test_the_core_imports_neither_spark_nor_torch():
    program = (
        "import sys, spark_dist, spark_dist.benchmark.kernels, spark_dist.cli;"
        "print({'pyspark', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


CHIPS = """NPU ID  Chip ID  Chip Logic ID  Chip Name
4       0        0              Ascend 910B3
4       1        -              Mcu
6       0        1              Ascend 910B3"""


@pytest.mark.parametrize(
    ("kind", "tool", "output"), [("gpu", "nvidia-smi", "0\n1"), ("npu", "npu-smi", CHIPS)]
)
def test_discovery_scripts(tmp_path, kind, tool, output):
    def discover(**more):
        environment = {"PATH": f"{tmp_path}:{os.defpath}", **more}
        return json.loads(subprocess.check_output([discovery_script(kind)], env=environment))

    (tmp_path / tool).write_text(f"#!/bin/sh\necho '{output}'\n")
    (tmp_path / tool).chmod(0o755)
    mask = DEVICE_KINDS[kind].visibility_variable
    assert discover() == {"name": kind, "addresses": ["0", "1"]}
    assert discover(**{mask: "3, 5"})["addresses"] == ["3", "5"]
    assert discover(**{mask: ""})["addresses"] == []
    (tmp_path / tool).write_text("#!/bin/sh\nexit 9\n")
    with pytest.raises(subprocess.CalledProcessError):
        discover()


def test_the_devices_that_a_container_sees(tmp_path):
    for name in ("davinci6", "davinci4", "davinci_manager", "nvidia0"):
        (tmp_path / name).touch()
    assert Device("npu").nodes(tmp_path) == (4, 6)
