"""Stages that hold other stages: pipelines, tuners and one-vs-rest."""

import json
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spark_dist.engines.tables import Vectors
from spark_dist.saved_format import CONVERSIONS_MARK, PARAMS_MARK
from spark_dist.serving.columns import Column, numbers
from spark_dist.serving.folder import SavedStage
from spark_dist.serving.stages.registry import read_stage
from spark_dist.serving.steps import Field, Step

_CONVERTED_PARAMS = ("featuresCol", "inputCol")
_QUOTED = r"`(?:[^`]|``)*`"
_ALIAS = re.compile(rf"((?:{_QUOTED}|\.)+) AS `([^`]+)`")


def pipeline(stage: SavedStage) -> Iterator[Step]:
    """The stages' steps. spark_dist also saves some single models as pipelines.

    Their first stages convert or assemble columns, whose names begin with the model's uid, or only
    record Params.
    """
    parts, earlier = _stages(stage), dict(stage.earlier)
    model = _last_uid(parts)
    helpers = [f"{model}_{param}" for param in _CONVERTED_PARAMS]
    originals: dict[str, str] = {}
    for part in parts:
        part.earlier = earlier
        if part.name == "SQLTransformer":
            statement = part.text("statement")
            if params := _recorded(statement, PARAMS_MARK):
                parts[-1].params |= params
                continue
            if aliases := _aliases(statement, model):
                originals |= aliases
                continue
        for step in read_stage(part):
            inputs = (replace(one, name=originals.get(one.name, one.name)) for one in step.inputs)
            is_internal = step.is_internal or step.outputs[0].name in helpers
            yield replace(step, inputs=tuple(inputs), is_internal=is_internal)
            earlier |= {stage.fold(field.name): field for field in step.outputs}


def _stages(pipeline: SavedStage) -> list[SavedStage]:
    uids = pipeline.params["stageUids"]
    if any("/" in uid for uid in uids):
        raise pipeline.damaged("metadata")
    digits = len(str(len(uids)))
    return [pipeline.part("stages", f"{at:0{digits}}_{uid}") for at, uid in enumerate(uids)]


def _last_uid(stages: list[SavedStage]) -> str:
    if stages and stages[-1].name == "PipelineModel":
        return _last_uid(_stages(stages[-1]))
    return stages[-1].uid if stages else ""


def _recorded(statement: str, mark: str) -> dict:
    """The JSON in a statement's first line, if that is a comment with this mark."""
    if not statement.startswith(mark):
        return {}
    return json.loads(urllib.parse.unquote(statement.partition("\n")[0].removeprefix(mark)))


def _aliases(statement: str, model: str) -> dict[str, str]:
    """The original of each column that a statement adds, if spark_dist wrote it for this model.

    The originals need no conversion here.
    """
    if conversions := _recorded(statement, CONVERSIONS_MARK):
        return {f"{model}_{param}": column for param, (column, _) in conversions.items()}
    pairs = [pair for pair in _ALIAS.findall(statement) if pair[1].startswith(f"{model}_")]
    added = ", ".join(f"{path} AS `{alias}`" for path, alias in pairs)
    is_ours = statement == f"SELECT *, {added} FROM __THIS__"
    return {alias: path for path, alias in pairs} if is_ours else {}


def tuned(stage: SavedStage) -> list[Step]:
    return read_stage(stage.part("bestModel"))


def one_vs_rest(stage: SavedStage) -> Iterator[Step]:
    features = Field(stage.text("featuresCol"), "vector")
    scorers = []
    for number in range(stage.metadata["numClasses"]):
        member = stage.part(f"model_{number}").unwrapped()
        member.params |= {"featuresCol": features.name, "featuresCols": None, "features_cols": None}
        scorers.append(read_stage(member)[0].apply)  # its first output is the raw prediction

    def apply(column: Vectors) -> list[Column]:
        raw = np.empty((len(column.is_null), len(scorers)))
        for number, score in enumerate(scorers):
            own = score(column)[0]
            assert isinstance(own, Vectors)
            raw[:, number] = own.matrix[:, 1]
        return [Vectors.of(raw), numbers(raw.argmax(axis=1))]

    outputs = (
        Field(stage.column("rawPredictionCol"), "vector"),
        Field(stage.column("predictionCol"), "number"),
    )
    yield Step(stage.name, (features,), outputs, apply)
