"""Feature stages of vectors: the assembler, the indexer, the scalers, PCA and IDF."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from spark_dist.algorithms.features import scalers
from spark_dist.algorithms.features.assembler import Assembler
from spark_dist.algorithms.features.base import InvalidValue, Transform
from spark_dist.algorithms.features.text import TermWeights
from spark_dist.algorithms.features.vector_indexer import CategoryIndex
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.serving.column_types import readings
from spark_dist.serving.columns import Column
from spark_dist.serving.folder import SavedStage, dense_matrix_of, vector_of
from spark_dist.serving.stages.models.base import Features
from spark_dist.serving.steps import Cells, Field, Step, matrix_with, step_of


def assembler(stage: SavedStage) -> Iterator[Step]:
    names, handling = tuple(stage.params["inputCols"]), stage.text("handleInvalid")

    def apply(*columns: Numbers | Vectors) -> list[Column]:
        widths = tuple(1 if isinstance(one, Numbers) else one.matrix.shape[1] for one in columns)
        if 0 in widths and columns[widths.index(0)].is_null.all():
            raise InvalidValue("holds nothing but nulls, so it has no size", widths.index(0))
        return [Assembler(names, handling, widths, stage.version).apply(*columns)]

    yield Step(
        stage.name,
        tuple(Field(name, "number or vector") for name in names),
        (Field(stage.text("outputCol"), "vector"),),
        apply,
        Assembler(names).valid_rows if handling == "skip" else None,
    )


def vector_indexer(stage: SavedStage) -> Iterator[Step]:
    row, name = stage.row(), stage.text("inputCol")
    width, maps = row["numFeatures"].as_py(), sorted(row["categoryMaps"].as_py())
    listed = [(feature, at, value) for feature, pairs in maps for value, at in pairs]
    features, _, values = np.array(sorted(listed)).reshape(-1, 3).T
    index = CategoryIndex(width, features.astype(int), values, stage.text("handleInvalid"))
    keeping = replace(index, handle_invalid="keep")
    arities = np.bincount(index.features, minlength=width)

    def checked(column: Vectors) -> Vectors:
        matrix_with(width, column)
        return column

    def unseen(column: Vectors) -> list[Cells]:
        found = sparse.coo_matrix(keeping.apply(checked(column)).matrix)
        is_unseen = (found.data == arities[found.col]) & (found.data > 0)
        return [Cells(found.row[is_unseen], found.col[is_unseen])]

    yield Step(
        stage.name,
        (Field(name, "vector"),),
        (Field(stage.text("outputCol"), "vector"),),
        lambda column: [index.apply(checked(column))],
        (lambda column: index.valid_rows(checked(column))) if index.drops_rows else None,
        unseen=unseen,
        edges=readings.around(readings.from_floats(values.copy())),
    )


def _of_width(stage: SavedStage, transform: Transform, width: int) -> list[Step]:
    ((name, output),) = stage.column_pairs()

    def apply(column: Vectors) -> list[Column]:
        matrix_with(width, column)
        return [transform.apply(column)]  # type: ignore[list-item]

    return [Step(stage.name, (Field(name, "vector"),), (Field(output, "vector"),), apply)]


def standard_scaler(stage: SavedStage) -> list[Step]:
    row = stage.row()
    mean, deviation = vector_of(row["mean"]), vector_of(row["std"])
    scaling = scalers.Scaling(mean, deviation, stage.flag("withMean"), stage.flag("withStd"))
    return _of_width(stage, scaling, len(mean))


def robust_scaler(stage: SavedStage) -> list[Step]:
    row = stage.row()
    median, spread = vector_of(row["median"]), vector_of(row["range"])
    centers, scales = stage.flag("withCentering"), stage.flag("withScaling")
    return _of_width(stage, scalers.Scaling(median, spread, centers, scales), len(median))


def min_max_scaler(stage: SavedStage) -> list[Step]:
    row = stage.row()
    least, greatest = vector_of(row["originalMin"]), vector_of(row["originalMax"])
    low, high = stage.number("min"), stage.number("max")
    scaling = scalers.RangeScaling(least, greatest, low, high, stage.version)
    return _of_width(stage, scaling, len(least))


def max_abs_scaler(stage: SavedStage) -> list[Step]:
    largest = vector_of(stage.row()["maxAbs"])
    return _of_width(stage, scalers.MaxAbsScaling(largest), len(largest))


def idf(stage: SavedStage) -> list[Step]:
    weights = vector_of(stage.row()["idf"])
    return _of_width(stage, TermWeights(weights, np.empty(0), 0), len(weights))


def normalizer(stage: SavedStage) -> Iterator[Step]:
    ((name, output),) = stage.column_pairs()
    transform = scalers.Normalizer(stage.number("p"))
    yield step_of(stage.name, transform, Field(name, "vector"), Field(output, "vector"))


def pca(stage: SavedStage) -> Iterator[Step]:
    components = np.ascontiguousarray(dense_matrix_of(stage.row()["pc"]))
    features = Features(stage, len(components), "inputCol")
    yield features.step({"outputCol": "vector"}, lambda rows: [Vectors.of(rows @ components)])
