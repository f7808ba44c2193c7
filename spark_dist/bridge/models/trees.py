"""Base classes of the six tree estimators and their models."""

from dataclasses import replace
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark.ml.classification import DecisionTreeClassificationModel
from pyspark.ml.regression import DecisionTreeRegressionModel
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import DataFrame

from spark_dist.algorithms.base import Algorithm, ColumnMetadata
from spark_dist.algorithms.trees import boosting, forest
from spark_dist.algorithms.trees.ensemble import Ensemble
from spark_dist.algorithms.trees.options import MAX_BINS
from spark_dist.bridge import metadata
from spark_dist.bridge.compiling.compiled import transform_stock
from spark_dist.bridge.estimator import AcceleratedEstimator
from spark_dist.bridge.model import AcceleratedModel
from spark_dist.bridge.models import java, tree_tables
from spark_dist.bridge.params import value_of
from spark_dist.bridge.persistence.direct import DirectWriter, has_saved_form
from spark_dist.bridge.registry import SUPERVISED, Spec
from spark_dist.bridge.scoring.contributions import HasContributionsCol, with_contributions
from spark_dist.bridge.stock_type import stock_class
from spark_dist.cluster.backends.classic.jvm import java_array
from spark_dist.cluster.data.checks import Columns, RowColumn, Rule
from spark_dist.errors import UnsupportedError
from spark_dist.stages import Params
from spark_dist.stages.operations import check_thresholds

CLASSIFYING = ("probabilityCol", "rawPredictionCol", "thresholds")
FOREST = ("numTrees", "bootstrap", "subsamplingRate", "featureSubsetStrategy")
BOOSTING = (
    "lossType",
    "maxIter",
    "stepSize",
    "subsamplingRate",
    "featureSubsetStrategy",
    "validationIndicatorCol",
    "validationTol",
)


def spec_of(more: tuple[str, ...]) -> Spec:
    return Spec(
        honoured=(
            *SUPERVISED,
            "leafCol",
            "seed",
            "impurity",
            "maxDepth",
            "maxBins",
            "minInfoGain",
            "pruneTree",
            "minInstancesPerNode",
            "minWeightFractionPerNode",
            *more,
        ),
        reinterpreted={
            "maxMemoryInMB": "the memory for a rank's histograms, or its copy of a forest's rows",
            "cacheNodeIds": "nothing: each row's node is always kept",
            "checkpointInterval": "nothing: snapshots go to the driver",
            "intermediateStorageLevel": "where packed blocks wait, always with the disk behind it",
        },
        outputs=("leafCol", "varianceCol"),
        difference="The same splits, but other random rows and features for a seed.",
    )


class TreeModel(AcceleratedModel, HasContributionsCol):
    """The base of the tree models. It adds the optional column of SHAP values."""

    def _score(self, stock: JavaModel, frame: DataFrame) -> DataFrame:
        scored = transform_stock(stock, frame)
        name = self.getContributionsCol()
        return with_contributions(stock, scored, name) if name else scored

    def _stock_writer(self) -> Any:
        return DirectWriter(self) if has_saved_form(self) else self._stock({}).write()


class TreeEstimator(AcceleratedEstimator, HasContributionsCol):
    """The base of the decision tree and random forest estimators."""

    algorithm: Algorithm = forest

    @property
    def _classifies(self) -> bool:
        return self.hasParam("probabilityCol")

    def _rules(self, dataset: DataFrame) -> list[Rule]:
        classes = self._declared_classes(dataset) or metadata.MAX_CLASSES
        return [Rule.counting("label", classes)] if self._classifies else []

    def _options(self, dataset: DataFrame) -> forest.Options | boosting.Options:
        return forest.Options(
            **self._tree_options(),
            lone=not self.hasParam("numTrees"),
            trees=value_of(self, "numTrees") or 1,
            bootstrap=bool(value_of(self, "bootstrap")),
            thresholds=self._threshold_count(),
        ).with_metadata(self._metadata(dataset))

    def _tree_options(self) -> dict[str, Any]:
        if self.getOrDefault("maxBins") > MAX_BINS:
            raise UnsupportedError(f"maxBins is more than {MAX_BINS:,}")
        params = {
            "max_depth": "maxDepth",
            "max_bins": "maxBins",
            "min_instances": "minInstancesPerNode",
            "min_weight_fraction": "minWeightFractionPerNode",
            "min_gain": "minInfoGain",
            "subsampling_rate": "subsamplingRate",
            "feature_subset": "featureSubsetStrategy",
            "prune": "pruneTree",
            "seed": "seed",
        }
        given = {field: value_of(self, name) for field, name in params.items()}
        return {
            **{field: value for field, value in given.items() if value is not None},
            "impurity": self._impurity(),
            "histogram_bytes": self.getOrDefault("maxMemoryInMB") << 20,
        }

    def _metadata(self, dataset: DataFrame) -> ColumnMetadata:
        features = metadata.of_features(dataset, self._columns(dataset).features)
        return replace(features, classes=self._declared_classes(dataset))

    def _impurity(self) -> str:
        return self.getOrDefault("impurity").lower()

    def _java_model(self, result: Ensemble, params: Params) -> JavaObject:
        if not self.hasParam("numTrees"):
            return self._java_tree(result, 0, self.uid)
        return self._java_ensemble(result)

    def _java_ensemble(self, result: Ensemble, *weights: JavaObject) -> JavaObject:
        nothing, trees = self._empty_java_param_map(), []
        for number in range(len(result.trees)):
            tree = self._java_tree(result, number, f"{self.uid}_{number}")
            trees.append(self._java_obj.copyValues(tree, nothing))
        members = java_array(java.model_class(self._tree_class()), trees)
        sizes = [result.width, result.classes] if result.classes else [result.width]
        return java.new_model(stock_class(self.model_class), self.uid, members, *weights, *sizes)

    def _java_tree(self, result: Ensemble, number: int, uid: str) -> JavaObject:
        root = tree_tables.to_java(result.trees[number], self._impurity())
        classes = [] if self._impurity() == "variance" else [result.classes]
        return java.new_model(self._tree_class(), uid, root, result.width, *classes)

    def _tree_class(self) -> type:
        regresses = self._impurity() == "variance"
        return DecisionTreeRegressionModel if regresses else DecisionTreeClassificationModel


class BoostingEstimator(TreeEstimator):
    """The base of the gradient-boosted tree estimators."""

    algorithm = boosting

    def _columns(self, dataset: DataFrame) -> Columns:
        name = value_of(self, "validationIndicatorCol")
        others = (RowColumn("validation", name, "bool"),) if name else ()
        return replace(super()._columns(dataset), others=others)

    def _rules(self, dataset: DataFrame) -> list[Rule]:
        return [Rule.counting("label", 2)] if self._classifies else []

    def _options(self, dataset: DataFrame) -> forest.Options | boosting.Options:
        validating = value_of(self, "validationIndicatorCol")
        check_thresholds(self._threshold_count(), 2)
        return boosting.Options(
            **self._tree_options(),
            loss=self.getOrDefault("lossType").lower(),
            rounds=self.getOrDefault("maxIter"),
            step=self.getOrDefault("stepSize"),
            validation_tol=self.getOrDefault("validationTol") if validating else None,
        ).with_metadata(self._metadata(dataset))

    def _java_model(self, result: Ensemble, params: Params) -> JavaObject:
        return self._java_ensemble(result, java.doubles(result.weights))
