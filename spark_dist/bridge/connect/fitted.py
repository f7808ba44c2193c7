"""The fitted class of a model that a Connect server holds, from the attributes that it shows."""

import functools
from collections.abc import Callable

from pyspark.errors import PySparkException
from pyspark.ml.wrapper import JavaParams

from spark_dist.bridge.compiling.fitted import from_attributes
from spark_dist.stages import Fitted, Params
from spark_dist.stages.java import NotCompilable


def remote_fitted(
    cls: type[Fitted], stage: JavaParams, params: Params, *, has_getters: bool
) -> Fitted:
    """`has_getters` says whether the model's saved columns are named after its attributes."""
    read = _READERS.get(cls.__name__, _from_getters if has_getters else None)
    if read is None:  # of a tree, for one, there is only a text without its classes' shares
        raise NotCompilable("the server does not show its numbers")
    try:
        return read(cls, stage, params)
    except PySparkException as refusal:
        raise NotCompilable("the server does not show its numbers") from refusal


def _from_getters(cls: type[Fitted], stage: JavaParams, params: Params) -> Fitted:
    fetch = functools.cache(stage._call_java)

    def get(name: str) -> object:
        if name == "isMultinomial":
            if fetch("numClasses") < 2:
                raise NotCompilable("its family does not show")
            return fetch("coefficientMatrix").numRows > 1
        return getattr(stage, name) if name == "categoryMaps" else fetch(name)

    return from_attributes(cls, params, get)


def _hashing(cls: type[Fitted], stage: JavaParams, params: Params) -> Fitted:
    """The server makes a new one for each `transform`, so even an old one has the current hash."""
    return cls()


def _imputer(cls: type[Fitted], stage: JavaParams, params: Params) -> Fitted:
    surrogates = stage.surrogateDF.collect()[0].asDict()  # type: ignore[attr-defined]
    if any(name not in surrogates for name, _ in params.column_pairs()):
        raise NotCompilable("it was fitted to other columns")
    return from_attributes(cls, params, surrogates.__getitem__)


def _kmeans(cls: type[Fitted], stage: JavaParams, params: Params) -> Fitted:
    from spark_dist.algorithms.kmeans.model import KMeansModel, is_cosine

    if is_cosine(params):  # which the server's model has lost, if it was loaded
        raise NotCompilable("the server does not show the distance by which it predicts")
    return KMeansModel(stage._call_java("clusterCenterMatrix").toArray().copy())


_READERS: dict[str, Callable[[type[Fitted], JavaParams, Params], Fitted]] = {
    "HashingTF": _hashing,
    "ImputerModel": _imputer,
    "KMeansModel": _kmeans,
}
