"""A tally of the work that fits and evaluations repeated, because its rows could not be reused."""

import threading
import weakref
from collections import OrderedDict
from typing import NamedTuple

_MOST_TALLIED = 100


class Work(NamedTuple):
    """A UDF or a source, in words. Frames that derive from one use of it have the same `id`."""

    name: str
    id: str


class Repeat(NamedTuple):
    """How many loads did some work, their seconds, and the seconds of the first."""

    name: str
    loads: int
    seconds: float
    first_seconds: float


class Repeats:
    """A thread-safe tally, which forgets the work that was done least recently."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work: weakref.WeakKeyDictionary[object, Work | None] = weakref.WeakKeyDictionary()
        self._tally: OrderedDict[Work, Repeat] = OrderedDict()

    def note(self, frame: object, work: Work | None) -> None:
        """Says what a load of this frame would now do again, if anything."""
        with self._lock:
            self._work[frame] = work

    def add_load(self, frame: object, seconds: float) -> None:
        with self._lock:
            if work := self._work.get(frame):
                old = self._tally.pop(work, Repeat(work.name, 0, 0.0, seconds))
                self._tally[work] = old._replace(loads=old.loads + 1, seconds=old.seconds + seconds)
                if len(self._tally) > _MOST_TALLIED:
                    self._tally.popitem(last=False)

    def costing(self, least_seconds: float) -> list[Repeat]:
        """Those whose later loads took longer than this, the longest first."""
        with self._lock:
            lost = {one: one.seconds - one.first_seconds for one in self._tally.values()}
        costly = [one for one, seconds in lost.items() if seconds > least_seconds]
        return sorted(costly, key=lambda one: -lost[one])


REPEATS = Repeats()
