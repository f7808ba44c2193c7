"""What all groups of one rank share: its connections, and the calls that run in the background."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from spark_dist.collective.backend import BACKENDS, Backend
from spark_dist.collective.errors import CollectiveError
from spark_dist.collective.links import Links
from spark_dist.collective.waiting import Activity

T = TypeVar("T")


class Work(Generic[T]):
    """A call under way. Leave the arrays that it was given alone until it has finished."""

    def __init__(self, future: "concurrent.futures.Future[T]", activity: Activity) -> None:
        self._future, self._activity = future, activity
        self.awaited = False

    def is_completed(self) -> bool:
        return self._future.done()

    def wait(self, timeout: float | None = None) -> T:
        """The call's result. After `timeout` seconds, TimeoutError, and the call goes on."""
        with self._awaiting() if timeout is None else contextlib.nullcontext():
            if not concurrent.futures.wait([self._future], timeout).done:
                raise TimeoutError(f"the call has not finished after {timeout:g} s")
        self.awaited = True
        return self._future.result()

    result = wait

    @contextlib.contextmanager
    def _awaiting(self) -> Iterator[None]:
        self._activity.awaiting.add(threading.get_ident())
        try:
            yield
        finally:
            self._activity.awaiting.discard(threading.get_ident())


class World:
    """Calls in one lane run in the order they were made; lanes run side by side."""

    def __init__(self, links: Links, backend: str, dumps: Callable[[Any], bytes]) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
        self.links, self.backend, self.dumps = links, backend, dumps
        self.backends: list[Backend] = []
        self.closed = False
        self._threads: dict[Hashable, concurrent.futures.ThreadPoolExecutor] = {}
        self._last: dict[Hashable, Work] = {}
        self._owed: set[Hashable] = set()

    def perform(
        self,
        lane: Hashable,
        members: Sequence[int],
        job: Callable[[], Any],
        async_op: bool,
        *,
        owed: bool = True,
    ) -> Any:
        """`job`'s result, or its `Work`. Closing waits for jobs that are `owed` to peers."""
        self.links.activity.callers.add(threading.get_ident())
        last = self._last.get(lane)
        if not async_op and (last is None or last.is_completed()):
            return self._run(job, members)
        if self.closed:
            raise CollectiveError(f"rank {self.links.rank} made a call on a closed group")
        if lane not in self._threads:
            self._threads[lane] = concurrent.futures.ThreadPoolExecutor(1, "spark-dist-collective")
        future = self._threads[lane].submit(self._run, job, members)
        work = self._last[lane] = Work(future, self.links.activity)
        if owed:
            self._owed.add(lane)
        return work if async_op else work.wait()

    def drain(self, lane: Hashable) -> None:
        """Wait for a lane's calls, and raise an error that nobody has seen."""
        if (last := self._last.get(lane)) and not last.awaited:
            last.wait()

    def close(self, failed: bool) -> None:
        if self.closed:
            return
        try:
            for lane in () if failed else self._owed:
                self.drain(lane)
        finally:
            self.closed, failed = True, failed or self.links.failure is not None
            self.links.fail(CollectiveError(f"rank {self.links.rank} closed its group"))
            for thread in self._threads.values():
                thread.shutdown(wait=False)
            while self.backends:
                self.backends.pop().close(failed)
            self.links.close()

    def _run(self, job: Callable[[], T], members: Sequence[int]) -> T:
        links, thread = self.links, threading.get_ident()
        if self.closed:
            raise CollectiveError(f"rank {links.rank} made a call on a closed group")
        links.activity.running.add(thread)
        try:
            if links.failure:
                raise links.lost(links.rank, "a call", "")
            return job()
        except BaseException as error:
            links.fail(error, members)
            raise
        finally:
            links.activity.running.discard(thread)
