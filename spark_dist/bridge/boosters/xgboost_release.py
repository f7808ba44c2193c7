"""The private methods of `xgboost.spark`'s estimators that we call, and how releases differ."""

import inspect
import re

import xgboost
from pyspark.sql import SparkSession
from xgboost.spark import SparkXGBRegressor
from xgboost.spark.core import _SparkXGBEstimator

_OLDEST, _NEWEST = (3, 0), (3, 5)
# Each method's parameters in the releases that we know. From 3.3 the checks take the session.
_SIGNATURES = {
    "_validate_params": ((), ("spark_session",)),
    "_prepare_input_columns_and_feature_prop": (("dataset",),),
    "_gen_xgb_params_dict": (("gen_xgb_sklearn_estimator_param",),),
    "_gen_fit_params_dict": ((),),
    "_get_xgb_train_call_args": (("train_params",),),
    "_convert_to_sklearn_model": (("booster", "config"),),
    "_create_pyspark_model": (("xgb_model", "training_summary"),),
}


def incompatibility() -> str | None:
    """Why we cannot fit with the installed release, if we cannot."""
    version = xgboost.__version__
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= _NEWEST:
        oldest, newest = (".".join(map(str, one)) for one in (_OLDEST, _NEWEST))
        return f"this release of spark_dist works with xgboost {oldest} to {newest}, not {version}"
    for name, known in _SIGNATURES.items():
        if _parameters(name) not in known:
            return f"xgboost {version} has another {name} than spark_dist expects"
    return None


def supports_connect() -> bool:
    """Earlier releases look for a SparkContext instead of taking the frame's session."""
    return bool(_parameters("_validate_params"))


def validate_params(estimator: _SparkXGBEstimator, spark: SparkSession) -> None:
    estimator._validate_params(*[spark] * supports_connect())


def _parameters(name: str) -> tuple[str, ...] | None:
    if method := getattr(SparkXGBRegressor, name, None):
        return tuple(one for one in inspect.signature(method).parameters if one != "self")
    return None
