"""Nearest neighbors, DBSCAN and UMAP. Each call runs their search as a job of a single rank."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.neighbors import approximate, dbscan, embedding, exact
from spark_dist.algorithms.neighbors.points import ITEM_FOLD, QUERY_FOLD, Points
from spark_dist.collective import Group
from spark_dist.engines import HostBlock, Rows, create_engine
from spark_dist.engines.matrix import HostMatrix, by_density
from spark_dist.engines.tables import Vectors
from spark_dist.serving import vector_input
from spark_dist.serving.columns import Column, arrays, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.rows import rows_of
from spark_dist.serving.stages.models.base import Features, finite
from spark_dist.serving.steps import Step
from spark_dist.shards import Shard

_Search = Callable[[HostMatrix], dict[str, np.ndarray]]


def _blocks(rows: HostMatrix, keys: np.ndarray, fold: int) -> list[HostBlock]:
    chunks = Points(by_density(rows), keys).chunks()
    return [
        HostBlock(one.values, {"key": one.keys, "fold": np.full(len(one.keys), float(fold))})
        for one in chunks
    ]


def _known(table: pa.Table) -> list[HostBlock]:
    """From a table with a `key` and `features`."""
    if not len(table):
        return []
    rows = vector_input.from_arrow(table["features"].combine_chunks()).matrix
    return _blocks(
        np.array(rows) if isinstance(rows, np.ndarray) else rows, _keys(table), ITEM_FOLD
    )


def _keys(table: pa.Table) -> np.ndarray:
    return table["key"].to_numpy().astype(np.int64)


def _search(
    run: Callable[..., Shard],
    options: object,
    known: Sequence[HostBlock] = (),
    table: pa.Table | None = None,
) -> _Search:
    """A function that gives the algorithm's result columns for some rows, in their order."""

    def search(queries: HostMatrix) -> dict[str, np.ndarray]:
        asked = _blocks(finite(queries).copy(), np.arange(queries.shape[0]), QUERY_FOLD)
        rows = Rows.load(create_engine("numpy"), queries.shape[1], [*known, *asked])
        rows.tables = table.to_batches() if table else []
        found = run(rows, Group(), options).columns
        order = np.argsort(found["key"])
        return {name: values[order] for name, values in found.items()}

    return search


def _features(stage: SavedStage) -> Features:
    return Features(stage, stage.metadata["facts"]["width"])


def _neighbor_step(stage: SavedStage, items: pa.Table, search: _Search) -> Step:
    keys, ids = _keys(items), items["id"].to_numpy()

    def score(rows: HostMatrix) -> list[Column]:
        found = search(rows)
        counts = (~np.isnan(found["distances"])).sum(axis=1)
        named = ids[keys.searchsorted(found["neighbors"]).clip(max=len(keys) - 1)]
        return [
            arrays([row[:count] for row, count in zip(values, counts, strict=True)])
            for values in (named, found["distances"])
        ]

    step = _features(stage).step({"neighborsCol": "array", "distancesCol": "array"}, score)
    return step.with_arrays_of(items["id"].type, pa.float64())


def _items(stage: SavedStage) -> pa.Table:
    items = stage.table("items")
    if len(items) != stage.metadata["facts"]["items"]:
        raise stage.damaged("items")
    return items.sort_by("key")


def exact_neighbors(stage: SavedStage) -> Iterator[Step]:
    items, names = _items(stage), stage.metadata["facts"]["features"]
    features, given = _features(stage), rows_of(pa.Table.from_struct_array(items["item"]))
    if isinstance(names, str):
        features.use_vector_column(names)
    else:
        features.use_plain_columns(names, None)
    matrix = features.matrix(*map(given.read, features.fields)).copy()
    options = exact.Options(min(stage.integer("k"), len(items)), stage.text("metric"))
    known = _blocks(matrix, _keys(items), ITEM_FOLD)
    yield _neighbor_step(stage, items.select(["key", "id"]), _search(exact.fit, options, known))


def approximate_neighbors(stage: SavedStage) -> Iterator[Step]:
    items = _items(stage).select(["key", "id"])
    options = approximate.Options(
        k=min(stage.integer("k"), len(items)),
        metric=stage.text("metric"),
        kind=stage.text("algorithm"),
        probes=stage.integer("numProbes"),
        search_effort=stage.integer("efSearch"),
    )
    search = _search(approximate.fit, options, table=stage.table("indexes"))
    yield _neighbor_step(stage, items, search)


def density_clusters(stage: SavedStage) -> Iterator[Step]:
    options = dbscan.Options(stage.number("eps"), stage.integer("minSamples"), stage.text("metric"))
    search = _search(dbscan.assign, options, _known(stage.table("cores")))
    yield _features(stage).step(
        {"predictionCol": "integer"}, lambda rows: [numbers(search(rows)["cluster"])]
    )


def umap(stage: SavedStage) -> Iterator[Step]:
    options = embedding.Options(
        k=stage.integer("nNeighbors"),
        metric=stage.text("metric"),
        arguments={
            "learning_rate": stage.number("learningRate"),
            "repulsion_strength": stage.number("repulsionStrength"),
            "negative_sample_rate": stage.integer("negativeSampleRate"),
        },
        seed=stage.integer("seed"),
        curve=tuple(stage.metadata["facts"]["curve"]),
    )
    known, places = stage.table("rows"), stage.table("places")
    if not all(np.array_equal(np.sort(_keys(t)), np.arange(len(known))) for t in (known, places)):
        raise stage.damaged("places")
    search = _search(embedding.place, options, _known(known), places)
    yield _features(stage).step(
        {"outputCol": "vector"}, lambda rows: [Vectors.of(search(rows)["embedding"])]
    )
