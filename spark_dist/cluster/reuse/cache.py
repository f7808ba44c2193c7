"""The bounded cache of what executors keep between fits. It knows nothing of Spark."""

import contextlib
import contextvars
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

MOST_ENTRIES = 6
ORPHAN_SECONDS = 5.0
"""An entry outlasts its frames by so long, for a loop that makes the same frame anew."""
_TICK_SECONDS = 1.0

_owner: contextvars.ContextVar[object] = contextvars.ContextVar("owner", default=None)


@contextlib.contextmanager
def owned_by(frame: object) -> Iterator[None]:
    """What is kept inside lasts as long as the user's frame, and not as one that a fit derives."""
    token = _owner.set(frame if _owner.get() is None else _owner.get())
    try:
        yield
    finally:
        _owner.reset(token)


@dataclass(eq=False)
class Entry:
    """A kept `value`. It is released after `idle_seconds` unused, or soon after its `owners` go."""

    key: Hashable
    value: object
    release: Callable[[], object]
    idle_seconds: float
    nbytes: int = 0
    owners: "weakref.WeakSet[object]" = field(default_factory=weakref.WeakSet)
    used_at: float = 0.0
    owned_at: float = 0.0

    def add_owner(self, frame: object) -> None:
        self.owners.update(one for one in (frame, _owner.get()) if one is not None)


class Cache:
    """Entries, least recently used first. Whoever takes one has it alone, until it is put back."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._entries: list[Entry] = []
        self._is_swept = False

    def take(self, key: Hashable) -> Entry | None:
        with self._lock:
            found = next((one for one in reversed(self._entries) if one.key == key), None)
            if found:
                self._entries.remove(found)
            return found

    def put(self, entry: Entry, most_bytes: float) -> None:
        """Releases the oldest entries that are beyond the bounds, or this one if it alone is."""
        entry.used_at = entry.owned_at = self._clock()
        if entry.nbytes > most_bytes:
            entry.release()
            return
        with self._lock:
            entries, dropped = self._entries, []
            entries.append(entry)
            while len(entries) > MOST_ENTRIES or sum(one.nbytes for one in entries) > most_bytes:
                dropped.append(entries.pop(0))
            if not self._is_swept:
                self._is_swept = True
                threading.Thread(target=self._watch, name="spark-dist-reuse", daemon=True).start()
        for one in dropped:
            one.release()

    def sweep(self) -> None:
        """Releases the entries that have been idle or without an owner for too long."""
        now = self._clock()

        def has_expired(entry: Entry) -> bool:
            if entry.owners:
                entry.owned_at = now
            return now - entry.used_at > entry.idle_seconds or now - entry.owned_at > ORPHAN_SECONDS

        self._release(has_expired)

    def clear(self) -> None:
        self._release(lambda entry: True)

    def _release(self, chooses: Callable[[Entry], bool]) -> None:
        with self._lock:
            dropped = list(filter(chooses, self._entries))
            self._entries = [one for one in self._entries if one not in dropped]
        for one in dropped:
            one.release()

    def _watch(self) -> None:
        """It polls, since a finalizer might call the JVM from the middle of another call."""
        while True:
            time.sleep(_TICK_SECONDS)
            self.sweep()
            with self._lock:
                if not self._entries:
                    self._is_swept = False
                    return


CACHE = Cache()
"""This process's. Its keys name their sessions."""
