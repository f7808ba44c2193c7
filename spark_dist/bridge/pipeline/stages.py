"""Describes MLlib's feature stages for the ranks."""

from pyspark.ml import Estimator, Transformer, feature
from pyspark.ml.param import Params

from spark_dist.algorithms.pipeline.preparation import Stage
from spark_dist.bridge.adoption import reason_in_instance
from spark_dist.bridge.compiling.fitted import has_old_hash
from spark_dist.bridge.overrides import FIT_HOOKS, MODEL_HOOKS, TRANSFORM_HOOKS, overrides
from spark_dist.bridge.params import has_jvm, is_users_param, plain_params, set_only_in_jvm
from spark_dist.bridge.pipeline.formulas import declare_formula
from spark_dist.bridge.pipeline.scope import Declaration, Scope, Unfusable
from spark_dist.stages import InvalidParam, registry

_MODULES = ("feature", "clustering")


def fusable_base(cls: type) -> type | None:
    """The class of pyspark's that this is or extends, if the ranks have that stage."""
    stock = (one for one in cls.__mro__ if one.__module__.removeprefix("pyspark.ml.") in _MODULES)
    return next((one for one in stock if registry.feature_stage(one.__name__)), None)


def stock_type_of(stage: Estimator | Transformer) -> type | None:
    """The `fusable_base` of a stage that is pyspark's or spark_dist's own."""
    cls = type(stage)
    is_ours = cls.__module__.removeprefix("spark_dist.") in _MODULES
    return stock if (stock := fusable_base(cls)) is cls or is_ours else None


def translate(
    stage: Estimator | Transformer, scope: Scope, stock: type | None = None
) -> tuple[Stage, Scope]:
    """The stage for the ranks, and the scope after it. Raises `Unfusable` if they cannot take it.

    With `stock`, the stage is taken for one of that class, whatever its own.
    """
    if not stock:
        if not (stock := stock_type_of(stage)):
            raise Unfusable("spark_dist does not have this stage")
        if reason := reason_in_instance(stage, (*FIT_HOOKS, *TRANSFORM_HOOKS)):
            raise Unfusable(reason)
    fitted_class = registry.feature_stage(stock.__name__)
    assert fitted_class
    params = plain_params(stage, scope.frame.sparkSession, stock.__name__)
    try:
        fitted_class.check(params)
        if stock is feature.RFormula:
            declared = declare_formula(params, scope)
        else:
            declared = Declaration(scope).of(fitted_class, params)
    except InvalidParam as invalid:
        raise Unfusable(str(invalid)) from None
    known = params.read.union(fitted_class.honoured)
    unread = [p.name for p in stage._paramMap if not (p.name in known or is_users_param(stage, p))]
    if unread:
        raise Unfusable(f"{', '.join(sorted(unread))} cannot be used here")
    if _has_old_hash(stage):
        raise Unfusable("it was saved by Spark 2, whose hash differs")
    return declared


def translate_alone(estimator: Estimator, scope: Scope) -> tuple[Stage, Scope]:
    """As `translate`, for an estimator whose own `_fit` has been called. It may be a subclass."""
    if overrides(estimator, MODEL_HOOKS):
        raise Unfusable("it overrides how its model is made")
    if names := set_only_in_jvm(estimator):
        raise Unfusable(f"{', '.join(names)} was set on its JVM object")
    return translate(estimator, scope, fusable_base(type(estimator)))


def _has_old_hash(stage: Params) -> bool:
    is_hashing = isinstance(stage, feature.HashingTF) and has_jvm(stage)
    return is_hashing and has_old_hash(stage._java_obj)  # type: ignore[attr-defined]
