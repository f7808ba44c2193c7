"""One-vs-rest classification: a binary model for each class, all from the same loaded rows."""

from dataclasses import dataclass, replace

import numpy as np

from spark_dist.algorithms.base import ColumnMetadata
from spark_dist.algorithms.distributed import Progress, silent
from spark_dist.algorithms.learner import Learner
from spark_dist.collective import Group
from spark_dist.engines import Block, Rows
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register
from spark_dist.stages.columns import Attributes, numbers
from spark_dist.stages.java import Code
from spark_dist.stages.operations import Element, Largest
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots


@dataclass(frozen=True)
class Options:
    """The binary classifier to fit for each class."""

    binary: Learner

    def with_metadata(self, metadata: ColumnMetadata) -> "Options":
        return Options(self.binary.with_metadata(replace(metadata, classes=None)))


@register("OneVsRestModel")
@dataclass(frozen=True)
class OneVsRestModel(Model):
    """A binary model and its Params for each class, from 0 to the largest label.

    The releases of pyspark whose `transform` is SQL predict no class whose score is NaN.
    """

    members: tuple[tuple[Model, Params], ...]
    skips_nan: bool = False

    @property
    def feature_count(self) -> int:
        return self.members[0][0].feature_count

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "OneVsRestModel":
        members = tuple(saved.member(f"model_{at}") for at in range(saved.count("numClasses")))
        for at, (model, _) in enumerate(members):
            if model.feature_count != members[0][0].feature_count:  # kernels check no bounds
                raise saved.damaged(f"model_{at}")
        return cls(members)

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        each = (
            model.scores(own, features, read)["rawPredictionCol"] for model, own in self.members
        )
        raw = Stack().of(*(Element(-1).of(one) for one in each))
        winner = LargestNumber() if self.skips_nan else Largest()
        return {"rawPredictionCol": raw, "predictionCol": winner.of(raw)}


class Stack(Operation[Numbers]):
    """Numbers as a vector that is dense, however many are 0."""

    def apply(self, *columns: Numbers) -> Vectors:
        return Vectors.of(np.column_stack([one.values for one in columns]))

    def java(self, code: Code, *inputs: str) -> str:
        code.add(f"{(out := code.buffer())}.dense({len(inputs)})")
        for at, one in enumerate(inputs):
            code.add(f"{out}.values[{at}] = {one}")
        return out

    def describe(self, *inputs: Attributes) -> Attributes:
        return Attributes(len(inputs))


class LargestNumber(Operation[Vectors]):
    """The position of a dense vector's first largest element, or -1 if all are NaN or -inf."""

    kind = "number"

    def apply(self, *columns: Vectors) -> Numbers:
        scores = np.fmax(columns[0].matrix, -np.inf)
        return numbers(np.where(scores.max(axis=1) > -np.inf, scores.argmax(axis=1), -1))

    def java(self, code: Code, *inputs: str) -> str:
        return f"Links.largestNumber({inputs[0]})"


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> OneVsRestModel:
    snapshots = snapshots.keeping()
    largest = max(
        (float(block.label.max()) for block in rows.blocks + rows.weightless), default=0.0
    )
    classes = int(snapshots.once("largest label", lambda: group.all_reduce(largest, "max"))) + 1
    results = snapshots.get("results") or ()
    for label in range(snapshots.get("known") or 0, classes):

        def marked(block: Block, label: int = label) -> Block:
            return block.relabeled(lambda given: rows.engine.cast(given == label, "float64"))

        def report(phase: str, step: int, objective: float | None, label: int = label) -> None:
            progress(f"class {label + 1} of {classes}: {phase}", step, objective)

        result = options.binary.fit(rows.view(marked), group, report, snapshots.part(str(label)))
        results += (result,)
        snapshots.conclude(label + 1, results, same_rows_next=False)
    return OneVsRestModel(tuple((one, options.binary.params) for one in results))
