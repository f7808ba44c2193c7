"""Describes an `RFormula` for the ranks, as the stages that MLlib's would fit."""

from dataclasses import replace

from spark_dist.algorithms.features.formulas.design import Formula, design_stages
from spark_dist.algorithms.features.formulas.model import MEMBERS, NumericLabel, RFormulaModel
from spark_dist.algorithms.pipeline.preparation import Stage
from spark_dist.bridge.formulas.resolving import resolve
from spark_dist.bridge.pipeline.scope import Declaration, Scope, kind_of
from spark_dist.cluster.settings import is_remote
from spark_dist.stages import Params
from spark_dist.stages.fitted import not_numeric
from spark_dist.stages.inputs import TableKind
from spark_dist.stages.params import require


def declare_formula(params: Params, scope: Scope) -> tuple[Stage, Scope]:
    """The stage with its `parts`, and the scope after it. It may raise `InvalidParam`."""
    require(not is_remote(scope.frame.sparkSession), "only a Connect server can parse its formula")
    formula = resolve(params.text("formula"), scope.users_fields())
    label, label_col = formula.label, params.text("labelCol")
    has_label = bool(label) and scope.is_taken(label)
    kinds = {name: _kind(scope, name) for name in [*formula.columns, *[label] * has_label]}
    _check(formula, params, scope)
    members = [(MEMBERS[own.class_name], own) for own in design_stages(formula, params, kinds)]
    is_indexed = members[-1][1].text("outputCol") == label_col
    if has_label and not is_indexed and not scope.is_taken(label_col):
        members.append((NumericLabel, NumericLabel.params_for(formula, params)))
    parts, inside = [], scope
    for fitted_class, own in members:
        part, inside = Declaration(inside).of(fitted_class, own)
        parts.append(replace(part, owner=params.class_name))
    resolved = params.updated(label=label, terms=formula.terms, hasIntercept=formula.has_intercept)
    inputs = tuple(one for part in parts for one in part.inputs)
    whole = Stage(RFormulaModel, resolved, inputs, (), tuple(parts))
    return whole, scope.with_outputs(inside, [params.text("featuresCol"), label_col])


def _kind(scope: Scope, name: str) -> TableKind:
    """The stage that reads a column of another kind refuses it."""
    kind = kind_of(scope.field(name).dataType)
    return kind if kind in ("string", "vector") else "number"


def _check(formula: Formula, params: Params, scope: Scope) -> None:
    schema, label_col = Declaration(scope), params.text("labelCol")
    require(label_col != params.text("featuresCol"), "labelCol is also its featuresCol")
    if scope.is_taken(label_col):
        require(schema.storage(label_col) is not None, not_numeric(label_col))
    for name in {name for term in formula.terms if len(term) > 1 for name in term}:
        is_known = not schema.is_vector(name) or schema.has_attributes(name)
        require(is_known, f"column '{name}' has no attributes")
