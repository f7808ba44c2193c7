"""The models that answer by a search: nearest neighbors, DBSCAN and UMAP.

In Spark their tables stay frames, which the ranks of a job `search`. One that is read from its
saved form runs the same search as a job of a single rank.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from spark_dist.algorithms.neighbors import approximate, dbscan, embedding, exact
from spark_dist.algorithms.neighbors.points import ITEM_FOLD, QUERY_FOLD, Points
from spark_dist.collective import Group
from spark_dist.engines import HostBlock, Rows, create_engine
from spark_dist.engines.matrix import HostMatrix, by_density
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register
from spark_dist.stages.columns import Field, Kind, arrays
from spark_dist.stages.operations import Scores, column_of, finite, values_of
from spark_dist.utils.shards import Shard

if TYPE_CHECKING:
    import pyarrow as pa

Search: TypeAlias = Callable[..., Shard]
"""What each rank runs, on queries and a model's own rows. It answers by the queries' `key`s."""


@dataclass(frozen=True)
class Searched(Model):
    """A model's plain `facts`, its own rows, any `table` that a search reads, and any `items`."""

    facts: Mapping
    known: Sequence[HostBlock] = ()
    table: "pa.Table | None" = None
    items: "pa.Table | None" = None
    compiles = False

    @property
    def feature_count(self) -> int:
        return self.facts["width"]

    def search(self, params: Params) -> Search:
        """It needs only the `facts`."""
        raise NotImplementedError

    def answers(self, search: Search, queries: HostMatrix) -> dict[str, np.ndarray]:
        """The search's columns for some rows, in their order."""
        asked = _blocks(finite(queries), np.arange(queries.shape[0]), QUERY_FOLD)
        rows = Rows.load(create_engine("numpy"), queries.shape[1], [*self.known, *asked])
        rows.tables = self.table.to_batches() if self.table else []
        found = search(rows, Group()).columns
        order = np.argsort(found["key"])
        return {name: values[order] for name, values in found.items()}


class _Neighbors(Searched):
    """A model that finds the nearest of its `items`, which have a `key`, ascending, and an `id`."""

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        import pyarrow as pa

        assert self.items
        keys, ids = _keys(self.items), self.items["id"]
        found = Nearest(self, self.search(params), keys, ids.to_numpy()).of(features)
        return {
            "neighborsCol": Member(0, pa.list_(ids.type)).of(found),
            "distancesCol": Member(1, pa.list_(pa.float64())).of(found),
        }


@register("NearestNeighborsModel")
class ExactNeighbors(_Neighbors):
    """The items of an exact search, whose features are among their own columns."""

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "ExactNeighbors":
        import pyarrow as pa

        items, names = _items(saved), saved.facts["features"]
        given = pa.Table.from_struct_array(items["item"])
        if isinstance(names, str):
            rows = _values(saved, given, Field(names, "vector"))
        else:
            rows = np.column_stack([_values(saved, given, Field(name)) for name in names])
        if rows.shape[1] != saved.facts["width"]:
            raise saved.damaged("items")
        known = _blocks(rows, _keys(items), ITEM_FOLD)
        return cls(saved.facts, known, items=items.select(["key", "id"]))

    def search(self, params: Params) -> Search:
        k = min(params.integer("k"), self.facts["items"])
        return partial(exact.fit, options=exact.Options(k, params.text("metric")))


@register("ApproximateNearestNeighborsModel")
class ApproximateNeighbors(_Neighbors):
    """The Faiss indexes of an approximate search."""

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "ApproximateNeighbors":
        items = _items(saved).select(["key", "id"])
        return cls(saved.facts, table=saved.table("indexes"), items=items)

    def search(self, params: Params) -> Search:
        k = min(params.integer("k"), self.facts["items"])
        return partial(approximate.fit, options=replace(approximate.Options.of(params), k=k))


@register("DBSCANModel")
class CorePoints(Searched):
    """A clustering by DBSCAN. A core point's key is its cluster."""

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "CorePoints":
        return cls(saved.facts, _known(saved, saved.table("cores")))

    def search(self, params: Params) -> Search:
        return partial(dbscan.assign, options=dbscan.Options.of(params))

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        cluster = Answer(self, self.search(params), "cluster", "integer")
        return {"predictionCol": cluster.of(features)}


@register("UMAPModel")
class Layout(Searched):
    """UMAP's training rows, and the table of their places."""

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Layout":
        rows, places = saved.table("rows"), saved.table("places")
        if not all(np.array_equal(np.sort(_keys(t)), np.arange(len(rows))) for t in (rows, places)):
            raise saved.damaged("places")
        return cls(saved.facts, _known(saved, rows), places)

    def search(self, params: Params) -> Search:
        options = replace(embedding.Options.of(params), curve=tuple(self.facts["curve"]))
        return partial(embedding.place, options=options)

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        return {"outputCol": Answer(self, self.search(params), "embedding").of(features)}


@dataclass(frozen=True)
class Answer(Operation[Vectors]):
    """One column of a search."""

    model: Searched
    search: Search
    name: str
    kind: Kind = "vector"

    def apply(self, *columns: Vectors) -> Scores:
        return column_of(self.model.answers(self.search, columns[0].matrix)[self.name])


@dataclass(frozen=True)
class Nearest(Operation[Vectors]):
    """For each row a pair of arrays: its neighbors' ids, and their distances."""

    model: Searched
    search: Search
    keys: np.ndarray
    ids: np.ndarray
    kind = "array"

    def apply(self, *columns: Vectors) -> np.ndarray:
        found = self.model.answers(self.search, columns[0].matrix)
        named = self.ids[self.keys.searchsorted(found["neighbors"]).clip(max=len(self.keys) - 1)]
        counts = (~np.isnan(found["distances"])).sum(axis=1)
        rows = zip(named, found["distances"], counts, strict=True)
        return arrays([(ids[:count], distances[:count]) for ids, distances, count in rows])


@dataclass(frozen=True)
class Member(Operation[np.ndarray]):
    """One array of each row's pair."""

    position: int
    array_type: "pa.DataType | None" = None
    kind = "array"

    def apply(self, *columns: np.ndarray) -> np.ndarray:
        return arrays([pair[self.position] for pair in columns[0]])


def _blocks(rows: HostMatrix, keys: np.ndarray, fold: int) -> list[HostBlock]:
    """Of a copy, since Arrow's arrays and a caller's may be read-only."""
    return [
        HostBlock(one.values, {"key": one.keys, "fold": np.full(len(one.keys), float(fold))})
        for one in Points(by_density(rows.copy()), keys).chunks()
    ]


def _known(saved: Tables, table: "pa.Table") -> list[HostBlock]:
    """From a table with a `key` and `features`."""
    if not len(table):
        return []
    return _blocks(_values(saved, table, Field("features", "vector")), _keys(table), ITEM_FOLD)


def _values(saved: Tables, table: "pa.Table", wanted: Field) -> HostMatrix:
    column = cast(Scores, saved.column(table, wanted))
    if column.is_null.any():
        raise ValueError(f"column '{wanted.name}' holds a null")
    return values_of(column)


def _keys(table: "pa.Table") -> np.ndarray:
    return table["key"].to_numpy().astype(np.int64)


def _items(saved: Tables) -> "pa.Table":
    items = saved.table("items")
    if len(items) != saved.facts["items"]:
        raise saved.damaged("items")
    return items.sort_by("key")
