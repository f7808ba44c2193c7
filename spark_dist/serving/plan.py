"""A plan: the steps that some output columns need, each with the places of its columns."""

from collections.abc import Collection, Sequence

import numpy as np

from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.errors import DataError, SettingError
from spark_dist.serving.pipeline import Output, Pipeline
from spark_dist.serving.rows import Rows
from spark_dist.serving.unseen import UnseenValues
from spark_dist.stages import Column, Field, Source, Step, edges
from spark_dist.stages.steps import needed


class Plan:
    """Runs the steps that `wanted` needs, and all that drop rows, in the pipeline's order.

    Without `wanted`, the outputs are all that `transform` adds. `skipped` steps are left out.
    """

    def __init__(
        self, pipeline: Pipeline, wanted: Sequence[str] | None, skipped: Collection[Step] = ()
    ) -> None:
        kept = [one for one in pipeline.outputs if one.step not in skipped]
        chosen = _results(kept, wanted, pipeline)
        results, every = [one.step for one in chosen], needed(one.step for one in kept)
        self.outputs = [one.field for one in chosen]
        self.intermediate = {one.field for one in kept if one.step in pipeline.reread}
        """The columns that one stage writes and another reads."""

        filters = [one for one in every if isinstance(one, Step) and one.operation.drops_rows]
        used = set(needed([*results, *filters]))
        self.drops_rows = bool(filters)
        self.steps = [one for one in every if isinstance(one, Step) and one in used]
        read = dict.fromkeys(source for step in self.steps for source in step.inputs)
        self.inputs = [source for source in read if isinstance(source, Field)]
        self.optional = {
            step: [one for one in needed([step]) if isinstance(one, Field)]
            for step in self.steps
            if _is_optional(step, pipeline, read) and (wanted is None or step not in results)
        }
        """The inputs of each step that may be skipped, since nothing needs its output."""
        if all(step in self.optional for step in results):
            self.optional = {}

        columns: list[Source] = [*self.inputs, *self.steps]
        positions = {source: position for position, source in enumerate(columns)}
        self._results = [positions[step] for step in results]
        self.sources = {
            positions[step]: [positions[one] for one in step.inputs] for step in self.steps
        }
        """For the position of each column that a step makes, those of the step's inputs."""
        self._edges = self._edges_of_untyped()
        for step in self.steps:
            step.operation.prepare()

    def run(
        self, rows: Rows, unseen: UnseenValues | None = None
    ) -> tuple[list[Column], np.ndarray | None]:
        """The output columns, and the positions of the rows that stay, if any were dropped.

        There are no columns if no row stays.
        """
        if not len(rows.index):
            return [], None
        with np.errstate(all="ignore"):  # NaN and infinity pass through, as they do in Spark
            columns, kept = [rows.read(field) for field in self.inputs], None
            if not rows.has_types:
                self._refuse_unclear_numbers(columns)
            for step, reads in zip(self.steps, self.sources.values(), strict=True):
                operation, given = step.operation, [columns[position] for position in reads]
                if unseen:
                    for position, cells in zip(
                        reads, step.call(operation.unseen, given), strict=False
                    ):
                        unseen.add(position, cells, columns, kept)
                if (
                    operation.drops_rows
                    and not (valid := step.call(operation.valid_rows, given)).all()
                ):
                    staying = np.flatnonzero(valid)
                    kept = staying if kept is None else kept[staying]
                    if not len(kept):
                        return [], kept
                    columns = [column.take(staying) for column in columns]
                    given = [columns[position] for position in reads]
                columns.append(step.call(operation.apply, given))
                if not reads:  # a constant, of which there is one row
                    count = len(rows.index if kept is None else kept)
                    columns[-1] = columns[-1].take(np.zeros(count, int))
        return [columns[position] for position in self._results], kept

    def _refuse_unclear_numbers(self, columns: list[Column]) -> None:
        for position, jumps in self._edges.items():
            column = columns[position]
            assert isinstance(column, Numbers | Vectors)
            if (value := edges.on_an_edge(column, jumps)) is not None:
                raise DataError(
                    f"column '{self.inputs[position].name}' holds {value}, which scores otherwise "
                    f"as a float than as a double. {edges.DECLARE_IT}"
                )

    def _edges_of_untyped(self) -> dict[int, np.ndarray]:
        """By the position of each input of untyped numbers, the edges that they may meet."""
        unclear = (
            one.type is None and one.kind.endswith(("number", "vector")) for one in self.inputs
        )
        origins = [{at} if is_unclear else set() for at, is_unclear in enumerate(unclear)]
        met: dict[int, list[np.ndarray]] = {}
        for step, reads in zip(self.steps, self.sources.values(), strict=True):
            origins.append(set().union(*(origins[position] for position in reads)))
            if origins[-1] and (jumps := step.operation.edges) is not None and len(jumps):
                for position in origins[-1]:
                    met.setdefault(position, []).append(jumps)
        return {position: np.unique(np.concatenate(some)) for position, some in met.items()}


def _is_optional(step: Step, pipeline: Pipeline, read: Collection[Source]) -> bool:
    is_unread = step.operation.is_optional and step not in pipeline.reread and step not in read
    return (is_unread and isinstance(step.inputs[0], Field)) or step in pipeline.labels


def _results(
    outputs: Sequence[Output], wanted: Sequence[str] | None, pipeline: Pipeline
) -> list[Output]:
    last = {pipeline.fold(one.field.name): one for one in outputs if one.field.name}
    shown = {name: one for name, one in last.items() if not one.is_hidden}
    if wanted is None:
        return list(shown.values())
    for name in wanted:
        if pipeline.fold(name) not in shown:
            known = ", ".join(one.field.name for one in shown.values())
            raise SettingError(f"the model has no output column '{name}'. It has: {known}")
    return [shown[name] for name in dict.fromkeys(map(pipeline.fold, wanted))]
