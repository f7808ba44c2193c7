"""One-vs-rest classification: a binary model for each class, all from the same loaded rows."""

from dataclasses import dataclass, replace

from spark_dist.algorithms.base import ColumnMetadata
from spark_dist.algorithms.distributed import Progress, silent
from spark_dist.algorithms.learner import Learner
from spark_dist.collective import Group
from spark_dist.engines import Block, Rows
from spark_dist.stages import Model, Params, Read, Source, Step, Tables, register
from spark_dist.stages.concatenation import Concatenate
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
    """A binary model and its Params for each class, from 0 to the largest label."""

    members: tuple[tuple[Model, Params], ...]
    compiles = False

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
        raw = Concatenate.columns([Element(-1).of(one) for one in each], "keep")
        return {"rawPredictionCol": raw, "predictionCol": Largest().of(raw)}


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
