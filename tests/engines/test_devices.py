import subprocess
import sys

import pytest

from spark_dist.engines import Device, DeviceError, create_engine
from spark_dist.engines.devices import visible_index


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
