"""A training stage's job over Spark Connect, and the translation of its failures."""

import base64
import contextlib
import json
import re
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.connect.shell.progress import ProgressHandler

from spark_dist.cluster.backends.classic.jobs import explain_message, keep_canceling
from spark_dist.cluster.backends.connect.session import activated
from spark_dist.cluster.control.failures import Failure
from spark_dist.errors import Cancelled

_CARRIED = re.compile(r"spark_dist failure <([\w+/=]+)>")
# The server reports a change in an operation's tasks within two seconds.
_REPORT_SECONDS = 2.5


class _Idleness(ProgressHandler):
    """A progress handler that notes since when a thread's operation has had no running task."""

    def __init__(self, thread: threading.Thread) -> None:
        self._thread = thread
        self.since: float | None = None

    def __call__(
        self, stages: object, inflight_tasks: int, operation_id: str | None, done: bool
    ) -> None:
        if threading.current_thread() is self._thread:  # a handler hears of every operation
            self.since = None if inflight_tasks or done else self.since or time.monotonic()


class ConnectJob:
    """The `StageJob` of a Connect client. It calls `collect` on a background thread."""

    def __init__(self, spark: SparkSession, collect: Callable[[], list]) -> None:
        self._spark, self._tag = spark, f"spark-dist-{uuid.uuid4().hex}"
        self.future: Future[list] = Future()
        tags = {*spark.getTags(), self._tag}

        def run() -> None:
            spark.registerProgressHandler(self._idleness)
            try:
                for tag in tags:
                    spark.addTag(tag)
                with activated(spark):
                    self.future.set_result(collect())
            except BaseException as error:
                self.future.set_exception(error)
            finally:
                with contextlib.suppress(ValueError):  # the program may have cleared the handlers
                    spark.removeProgressHandler(self._idleness)

        thread = threading.Thread(target=run, name="spark-dist-job", daemon=True)
        self._idleness = _Idleness(thread)
        thread.start()

    def running_tasks(self) -> int | None:
        """The server's reports are late, so they can show only that no task has run for a while."""
        since = self._idleness.since
        return 0 if since is not None and time.monotonic() > since + _REPORT_SECONDS else None

    def explain(self, error: Exception) -> Exception | None:
        return explained(error) if isinstance(error, PySparkException) else None

    def cancel(self) -> None:
        keep_canceling(self.future, lambda: self._spark.interruptTag(self._tag))


def explained(error: PySparkException) -> Exception | None:
    """Translates a job's failure into a `SparkDistError`. Returns None for any other error."""
    if carried := _CARRIED.search(str(error)):
        return Failure(*json.loads(base64.b64decode(carried[1]))).as_error()
    if "OPERATION_CANCELED" in str(error):
        return Cancelled("the operation was interrupted")
    return explain_message(str(error).partition("JVM stacktrace:")[0])
