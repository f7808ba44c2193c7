"""The partitioning of ALS: a rank's users or items, their ratings, and the routing of factors."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from spark_dist.algorithms.als.ratings import Batch, Ratings
from spark_dist.algorithms.sampling.randomness import uniform
from spark_dist.collective import Group
from spark_dist.engines import Array, Engine, SpillFile


def owner_of(ids: np.ndarray, ranks: int) -> np.ndarray:
    if ranks == 1:
        return np.zeros(len(ids), np.uint8)
    chances = uniform(ids.astype(np.int64).view(np.uint64))
    return (chances * ranks).astype(np.min_scalar_type(ranks))


def send_rows(columns: Sequence[np.ndarray], owners: np.ndarray, group: Group) -> list[np.ndarray]:
    """Shuffles rows to their `owners`. Returns the columns of the rows that this rank owns."""
    if group.size == 1:
        return list(columns)
    order = np.argsort(owners, kind="stable")
    cuts = np.bincount(owners, minlength=group.size).cumsum()[:-1]
    return [np.concatenate(group.all_to_all(np.split(part[order], cuts))) for part in columns]


@dataclass(frozen=True)
class RoutingTable:
    """Which factors this rank fetches from the other ranks, and which it sends them.

    `ids` are those that this rank needs, grouped by owner. `asked` are the indices in its own table
    that each rank needs; an id that it does not have gets the index past the end.
    """

    ids: np.ndarray
    asked: list[np.ndarray]
    group: Group

    @classmethod
    def of(
        cls, ids: np.ndarray, own: np.ndarray, group: Group
    ) -> tuple["RoutingTable", np.ndarray]:
        """Returns the table for these distinct ids, and the index of each among the table's."""
        owners = owner_of(ids, group.size)
        order = np.argsort(owners, kind="stable")
        cuts = np.bincount(owners, minlength=group.size).cumsum()[:-1]
        asked = [
            np.where(np.isin(theirs, own), np.searchsorted(own, theirs), len(own))
            for theirs in group.all_to_all(np.split(ids[order], cuts))
        ]
        return cls(ids[order], asked, group), np.argsort(order).astype(np.int32)

    def fetch(self, table: Array, xp: ModuleType) -> Array:
        """Gathers the rows for `ids` from all ranks' tables."""
        return xp.concatenate(self.group.all_to_all([table[places] for places in self.asked]))


class Side(ABC):
    """One side of the rating matrix on one rank: its users or its items, with their ratings.

    `ids` are this rank's own, and ascend. It has `count` ratings, whose absolute values add up to
    `magnitude`, and at most `largest_chunk` of them in one chunk.
    """

    def __init__(self, ids: np.ndarray, routing: RoutingTable) -> None:
        self.ids, self.routing = ids, routing
        self.count, self.magnitude, self.largest_chunk = 0, 0.0, 0

    @abstractmethod
    def chunks(self) -> Iterator[Ratings]:
        """The ratings, in chunks of different owners."""

    def batches(self, engine: Engine, rank: int) -> Iterator[list[Batch]]:
        """The batches of each chunk."""
        return (chunk.batches(engine, rank) for chunk in self.chunks())

    def _tally(self, chunk: Ratings) -> None:
        values = chunk.values[:-1]
        self.count += len(values)
        self.magnitude += float(abs(values).sum(dtype=float))
        self.largest_chunk = max(self.largest_chunk, len(values))


class ResidentSide(Side):
    """A side whose ratings are one chunk in memory. It caches their batches."""

    def __init__(self, ids: np.ndarray, routing: RoutingTable, ratings: Ratings) -> None:
        super().__init__(ids, routing)
        self._tally(ratings)
        self._ratings = ratings
        self._made: tuple[int, list[Batch]] | None = None

    def chunks(self) -> Iterator[Ratings]:
        yield self._ratings

    def batches(self, engine: Engine, rank: int) -> Iterator[list[Batch]]:
        if not self._made or self._made[0] != rank:
            self._made = rank, self._ratings.batches(engine, rank)
        yield self._made[1]


class SpilledSide(Side):
    """A side whose ratings are in a spill file, and are read again for each solve."""

    def __init__(
        self, ids: np.ndarray, routing: RoutingTable, chunks: Iterable[Ratings], engine: Engine
    ) -> None:
        super().__init__(ids, routing)
        file = SpillFile(engine.budget.folder)
        weakref.finalize(self, file.close)
        self._readers = []
        for chunk in chunks:
            self._tally(chunk)
            self._readers.append([file.write(part) for part in chunk])
        engine.spilled_bytes += file.nbytes

    def chunks(self) -> Iterator[Ratings]:
        return (Ratings(*(read() for read in readers)) for readers in self._readers)
