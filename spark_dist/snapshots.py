"""What an iterative fit saves as it goes, so that it can begin again where it was."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Entry(NamedTuple):
    """A `private` value is of use to rank 0 alone."""

    value: Any
    private: bool


Saved = Mapping[str, Entry]


class Snapshots:
    """An algorithm promises that a fit which starts with the entries saved so far, on any division
    of the rows, gets back to the latest `save` or `mark` without a collective call.

    So every earlier collective is inside a `once`. Saved values are never changed afterwards.
    """

    def __init__(
        self, saved: Saved | None = None, marked: Callable[[Saved], None] | None = None
    ) -> None:
        self._saved, self._marked = saved or {}, marked

    def get(self, key: str) -> Any:
        return self._saved[key].value if key in self._saved else None

    def save(self, key: str, value: Any, *, private: bool = False) -> None:
        if self._marked:
            self._saved = {**self._saved, key: Entry(value, private)}
            self.mark()

    def mark(self) -> None:
        if self._marked:
            self._marked(self._saved)

    def once(self, key: str, compute: Callable[[], T]) -> T:
        """For a value that all ranks compute together."""
        if key in self._saved:
            return self.get(key)
        self.save(key, value := compute())
        return value


NO_SNAPSHOTS = Snapshots()
