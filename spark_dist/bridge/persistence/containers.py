"""Makes pyspark's Pipeline, tuners and OneVsRest keep our estimators when they are saved.

They write through the JVM whenever every part extends a JVM-backed class. Our estimators do, and
would come back as MLlib's, without their added Params. pyspark has no hook for this choice, so the
functions that make it are wrapped. Containers with nothing of ours in them behave as before.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from pyspark.ml import Estimator, PipelineModel
from pyspark.ml.classification import (
    OneVsRest,
    OneVsRestModel,
    OneVsRestModelReader,
    OneVsRestWriter,
)
from pyspark.ml.linalg import Matrix, Vector
from pyspark.ml.param import Params
from pyspark.ml.pipeline import PipelineSharedReadWrite
from pyspark.ml.tuning import (
    CrossValidatorModel,
    TrainValidationSplitModel,
    _ValidatorSharedReadWrite,
)
from pyspark.ml.util import JavaMLReader, JavaMLWriter, MetaAlgorithmReadWrite, MLReadable, MLWriter
from pyspark.sql.utils import is_remote

from spark_dist.bridge.params import PYTHON_PARAMS, DistributionParams, extras_of, value_of
from spark_dist.bridge.persistence import converted_models, direct, whole_folders
from spark_dist.bridge.persistence.files import saving


@functools.cache
def install() -> None:
    _wrap(PipelineSharedReadWrite, "checkStagesForJava", _pipeline_suits_jvm)
    _wrap(_ValidatorSharedReadWrite, "is_java_convertible", _tuner_suits_jvm)
    _wrap(OneVsRest, "write", _one_vs_rest_writer)
    _wrap(PipelineModel, "write", direct.pipeline_model_write)
    _wrap(CrossValidatorModel, "write", direct.tuned_model_write)
    _wrap(TrainValidationSplitModel, "write", direct.tuned_model_write)
    _wrap(MLWriter, "save", _save)
    _wrap(MLWriter, "save", whole_folders.save)
    _wrap(JavaMLWriter, "save", whole_folders.save)
    _wrap(JavaMLWriter, "__init__", whole_folders.java_writer_init)
    for reader in (MLReadable, JavaMLReader, OneVsRestModelReader):
        _wrap(reader, "load", converted_models.load)
        _wrap(reader, "load", whole_folders.load)
    _wrap(MLWriter, "__init__", _writer_init)
    _wrap(OneVsRestModel, "__init__", converted_models.one_vs_rest_init)
    _wrap(OneVsRestModel, "_to_java", converted_models.one_vs_rest_to_java)
    _wrap(OneVsRestModel, "write", converted_models.one_vs_rest_write)


def _wrap(owner: type, name: str, wrapper: Callable[..., object]) -> None:
    member = vars(owner)[name]
    decorated = isinstance(member, staticmethod | classmethod)
    original = member.__func__ if decorated else member

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, type(member)(wrapped) if decorated else wrapped)


def _ours_in(stage: Params) -> list[DistributionParams]:
    nested = MetaAlgorithmReadWrite.getAllNestedStages(stage)
    return [one for one in nested if isinstance(one, DistributionParams)]


def _pipeline_suits_jvm(original: Callable[..., bool], stages: list[Params]) -> bool:
    ours = (isinstance(s, DistributionParams) or value_of(s, "contributionsCol") for s in stages)
    return original(stages) and not any(ours)


def _tuner_suits_jvm(original: Callable[..., bool], tuner: Any) -> bool:
    if not original(tuner):
        return False
    ours = _ours_in(tuner.getEstimator())
    values = (value for grid in tuner.getEstimatorParamMaps() for value in grid.values())
    tuned = {param.name for grid in tuner.getEstimatorParamMaps() for param in grid}
    # A fitted tuner should load on stock Spark, unless that would lose a Param.
    loses = bool(ours) and bool(
        isinstance(tuner, Estimator)
        or tuned.intersection(PYTHON_PARAMS)
        or any(map(extras_of, ours))
    )
    if not (loses and any(isinstance(value, Vector | Matrix) for value in values)):
        return not loses
    warnings.warn(
        "pyspark saves a grid of vectors or matrices only in MLlib's format, so this tuner "
        "will load with MLlib's estimator",
        stacklevel=2,
    )
    return True


def _one_vs_rest_writer(original: Callable[..., MLWriter], one_vs_rest: OneVsRest) -> MLWriter:
    ours = isinstance(one_vs_rest.getClassifier(), DistributionParams)
    # Over Spark Connect, pyspark writes in Python anyway.
    return OneVsRestWriter(one_vs_rest) if ours and not is_remote() else original(one_vs_rest)


def _writer_init(original: Callable[..., None], writer: MLWriter) -> None:
    """Spark Connect's writer can be imported only in a client, so it is wrapped when first made."""
    original(writer)
    if type(writer).__module__ == "pyspark.ml.connect.readwrite":
        _wrap_remote_writer()


@functools.cache
def _wrap_remote_writer() -> None:
    from pyspark.ml.connect.readwrite import RemoteMLWriter

    _wrap(RemoteMLWriter, "save", whole_folders.save)


def _save(original: Callable[..., None], writer: MLWriter, path: str) -> None:
    token = saving.set(writer)
    try:
        original(writer, path)
    finally:
        saving.reset(token)
