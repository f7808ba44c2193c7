"""A tuner's grid points, each as its last estimator and the stages around it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.ml import Estimator, Model, Transformer
from pyspark.ml.feature import IndexToString
from pyspark.ml.param import Param
from pyspark.ml.util import MetaAlgorithmReadWrite

from spark_dist.bridge.adoption import adopted
from spark_dist.bridge.compiling.pipelines import pipeline_model
from spark_dist.bridge.params import converted
from spark_dist.bridge.pipeline.nesting import Nesting, PipelineStage, is_plain_pipeline
from spark_dist.bridge.pipeline.segment import is_row_wise
from spark_dist.bridge.trainable import Trainable

Adopt = Callable[[Estimator], Estimator]
"""Gives the estimator to fit in place of one of the user's."""


@dataclass(frozen=True)
class Recipe:
    """One grid point: the last estimator, and if it is in a pipeline, the stages around it.

    Those are laid out flat, and the pipeline has a `nesting`. `preparation` has an entry for each
    stage `before`. Equal entries mean equal stages.
    """

    params: dict
    before: list
    last: Any
    after: list[Transformer]
    nesting: Nesting | None
    preparation: list[object]

    @classmethod
    def of(cls, estimator: Any, params: dict, adopt: Adopt = lambda one: one) -> "Recipe | None":
        """None unless the last estimator is accelerated."""
        set_up = estimator.copy(params)
        nesting = Nesting.of(set_up.getStages()) if is_plain_pipeline(set_up) else None
        adopt = adopted if type(set_up).__module__ == "spark_dist.pipeline" else adopt
        stages: list = nesting.stages if nesting else [set_up]
        at = max(
            (i for i, stage in enumerate(stages) if isinstance(stage, Estimator)), default=None
        )
        last = None if at is None else adopt(stages[at])
        if at is None or not (isinstance(last, Trainable) and last._shares_load()):
            return None
        # Copies of a stage share its uid however they differ, so the originals tell them apart.
        originals = Nesting.of([estimator], params).stages if nesting else []
        preparation: list[object] = [
            (id(original), _given_to(stage, params))
            for original, stage in zip(originals, stages[:at], strict=False)
        ]
        return cls(params, stages[:at], last, stages[at + 1 :], nesting, preparation)

    @property
    def ends_with_predictions(self) -> bool:
        """Whether the stages `after` leave the predictions and their rows as they are."""
        return all(type(stage) is IndexToString and is_row_wise(stage) for stage in self.after)

    def model(self, before: list[Transformer], last: Any) -> Model:
        if not self.nesting:
            return last
        return pipeline_model(self.nesting.nested([*before, last, *self.after]))


def _given_to(stage: PipelineStage, params: Mapping[Param, object]) -> dict[Param, object]:
    """The part of a grid point that may change this stage."""
    try:
        uids = {one.uid for one in MetaAlgorithmReadWrite.getAllNestedStages(stage)}
    except ValueError:  # it holds a tuner or a tuner's model, whose stages pyspark will not list
        uids = {param.parent for param in params}
    return {p: converted(p, value) for p, value in params.items() if p.parent in uids}


def grouped(keys: Sequence[object]) -> Iterator[list[int]]:
    """The positions of equal keys, which need not be hashable."""

    def first_like(place: int) -> int:
        try:
            return keys.index(keys[place])
        except ValueError:  # arrays do not compare to one truth value
            return place

    firsts = list(map(first_like, range(len(keys))))
    for first in dict.fromkeys(firsts):
        yield [place for place, own in enumerate(firsts) if own == first]
