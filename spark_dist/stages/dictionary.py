"""A list of strings, in which columns are looked up."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_dist.engines.tables import Strings, arrow
from spark_dist.stages.columns import GivenLabels
from spark_dist.stages.java import Code

T = TypeVar("T")


def positions_in(strings: pa.Array, column: Strings) -> np.ndarray:
    """The position among `strings` of each of the column's values; -1 if it is absent or null."""
    known = arrow.integers_of(pc.index_in(column.dictionary, value_set=strings))
    return np.append(known, -1)[column.codes]


class Dictionary:
    """Labels or terms. If one `may_repeat`, it has the last of its positions, as in MLlib."""

    def __init__(self, strings: pa.Array, *, may_repeat: bool = False) -> None:
        self.strings, self._may_repeat = strings, may_repeat
        self._by_text: dict[object, int] | None = None
        self._indexes: dict[object, object] = {}

    @functools.cached_property
    def texts(self) -> list[str]:
        return self.strings.to_pylist()

    def prepare(self) -> None:
        """Spends memory, so that a look-up's cost does not grow with the dictionary."""
        self._by_text = {text: at for at, text in enumerate(self.texts)}

    def java(self, code: Code) -> str:
        """The same as a kernel."""
        starts, text = arrow.parts_of(self.strings.cast(pa.large_string()))
        return code.kernel("Dictionary", starts.astype(np.int32), text)

    def index(self, build: Callable[[list[str]], T]) -> T:
        """What `build` makes of the strings. It is called once."""
        if build not in self._indexes:
            self._indexes[build] = build(self.texts)
        return cast(T, self._indexes[build])

    def positions(self, column: Strings | GivenLabels) -> np.ndarray:
        """Each row's position, or -1 for a null or an unseen value."""
        if not isinstance(column, Strings):
            return column.positions_in(self)
        return self.positions_of_text(column)

    def positions_of_text(self, column: Strings | GivenLabels) -> np.ndarray:
        """As `positions`, but by spelling alone. For `GivenLabels` it must have been prepared."""
        if self._by_text is not None:
            known = [self._by_text.get(text, -1) for text in column.values]
            return np.array([*known, -1])[column.codes]
        assert isinstance(column, Strings)
        if not self._may_repeat:
            return positions_in(self.strings, column)
        from_end = positions_in(self.strings[::-1], column)
        return np.where(from_end < 0, -1, len(self.strings) - 1 - from_end)
