"""Fits an `RFormula` from one count of all its string columns."""

from collections.abc import Sequence

from spark_dist.algorithms.features.counting import Counts
from spark_dist.algorithms.features.formulas.model import VectorSize
from spark_dist.algorithms.features.one_hot import OneHotEncoderModel
from spark_dist.algorithms.features.string_indexer import Labels, StringIndexerModel
from spark_dist.algorithms.pipeline.preparation import Stage
from spark_dist.bridge.passes.columns import Columns
from spark_dist.bridge.passes.strings import label_counts
from spark_dist.bridge.pipeline.scope import Scope
from spark_dist.cluster.backends.classic.jvm_passes import NotForJvm
from spark_dist.cluster.backends.classic.schemas import declared_width
from spark_dist.stages import Field, Fitted


def formula(stage: Stage, scope: Scope) -> Fitted:
    """Only its indexers and the sizes of its vectors need rows."""
    indexers = [part for part in stage.parts if part.fitted_class is StringIndexerModel]
    counts = dict(
        zip((one.outputs[0] for one in indexers), _counts(stage, indexers, scope), strict=True)
    )
    keeps = stage.params.text("handleInvalid") == "keep"
    levels: dict[Field, Labels] = {}

    def fit(part: Stage) -> Fitted:
        if part.fitted_class is StringIndexerModel:
            model = StringIndexerModel.of_counts(
                part.params, [(part.inputs[0], counts[part.outputs[0]])]
            )
            levels[part.outputs[0]] = model.labels[0]
            return model
        if part.fitted_class is OneHotEncoderModel:
            sizes = tuple(levels[one].count + keeps for one in part.inputs)
            is_unnamed = any(levels[one].strings.index("").as_py() >= 0 for one in part.inputs)
            if is_unnamed or min(sizes) < 1 + part.params.flag("dropLast"):
                raise NotForJvm("a column has too few levels, or an empty one")
            return OneHotEncoderModel(sizes)
        if part.fitted_class is VectorSize:
            return VectorSize(_size(part.inputs[0], scope))
        return part.fitted_class()

    return stage.joined(list(map(fit, stage.parts)))


def _counts(stage: Stage, indexers: Sequence[Stage], scope: Scope) -> list[Counts]:
    """Each indexer's, on the rows that the stages before it leave."""
    if not indexers:
        return []
    fields = [one.inputs[0] for one in indexers]
    sql = [scope.raw[one].sql for one in fields]
    if stage.params.text("handleInvalid") != "skip":
        return label_counts(Columns(scope.frame, fields, sql))
    drops: list[str] = []
    masked: list[str] = []
    vectors = {
        part.outputs[0]: part.inputs[0] for part in stage.parts if part.fitted_class is VectorSize
    }
    for part in stage.parts:
        if part.fitted_class is StringIndexerModel:
            masked.append(f"IF(dropped_by BETWEEN 1 AND {len(drops)}, NULL, c{len(masked)})")
        if part.params.values.get("handleInvalid") == "skip":
            inputs = (vectors.get(one, one) for one in part.inputs)
            drops += (_is_invalid(one, scope) for one in inputs if one in scope.raw)
    first = f"array_position(array({', '.join(drops)}), true) AS dropped_by"
    rows = scope.frame.selectExpr(*(f"{one} AS c{at}" for at, one in enumerate(sql)), first)
    return label_counts(Columns(rows, fields, masked))


def _is_invalid(field: Field, scope: Scope) -> str:
    sql = scope.raw[field].sql
    return f"{sql} IS NULL OR isnan({sql})" if field.kind == "number" else f"{sql} IS NULL"


def _size(field: Field, scope: Scope) -> int:
    """As in MLlib, that of the first row if the metadata has none."""
    if (declared := declared_width(scope.frame, field.name)) is not None:
        return declared
    first = scope.frame.selectExpr(scope.raw[field].sql).head()
    if not first or first[0] is None:
        raise NotForJvm(f"the first row does not show the size of column '{field.name}'")
    return len(first[0])
