"""A kernel's code is found without Numba wherever it lies, and is not used once outdated."""

import fcntl
import importlib.util
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from spark_dist.algorithms import als, kmeans
from spark_dist.algorithms.lda import online
from spark_dist.algorithms.trees import boosting, forest
from spark_dist.cli import main
from spark_dist.engines.cpu.jit import build, cache, kernel, processors
from spark_dist.engines.cpu.jit.types import F64
from tests.support.ranks import fit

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


def test_only_code_that_a_build_would_ship_counts_as_unshipped(monkeypatch, tmp_path):
    def first(values: F64) -> float:
        return values[0]

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "unshipped", set())
    monkeypatch.setattr(kernel, "SHIPPED_CPUS", processors.host_cpus())
    built = kernel.compiled()(first)
    assert built(np.ones(1, np.float32)) == 1 and not cache.unshipped
    assert built(np.ones(1)) == 1 and cache.unshipped == {built.name}


def test_a_private_folder_is_the_last_resort(monkeypatch, tmp_path):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(zipped(tmp_path / "a.zip")))  # this stops root too
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cache.keep("kernel", b"code")
    assert cache.read("kernel") == b"code"
    (tmp_path / f"spark-dist-kernels-{os.getuid()}").chmod(0o777)
    assert cache.read("kernel") is None


def test_a_damaged_file_is_ignored(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache.keep("kernel", b"code")
    (path,) = tmp_path.glob("*/kernel")
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.read("kernel") is None


MODULES = {
    "constants": "import numpy; LIMIT, TABLE, UNUSED = 10, numpy.arange(2000), 20",
    "inner": """
from spark_dist.constants import TABLE
from spark_dist.engines.cpu.jit.kernel import subroutine
look_up = subroutine(lambda at: TABLE[at + 30])
""",
    "outer": """
from spark_dist.engines.cpu.jit.kernel import subroutine
from spark_dist.inner import look_up
twice = subroutine(lambda at: 2 * look_up(at))
""",
    "sample": """
import sys
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.outer import twice
constants = sys.modules["spark_dist.constants"]

@compiled()
def kernel(at: int) -> int:
    return min(twice(at), constants.LIMIT)
""",
}


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("= 10", "= 10.0", False),
        ("arange(2000)", "arange(2000) * (numpy.arange(2000) != 1000)", False),
        ("+ 30", "+ 31", False),
        ("compiled()", "compiled(reorders=True)", False),
        (", 20", ", 21", True),
    ],
)
def test_the_key_covers_all_that_a_kernel_uses(monkeypatch, tmp_path, old, new, is_same):
    def key(folder, edit):
        folder.mkdir()
        for name, text in MODULES.items():
            (path := folder / f"{name}.py").write_text(edit(text))
            spec = importlib.util.spec_from_file_location(f"spark_dist.{name}", path)
            monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
            spec.loader.exec_module(sys.modules[spec.name])
            path.write_text("# an edit after the import must not count")
        return sys.modules["spark_dist.sample"].kernel.key

    edited = key(tmp_path / "edited", lambda text: text.replace(old, new))
    assert (key(tmp_path / "first", str) == edited) == is_same


def test_every_kernel_declares_its_types():
    assert len(kernels := build.all_kernels()) > 30 and all(one.signatures for one in kernels)


def test_kernels_import_only_what_the_build_requires(start, tmp_path):
    lacking = "cryptography pandas py4j pyarrow pyspark sklearn sqlglot torch tqdm".split()  # noqa: SIM905
    count = f"""
import sys
sys.modules.update(dict.fromkeys({lacking}))
from spark_dist.engines.cpu.jit import build
print(len(build.all_kernels()))
"""
    assert output(start(tmp_path, count)) == str(len(build.all_kernels()))


def fit_every_kind():
    draws = np.random.default_rng(0)
    x, y = draws.normal(size=(600, 40)), draws.integers(0, 2, 600)
    for rows, layout in ((x, "dense"), (x * (x > 2), "sparse")):
        fit(forest, rows, y, layout=layout, trees=2, feature_subset="sqrt")
        fit(boosting, rows, y, layout=layout, rounds=2)
        fit(kmeans, rows, layout=layout)
    fit(als, draws.integers(0, 30, (600, 2)) * 1.0, y, rank=32, max_iter=2, reg_param=0.1)
    fit(online, np.floor(x**2), layout="sparse", k=3, max_iter=2)
    print(".zip/" in cache.__file__, "numba" in sys.modules)


@pytest.mark.slow
def test_the_zip_file_leaves_a_fit_nothing_to_compile(start, tmp_path):
    main(["zip", str(tmp_path / "package.zip")])
    fits = "from tests.engines.test_kernel_cache import fit_every_kind; fit_every_kind()"
    started = start(tmp_path / "package.zip", fits, NUMBA_CACHE_DIR=tmp_path / "empty")
    assert output(started) == "True False"


@pytest.mark.slow
def test_the_command_replaces_outdated_code(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(cache, "SHIPPED", folder := tmp_path / "shipped")
    current = build.build(folder)
    current[0].rename(folder / "outdated.kernel")
    main(["compile"])
    assert set(folder.iterdir()) == set(current) and str(folder) in capsys.readouterr().out


def test_a_lock_that_is_never_released_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0.1)
    with cache.lock("kernel"), open(next(tmp_path.glob("*/kernel.lock"))) as file:
        with cache.lock("kernel"):
            pass
        with pytest.raises(BlockingIOError):  # the first still holds it
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_child_that_inherits_a_lock_does_not_keep_it(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    copies, try_lock = [], cache._try_lock  # a fork copies descriptors as `dup` does
    monkeypatch.setattr(cache, "_try_lock", lambda one: copies.append(os.dup(one)) or try_lock(one))
    with cache.lock("kernel"):
        pass
    with open(next(tmp_path.glob("*/kernel.lock"))) as file:
        assert try_lock(file.fileno())
    os.close(*copies)
