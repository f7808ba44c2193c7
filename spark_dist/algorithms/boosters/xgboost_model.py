"""The models of `xgboost.spark`, with its numbers. Their pickled callbacks are never read."""

import copy
import functools
import json
import math
import threading
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from spark_dist.algorithms.boosters.base import Boosted, task_of
from spark_dist.algorithms.boosters.compiled.xgboost_trees import XGBoostTrees
from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Column, Kind, Operation, Params, Read, Source, Step, Tables, register
from spark_dist.stages.columns import arrays
from spark_dist.stages.java import Code, NotCompilable
from spark_dist.stages.operations import Largest, Link, column_of, signed
from spark_dist.utils.extras import import_extra

if TYPE_CHECKING:
    import xgboost

_DENSE_VALUES = 1 << 22
# Only trees may predict on several threads at once.
_predicting_linear = threading.Lock()


@register("SparkXGBClassifierModel", "SparkXGBRegressorModel", "SparkXGBRankerModel")
@dataclass(frozen=True)
class XGBoostModel(Boosted):
    """A booster of XGBoost's, with the `config` of its fit. Any `missing` overrides the Param."""

    config: str = ""
    missing: float | None = None

    @functools.cached_property
    def booster(self) -> "xgboost.Booster":
        return import_extra("xgboost").Booster(model_file=bytearray(self.model))

    @functools.cached_property
    def trees(self) -> XGBoostTrees:
        return XGBoostTrees(self.booster)

    @property
    def feature_count(self) -> int:
        return self.booster.num_features()

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "XGBoostModel":
        text = saved.lines("model").replace("\n", "")  # it is saved in pieces, one on each line
        return cls(task_of(params), text.encode())

    def features(self, params: Params, read: Read) -> Source:
        if (names := params.texts("features_cols")) and not _asks_for_sparse(params):
            return self.plain_features([read(name, "number") for name in names], "keep")
        return super().features(params, read)

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        booster, classifies = self.booster, self.task == "classification"
        if params.has("numThreads"):
            booster = copy.copy(booster)
            booster.set_param({"nthread": params.integer("numThreads")})
        learner, best = json.loads(booster.save_config())["learner"], booster.attr("best_iteration")
        is_linear = learner["gradient_booster"]["name"] == "gblinear"
        best_rounds = (0, 0) if best is None or is_linear else (0, int(best) + 1)
        first, end = cast(list[int], params.items("iteration_range") or [0, 0])
        missing = params.number("missing") if params.has("missing") else math.nan
        missing = missing if self.missing is None else self.missing
        by_class = classifies and int(learner["learner_model_param"]["num_class"]) > 1
        predict = Predict(
            self,
            booster,
            output="margin" if classifies else "value",
            rounds=(first, end) if end and not is_linear else best_rounds,
            missing=missing,
            stays_sparse=missing == 0 or _asks_for_sparse(params),
            is_linear=is_linear,
            kind="vector" if by_class else "number",
        )
        kind: Kind = "array" if classifies else "vector"
        explain = replace(predict, output="contributions", rounds=best_rounds, kind=kind)
        base = params.column("base_margin_col")
        inputs = [features, read(base, "number")] if base else [features]
        found, explained = predict.of(*inputs), {"pred_contrib_col": explain.of(*inputs)}
        if not classifies:
            return {"predictionCol": found, **explained}
        chances = Link("softmax" if by_class else "two chances", np.float32).of(found)
        return {
            "rawPredictionCol": found if by_class else signed(found),
            "predictionCol": Largest().of(chances),
            "probabilityCol": chances,
            **explained,
        }


def _asks_for_sparse(params: Params) -> bool:
    return params.has("enable_sparse_data_optim") and params.flag("enable_sparse_data_optim")


@dataclass(frozen=True)
class Predict(Operation[Vectors | Numbers]):
    """XGBoost's `value`, `margin` or `contributions`, of the features and any base margin.

    A sparse vector's absent values are zeros, unless it `stays_sparse` and they are missing.
    """

    model: XGBoostModel
    booster: "xgboost.Booster"
    output: str
    rounds: tuple[int, int]
    missing: float
    stays_sparse: bool
    is_linear: bool
    kind: Kind = "number"

    def apply(self, *columns: Vectors | Numbers) -> Column:
        rows, bases = cast(Vectors, columns[0]).matrix, cast(tuple[Numbers, ...], columns[1:])
        height, parts = rows.shape[0], []
        step = height if self.stays_sparse else max(1, _DENSE_VALUES // rows.shape[1])
        for own in (slice(start, start + step) for start in range(0, height, step)):
            some = rows if step >= height else rows[own]
            some = (some if self.stays_sparse else as_dense(some)).astype(np.float32, copy=False)
            parts.append(self._predict(some, bases[0].values[own] if bases else None))
        found = np.concatenate(parts, dtype=np.float64)
        return arrays(found) if self.kind == "array" else column_of(found)

    def java(self, code: Code, *inputs: str) -> str:
        if self.is_linear or self.output == "contributions":
            raise NotCompilable("only XGBoost has linear boosters and SHAP values")
        if self.stays_sparse and self.missing != 0:
            raise NotCompilable("a stored zero differs from an absent value")
        trees = self.model.trees
        chosen = trees.chosen(self.rounds, self.missing, has_base=len(inputs) > 1)
        if (self.kind == "vector") != (len(chosen.intercepts) > 1):
            raise NotCompilable("it has several targets")
        if self.kind == "vector":
            return chosen.java_margins(code, *inputs)
        if self.output == "value":  # pandas hands Spark a NaN as a null
            return f"Booster.nullForNaN({trees.java_link(chosen.java_margin(code, *inputs))})"
        bases = (f"Booster.number({one}, 1)" for one in inputs[1:])
        return chosen.java_margin(code, inputs[0], *bases)

    def _predict(self, rows: HostMatrix, base: np.ndarray | None) -> np.ndarray:
        if self.is_linear:
            with _predicting_linear:
                return self._from_matrix(rows, base)
        if self.output == "contributions":
            return self._from_matrix(rows, base)
        return self.booster.inplace_predict(
            rows,
            iteration_range=self.rounds,
            predict_type=self.output,
            missing=self.missing,
            validate_features=False,
            base_margin=base,
        )

    def _from_matrix(self, rows: HostMatrix, base: np.ndarray | None) -> np.ndarray:
        types = self.booster.feature_types
        matrix = import_extra("xgboost").DMatrix(
            rows,
            base_margin=base,
            missing=self.missing,
            feature_types=types,
            enable_categorical=bool(types),
        )
        return self.booster.predict(
            matrix,
            output_margin=self.output == "margin",
            pred_contribs=self.output == "contributions",
            validate_features=False,
            iteration_range=self.rounds,
            strict_shape=self.kind == "array",
        )
