"""A kernel's code is found without Numba wherever it lies, and is not used once outdated."""

import os
import subprocess
import sys
import zipfile

import pytest

from spark_dist.engines.cpu.jit import cache

SOURCE = """
from spark_dist.engines.cpu.jit.kernel import compiled

@compiled()
def times(x: int) -> int:
    return {factor} * x
"""
CALL = "import sys; from sample import times; print(times(2), 'numba' in sys.modules)"


@pytest.fixture
def start(tmp_path):
    """Starts a Python that imports from `path`, for a user whose cache folder is a new one."""

    def started(path, code=CALL, **variables):
        environment = {**os.environ, "XDG_CACHE_HOME": tmp_path / "cache", "TMPDIR": tmp_path}
        environment.pop("NUMBA_CACHE_DIR", None)
        environment["PYTHONPATH"] = f"{path}{os.pathsep}{environment['PYTHONPATH']}"
        command, environment = [sys.executable, "-c", code], environment | variables
        return subprocess.Popen(
            command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True
        )

    return started


def output(process):
    return process.communicate()[0].strip()


def zipped(path, factor=2):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sample.py", SOURCE.format(factor=factor))
    return path


def test_processes_with_equal_zip_files_compile_once(start, tmp_path):
    together = [start(zipped(tmp_path / f"{name}.zip")) for name in "ab"]
    assert sorted(map(output, together)) == ["4 False", "4 True"]
    assert output(start(zipped(tmp_path / "a.zip", factor=3))) == "6 True"


def test_a_lock_that_is_never_released_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0.1)
    with cache.lock("kernel") as first, cache.lock("kernel") as second:
        assert (first, second) == (True, False)
