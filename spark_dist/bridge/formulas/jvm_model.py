"""Builds MLlib's `RFormulaModel` from the fitted class, and reads that back from one."""

import json
from collections.abc import Callable

from py4j.java_gateway import JavaObject

from spark_dist.algorithms.features.formulas import model
from spark_dist.algorithms.features.formulas.model import Pruner, Rewriter, RFormulaModel
from spark_dist.algorithms.features.one_hot import OneHotEncoderModel
from spark_dist.algorithms.features.string_indexer import StringIndexerModel
from spark_dist.bridge.formulas.resolving import formula_of
from spark_dist.bridge.models import java
from spark_dist.cluster.backends.classic.jvm import (
    active_context,
    java_array,
    java_names,
    scala_context,
    scala_seq,
)
from spark_dist.stages import Fitted, Params
from spark_dist.stages.saved import saved_params


def arguments(fitted: RFormulaModel, uid: str) -> list[object]:
    """Those of the JVM model's constructor, after the uid."""
    ml, formula, stages = java.spark_package().ml, fitted.formula, []
    for member, params in fitted.jvm_stages(uid):
        stages.append(getattr(ml.feature, params.class_name)(params.uid, *_contents(member)))
        java.helper("Stages").setParams(stages[-1], model.metadata_text(params))
    terms = scala_seq([scala_seq(list(term)) for term in formula.terms])
    resolved = ml.feature.ResolvedRFormula(formula.label, terms, formula.has_intercept)
    return [resolved, ml.PipelineModel(uid, java_array(ml.Transformer, stages))]


def read(
    java_model: JavaObject, from_getters: Callable[[type[Fitted], JavaObject, Params], Fitted]
) -> RFormulaModel:
    """`from_getters` reads one of its stages."""
    writer, nothing = java.spark_package().ml.util.DefaultParamsWriter, java_names().scala.Option
    context, stages = scala_context(active_context()), java_model.pipelineModel().stages()
    members = []
    for stage in (stages[at] for at in range(len(stages))):
        text = writer.getMetadataToSave(stage, context, nothing.empty(), nothing.empty())
        params = saved_params(json.loads(text))
        if params.class_name not in (model.REWRITER, model.PRUNER):
            members.append((from_getters(model.MEMBERS[params.class_name], stage, params), params))
    return RFormulaModel(formula_of(java_model.resolvedFormula()), tuple(members))


def _contents(member: Fitted) -> list[object]:
    match member:
        case StringIndexerModel():
            return [java.strings(member.labels[0].strings)]
        case OneHotEncoderModel():
            return [java.helper("Features").ints(java.doubles(member.sizes))]
        case Rewriter():
            return [member.column, java_names().PythonUtils.toScalaMap(member.prefixes)]
        case Pruner():
            return [scala_seq(member.columns).toSet()]
    return []
