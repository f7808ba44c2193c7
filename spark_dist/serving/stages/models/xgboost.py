"""The models of `xgboost.spark`, scored by XGBoost. Their pickled callbacks are never read."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from spark_dist.engines.matrix import HostMatrix, as_dense
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.extras import import_extra
from spark_dist.serving.columns import Column, Kind, arrays, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.stages.models.base import Features
from spark_dist.serving.steps import Field, Step

_DENSE_VALUES = 1 << 22


class _Booster:
    """A saved booster. As in `xgboost.spark`, a sparse vector's absent values are zeros."""

    def __init__(self, stage: SavedStage) -> None:
        self._library, self._stage = import_extra("xgboost"), stage
        text = stage.lines("model").replace("\n", "")  # it is saved in pieces, one on each line
        self._booster = self._library.Booster(model_file=bytearray(text.encode()))
        self._features = Features(stage, self._booster.num_features())
        self._stays_sparse = stage.flag("enable_sparse_data_optim")
        if (names := stage.texts("features_cols")) and not self._stays_sparse:
            self._features.use_plain_columns(names, "keep")
        self._missing = stage.number("missing") if stage.has("missing") else np.nan
        self._is_linear = stage.column("booster") == "gblinear"
        best = self._booster.attr("best_iteration")
        self._best_rounds = (0, 0) if best is None or self._is_linear else (0, int(best) + 1)
        first, end = stage.params.get("iteration_range") or (0, 0)
        self._rounds = (first, end) if end and not self._is_linear else self._best_rounds

    def step(
        self,
        outputs: dict[str, Kind],
        compute: Callable[[HostMatrix, np.ndarray | None], np.ndarray],
        finish: Callable[[np.ndarray], list[Column]],
    ) -> Step:
        """The step that calls `compute` for some rows at a time, and `finish` for all."""

        def score(rows: HostMatrix, margin: Numbers | None = None) -> list[Column]:
            height = rows.shape[0]
            step = height if self._stays_sparse else max(1, _DENSE_VALUES // rows.shape[1])
            parts = []
            for some in (slice(start, start + step) for start in range(0, height, step)):
                given = rows[some] if self._stays_sparse else as_dense(rows[some])
                base = margin.values[some] if margin else None
                parts.append(compute(given.astype(np.float32), base))
            return finish(np.concatenate(parts))

        name = self._stage.column("base_margin_col")
        return self._features.step(outputs, score, *([Field(name, "number")] if name else []))

    def margins(self, rows: HostMatrix, base: np.ndarray | None) -> np.ndarray:
        return self._predict(rows, base, "margin")

    def values(self, rows: HostMatrix, base: np.ndarray | None) -> np.ndarray:
        return self._predict(rows, base, "value")

    def contributions(
        self, rows: HostMatrix, base: np.ndarray | None, by_class: bool = False
    ) -> np.ndarray:
        return self._booster.predict(
            self._matrix(rows, base),
            pred_contribs=True,
            validate_features=False,
            iteration_range=self._best_rounds,
            strict_shape=by_class,
        )

    def _predict(self, rows: HostMatrix, base: np.ndarray | None, kind: str) -> np.ndarray:
        if self._is_linear:
            matrix = self._matrix(rows, base)
            return self._booster.predict(matrix, kind == "margin", validate_features=False)
        return self._booster.inplace_predict(
            rows,
            iteration_range=self._rounds,
            predict_type=kind,
            missing=self._missing,
            validate_features=False,
            base_margin=base,
        )

    def _matrix(self, rows: HostMatrix, base: np.ndarray | None) -> object:
        types = self._booster.feature_types
        return self._library.DMatrix(
            rows,
            base_margin=base,
            missing=self._missing,
            feature_types=types,
            enable_categorical=bool(types),
        )


def classifier(stage: SavedStage) -> Iterator[Step]:
    def finish(raw: np.ndarray) -> list[Column]:
        # In float32, as `xgboost.spark` computes them.
        if raw.ndim == 1:
            chances = special.expit(raw)
            raw, chances = np.column_stack([-raw, raw]), np.column_stack([1 - chances, chances])
        else:
            chances = special.softmax(raw, axis=1)
        classes = numbers(chances.argmax(axis=1))
        return [Vectors.of(raw.astype(float)), classes, Vectors.of(chances.astype(float))]

    model = _Booster(stage)
    outputs: dict[str, Kind] = {
        "rawPredictionCol": "vector",
        "predictionCol": "number",
        "probabilityCol": "vector",
    }
    yield model.step(outputs, model.margins, finish)
    yield model.step(
        {"pred_contrib_col": "array"},
        lambda rows, base: model.contributions(rows, base, by_class=True),
        lambda found: [arrays(found.astype(float))],
    )


def regressor(stage: SavedStage) -> Iterator[Step]:
    model = _Booster(stage)
    yield model.step({"predictionCol": "number"}, model.values, lambda found: [numbers(found)])
    yield model.step(
        {"pred_contrib_col": "vector"},
        model.contributions,
        lambda found: [Vectors.of(found.astype(float))],
    )
