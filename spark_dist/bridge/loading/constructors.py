"""Builds a stage in the JVM from its folder, by the constructor that MLlib's reader calls."""

import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from py4j.java_gateway import JavaClass, JavaObject
from pyspark.sql import types as T

from spark_dist.bridge.loading.folder import MLLIB, Folder, NotCovered
from spark_dist.bridge.models import java
from spark_dist.bridge.models.formats import SPARK_SCHEMA_KEY, python_value
from spark_dist.cluster.backends.classic.jvm import java_array, to_java
from spark_dist.stages import Fitted, registry
from spark_dist.stages.tables import list_of

_LINEAR = ("coefficients", "intercept")
_COLUMNS = {
    "AFTSurvivalRegressionModel": (*_LINEAR, "scale"),
    "ChiSqSelectorModel": ("selectedFeatures",),
    "CountVectorizerModel": ("vocabulary",),
    "FMClassificationModel": ("intercept", "linear", "factors"),
    "FMRegressionModel": ("intercept", "linear", "factors"),
    "GeneralizedLinearRegressionModel": _LINEAR,
    "LinearRegressionModel": (*_LINEAR, "scale"),
    "LinearSVCModel": _LINEAR,
    "LogisticRegressionModel": (
        *("coefficientMatrix", "interceptVector", "numClasses", "isMultinomial"),
    ),
    "MaxAbsScalerModel": ("maxAbs",),
    "MinMaxScalerModel": ("originalMin", "originalMax"),
    "MultilayerPerceptronClassificationModel": ("weights",),
    "NaiveBayesModel": ("pi", "theta", "sigma"),
    "OneHotEncoderModel": ("categorySizes",),
    "PCAModel": ("pc", "explainedVariance"),
    "RobustScalerModel": ("range", "median"),
    "StandardScalerModel": ("std", "mean"),
    "StringIndexerModel": ("labelsArray",),
    "UnivariateFeatureSelectorModel": ("selectedFeatures",),
    "VarianceThresholdSelectorModel": ("selectedFeatures",),
}
"""The columns of the saved row that each constructor takes after the uid."""


def build(folder: Folder) -> tuple[JavaObject, Fitted | None]:
    """The stage with its Params, and its numbers if it has any and a fitted class."""
    name, uid, stages = folder.params.class_name, folder.params.uid, java.helper("Stages")
    text, fitted = folder.text, None
    if name in _COLUMNS or name in _ARGUMENTS:
        if fitted_class := registry.find(name):
            fitted = fitted_class.from_tables(folder.params, folder)
        arguments = _ARGUMENTS.get(name, _of_row)(folder, fitted)
        stage = java_class(folder.class_name)(uid, *arguments)
    elif (stage := stages.withoutData(folder.class_name, uid)) is None:
        raise NotCovered(f"only MLlib reads the tables of a {name}")
    if name == "GBTClassificationModel":  # MLlib's reader skips it
        text = folder.text_without("impurity")
    stages.setParams(stage, text)
    return stage, fitted


def java_class(name: str) -> JavaClass:
    found = java.spark_package().ml
    for part in name.removeprefix(MLLIB).split("."):
        found = getattr(found, part)
    return found


def _of_row(folder: Folder, _: Fitted | None) -> list[object]:
    return _values(folder, *_COLUMNS[folder.params.class_name])


def _values(folder: Folder, *columns: str) -> list[object]:
    row, types = folder.row(), _spark_types(folder.table())
    return [_java_value(row[name], types[name].dataType) for name in columns]


def _spark_types(table: pa.Table) -> T.StructType:
    return T.StructType.fromJson(json.loads(table.schema.metadata[SPARK_SCHEMA_KEY.encode()]))


def _java_value(value: pa.Scalar, kind: T.DataType) -> object:
    """A sparse vector or matrix stays sparse."""
    features = java.helper("Features")
    if not value.is_valid or (isinstance(kind, T.ArrayType) and value.values.null_count):
        raise NotCovered("its data has a null")
    match kind:
        case T.UserDefinedType():
            decoded = python_value(value, kind)
            return to_java(decoded.asML() if hasattr(decoded, "asML") else decoded)
        case T.ArrayType(elementType=T.StringType()):
            return java.strings(value.values.cast(pa.large_string()))
        case T.ArrayType(elementType=T.ArrayType(elementType=T.StringType())):
            return features.nested([_java_value(one, kind.elementType) for one in value.values])
        case T.ArrayType(elementType=T.IntegerType()):
            return features.ints(java.doubles(list_of(value)))
        case T.ArrayType(elementType=T.LongType()):
            return features.longs(java.doubles(list_of(value)))
        case T.ArrayType(elementType=T.DoubleType()):
            return java.doubles(list_of(value))
        case T.ArrayType():
            return [_java_value(one, kind.elementType) for one in value.values]
    return value.as_py()


def _idf(folder: Folder, _: Fitted | None) -> list[object]:
    mllib, (weights, *counts) = (
        java.spark_package().mllib,
        _values(folder, "idf", "docFreq", "numDocs"),
    )
    return [mllib.feature.IDFModel(mllib.linalg.Vectors.fromML(weights), *counts)]


def _imputer(folder: Folder, _: Fitted | None) -> list[object]:
    """By the saved columns: the Params may name only some of them."""
    row = folder.row().as_py()
    return java.surrogates(folder.session, [*row], [*map(float, row.values())], nullable=True)


def _vector_indexer(_: Folder, fitted: Fitted | None) -> list[object]:
    from spark_dist.algorithms.features.vector_indexer import VectorIndexerModel

    assert isinstance(fitted, VectorIndexerModel)
    flat = java.doubles(fitted.features), java.doubles(fitted.values)
    return [fitted.width, java.helper("Features").categoryMaps(*flat)]


def _word2vec(_: Folder, fitted: Fitted | None) -> list[object]:
    from spark_dist.algorithms.word2vec.model import Word2VecModel
    from spark_dist.bridge.models import word_vectors

    assert isinstance(fitted, Word2VecModel)
    words = java.strings(fitted.words.cast(pa.large_string()))
    by_word = java.helper("Features").rows(words, word_vectors.java_floats(fitted.vectors))
    return [java.spark_package().mllib.feature.Word2VecModel(by_word)]


def _formula(folder: Folder, fitted: Fitted | None) -> list[object]:
    from spark_dist.bridge.formulas import jvm_model

    assert isinstance(fitted, jvm_model.RFormulaModel)
    return jvm_model.arguments(fitted, folder.params.uid)


def _kmeans(folder: Folder, fitted: Fitted | None) -> list[object]:
    from spark_dist.algorithms.kmeans import KMeansModel

    assert isinstance(fitted, KMeansModel)
    if not np.all(folder.table().flatten()["clusterCenter.type"].to_numpy()):
        raise NotCovered("a center is sparse")
    return [java.spark_package().mllib.clustering.KMeansModel(java.old_vectors(fitted.centers))]


def _gaussian_mixture(folder: Folder, _: Fitted | None) -> list[object]:
    weights, means, covariances = _values(folder, "weights", "mus", "sigmas")
    gaussian = java.spark_package().ml.stat.distribution.MultivariateGaussian
    assert isinstance(means, list) and isinstance(covariances, list)
    if len(folder.row()["weights"]) != len(means):
        raise folder.damaged("data")
    pairs = zip(means, covariances, strict=True)
    return [weights, java_array(gaussian, [gaussian(*pair) for pair in pairs])]


def _trees(folder: Folder, fitted: Fitted | None) -> list[object]:
    from spark_dist.algorithms.trees.ensemble import Ensemble
    from spark_dist.bridge.models import tree_tables

    assert isinstance(fitted, Ensemble)
    impurity = folder.params.text("impurity").lower()
    if impurity not in ("gini", "entropy", "variance"):
        raise folder.damaged("metadata")
    has_classes = fitted.classes and fitted.kind != "boosted"
    sizes = [fitted.width, folder.count("numClasses")] if has_classes else [fitted.width]
    roots = [tree_tables.to_java(tree, impurity) for tree in fitted.trees]
    if fitted.kind == "tree":
        return [*roots, *sizes]
    task = "Classification" if has_classes else "Regression"
    member_class = java_class(f"{task.lower()}.DecisionTree{task}Model")
    table, members = folder.table("treesMetadata"), []
    for root, text in zip(roots, table.sort_by(table.column_names[0])[1].to_pylist(), strict=True):
        members.append(member_class(json.loads(text)["uid"], root, *sizes))
        java.helper("Stages").setParams(members[-1], text)
    weights = [java.doubles(fitted.weights)] if fitted.kind == "boosted" else []
    return [java_array(member_class, members), *weights, *sizes]


_ARGUMENTS: dict[str, Callable[[Folder, Fitted | None], list[object]]] = {
    "GaussianMixtureModel": _gaussian_mixture,
    "IDFModel": _idf,
    "ImputerModel": _imputer,
    "KMeansModel": _kmeans,
    "RFormulaModel": _formula,
    "VectorIndexerModel": _vector_indexer,
    "Word2VecModel": _word2vec,
    **{
        f"{kind}{task}Model": _trees
        for kind in ("DecisionTree", "RandomForest", "GBT")
        for task in ("Classification", "Regression")
    },
}
"""What gives the other constructors' arguments."""
