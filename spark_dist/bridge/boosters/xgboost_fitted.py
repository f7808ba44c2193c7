"""The fitted class of a model of `xgboost.spark`, whoever trained it."""

import math
from typing import TYPE_CHECKING

from pyspark.ml.param import Params as Stage

from spark_dist.bridge.params import value_of
from spark_dist.stages import Params
from spark_dist.stages.java import NotCompilable

if TYPE_CHECKING:
    from spark_dist.algorithms.boosters.xgboost_model import XGBoostModel

_KNOWN = "_known_booster"


def xgboost_fitted(model: Stage, params: Params) -> "XGBoostModel":
    """It is read again only if the booster, which users can change, has changed."""
    from spark_dist.algorithms.boosters.base import task_of
    from spark_dist.algorithms.boosters.xgboost_model import XGBoostModel

    estimator = getattr(model, "_xgb_sklearn_model", None)
    if estimator is None or not type(estimator).__module__.startswith("xgboost."):
        raise NotCompilable("it does not predict with one of XGBoost's estimators")
    if value_of(model, "iteration_range") is not None and not params.has("iteration_range"):
        raise NotCompilable("iteration_range is not a pair of numbers")
    # xgboost.spark goes by the estimator's value, whatever the model's Param has become.
    missing = math.nan if estimator.missing is None else float(estimator.missing)
    saved, known = bytes(estimator.get_booster().save_raw("ubj")), vars(model).get(_KNOWN)
    if known is None or known.model != saved or repr(known.missing) != repr(missing):
        known = vars(model)[_KNOWN] = XGBoostModel(task_of(params), saved, missing=missing)
    return known
