"""Counts the values that a model's look-ups had not seen, by the input column that holds them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from spark_dist.engines.tables import Vectors
from spark_dist.stages import Column, Field, Step
from spark_dist.stages.steps import Cells


class UnseenValues:
    """The tally of one call. A value that several stages have not seen counts once.

    Columns are known by their positions in a plan, where the `inputs` come first. The `steps`
    make the others, each from its `sources`.
    """

    def __init__(
        self, inputs: Sequence[Field], steps: Sequence[Step], sources: Mapping[int, Sequence[int]]
    ) -> None:
        self._inputs, self._steps, self._sources = inputs, steps, sources
        self._rows: dict[str, np.ndarray] = {}

    def add(
        self, position: int, cells: Cells, columns: Sequence[Column], kept: np.ndarray | None
    ) -> None:
        """Traces a column's cells back to the inputs. `kept` numbers the rows, if some are gone."""
        rows, features = cells
        if not len(rows):
            return
        if position < len(self._inputs):
            name, column = self._inputs[position].name, columns[position]
            assert not isinstance(column, np.ndarray)
            rows = rows[~column.is_null[rows]]
            rows = rows if kept is None else kept[rows]
            self._rows[name] = np.union1d(self._rows.get(name, rows), rows)
            return
        features = self._steps[position - len(self._inputs)].operation.input_features(features)
        sources, start = self._sources[position], 0
        for source in sources:
            width = _width(columns[source])
            is_own = (len(sources) == 1) | ((start <= features) & (features < start + width))
            self.add(source, Cells(rows[is_own], features[is_own] - start), columns, kept)
            start += width

    def counts(self) -> Counter[str]:
        return Counter({name: len(rows) for name, rows in self._rows.items() if len(rows)})


def _width(column: Column) -> int:
    return column.matrix.shape[1] if isinstance(column, Vectors) else 1
