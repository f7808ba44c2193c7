"""Cluster discovery for a Connect client, from the server's settings and a count of cores."""

import math
import re
import time
from dataclasses import replace
from typing import cast

from pyspark.sql import SparkSession
from pyspark.sql.connect.dataframe import DataFrame as RemoteFrame

from spark_dist.cluster.backends.classic.discovery import (
    EXECUTOR_WAIT_SECONDS,
    START_UP_SECONDS,
    declared_devices,
    describe,
    local_devices,
    spark_version,
)
from spark_dist.cluster.backends.connect.partitions import FramePartitions
from spark_dist.cluster.planning.plan import Cluster, Executor, capacity
from spark_dist.cluster.settings import not_negative
from spark_dist.engines import DEVICE_KINDS
from spark_dist.errors import SettingError


def discover_cluster(
    spark: SparkSession, conf: dict[str, str], device: str, ranks: int | None
) -> Cluster:
    """Returns the cluster, with executors inferred from the server's settings, `conf`.

    Waits briefly for executors that are still starting, if fewer than `ranks` could run.
    """
    cluster = describe(conf, conf.get("spark.master", ""), spark_version(spark))
    if cluster.is_local:
        return replace(cluster, executors=(_local_executor(spark, conf, device),))
    started = int(conf.get("spark.app.startTime", 0)) / 1000
    deadline = min(started + START_UP_SECONDS, time.time() + EXECUTOR_WAIT_SECONDS)
    while True:
        cluster = replace(cluster, executors=_executors(spark, conf, cluster))
        rank_slots = sum(capacity(cluster, cluster.device_kind(device)).values())
        if cluster.dynamic_allocation or rank_slots >= (ranks or 1) or time.time() > deadline:
            return cluster
        time.sleep(0.5)


def default_partitions(spark: SparkSession) -> int | None:
    """Those of a range, read from its plan. Unless a setting says otherwise, one for each core."""
    splits = re.search(r"splits=(\d+)", cast(RemoteFrame, spark.range(1))._explain_string())
    return int(splits[1]) if splits else None


def _counted_cores(spark: SparkSession, conf: dict[str, str]) -> int | None:
    """Those of the live executors. None if a setting hides them."""
    if conf.keys() & {"spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism"}:
        return None
    return default_partitions(spark)


def _local_executor(spark: SparkSession, conf: dict[str, str], device: str) -> Executor:
    given = re.match(r"local\[(\d+)|local$", conf["spark.master"])
    cores = int(given[1] or 1) if given else _counted_cores(spark, conf) or 1
    devices = declared_devices(conf, "driver")
    if device in DEVICE_KINDS and device not in devices:
        there = FramePartitions(spark.range(1, numPartitions=1), 1, lambda _: [_visible(device)])
        if isinstance(found := there.collect()[0], SettingError):
            raise found
        devices = found
    return Executor("driver", "localhost", cores, devices)


def _visible(device: str) -> dict[str, tuple[str, ...]] | SettingError:
    try:
        return local_devices({}, device)
    except SettingError as error:
        return error


def _executors(spark: SparkSession, conf: dict[str, str], cluster: Cluster) -> tuple[Executor, ...]:
    def number(name: str) -> int:
        return not_negative(name, conf.get(name, "0"))

    cores, devices = number("spark.executor.cores"), declared_devices(conf, "executor")
    if not cores and devices and not cluster.master.startswith(("yarn", "k8s")):
        raise SettingError("over Spark Connect, devices need spark.executor.cores on the server")
    cores = cores or math.ceil(cluster.task_cpus)  # what any executor must have
    promised = number("spark.cores.max") or number("spark.executor.instances") * cores
    total = _counted_cores(spark, conf) or promised
    if total == 2:  # Spark reports two if there are fewer
        total = min(2, promised or 2)
    count = max(1, total // cores)
    return tuple(Executor(str(n), f"host{n}", cores, devices) for n in range(count))
