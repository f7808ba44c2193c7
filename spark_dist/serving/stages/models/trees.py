"""Decision trees, random forests and gradient boosting."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spark_dist.algorithms.outputs import Outputs
from spark_dist.algorithms.trees.contributions import Explainer
from spark_dist.algorithms.trees.traversal import PackedTrees
from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.engines.tables import Vectors
from spark_dist.serving.column_types import readings
from spark_dist.serving.columns import Column, arrays, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.stages.models.base import Features, decision_of, sigmoid
from spark_dist.serving.stages.models.tree_tables import read_trees
from spark_dist.serving.steps import Step


class _Trees:
    """A saved tree model, and the steps that all its kinds share."""

    def __init__(self, stage: SavedStage) -> None:
        self.stage, self.saved = stage, read_trees(stage)
        self.features = Features(stage, stage.metadata["numFeatures"])
        thresholds = np.concatenate([tree.threshold for tree in self.saved.trees])
        self.features.edges = readings.above(readings.from_floats(thresholds))
        self.packed = PackedTrees(self.saved.trees)
        # Loads the kernel now, so that the first request does not wait for it.
        self.packed.leaves(np.zeros((1, self.features.width)))

    def weighted_predictions(self, weights: list[float]) -> list[np.ndarray]:
        pairs = zip(self.saved.trees, weights, strict=True)
        return [weight * tree.prediction[:, None] for tree, weight in pairs]

    def class_shares(self) -> list[np.ndarray]:
        return [_normalized(tree.stats) for tree in self.saved.trees]

    def regression(self, weights: list[float]) -> Iterator[Step]:
        values = self.weighted_predictions(weights)
        table = np.concatenate(values)
        yield self.features.regression_step(lambda rows: self.packed.sums(rows, table)[:, 0])
        if self.stage.name == "DecisionTreeRegressionModel":
            impurity = self.saved.trees[0].impurity
            yield self.features.step(
                {"varianceCol": "number"},
                lambda rows: [numbers(impurity[self.packed.leaves(rows)[:, 0]])],
            )
        yield from self.explanations(values, [tree.stats[:, 0] for tree in self.saved.trees])

    def votes(self, values: list[np.ndarray]) -> Iterator[Step]:
        """The steps of a classifier whose raw prediction is the sum of its leaves' `values`."""
        table = np.concatenate(values)

        def predict(rows: HostMatrix) -> Outputs:
            raw = self.packed.sums(rows, table)
            return Outputs(None, raw, _normalized(raw))

        yield self.features.classification_step(predict, decision_of(self.stage, table.shape[1]))
        yield from self.explanations(values, [tree.stats.sum(axis=1) for tree in self.saved.trees])

    def explanations(self, values: list[np.ndarray], covers: list[np.ndarray]) -> Iterator[Step]:
        """The steps of `leafCol` and `contributionsCol`."""
        leaf_numbers = np.concatenate(self.saved.leaf_numbers)
        is_single = self.stage.name.startswith("DecisionTree")

        def leaves(rows: HostMatrix) -> list[Column]:
            found = leaf_numbers[self.packed.leaves(rows)]
            return [numbers(found[:, 0]) if is_single else Vectors.of(found)]

        yield self.features.step({"leafCol": "number" if is_single else "vector"}, leaves)
        if not self.stage.column("contributionsCol"):
            return
        explainer = Explainer(self.saved.trees, values, covers)

        def contributions(rows: HostMatrix) -> list[Column]:
            found = explainer.explain(np.require(as_dense(rows), float, ["C", "W"]))
            return [arrays(found if self.stage.has("rawPredictionCol") else found[:, 0])]

        step = self.features.step({"contributionsCol": "array"}, contributions)
        yield step if self.stage.has("rawPredictionCol") else step.with_arrays_of(pa.float64())


def _normalized(weights: np.ndarray) -> np.ndarray:
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def tree_regressor(stage: SavedStage) -> Iterator[Step]:
    return _Trees(stage).regression([1.0])


def forest_regressor(stage: SavedStage) -> Iterator[Step]:
    trees = _Trees(stage)
    count = len(trees.saved.trees)
    return trees.regression([1 / count] * count)


def boosted_regressor(stage: SavedStage) -> Iterator[Step]:
    trees = _Trees(stage)
    return trees.regression(trees.saved.weights)


def tree_classifier(stage: SavedStage) -> Iterator[Step]:
    trees = _Trees(stage)
    return trees.votes([trees.saved.trees[0].stats])


def forest_classifier(stage: SavedStage) -> Iterator[Step]:
    trees = _Trees(stage)
    return trees.votes(trees.class_shares())


def boosted_classifier(stage: SavedStage) -> Iterator[Step]:
    trees = _Trees(stage)
    values = [own * [-1, 1] for own in trees.weighted_predictions(trees.saved.weights)]
    table = np.concatenate(values)

    def predict(rows: HostMatrix) -> Outputs:
        raw = trees.packed.sums(rows, table)
        return Outputs(None, raw, sigmoid(2 * raw))

    yield trees.features.classification_step(predict, decision_of(stage, 2))
    yield from trees.explanations(values, [tree.stats[:, 0] for tree in trees.saved.trees])
