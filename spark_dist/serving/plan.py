"""A plan: the steps that some output columns need, each with the places of its columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features.base import InvalidValue
from spark_dist.engines.tables import Numbers, Tokens, Vectors
from spark_dist.errors import DataError, SettingError
from spark_dist.serving import conversion
from spark_dist.serving.column_types import readings
from spark_dist.serving.columns import Column, Kind, Labels
from spark_dist.serving.rows import Rows
from spark_dist.serving.steps import Field, Fold, Step, written_as
from spark_dist.serving.unseen import UnseenValues

_TYPES: dict[Kind, type | tuple[type, ...]] = {
    "number": Numbers,
    "typed number": Numbers,
    "vector": Vectors,
    "number or vector": (Numbers, Vectors),
    "string": Labels,
    "label": Labels,
    "numeric label": Labels,
    "tokens": Tokens,
}

# A column's place: the field of the user's rows, or the numbers of its step and of its output.
_Place = Field | tuple[int, int]


@dataclass(frozen=True)
class _Call:
    """A step, with the positions of its inputs among the columns that come before it."""

    step: Step
    reads: tuple[int, ...]


class Plan:
    """Runs the steps that `wanted` needs, and all that drop rows.

    As in Spark, a column that nothing reads is not computed, and so raises no error. Without
    `wanted`, the outputs are all that `transform` adds. Steps numbered in `skipped` are left out.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        wanted: Sequence[str] | None,
        fold: Fold,
        skipped: Collection[int] = (),
    ) -> None:
        written: dict[str, tuple[int, int]] = {}
        sources: dict[int, list[_Place]] = {}
        for number, step in enumerate(steps):
            if number not in skipped:
                sources[number] = [
                    written_as(one.name, written, fold) or one for one in step.inputs
                ]
                named = ((at, field) for at, field in enumerate(step.outputs) if field.name)
                written |= {fold(field.name): (number, at) for at, field in named}
        results = _results(steps, written, wanted, fold)
        self.outputs = [steps[number].outputs[at] for number, at in results]

        needed = {number for number, _ in results}
        for number in reversed(sources):
            if number in needed or steps[number].valid_rows:
                needed |= {number, *(one[0] for one in sources[number] if isinstance(one, tuple))}
        order = sorted(needed)
        read = dict.fromkeys(place for number in order for place in sources[number])
        self.inputs = [place for place in read if isinstance(place, Field)]
        used = {place for places in sources.values() for place in places}
        self.optional = {
            number: place
            for number in order
            if steps[number].is_optional
            and isinstance(place := sources[number][0], Field)
            and (number, 0) not in used
            and (wanted is None or (number, 0) not in results)
        }
        """The input of each step that may be skipped, since nothing needs its output."""
        if all(number in self.optional for number, _ in results):
            self.optional = {}
        self.intermediate = {
            steps[one[0]].outputs[one[1]] for one in used if isinstance(one, tuple)
        }
        """The columns that one step writes and another reads."""

        made = ((number, at) for number in order for at in range(len(steps[number].outputs)))
        places: list[_Place] = [*self.inputs, *made]
        positions = {place: position for position, place in enumerate(places)}
        self.calls = [_Call(steps[n], tuple(positions[one] for one in sources[n])) for n in order]
        self._results = [positions[place] for place in results]
        reads = (call.reads for call in self.calls for _ in call.step.outputs)
        self.sources = dict(enumerate(reads, len(self.inputs)))
        """For the position of each column that a step makes, those of the step's inputs."""
        self.drops_rows = any(call.step.valid_rows for call in self.calls)
        self._edges = _edges_of_untyped(self.inputs, self.calls)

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
            for call in self.calls:
                step = call.step
                try:
                    given = _arguments(call, columns)
                    if unseen and step.unseen:
                        for position, cells in zip(call.reads, step.unseen(*given), strict=False):
                            unseen.add(position, cells, columns, kept)
                    if step.valid_rows and not (is_valid := step.valid_rows(*given)).all():
                        staying = np.flatnonzero(is_valid)
                        kept = staying if kept is None else kept[staying]
                        if not len(kept):
                            return [], kept
                        columns = [column.take(staying) for column in columns]
                        given = _arguments(call, columns)
                    columns += step.apply(*given)
                except InvalidValue as invalid:
                    name = step.inputs[invalid.position].name
                    raise DataError(f"{step.stage}: column '{name}' {invalid.words}") from None
                except UnicodeError as error:
                    name = step.inputs[0].name
                    raise DataError(f"column '{name}' cannot be read: {error}") from None
        return [columns[position] for position in self._results], kept

    def _refuse_unclear_numbers(self, columns: list[Column]) -> None:
        for position, edges in self._edges.items():
            column = columns[position]
            assert isinstance(column, Numbers | Vectors)
            if (value := readings.on_an_edge(column, edges)) is not None:
                raise DataError(
                    f"column '{self.inputs[position].name}' holds {value}, which scores otherwise "
                    f"as a float than as a double. {readings.DECLARE_IT}"
                )


def _edges_of_untyped(inputs: Sequence[Field], calls: Sequence[_Call]) -> dict[int, np.ndarray]:
    """By the position of each input of numbers that has no type, the edges that they may meet."""
    is_unclear = (one.type is None and one.kind.endswith(("number", "vector")) for one in inputs)
    origins = [{at} if unclear else set() for at, unclear in enumerate(is_unclear)]
    met: dict[int, list[np.ndarray]] = {}
    for call in calls:
        own = set().union(*(origins[position] for position in call.reads))
        origins += [own] * len(call.step.outputs)
        if call.step.edges is not None and len(call.step.edges):
            for position in own:
                met.setdefault(position, []).append(call.step.edges)
    return {position: np.unique(np.concatenate(edges)) for position, edges in met.items()}


def _results(
    steps: Sequence[Step],
    written: dict[str, tuple[int, int]],
    wanted: Sequence[str] | None,
    fold: Fold,
) -> list[tuple[int, int]]:
    shown = {name: place for name, place in written.items() if not steps[place[0]].is_internal}
    if wanted is None:
        return list(shown.values())
    for name in wanted:
        if fold(name) not in shown:
            known = ", ".join(steps[number].outputs[at].name for number, at in shown.values())
            raise SettingError(f"the model has no output column '{name}'. It has: {known}")
    return list(dict.fromkeys(shown[fold(name)] for name in wanted))


def _arguments(call: _Call, columns: list[Column]) -> list[Column]:
    given = [columns[position] for position in call.reads]
    for at, field in enumerate(call.step.inputs):
        if not isinstance(column := given[at], _TYPES[field.kind]):
            if not (isinstance(column, Numbers) and field.kind.endswith("label")):
                raise InvalidValue(f"is not of the kind '{field.kind}'", at)
            given[at] = conversion.labels_of(column, field)
    return given
