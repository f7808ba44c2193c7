"""The shuffle that sends each rating to the ranks that own its user and its item.

Ratings that do not fit in memory are shuffled in several passes, each of a slice of the rows. Their
receivers spill them to buckets by a hash of the owner, and then sort one bucket at a time.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from spark_dist.algorithms.als.ratings import Ratings, Triples, distinct
from spark_dist.algorithms.als.side import (
    ResidentSide,
    RoutingTable,
    Side,
    SpilledSide,
    owner_of,
    send_rows,
)
from spark_dist.collective import Group
from spark_dist.engines import BucketedArrays, Engine, Rows, SpillFile, free_memory, require_memory

# A rating's bytes in both sides with their batches, during the shuffle, and while it is sorted.
_HELD_BYTES, _SHUFFLE_BYTES, _SORT_BYTES = 34, 72, 40
# The rest of the free memory is for the factors, and for ranks that get more than their share.
_RESIDENT_SHARE, _PASS_SHARE = 0.8, 0.5
_MIN_PASS_RATINGS, _MAX_PASS_RATINGS = 1 << 17, 1 << 24


def sides_of(rows: Rows, group: Group) -> tuple[Side, Side]:
    """This rank's users and items, with their ratings. Empties `rows`."""
    budget = rows.engine.budget
    own = np.array([rows.count, max(budget.host, 0), free_memory(budget)], float)
    counts, rooms, free = np.array(group.all_gather(own)).T
    held = counts.mean()
    fits = (_HELD_BYTES * held <= rooms) & (
        _SHUFFLE_BYTES * counts.clip(min=held) <= _RESIDENT_SHARE * free
    )
    if fits.all():
        return _resident_sides(rows, group)
    step = _step(min(rooms.min(), _PASS_SHARE * free.min()))
    require_memory(budget, _SHUFFLE_BYTES * min(step, counts.max()), "shuffling ALS's ratings")
    return _spilled_sides(rows, group, step, math.ceil(held / step))


def pairs_of(rows: Rows) -> np.ndarray:
    """Each row's user and item."""
    parts = rows.map(lambda block: rows.engine.to_host(block.features.filled()).astype(np.int32))
    return np.concatenate([np.empty((0, 2), np.int32), *parts])


def distinct_ids(rows: Rows) -> tuple[np.ndarray, ...]:
    """The users and the items of these rows, of which a bounded number are read at a time."""
    found: tuple[np.ndarray, ...] = (np.empty(0, np.int32),) * 2
    for some in rows.split(pass_ratings(rows.engine), lambda block: block.features.height):
        sides = zip(found, pairs_of(some).T, strict=True)
        found = tuple(distinct(np.concatenate(both)) for both in sides)
    return found


def pass_ratings(engine: Engine) -> int:
    """How many validation ratings there is room to handle at once."""
    return _step(_PASS_SHARE * free_memory(engine.budget))


def _step(room: float) -> int:
    return int(np.clip(room / _SHUFFLE_BYTES, _MIN_PASS_RATINGS, _MAX_PASS_RATINGS))


def _shuffled(pairs: np.ndarray, values: np.ndarray, group: Group) -> Iterator[Triples]:
    """The ratings that this rank owns: by their users, and then by their items."""
    for own, other in (pairs.T, pairs.T[::-1]):
        yield Triples(*send_rows((own, other, values), owner_of(own, group.size), group))


def values_of(rows: Rows) -> np.ndarray:
    """Each row's rating, which is 1 if there is no such column."""
    values = np.ones(rows.count, np.float32)
    if rows.blocks and rows.blocks[0].label is not None:
        values[:] = np.concatenate(rows.map(lambda block: rows.engine.to_host(block.label)))
    return values


def _resident_sides(rows: Rows, group: Group) -> tuple[Side, Side]:
    pairs, values = pairs_of(rows), values_of(rows)
    rows.clear()
    by_user, by_item = _shuffled(pairs, values, group)
    del pairs, values
    user_ids, item_ids = (distinct(held.owners) for held in (by_user, by_item))

    def side(held: Triples, ids: np.ndarray, other_ids: np.ndarray) -> Side:
        _require_room_to_sort(rows.engine, len(held.values))
        routing, places = RoutingTable.of(wanted := distinct(held.others), other_ids, group)
        return ResidentSide(ids, routing, Ratings.of(held, ids, wanted, places))

    return side(by_user, user_ids, item_ids), side(by_item, item_ids, user_ids)


def _spilled_sides(rows: Rows, group: Group, step: int, buckets: int) -> tuple[Side, Side]:
    engine, slices = rows.engine, rows.split(step, lambda block: block.features.height)
    rows.clear()  # so that each pass frees its rows
    passes = int(group.all_reduce(len(slices), "max"))
    with contextlib.closing(SpillFile(engine.budget.folder)) as file:
        users, items = (_Buckets(file, buckets, group) for _ in range(2))
        for _ in range(passes):
            some = slices.pop() if slices else Rows(engine, rows.width, ())
            shuffled = _shuffled(pairs_of(some), values_of(some), group)
            for side, held in zip((users, items), shuffled, strict=True):
                side.add(held)
        return users.sorted(engine, items.ids), items.sorted(engine, users.ids)


def _require_room_to_sort(engine: Engine, count: int) -> None:
    require_memory(engine.budget, _SORT_BYTES * count, f"sorting {count:,} ratings")


class _Buckets:
    """One side's unsorted ratings on disk. All those of an owner are in one bucket."""

    def __init__(self, file: SpillFile, count: int, group: Group) -> None:
        self._ratings, self._group = BucketedArrays(file), group
        self._sizes = np.zeros(count, np.int64)
        self.ids = self._wanted = np.empty(0, np.int32)

    def add(self, held: Triples) -> None:
        self.ids = np.union1d(self.ids, distinct(held.owners))
        self._wanted = np.union1d(self._wanted, distinct(held.others))
        count = len(self._sizes)
        buckets = owner_of(held.owners, count * self._group.size) % count
        self._sizes += np.bincount(buckets, minlength=count)
        table = np.column_stack([held.owners, held.others, held.values.view(np.int32)])
        self._ratings.add_unordered(table, buckets, count)

    def sorted(self, engine: Engine, other_ids: np.ndarray) -> Side:
        """The side of these ratings. `other_ids` are those of the other side on this rank."""
        routing, places = RoutingTable.of(self._wanted, other_ids, self._group)

        def chunk(number: int) -> Ratings:
            _require_room_to_sort(engine, self._sizes[number])
            owners, others, values = self._ratings.read(number).T.copy()
            triples = Triples(owners, others, values.view(np.float32))
            return Ratings.of(triples, self.ids, self._wanted, places)

        filled = np.flatnonzero(self._sizes).tolist()
        return SpilledSide(self.ids, routing, map(chunk, filled), engine)
