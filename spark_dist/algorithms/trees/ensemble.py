"""The fitted tree models: a single tree, a forest, or boosted trees."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spark_dist.algorithms.trees.traversal import PackedTrees
from spark_dist.algorithms.trees.tree import Tree, preorder
from spark_dist.engines import Block, Engine
from spark_dist.engines.matrix import as_dense
from spark_dist.engines.tables import Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, edges, register
from spark_dist.stages.columns import Kind, arrays
from spark_dist.stages.java import Code
from spark_dist.stages.operations import Link, Scores, classified, column_of, shares

if TYPE_CHECKING:
    import pyarrow as pa

    from spark_dist.algorithms.trees.contributions import Explainer

_MEMBERS_PARAMS = ("featuresCol", "labelCol", "predictionCol", "impurity", "maxDepth", "maxBins")


@register(
    "DecisionTreeClassificationModel",
    "DecisionTreeRegressionModel",
    "RandomForestClassificationModel",
    "RandomForestRegressionModel",
    "GBTClassificationModel",
    "GBTRegressionModel",
)
@dataclass(frozen=True)
class Ensemble(Model):
    """Weighted trees. `classes` is 0 for regression; `kind` is tree, forest or boosted."""

    trees: tuple[Tree, ...]
    weights: tuple[float, ...]
    width: int
    classes: int
    kind: str

    @property
    def feature_count(self) -> int:
        return self.width

    @classmethod
    def of_class(
        cls, name: str, trees: Sequence[Tree], weights: Sequence[float], width: int
    ) -> "Ensemble":
        """The model of MLlib's class with this name."""
        kind = "boosted" if name.startswith("GBT") else "forest" if "Forest" in name else "tree"
        classes = 2 if kind == "boosted" else trees[0].stats.shape[1]
        return cls(tuple(trees), tuple(weights), width, classes * ("Classification" in name), kind)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Ensemble":
        from spark_dist.algorithms.trees.node_tables import read_trees

        return cls.of_class(params.class_name, *read_trees(saved), saved.count("numFeatures"))

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        from spark_dist.algorithms.trees.node_tables import nodes_of

        nodes, facts = list(map(nodes_of, self.trees)), {"numFeatures": int(self.width)}
        if has_classes := self.classes and self.kind != "boosted":
            facts["numClasses"] = int(self.classes)
        if self.kind == "tree":
            return Tables({"data": pa.Table.from_struct_array(nodes[0])}, facts)
        task = "Classification" if has_classes else "Regression"
        member = {
            "class": f"org.apache.spark.ml.{task.lower()}.DecisionTree{task}Model",
            "timestamp": 0,
            "sparkVersion": ".".join(map(str, (*params.version, 0)[:3])),
            "defaultParamMap": {},
            "paramMap": {name: params.value(name) for name in _MEMBERS_PARAMS},
        }
        numbers = np.arange(len(nodes), dtype=np.int32)
        texts = [json.dumps({**member, "uid": f"{params.uid}_{at}"}) for at in range(len(nodes))]
        members = {"treeID": numbers, "metadata": texts, "weights": np.array(self.weights, float)}
        data = {
            "treeID": numbers.repeat(list(map(len, nodes))),
            "nodeData": pa.concat_arrays(nodes),
        }
        parts = {"data": pa.table(data), "treesMetadata": pa.table(members)}
        return Tables(parts, {**facts, "numTrees": len(nodes)})

    def node_values(self) -> list[np.ndarray]:
        """For each tree, what each node adds to the raw prediction, or else to the prediction."""
        if not self.classes or self.kind == "boosted":
            weights = (
                [1 / len(self.trees)] * len(self.trees) if self.kind == "forest" else self.weights
            )
            pairs, signs = zip(self.trees, weights, strict=True), [-1, 1] if self.classes else [1]
            return [np.outer(weight * tree.prediction, signs) for tree, weight in pairs]
        if self.kind == "tree":
            return [self.trees[0].stats]
        return [shares(tree.stats) for tree in self.trees]

    def explainer(self) -> "Explainer":
        from spark_dist.algorithms.trees.contributions import Explainer

        by_class = self.classes and self.kind != "boosted"
        covers = [tree.stats.sum(axis=1) if by_class else tree.stats[:, 0] for tree in self.trees]
        return Explainer(self.trees, self.node_values(), covers)

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        packed, values = PackedTrees(self.trees), np.concatenate(self.node_values())
        total = SumLeaves(packed, values if self.classes else values[:, 0]).of(features)
        scores = {"predictionCol": total}
        if self.classes:
            link = Link("sigmoid", scale=2.0) if self.kind == "boosted" else Link("shares")
            scores = classified(params, self.classes, total, link.of(total))
        elif params.column("varianceCol"):
            scores["varianceCol"] = SumLeaves(packed, _variances(self.trees[0])).of(features)
        if params.column("leafCol"):
            numbers = np.concatenate(list(map(_leaf_numbers, self.trees)))
            leaves = SumLeaves if self.kind == "tree" else ListLeaves
            scores["leafCol"] = leaves(packed, numbers).of(features)
        if params.column("contributionsCol"):
            scores["contributionsCol"] = Explain(self.explainer(), bool(self.classes)).of(features)
        return scores


def _variances(tree: Tree) -> np.ndarray:
    """From the nodes' sums, as in MLlib, whose own leaves may have an `impurity` of -1."""
    weights, sums, squares = tree.stats.T
    divisors = np.where(weights == 0, np.inf, weights)
    return (squares - sums * sums / divisors) / divisors


def _leaf_numbers(tree: Tree) -> np.ndarray:
    """They count a tree's leaves from the left."""
    order, positions = preorder(tree)
    return (np.cumsum(tree.child[order] == 0) - 1.0)[positions]


@dataclass(frozen=True)
class SumLeaves(Operation[Vectors]):
    """The sum of the `values` of a row's leaves. Each node has a number, or a row of them."""

    trees: PackedTrees
    values: np.ndarray

    def apply(self, *columns: Vectors) -> Scores:
        return self._column(self.trees.sums(columns[0].matrix, self._table))

    def java(self, code: Code, *inputs: str) -> str:
        if self.kind == "number":
            return self.trees.java(code, self.values, "sum", *inputs)
        return self.trees.java(code, self.values, "sums", *inputs, code.buffer())

    @property
    def kind(self) -> Kind:
        return "number" if self.values.ndim == 1 else "vector"

    def on_engine(self, engine: Engine) -> Callable[[Block], Scores]:
        def apply(block: Block) -> Scores:
            features = block.features.on_host()
            totals = np.empty((features.shape[0], self._table.shape[1]))

            def fill(own: slice) -> None:
                totals[own] = self.trees.sums(features[own], self._table)

            engine.map_on_host(fill, len(totals))
            return self._column(totals)

        return apply

    def prepare(self) -> None:
        self.trees.load_kernel()

    @property
    def edges(self) -> np.ndarray:
        return edges.above(edges.from_floats(self.trees.thresholds))

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return self.values.reshape(len(self.values), -1)

    def _column(self, totals: np.ndarray) -> Scores:
        return column_of(totals[:, 0] if self.values.ndim == 1 else totals)


@dataclass(frozen=True)
class ListLeaves(Operation[Vectors]):
    """The value of a row's leaf in each tree."""

    trees: PackedTrees
    values: np.ndarray

    def apply(self, *columns: Vectors) -> Vectors:
        return Vectors.of(self.values[self.trees.leaves(columns[0].matrix)])

    def java(self, code: Code, *inputs: str) -> str:
        return self.trees.java(code, self.values, "list", *inputs, code.buffer())

    @property
    def edges(self) -> np.ndarray:
        return edges.above(edges.from_floats(self.trees.thresholds))


@dataclass(frozen=True)
class Explain(Operation[Vectors]):
    """Each feature's SHAP value and then the expected value, for each class if it has those."""

    explainer: "Explainer"
    by_class: bool
    kind = "array"

    def apply(self, *columns: Vectors) -> np.ndarray:
        found = self.explainer.explain(np.require(as_dense(columns[0].matrix), float, ["C", "W"]))
        return arrays(found if self.by_class else found[:, 0])

    @property
    def array_type(self) -> "pa.DataType | None":
        import pyarrow as pa

        return None if self.by_class else pa.list_(pa.float64())

    @property
    def edges(self) -> np.ndarray:
        return edges.above(edges.from_floats(self.explainer.thresholds))
