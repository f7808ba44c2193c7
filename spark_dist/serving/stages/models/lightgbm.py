"""The LightGBM models, scored by LightGBM."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from spark_dist.algorithms.boosters import lightgbm_outputs as outputs
from spark_dist.algorithms.outputs import Outputs
from spark_dist.engines.matrix import HostMatrix
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.extras import import_extra
from spark_dist.serving.column_types import readings
from spark_dist.serving.columns import Column, Kind, Labels, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.stages.models.base import Features, decision_of
from spark_dist.serving.steps import Cells, Field, Step

# For fewer rows, starting threads costs more than it saves.
_ROWS_FOR_THREADS = 256


class _Booster(Features):
    """A saved booster and its features. A null, or an unseen string, is a missing value."""

    def __init__(self, stage: SavedStage) -> None:
        text, facts = stage.lines("model"), stage.metadata["facts"]
        if outputs.model_digest(text) != facts["sha256"]:  # LightGBM can crash on a damaged one
            raise stage.damaged("model")
        self.booster = import_extra("lightgbm").Booster(model_str=text)
        super().__init__(stage, self.booster.num_feature())
        self.edges = _edges(text)
        if names := stage.texts("featuresCols"):
            self.use_plain_columns(names, "keep")
        strings = zip(facts["strings"], self.booster.pandas_categorical or (), strict=True)
        self._codes = {at: {one: code for code, one in enumerate(own)} for at, own in strings}
        self.fields = tuple(
            Field(field.name, "string", tuple(self._codes[at])) if at in self._codes else field
            for at, field in enumerate(self.fields)
        )

    def matrix(self, *columns: Column) -> HostMatrix:
        given = list(columns)
        for at in self._codes:
            codes = self._coded(at, given[at])
            given[at] = Numbers(np.where(codes < 0, np.nan, codes), codes < 0)
        return super().matrix(*given)

    def step(
        self, outputs: Mapping[str, Kind], score: Callable[..., Sequence[Column]], *others: Field
    ) -> Step:
        return dataclasses.replace(super().step(outputs, score, *others), unseen=self._unseen)

    def _coded(self, at: int, column: Column) -> np.ndarray:
        assert isinstance(column, Labels)
        return column.mapped([self._codes[at].get(one, -1) for one in column.values])

    def _unseen(self, *columns: Column) -> list[Cells]:
        return [
            Cells.where(self._coded(at, column) < 0 if at in self._codes else np.zeros(0, bool))
            for at, column in enumerate(columns)
        ]

    def score(self, output: outputs.Score, rows: HostMatrix) -> np.ndarray:
        return output(self.booster, rows, 1 if rows.shape[0] < _ROWS_FOR_THREADS else 0)

    def vector_step(self, param: str, output: outputs.Score) -> Step:
        return self.step({param: "vector"}, lambda rows: [Vectors.of(self.score(output, rows))])

    def explanations(self) -> Iterator[Step]:
        yield self.vector_step("leafPredictionCol", outputs.leaves)
        yield self.vector_step("featuresShapCol", outputs.shap_values)


def _edges(text: str) -> np.ndarray:
    """Those of the model's thresholds that may have been learned from floats."""
    thresholds = " ".join(re.findall(r"^threshold=(.*)$", text, re.MULTILINE)).split()
    halfway = np.nextafter(np.array(thresholds, float), -np.inf)  # LightGBM adds one ulp
    return readings.above(readings.above(readings.from_floats(halfway)))


def classifier(stage: SavedStage) -> Iterator[Step]:
    model = _Booster(stage)
    decision = decision_of(stage, max(2, model.booster.num_model_per_iteration()))

    def classify(rows: HostMatrix) -> list[Column]:
        chances = model.score(outputs.probabilities, rows)
        return [Vectors.of(chances), numbers(decision.classes(Outputs(None, chances, chances)))]

    yield model.vector_step("rawPredictionCol", outputs.raw_predictions)
    yield model.step({"probabilityCol": "vector", "predictionCol": "number"}, classify)
    yield from model.explanations()


def regressor(stage: SavedStage) -> Iterator[Step]:
    model = _Booster(stage)
    yield model.regression_step(lambda rows: model.score(outputs.predictions, rows))
    yield from model.explanations()
