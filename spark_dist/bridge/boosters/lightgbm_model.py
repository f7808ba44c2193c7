"""The base of the LightGBM models, and their saved format."""

import posixpath
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame

from spark_dist.algorithms.boosters import lightgbm_outputs as outputs
from spark_dist.algorithms.boosters.base import History
from spark_dist.bridge.boosters import lightgbm_scoring as scoring
from spark_dist.bridge.boosters.lightgbm_params import LightGBMParams
from spark_dist.bridge.persistence.files import require_part
from spark_dist.bridge.persistence.native_files import NativeReader, NativeWriter
from spark_dist.bridge.scoring.contributions import MAX_VALUES
from spark_dist.cluster.report import FitReport
from spark_dist.cluster.settings import one_of
from spark_dist.errors import SettingError, SparkDistError
from spark_dist.extras import import_extra

if TYPE_CHECKING:
    import lightgbm

M = TypeVar("M", bound="LightGBMModel")

_MODEL_PART = "model"


class LightGBMModel(LightGBMParams, Model):
    """A fitted LightGBM model, which scores frames in batches on the executors' CPUs."""

    facts: dict[str, Any]
    _text: str

    fitReport: FitReport | None = None
    """How the fit ran. A loaded model has none."""

    def _with_booster(
        self: M, text: str, names: list[str], strings: list[int], history: History
    ) -> M:
        self._text = text
        self.facts = {
            "names": names,
            "strings": strings,
            "history": history,
            "sha256": outputs.model_digest(text),
        }
        return self

    def getNativeModel(self) -> str:
        """The model in LightGBM's own text format."""
        return self._text

    def getLightGBMBooster(self) -> "lightgbm.Booster":
        """A `lightgbm.Booster` of the model. It takes string features as pandas categories."""
        return import_extra("lightgbm").Booster(model_str=self._text)

    def getBoosterNumTotalIterations(self) -> int:
        """The model's rounds. After early stopping, the last of them is the best."""
        return self.getLightGBMBooster().current_iteration()

    def getFeatureNames(self) -> list[str]:
        """The features' names, from `featuresCols` or from the vector column's metadata."""
        return list(self.facts["names"])

    def getFeatureImportances(self, importance_type: str = "split") -> list[float]:
        """Each feature's number of splits, or with `gain` their total gain, in order."""
        kind = one_of("importance_type", importance_type, ("split", "gain"))
        return self.getLightGBMBooster().feature_importance(kind).astype(float).tolist()

    def importances(self, importance_type: str = "gain") -> pd.Series:
        """The importances by feature name, largest first."""
        values = self.getFeatureImportances(importance_type)
        named = pd.Series(values, self.getFeatureNames(), name=importance_type)
        return named.sort_values(ascending=False, kind="stable")

    def getEvaluationHistory(self) -> History:
        """Each round's metrics by name, under `validation` and, if asked for, `training`."""
        return self.facts["history"]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names, features = self._output_columns(dataset), self._features()
        width, strings = len(self.facts["names"]), self.facts["strings"]
        if isinstance(features, tuple) and len(features) != width:
            raise SettingError(f"featuresCols has {len(features)} columns, but the model {width}")
        if isinstance(features, str) and strings:
            raise SettingError("this model was fitted on string columns, so it needs featuresCols")
        if "featuresShapCol" in names:
            values = (width + 1) * self.getLightGBMBooster().num_model_per_iteration()
            if values > MAX_VALUES:
                raise SettingError(
                    f"featuresShapCol would hold {values:,} values a row, of at most {MAX_VALUES:,}"
                )
        scorer = scoring.Scorer(self._text, dataset, features, strings)
        columns = {
            **self._predictions(scorer),
            "leafPredictionCol": vectors(scorer, outputs.leaves),
            "featuresShapCol": vectors(scorer, outputs.shap_values),
        }
        return dataset.withColumns({name: columns[param] for param, name in names.items()})

    def _predictions(self, scorer: scoring.Scorer) -> dict[str, Column]:
        """The usual output columns, by Param."""
        return {"predictionCol": scorer.column(outputs.predictions, "double")}

    def write(self) -> NativeWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> NativeReader:
        return _Reader(cls)


def vectors(scorer: scoring.Scorer, score: outputs.Score) -> Column:
    return array_to_vector(scorer.column(score, "array<double>"))


class _Writer(NativeWriter):
    """The writer of a model: one file in LightGBM's format, beside the JSON metadata."""

    instance: LightGBMModel

    def saveImpl(self, path: str) -> None:
        row = self.sparkSession.createDataFrame(
            [(self.instance._text.rstrip("\n"),)], "value string"
        )
        row.coalesce(1).write.text(posixpath.join(path, _MODEL_PART), compression="none")
        super().saveImpl(path)


class _Reader(NativeReader):
    """The reader of a model. It checks the text, since LightGBM can crash on a damaged one."""

    def load(self, path: str) -> LightGBMModel:
        model = super().load(path)
        assert isinstance(model, LightGBMModel)
        require_part(self.sparkSession, path, _MODEL_PART)
        damaged = SparkDistError(
            f"{path} is not a whole model: its '{_MODEL_PART}' part is damaged"
        )
        files = self.sparkSession.read.text(posixpath.join(path, _MODEL_PART), wholetext=True)
        try:
            model._text = "".join(row[0] for row in files.collect())
        except (Py4JJavaError, PySparkException) as error:  # such as Hadoop's own checksum
            raise damaged from error
        if outputs.model_digest(model._text) != model.facts["sha256"]:
            raise damaged
        return model
