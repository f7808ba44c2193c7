"""Fits a segment of nothing but `StringIndexer`s, and encoders of their indices, by one pass."""

from spark_dist.algorithms.features.one_hot import OneHotEncoderModel
from spark_dist.algorithms.features.string_indexer import StringIndexerModel
from spark_dist.algorithms.pipeline.preparation import Stage
from spark_dist.algorithms.pipeline.preparing import FittedStages
from spark_dist.bridge.passes.columns import Columns
from spark_dist.bridge.passes.fitting import REFUSALS, passing_over
from spark_dist.bridge.passes.strings import label_counts
from spark_dist.bridge.pipeline.segment import Segment
from spark_dist.stages import Field, Fitted, InvalidValue


def fit_indexers(segment: Segment) -> FittedStages | None:
    """None for any other segment, and where the pass or a stage refuses, as the ranks explain."""
    stages, raw, frame = list(segment.fused.values()), segment.scope.raw, segment.scope.frame
    indexers = [one for one in stages if one.fitted_class is StringIndexerModel]
    inputs = list(dict.fromkeys(field for one in indexers for field in one.inputs))
    indices = {field for one in indexers for field in one.outputs}
    others = [one for one in stages if one.fitted_class is not StringIndexerModel]
    if (
        segment.last
        or len(stages) < 2
        or not all(field in raw for field in inputs)
        or not all(_encodes(one, indices) for one in others)
        or any(one.params.text("handleInvalid") == "skip" for one in indexers[:-1])
    ):
        return None
    try:
        with passing_over(frame, "Pipeline: labels"):
            found = label_counts(Columns(frame, inputs, [raw[one].sql for one in inputs]))
        counts = dict(zip(inputs, found, strict=True))
        sizes: dict[Field, int] = {}
        fitted: list[Fitted] = []
        for stage in stages:
            params = stage.params
            if stage.fitted_class is OneHotEncoderModel:
                fitted.append(
                    OneHotEncoderModel.of_declared(params, map(sizes.__getitem__, stage.inputs))
                )
                continue
            model = StringIndexerModel.of_counts(
                params, [(one, counts[one]) for one in stage.inputs]
            )
            for output, labels in zip(stage.outputs, model.labels, strict=True):
                sizes[output] = labels.count + (params.text("handleInvalid") == "keep")
            fitted.append(model)
    except (*REFUSALS, InvalidValue):
        return None
    return FittedStages(tuple(fitted), seconds=(), widths={})


def _encodes(stage: Stage, indices: set[Field]) -> bool:
    return stage.fitted_class is OneHotEncoderModel and indices.issuperset(stage.inputs)
