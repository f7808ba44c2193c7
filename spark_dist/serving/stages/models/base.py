"""What the readers of models share: their feature columns, and a classifier's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from spark_dist.algorithms.distributed import check_thresholds
from spark_dist.algorithms.features.assembler import Assembler
from spark_dist.algorithms.features.base import refuse
from spark_dist.algorithms.outputs import Decision, Outputs
from spark_dist.engines.matrix import HostMatrix, arrays_of
from spark_dist.engines.tables import Vectors
from spark_dist.serving.columns import Column, Kind, numbers
from spark_dist.serving.folder import SavedStage, vector_of
from spark_dist.serving.steps import Field, Step, matrix_with

_CLASSIFIER_OUTPUTS: dict[str, Kind] = {
    "rawPredictionCol": "vector",
    "probabilityCol": "vector",
    "predictionCol": "number",
}


class Features:
    """A model's features: a vector column, or the plain columns of its `featuresCols`."""

    def __init__(self, stage: SavedStage, width: int, param: str = "featuresCol") -> None:
        self.stage, self.width = stage, width
        self.edges: np.ndarray | None = None
        if names := stage.texts("featuresCols"):
            self.use_plain_columns(names, None)
        else:
            self.use_vector_column(stage.text(param))

    def use_vector_column(self, name: str) -> None:
        self.fields: tuple[Field, ...] = (Field(name, "vector"),)
        self._assembler: Assembler | None = None

    def use_plain_columns(self, names: Sequence[str], handle_invalid: str | None) -> None:
        if len(names) != self.width:
            raise ValueError(f"it has {len(names)} feature columns for {self.width} features")
        self.fields = tuple(Field(name, "number") for name in names)
        self._assembler = Assembler(tuple(names), handle_invalid, (1,) * len(names))

    def matrix(self, *columns: Column) -> HostMatrix:
        given = cast(tuple[Vectors, ...], columns)  # the plan has checked their kinds
        column = self._assembler.apply(*given) if self._assembler else given[0]
        return matrix_with(self.width, column)

    def step(
        self, outputs: Mapping[str, Kind], score: Callable[..., Sequence[Column]], *others: Field
    ) -> Step:
        """The step that calls `score` with the features' matrix and any other columns.

        `outputs` has the kind of each column that it returns, by the Param that names it.
        """
        count = len(self.fields)
        return Step(
            self.stage.name,
            (*self.fields, *others),
            tuple(Field(self.stage.column(param), kind) for param, kind in outputs.items()),
            lambda *columns: score(self.matrix(*columns[:count]), *columns[count:]),
            edges=self.edges,
        )

    def regression_step(self, predict: Callable[[HostMatrix], np.ndarray]) -> Step:
        return self.step({"predictionCol": "number"}, lambda rows: [numbers(predict(rows))])

    def classification_step(
        self, predict: Callable[[HostMatrix], Outputs], decision: Decision
    ) -> Step:
        def score(rows: HostMatrix) -> list[Column]:
            found = predict(rows)
            classes = numbers(decision.classes(found))
            return [Vectors.of(found.raw), Vectors.of(found.probability), classes]

        return self.step(_CLASSIFIER_OUTPUTS, score)


def linear_predictor(stage: SavedStage) -> tuple[Features, Callable[[HostMatrix], np.ndarray]]:
    row = stage.row()
    coefficients, intercept = vector_of(row["coefficients"]), float(row["intercept"].as_py())
    return Features(stage, len(coefficients)), lambda rows: rows @ coefficients + intercept


def decision_of(stage: SavedStage, classes: int) -> Decision:
    """A classifier's rule, by its `thresholds` if it has any."""
    if not stage.has("thresholds"):
        return Decision()
    thresholds = tuple(stage.numbers("thresholds"))
    check_thresholds(len(thresholds), classes)
    return Decision(thresholds=thresholds)


def sigmoid(margins: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-margins))


def softmax(raw: np.ndarray) -> np.ndarray:
    powers = np.exp(raw - raw.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def finite(rows: HostMatrix) -> HostMatrix:
    """The rows, which must hold neither NaN nor an infinity."""
    values = arrays_of(rows)[0].ravel()
    refuse(~np.isfinite(values), lambda at: f"holds {values[at]}, but its values must be finite")
    return rows
