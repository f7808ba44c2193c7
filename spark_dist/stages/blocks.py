"""Scores a model on the blocks that a rank has loaded, as tuners and summaries do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from spark_dist.engines import Block, Engine
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages.columns import Column, Field, Kind, numbers
from spark_dist.stages.fitted import Model
from spark_dist.stages.operations import values_of
from spark_dist.stages.params import Params
from spark_dist.stages.steps import Source, Step, needed, published

_FEATURES = Field("features", "vector")
_OUTPUTS = ("predictionCol", "rawPredictionCol", "probabilityCol")


@dataclass(frozen=True)
class Outputs:
    """MLlib's output columns, on the host. Those that a model does not have are None."""

    prediction: np.ndarray
    raw: np.ndarray | None = None
    probability: np.ndarray | None = None


Predict = Callable[[Block], Outputs]


def predictor(model: Model, params: Params, engine: Engine, roles: Mapping[str, str]) -> Predict:
    """The model's scoring of a block. `roles` has the block's name for each other column read."""

    def read(name: str, kind: Kind, /, labels: object = None) -> Source:
        return Field(roles[name], kind)

    scores = model.scores(params, _FEATURES, read)
    wanted = [scores.get(param) for param in _OUTPUTS]
    published(params.class_name, scores.items())
    steps = [one for one in needed(filter(None, wanted)) if isinstance(one, Step)]
    placed = {
        step: step.operation.on_engine(engine) for step in steps if step.inputs == (_FEATURES,)
    }

    def predict(block: Block) -> Outputs:
        columns: dict[Source, Column] = {}

        def column(source: Source) -> Column:
            if source is _FEATURES and source not in columns:
                columns[source] = Vectors.of(block.features.on_host())
            elif source not in columns:
                columns[source] = numbers(engine.to_host(block.columns[source.name]))
            return columns[source]

        def values(step: Step) -> np.ndarray:
            found = columns[step]
            assert isinstance(found, Numbers | Vectors)
            return values_of(found)

        with np.errstate(all="ignore"):
            for step in steps:
                if apply := placed.get(step):
                    columns[step] = step.call(apply, [block])
                else:
                    columns[step] = step.call(step.operation.apply, map(column, step.inputs))
        return Outputs(
            values(scores["predictionCol"]), *(values(one) if one else None for one in wanted[1:])
        )

    return predict
