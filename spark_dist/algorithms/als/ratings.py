"""The ratings of some users or items, sorted by owner, in the forms that the solvers read."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_dist.engines import Array, Engine
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.types import F32, I32, I64

# Rows of about equal length are padded to the longest, at a cost of at most this factor.
_PADDING = 1.1


class Triples(NamedTuple):
    """Ratings in any order, with the ids of their owners and of the other side."""

    owners: np.ndarray
    others: np.ndarray
    values: np.ndarray


class Batch(NamedTuple):
    """Users or items that are solved together, with their ratings padded to one length.

    `others` are indices into the fetched factors. Padding has the rating 0 and the index past the
    end.
    """

    owners: Array
    others: Array
    ratings: Array
    counts: Array


class Ratings(NamedTuple):
    """All the ratings of some of a side's users or items, in CSR form.

    `owners` are indices into the side's own factors, and `others` into the fetched ones. `others`
    and `values` end with one more entry, which is the padding of a `Batch`.
    """

    owners: np.ndarray
    starts: np.ndarray
    others: np.ndarray
    values: np.ndarray

    @classmethod
    def of(
        cls, triples: Triples, ids: np.ndarray, wanted: np.ndarray, places: np.ndarray
    ) -> "Ratings":
        """`ids` are the side's own. `places` are those of the `wanted` among the fetched factors.

        Both `ids` and `wanted` ascend.
        """
        owners, others = indices_in(ids, triples.owners), indices_in(wanted, triples.others)
        # In one order on any partitioning, since conjugate gradients magnify rounding.
        by_other, owners, values = _grouped(others, len(wanted), owners, triples.values)
        others = np.repeat(places, np.diff(by_other))
        bounds, others, values = _grouped(owners[:-1], len(ids), others, values[:-1])
        others[-1], values[-1], present = len(places), 0, np.flatnonzero(np.diff(bounds))
        return cls(present, np.append(bounds[present], bounds[-1]), others, values)

    def in_parallel(self, engine: Engine, work: Callable[[int, int], None]) -> None:
        """Gives each thread a first owner and an end, between which are equally many ratings."""
        cuts = np.searchsorted(self.starts, np.linspace(0, self.starts[-1], engine.num_threads + 1))
        engine.run_threads([partial(work, *ends) for ends in itertools.pairwise(cuts)])

    def batches(self, engine: Engine, rank: int) -> list[Batch]:
        """They stay on the host if they would take over a quarter of a device's room."""
        if 4 * (self.others.nbytes + self.values.nbytes) > engine.device_room():
            return list(self._cut(engine, rank))
        return [Batch(*map(engine.array, batch)) for batch in self._cut(engine, rank)]

    def _cut(self, engine: Engine, rank: int) -> Iterator[Batch]:
        counts = np.diff(self.starts)
        by_count = np.argsort(counts, kind="stable")
        counts, start = counts[by_count], 0
        while start < len(counts):
            alike = int(np.searchsorted(counts, counts[start] * _PADDING, side="right"))
            end = min(alike, start + max(1, engine.scratch_values // (2 * rank * counts[start])))
            some, steps = by_count[start:end], np.arange(counts[end - 1])
            at = np.where(steps < counts[start:end, None], self.starts[some, None] + steps, -1)
            yield Batch(
                self.owners[some], self.others[at], self.values[at], counts[start:end] * 1.0
            )
            start = end


def distinct(ids: np.ndarray) -> np.ndarray:
    """As `np.unique`, which is far slower in some releases."""
    ordered = np.sort(ids)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def indices_in(ascending: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The int32 index of each id. Ids that lie close together are looked up in a table."""
    if not len(ids) or (span := int(ascending[-1]) - int(ascending[0]) + 1) > 2 * len(ids):
        found, order = np.empty(len(ids), np.int32), np.argsort(ids)
        found[order] = np.searchsorted(ascending, ids[order])
        return found
    table = np.empty(span, np.int32)
    table[ascending - ascending[0]] = np.arange(len(ascending))
    return table[ids - ascending[0]]


def _grouped(
    keys: np.ndarray, count: int, ids: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each key's start, and the ids and values in the keys' order, with room for one more."""
    starts, room = np.zeros(count + 2, np.int64), len(keys) + 1
    found = np.empty(room, np.int32), np.empty(room, np.float32)
    _counting_sort(keys, ids, np.ascontiguousarray(values), starts, *found)
    return starts[:-1], *found


@compiled()
def _counting_sort(
    keys: I32, ids: I32, values: F32, starts: I64, new_ids: I32, new_values: F32
) -> None:
    for key in keys:
        starts[np.uintp(key + 2)] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for at in range(len(keys)):
        slot = np.uintp(keys[at] + 1)
        to = np.uintp(starts[slot])
        new_ids[to], new_values[to], starts[slot] = ids[at], values[at], starts[slot] + 1
