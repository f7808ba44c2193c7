"""Hands the fits of pyspark's estimators to ours.

The classes stay pyspark's and only their `_fit` changes. So names imported earlier are covered,
and what the program saves is in MLlib's format.
"""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark.ml import Estimator, Pipeline, classification, tuning
from pyspark.ml.wrapper import JavaEstimator

from spark_dist.accelerate.ledger import LEDGER
from spark_dist.errors import FallbackWarning, UnsupportedError

_CONTAINERS = (tuning.CrossValidator, tuning.TrainValidationSplit, classification.OneVsRest)
# Starting Python on the executors would take longer than MLlib takes for so few rows.
_DRIVER_BYTES = 1 << 20
_originals: dict[Any, Callable[..., Any]] = {}


def take_over() -> None:
    owner: Any
    for owner in (JavaEstimator, *_CONTAINERS):
        if owner not in _originals:
            _originals[owner] = owner._fit
            owner._fit = _wrapped(owner._fit, _fit_one if owner is JavaEstimator else _fit_several)


def give_back() -> None:
    while _originals:
        owner, original = _originals.popitem()
        owner._fit = original


def _wrapped(original: Callable[..., Any], fit: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _fit(self: Any, dataset: Any) -> Any:
        return fit(self, dataset, lambda: original(self, dataset))

    return _fit


@functools.cache
def _counterparts() -> dict[type, type]:
    from spark_dist.bridge.persistence import stock_class
    from spark_dist.bridge.registry import estimators
    from spark_dist.classification import OneVsRest
    from spark_dist.tuning import CrossValidator, TrainValidationSplit

    ours = *estimators().values(), CrossValidator, TrainValidationSplit, OneVsRest
    return {stock_class(cls): cls for cls in ours}


def _adopted(stock: Any) -> Any:
    """Our estimator with the same uid and Params, or `stock` itself if there is none."""
    if type(stock) not in _counterparts():
        return stock
    if _set_in_the_jvm(stock):
        return stock
    ours = stock._copyValues(_counterparts()[type(stock)]()._resetUid(stock.uid))
    ours._driver_bytes = _DRIVER_BYTES
    if isinstance(ours, classification.OneVsRest):
        ours.setClassifier(_adopted(ours.getClassifier()))
    return ours


def _set_in_the_jvm(stock: Any) -> list[str]:
    """The Params that were set on its JVM object alone."""
    java = getattr(stock, "_java_obj", None)
    if not isinstance(java, JavaObject) or not java.paramMap().size():
        return []
    names = (pair.param().name() for pair in java.paramMap().toList())
    return [name for name in names if not (stock.hasParam(name) and stock.isSet(name))]


def _give_stock_classifiers(model: Any) -> None:
    """A OneVsRestModel holds its classifier, and would save it."""
    if isinstance(model, classification.OneVsRestModel):
        if vars(classifier := model.getClassifier()).get("_driver_bytes"):
            model._set(classifier=classifier._stock())  # type: ignore[attr-defined]
        return
    parts = [getattr(model, name, None) for name in ("bestModel", "subModels", "stages")]
    for part in filter(None, model if isinstance(model, list) else parts):
        _give_stock_classifiers(part)


def _fit_one(stock: Any, dataset: Any, with_mllib: Callable[[], Any]) -> Any:
    from spark_dist.bridge.trainable import may_fall_back

    if vars(stock).get("_by_mllib"):  # a fallback of one of our own classes, which has warned
        return with_mllib()
    name, start = type(stock).__name__, time.perf_counter()
    model = reason = None
    if type(stock) in _counterparts() and (names := _set_in_the_jvm(stock)):
        reason = f"{', '.join(names)} was set on its JVM object"
    elif type(stock) in _counterparts():
        try:
            model = _adopted(stock)._fit_accelerated(dataset)
        except UnsupportedError as error:
            if not may_fall_back(dataset):
                raise
            reason = str(error)
            warnings.warn(f"MLlib is fitting this {name} instead: {reason}", FallbackWarning, 4)
    elif isinstance(stock, tuple(_counterparts())):
        reason = "it is a subclass, which may change how the fit is done"
    else:
        reason = "spark_dist does not have this estimator"
    model = model or with_mllib()
    LEDGER.add(name, reason, time.perf_counter() - start)
    return model


def _fit_several(stock: Any, dataset: Any, one_by_one: Callable[[], Any]) -> Any:
    """Fits that cannot share a load come to `_fit_one`, each by itself."""
    start, ours = time.perf_counter(), _adopted(stock)
    if ours is stock:
        return one_by_one()
    is_tuner = not isinstance(stock, classification.OneVsRest)
    model = ours._fit_together(dataset, _adopted) if is_tuner else ours._fit_together(dataset)
    if model is None:
        return one_by_one()
    inner = stock.getEstimator() if is_tuner else stock.getClassifier()
    if isinstance(inner, Pipeline) and inner.isDefined("stages"):
        inner = [inner, *(one for one in inner.getStages() if isinstance(one, Estimator))][-1]
    LEDGER.add(
        f"{type(stock).__name__} of {type(inner).__name__}", None, time.perf_counter() - start
    )
    _give_stock_classifiers(model)
    return stock._copyValues(model)
