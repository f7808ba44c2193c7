"""An algorithm's state for each row, a chunk of rows at a time, in memory or on disk."""

import io
import math
import pickle
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from spark_dist.engines.base import Engine
from spark_dist.engines.blocks import Block
from spark_dist.engines.rows import Rows
from spark_dist.engines.spill_file import SpilledArray, SpillFile

T = TypeVar("T")


class StateStore:
    """A store for per-row state, such as scores or cluster assignments, that can spill to disk.

    The first `resident` chunks of rows keep their state in the engine's memory, and the rest spill.
    `resident` may be raised at any time. `owner` is the rank's own engine, which has the budget;
    give it if `engine` is only that engine's host.
    """

    def __init__(
        self, engine: Engine, resident: float = math.inf, owner: Engine | None = None
    ) -> None:
        self.engine, self.resident, self._owner = engine, resident, owner or engine
        self.budget = self._owner.budget
        self._files: weakref.WeakSet[SpillFile] = weakref.WeakSet()
        self._peak_bytes, self._lock = 0, threading.Lock()

    def of(self, values: Iterable[T]) -> "RowState[T]":
        """The state with one of these values for each chunk."""
        state: RowState[T] = RowState(self)
        for value in values:
            state[len(state)] = value
            del value  # before the next is made
        return state

    def of_blocks(self, rows: Rows, compute: Callable[[Block], T]) -> "RowState[T]":
        """The state of a store whose chunks are the blocks, computed on the engine's threads."""
        state: RowState[T] = RowState(self)
        rows.map(lambda block: state.__setitem__(block.index, compute(block)))
        return state

    def count_spilled(self, file: SpillFile) -> None:
        """Reports the most bytes that were on disk at once."""
        with self._lock:
            self._files.add(file)
            growth = max(0, sum(one.nbytes for one in self._files) - self._peak_bytes)
            self._peak_bytes += growth
            self._owner.spilled_bytes += growth


class RowState(Generic[T]):
    """A value for each chunk: an array, or an object that holds arrays.

    A spilled value is read as a copy, so assign a value again after changing it in place.
    Threads may work on different chunks at once.
    """

    def __init__(self, store: StateStore) -> None:
        self.store = store
        self._values: dict[int, T | _Spilled] = {}
        self._file = SpillFile(store.budget.folder)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[T]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> T:
        held = self._values[number]
        if not isinstance(held, _Spilled):
            return held
        value: T = _Reader(held, self.store.engine).load()
        if number < self.store.resident:
            self._values[number] = value
        return value

    def __setitem__(self, number: int, value: T) -> None:
        if number < self.store.resident:
            self._values[number] = value
            return
        earlier = self._values.get(number)
        self._values[number] = spilled = _Spilled(
            earlier if isinstance(earlier, _Spilled) else None
        )
        _Writer(spilled, self.store.engine, self._file).dump(value)
        self.store.count_spilled(self._file)


class _Spilled:
    """A value on disk: its pickle, which stays in memory, and the arrays that this refers to."""

    __slots__ = ("arrays", "pickled")

    def __init__(self, replaced: "_Spilled | None") -> None:
        self.pickled = io.BytesIO()
        self.arrays: dict[int, SpilledArray] = replaced.arrays if replaced else {}


_Reference = tuple[int, bool, bool, tuple[np.generic, tuple[int, ...]] | None]
"""An array's number, whether it is on the host and transposed, and a constant's value and shape."""


class _Writer(pickle.Pickler):
    """Pickles a value, and writes its arrays over those of the value that it replaces."""

    def __init__(self, spilled: _Spilled, engine: Engine, file: SpillFile) -> None:
        super().__init__(spilled.pickled, pickle.HIGHEST_PROTOCOL)
        self._arrays, self._engine, self._file = spilled.arrays, engine, file
        self._array_types = np.ndarray, type(engine.zeros(0))
        self._references: dict[int, _Reference] = {}

    def persistent_id(self, value: object) -> _Reference | str | None:
        if value is self._engine:
            return "engine"
        if not isinstance(value, self._array_types):
            return None
        if id(value) not in self._references:  # two names of one array must still share it
            number, on_host = len(self._references), isinstance(value, np.ndarray)
            array = value if isinstance(value, np.ndarray) else self._engine.to_host(value)
            transposed = not array.flags.c_contiguous and array.flags.f_contiguous
            array = array.T if transposed else array  # so that it stays column-major
            constant = (array.flat[0], array.shape) if _is_constant(array) else None
            if not constant:
                self._arrays[number] = self._file.put(array, self._arrays.get(number))
            self._references[id(value)] = number, on_host, transposed, constant
        return self._references[id(value)]


class _Reader(pickle.Unpickler):
    """The inverse of `_Writer`."""

    def __init__(self, spilled: _Spilled, engine: Engine) -> None:
        super().__init__(io.BytesIO(spilled.pickled.getvalue()))
        self._arrays, self._engine = spilled.arrays, engine
        self._read: dict[int, object] = {}

    def persistent_load(self, reference: _Reference | str) -> object:
        if isinstance(reference, str):
            return self._engine
        number, on_host, transposed, constant = reference
        if number not in self._read:
            array = np.full(constant[1], constant[0]) if constant else self._arrays[number].read()
            array = array.T if transposed else array
            self._read[number] = array if on_host else self._engine.array(array)
        return self._read[number]


def _is_constant(array: np.ndarray) -> bool:
    """Whether all values have the same bits, as the weights of unweighted rows do."""
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return bool(len(bits) and (bits[:64] == bits[-1]).all() and (bits == bits[-1]).all())
