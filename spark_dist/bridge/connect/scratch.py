"""A scratch folder that the server's machines share."""

import atexit
import contextlib
import posixpath
import uuid
from collections.abc import Iterator

from pyspark.sql import SparkSession

from spark_dist.bridge.persistence.storage import RemoteStorage
from spark_dist.cluster.settings import Settings


@contextlib.contextmanager
def scratch_folder(spark: SparkSession, keep: bool = False) -> Iterator[str]:
    """With `keep`, it lasts as long as the session, since a view may outlive a model in it."""
    root = Settings(spark.conf).text("scratchDir")
    root = root or posixpath.join(str(spark.conf.get("spark.sql.warehouse.dir")), "_spark_dist")
    if keep:
        root = posixpath.join(root, f"session-{spark.session_id}")  # type: ignore[attr-defined]
        _remove_with_session(spark, root)
    folder = posixpath.join(root, uuid.uuid4().hex)
    try:
        yield folder
    except BaseException:
        with contextlib.suppress(Exception):  # the first error says more
            RemoteStorage(spark).remove(folder)
        raise
    if not keep:
        RemoteStorage(spark).remove(folder)


def _remove_with_session(spark: SparkSession, folder: str) -> None:
    """Removes the folder just before the session stops, or Python exits."""
    folders: set[str] = vars(spark).setdefault("_spark_dist_scratch", set())
    if folder in folders:
        return
    folders.add(folder)
    stop = spark.stop

    def remove() -> None:
        # The server may be gone. At exit, pyspark raises once the request is done.
        with contextlib.suppress(Exception):
            RemoteStorage(spark).remove(folder)

    def remove_and_stop() -> None:
        atexit.unregister(remove)
        remove()
        stop()

    atexit.register(remove)
    vars(spark)["stop"] = remove_and_stop
