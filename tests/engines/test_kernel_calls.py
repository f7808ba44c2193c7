"""What passes into a kernel's machine code and out of it."""

import ctypes
import pickle
import platform
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spark_dist.engines.cpu.jit import cache, elf, loader, processors
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.types import F64, I64, DenseRows

LARGE = np.ones(1 << 18)


class Rule(NamedTuple):
    factor: float
    negates: bool


@subroutine
def scaled(value, rule, offset=1):
    return (-value if rule.negates else value) * rule.factor + offset


@compiled()
def corner(values: DenseRows, row: int, rule: Rule) -> float:
    return scaled(values[row, -1], rule=rule)


@compiled(allocates=True)
def table(values: F64, height: int) -> tuple[np.ndarray, np.ndarray, int]:
    if height == 1:
        raise ValueError("too short")
    listed = []
    for at in range(len(values)):
        if values[at] > 0:
            listed.append(at)
    return np.empty((height, 0), np.bool_), values.reshape(2, -1), len(listed)


def test_every_array_is_read_as_numpy_reads_it():
    values = np.arange(12.0).reshape(3, 4)
    read_only = np.frombuffer(values.tobytes()).reshape(3, 4)
    declared = values, values.astype("f4"), read_only, pickle.loads(pickle.dumps(values))
    for given in (*declared, values.T, values[::-1, ::2], values.astype(int), values):
        assert corner(given, np.uint8(1), Rule(2, np.True_)) == 1 - 2 * given[1, -1]
    assert corner(rule=Rule(0.5, False), row=-1, values=values) == 6.5


@pytest.mark.parametrize(
    "arguments",
    [
        ([[1.0]], 0, Rule(1, True)),
        (np.ones((1, 1), np.dtype(float).newbyteorder()), 0, Rule(1, True)),
        (np.ones((1, 1), object), 0, Rule(1, True)),
        (np.ones((1, 1)), None, Rule(1, True)),
        (np.ones((1, 1)), 2**70, Rule(1, True)),
        (np.ones((1, 1)), 0, 1.0),
        (np.ones((1, 1)), 0),
    ],
)
def test_other_arguments_are_refused(arguments):
    assert corner(np.ones((1, 1)), 0, Rule(1, False)) == 2
    with pytest.raises(TypeError):
        corner(*arguments)


def test_arrays_and_errors_come_back_and_nothing_leaks():
    values = np.arange(40.0)
    references = sys.getrefcount(values)
    empty, halves, count = table(values, 3)
    assert (empty.shape, empty.dtype, count) == ((3, 0), bool, 39)
    assert_array_equal(halves, [range(20), range(20, 40)])
    assert (sys.getrefcount(values), sys.getrefcount(halves)) == (references, references)
    for height, message in ((1, "too short"), (-1, "negative dimensions")):
        with pytest.raises(ValueError, match=message):
            table(values, height)


@compiled()
def count_until_told(shared: I64, turns: int) -> int:
    for turn in range(turns):
        shared[turn % 2] += 1  # which may be `shared[-1]`, so that is read each time
        if shared[-1]:
            return turn
    return -1


def test_a_kernel_lets_other_threads_run():
    shared, found = np.zeros(3, int), []
    thread = threading.Thread(target=lambda: found.append(count_until_told(shared, 10**11)))
    thread.start()
    while not shared[0] and thread.is_alive():
        thread.join(0.001)
    shared[-1] = 1
    thread.join()
    assert found[0] >= 0


def test_an_address_is_never_compiled_in():
    @compiled()
    def look_up(at: int) -> float:
        return LARGE[at]

    with pytest.raises(TypeError, match="by its address"):
        look_up(0)


def test_llvm_links_the_same_code_for_every_processor(monkeypatch):
    codes = table.compile(table.signatures[0], processors.host_cpus())
    if processors.PLATFORM == "linux-x86_64":
        assert all(elf.link(code.partition(b"\n")[2], "spark_dist_entry") for code in codes)
    monkeypatch.setattr(elf, "link", lambda *_: None)
    assert {loader.load(code)((np.arange(4.0), 2))[2] for code in codes} == {3}


@pytest.mark.skipif(processors.PLATFORM != "linux-x86_64", reason="LLVM links the code")
def test_a_refusal_of_executable_memory_is_an_error(monkeypatch):
    count_until_told(np.zeros(3, int), 1)
    name = count_until_told.file_name(*count_until_told.signatures, processors.host_cpus()[0])
    find = ctypes.PyDLL.__getitem__
    monkeypatch.setattr(
        ctypes.PyDLL,
        "__getitem__",
        lambda library, name: (lambda *_: -1) if name == "mprotect" else find(library, name),
    )
    with pytest.raises(PermissionError, match="executable"):
        loader.load(cache.read(name))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other architectures have one level")
@pytest.mark.parametrize(
    ("lacking", "best"), [("", "x86-64-v4"), ("avx512vl", "x86-64-v3"), ("bmi2", "x86-64")]
)
def test_a_host_gets_no_instruction_that_it_lacks(monkeypatch, lacking, best):
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.setattr(processors, "_host_features", lambda: processors._V4 - {lacking})
    assert processors.host_cpus.__wrapped__()[0] == best


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other architectures have one level")
def test_linux_and_llvm_agree_on_the_hosts_instructions(monkeypatch):
    found = processors._host_features()
    monkeypatch.setattr(processors, "open", lambda _: open("/no/such/file"), raising=False)  # noqa: SIM115
    assert processors._host_features() & processors._V4 == found & processors._V4
