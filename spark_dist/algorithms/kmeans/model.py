"""The fitted k-means model, and the operations on centers."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from spark_dist.algorithms.kmeans.geometry import normalized
from spark_dist.algorithms.kmeans.nearest_center import CenterSearch
from spark_dist.engines import create_engine
from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code
from spark_dist.stages.operations import finite
from spark_dist.stages.steps import refuse

_VALUES_AT_ONCE = 1 << 20
# With fewer rows, or fewer values in the centers, the product is not most of the time.
_FP32_FROM_ROWS, _FP32_FROM_VALUES = 1000, 8000


@register("KMeansModel")
@dataclass(frozen=True)
class KMeansModel(Model):
    """The centers, of which there are fewer than k if there were fewer distinct rows.

    `stored_centers` are sparse if most columns are unused. A fit also knows its `cost`, and in
    `sizes` how many rows are nearest to each center, whatever their weights.
    """

    stored_centers: HostMatrix
    cost: float = 0.0
    iterations: int = 0
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def centers(self) -> np.ndarray:
        return as_dense(self.stored_centers)

    @property
    def feature_count(self) -> int:
        return self.stored_centers.shape[1]

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "KMeansModel":
        table = saved.table().sort_by("clusterIdx")
        if table["clusterIdx"].to_pylist() != list(range(len(table))):
            raise saved.damaged("data")
        return cls(np.stack([tables.vector_of(one) for one in table["clusterCenter"]]))

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        numbered = np.arange(self.stored_centers.shape[0], dtype=np.int32)
        columns = {"clusterIdx": numbered, "clusterCenter": tables.vectors(self.centers)}
        return Tables({"data": pa.table(columns)})

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        cosine = is_cosine(params)
        cluster = NearestCenter(self.stored_centers, cosine).of(features)
        distance = CenterDistance(self.stored_centers, cosine).of(features, cluster)
        return {"predictionCol": cluster, "distanceCol": distance}


def is_cosine(params: Params) -> bool:
    return params.text("distanceMeasure").lower() == "cosine"


def measurable(rows: HostMatrix, cosine: bool) -> HostMatrix:
    """The rows, which must each have a distance to a center."""
    if cosine:
        is_zero = np.ravel((rows != 0).sum(axis=1)) == 0
        refuse(is_zero, lambda _: "holds a vector of zeros, which has no cosine distance")
    return finite(rows)


def _in_java(code: Code, centers: HostMatrix, cosine: bool) -> str:
    dense = as_dense(centers).astype(float, copy=False)
    return code.kernel("Centers", dense, len(dense), cosine)


def pieces_of(rows: HostMatrix, values_per_row: int) -> Iterable[HostMatrix]:
    count, step = rows.shape[0], max(1, _VALUES_AT_ONCE // values_per_row)
    return [rows] if count <= step else (rows[at : at + step] for at in range(0, count, step))


@dataclass(frozen=True, eq=False)
class NearestCenter(Operation[Vectors]):
    """The position of the first nearest center, by the Euclidean or the `cosine` distance."""

    centers: HostMatrix
    cosine: bool
    kind = "integer"

    def apply(self, *columns: Vectors) -> Numbers:
        rows, (count, width) = measurable(columns[0].matrix, self.cosine), self.centers.shape
        is_dense = isinstance(rows, np.ndarray)
        pieces = pieces_of(rows, max(count, width * is_dense))
        is_small = count * width < _FP32_FROM_VALUES or rows.shape[0] < _FP32_FROM_ROWS
        if not is_dense or is_small:
            return numbers(np.concatenate(list(map(self._nearest, pieces))))
        (origin, weights, *_), engine = self._planes, create_engine("numpy")
        search = CenterSearch(engine, weights.T)
        if self.cosine:
            pieces = (one / np.linalg.norm(one, axis=1, keepdims=True) for one in pieces)
        shifted = (engine.matrix(one - origin) for one in pieces)
        return numbers(np.concatenate([search.find(x, x.row_squares()).center for x in shifted]))

    def java(self, code: Code, *inputs: str) -> str:
        kernel = _in_java(code, self.centers, self.cosine)
        return f"{kernel}.nearest({inputs[0]}, {code.buffer()})"

    def prepare(self) -> None:
        _ = self._planes

    def _nearest(self, rows: HostMatrix) -> np.ndarray:
        origin, weights, offsets, unshifted_offsets = self._planes
        if isinstance(rows, np.ndarray):
            return ((rows - origin) @ weights - offsets).argmax(axis=1)
        return (rows @ weights - unshifted_offsets).argmax(axis=1)

    @functools.cached_property
    def _planes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The nearest center has the largest (x − origin) @ weights − offsets.

        The origin is the centers' mean, so that a large offset does not cancel.
        """
        centers = as_dense(self.centers)
        if self.cosine:
            origin, shifted, offsets = np.zeros(centers.shape[1]), normalized(centers), np.zeros(1)
        else:
            origin = centers.mean(axis=0)
            shifted = centers - origin
            offsets = (shifted**2).sum(axis=1) / 2
        return origin, np.ascontiguousarray(shifted.T), offsets, offsets + shifted @ origin


@dataclass(frozen=True, eq=False)
class CenterDistance(Operation[Vectors | Numbers]):
    """Each row's Euclidean or `cosine` distance to the center that its second input names."""

    centers: HostMatrix
    cosine: bool
    kind = "number"

    def apply(self, *columns: Vectors | Numbers) -> Numbers:
        rows, clusters = columns
        assert isinstance(rows, Vectors) and isinstance(clusters, Numbers)
        features, points = create_engine("numpy").matrix(rows.matrix.copy()), as_dense(self.centers)
        if self.cosine:  # 1 − cos is half the squared distance between unit vectors
            features = features.row_scaled(1 / np.sqrt(features.row_squares()))
            points = normalized(points)
        squares = features.squared_distances(points, clusters.values.astype(np.int64))
        return numbers(squares / 2 if self.cosine else np.sqrt(squares))

    def java(self, code: Code, *inputs: str) -> str:
        return f"{_in_java(code, self.centers, self.cosine)}.distance({', '.join(inputs)})"
