"""One Spark session at a time, kept for as long as tests ask for the same one."""

import contextlib
import fcntl
import os
import tempfile
import threading
import time

from pyspark import TaskContext

from tests.support import class_archive, sql_settings

_current = {}
# The optimizing compiler never pays here. OpenBLAS's threaded LU overflows Java's default stack.
SHORT_LIVED = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmn400m -Xss8m -XX:ReservedCodeCacheSize=256m"
)
_DEFAULTS = {
    "spark.dist.fallback": "error",
    "spark.dist.packer": "jvm",
    "spark.dist.scoring": "compiled",
}
_TUNING = ("spark.sql.codegen", "spark.sql.adaptive", "spark.sql.shuffle", "spark.broadcast")


def settings_for(master):
    base = {
        "spark.master": master,
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": SHORT_LIVED,
        "spark.executor.extraJavaOptions": f"{SHORT_LIVED} {class_archive.JAVA_OPTIONS}",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.codegen.wholeStage": "false",  # compiling takes longer than these queries
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.ui.explainMode": "simple",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.broadcast.compress": "false",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
    }
    if os.environ.get("SPARK_DIST_TEST_DEFAULTS"):
        base = {name: value for name, value in base.items() if not name.startswith(_TUNING)}
    if chosen := os.environ.get("SPARK_DIST_TEST_SQL"):
        base |= sql_settings.SETS[chosen]
    if master.startswith("local["):
        base["spark.python.daemon.module"] = "tests.support.daemon"
        base["spark.dist.warmUp"] = "false"  # its job would be counted as a test's
    return base


def shared(master, **settings):
    from pyspark.find_spark_home import _find_spark_home
    from pyspark.sql import SparkSession

    os.environ["SPARK_HOME"] = _find_spark_home()  # local-cluster needs it, in the JVM's start
    if _current.get("key") != (master, settings):
        stop()
        class_archive.create(os.environ["SPARK_HOME"])
        builder = SparkSession.builder.config(map={**settings_for(master), **settings})
        with open(os.path.join(os.environ["SPARK_HOME"], "bin", "spark-submit")) as lock:
            # Two local clusters that start in the same second would share their work folder.
            if master.startswith("local-cluster"):
                fcntl.flock(lock, fcntl.LOCK_EX)
            session = builder.getOrCreate()
        reset(session)
        _current.update(key=(master, settings), session=session)
    return _current["session"]


def reset(session):
    from spark_dist.cluster.reuse.cache import CACHE
    from spark_dist.cluster.reuse.evaluations import forget_evaluations
    from spark_dist.cluster.settings import is_remote, settings_of

    CACHE.clear()
    forget_evaluations()
    for name in settings_of(session):
        session.conf.unset(name)
    for name, value in _DEFAULTS.items():
        session.conf.set(name, value)
    if is_remote(session):
        session.conf.unset("spark.dist.packer")


def stop():
    if _current:
        session, (_, settings) = _current.pop("session"), _current.pop("key")
        system = session._jvm.java.lang.System
        session.stop()
        for name in settings:  # the first session's settings become the JVM's own
            system.clearProperty(name)


@contextlib.contextmanager
def slots_held(spark, count, folder):
    """Another job holds so many task slots, until the block ends or `done` is in the folder."""

    def hold(batches):
        (folder / f"holding {TaskContext.get().partitionId()}").touch()
        while not (folder / "done").exists():
            time.sleep(0.05)
        yield from batches

    rows = spark.range(count, numPartitions=count).mapInArrow(hold, "id long")
    other = threading.Thread(target=rows.collect)
    other.start()
    try:
        while len(list(folder.glob("holding *"))) < count:
            time.sleep(0.05)
        yield
    finally:
        (folder / "done").touch()
        other.join()
