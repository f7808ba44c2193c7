"""The fitted tree of bisecting k-means, and the walk from its root to a row's leaf."""

import functools
import json
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.kmeans.geometry import normalized
from spark_dist.algorithms.kmeans.model import CenterDistance, is_cosine, measurable, pieces_of
from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code


@register("BisectingKMeansModel")
@dataclass(frozen=True)
class BisectingKMeansModel(Model):
    """A tree of clusters by node, from the root. `stored_centers` are as in k-means.

    Both of a leaf's `children` are itself. MLlib can give a node one child, which stands twice.
    """

    stored_centers: HostMatrix
    children: np.ndarray
    node_sizes: np.ndarray
    node_costs: np.ndarray
    iterations: int = 0

    @property
    def feature_count(self) -> int:
        return self.stored_centers.shape[1]

    @functools.cached_property
    def indices(self) -> np.ndarray:
        """MLlib numbers the leaves 0, 1, … and the other nodes −1, −2, …, depth first."""
        order, todo = [], [0]
        while todo:
            order.append(node := todo.pop())
            todo += [one for one in dict.fromkeys(self.children[node, ::-1]) if one != node]
        is_leaf, found = self.children[order, 0] == order, np.empty(len(order), np.int32)
        found[order] = np.where(is_leaf, is_leaf.cumsum() - 1, -(~is_leaf).cumsum())
        return found

    @property
    def leaves(self) -> np.ndarray:
        return np.argsort(self.indices)[np.count_nonzero(self.indices < 0) :]

    @property
    def sizes(self) -> np.ndarray:
        return self.node_sizes[self.leaves]

    @property
    def cost(self) -> float:
        return float(self.node_costs[self.leaves].sum())

    def heights(self, cosine: bool) -> np.ndarray:
        """Each node's distance to its farther child."""
        centers = as_dense(self.stored_centers)
        squares = np.max([((centers - centers[side]) ** 2).sum(1) for side in self.children.T], 0)
        return squares / 2 if cosine else np.sqrt(squares)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "BisectingKMeansModel":
        table, root = saved.table("data/data"), json.loads(saved.lines("data/metadata"))["rootId"]
        places = {index: at for at, index in enumerate(table["index"].to_pylist())}
        order, below, children = [root], table["children"].to_pylist(), []
        for node, index in enumerate(order):
            own, below[places[index]] = list(below[places[index]]), None  # a cycle is damage
            children.append([len(order), len(order) + len(own) - 1] if own else [node, node])
            order += own
        table = table.take([places[index] for index in order])
        centers = np.stack([tables.vector_of(one) for one in table["center"]])
        found = cls(centers, np.array(children), table["size"].to_numpy(), table["cost"].to_numpy())
        if found.indices.tolist() != order:
            raise saved.damaged("data")
        return found

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        centers, cosine, indices = as_dense(self.stored_centers), is_cosine(params), self.indices
        pairs = zip(indices, indices[self.children].tolist(), strict=True)
        below = [list(dict.fromkeys(pair)) if index < 0 else [] for index, pair in pairs]
        columns = {
            "index": indices,
            "size": self.node_sizes.astype(np.int64),
            "center": tables.vectors(centers, "mllib"),
            "norm": np.linalg.norm(centers, axis=1),
            "cost": self.node_costs,
            "height": self.heights(cosine),
            "children": pa.array(below, pa.list_(pa.field("element", pa.int32(), False))),
        }
        metadata = {
            "class": "org.apache.spark.mllib.clustering.BisectingKMeansModel",
            "version": "3.0",
            "rootId": int(indices[0]),
            "distanceMeasure": "cosine" if cosine else "euclidean",
            "trainingCost": self.cost,
        }
        texts = {"data/metadata": json.dumps(metadata)}
        return Tables({"data/data": pa.table(columns)}, texts=texts)

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        cosine = is_cosine(params)
        leaf = NearerChild(self.stored_centers, self.children, self.indices, cosine).of(features)
        distance = CenterDistance(self.stored_centers[self.leaves], cosine).of(features, leaf)
        return {"predictionCol": leaf, "distanceCol": distance}


@dataclass(frozen=True, eq=False)
class NearerChild(Operation[Vectors]):
    """Walks from node 0 to the nearer of the `children`, or the first, and gives a leaf's label."""

    centers: HostMatrix
    children: np.ndarray
    labels: np.ndarray
    cosine: bool
    kind = "integer"

    def apply(self, *columns: Vectors) -> Numbers:
        rows = measurable(columns[0].matrix, self.cosine)
        found = list(map(self._walk, pieces_of(rows, len(self.children))))
        return numbers(self.labels[np.concatenate(found)])

    def java(self, code: Code, *inputs: str) -> str:
        centers = as_dense(self.centers).astype(float, copy=False)
        nodes = self.children.astype(np.int32), self.labels.astype(np.int32)
        kernel = code.kernel("ClusterTree", centers, *nodes, self.cosine)
        return f"{kernel}.leaf({inputs[0]}, {code.buffer()})"

    def _walk(self, rows: HostMatrix) -> np.ndarray:
        normals, offsets, plane_of = self._planes
        goes_right, each = (rows @ normals > offsets).astype(int), np.arange(rows.shape[0])
        nodes, earlier = np.zeros_like(each), each - 1
        while (nodes != earlier).any():
            earlier, nodes = nodes, self.children[nodes, goes_right[each, plane_of[nodes]]]
        return nodes

    @functools.cached_property
    def _planes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each distinct hyperplane's normal and offset, and each node's plane. Any suits a leaf."""
        has_plane = self.children[:, 0] != self.children[:, 1]
        has_plane[0] = True
        centers = normalized(as_dense(self.centers)) if self.cosine else as_dense(self.centers)
        left, right = centers[self.children[has_plane].T]
        offsets = np.einsum("ij,ij->i", right - left, (right + left) / 2) * (not self.cosine)
        return np.ascontiguousarray((right - left).T), offsets, has_plane.cumsum() - 1
