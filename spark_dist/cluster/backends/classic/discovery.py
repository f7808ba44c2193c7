"""Cluster discovery: describes the live executors for the planner. Runs on the driver."""

import collections
import contextlib
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from spark_dist.cluster.backends.classic.jvm import java_names
from spark_dist.cluster.backends.profiles import executor_profile
from spark_dist.cluster.backends.stage_monitor import is_draining
from spark_dist.cluster.planning.containers import jvm_address_space
from spark_dist.cluster.planning.plan import Cluster, Executor, capacity
from spark_dist.cluster.planning.shape import Shape
from spark_dist.cluster.planning.training_executors import of_shape
from spark_dist.cluster.planning.virtual_memory import virtual_limit
from spark_dist.cluster.settings import Settings, not_negative, positive
from spark_dist.engines import DEVICE_KINDS, Device, DeviceError
from spark_dist.errors import SettingError

# Executors register for a while after an application starts. After that, none is waited for.
START_UP_SECONDS = 30.0
EXECUTOR_WAIT_SECONDS = 10.0


def spark_version(context: SparkContext | SparkSession) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", context.version)[:3])


def describe(conf: Any, master: str, version: tuple[int, ...]) -> Cluster:
    """Returns the `Cluster` that these Spark settings describe, with no executors filled in."""
    threads = conf.get("spark.executorEnv.OMP_NUM_THREADS")
    cores = conf.get("spark.executor.cores", "1")
    amounts = {kind: conf.get(f"spark.task.resource.{kind}.amount") for kind in DEVICE_KINDS}
    cluster = Cluster(
        master=master,
        version=version,
        executors=(),
        task_cpus=positive("spark.task.cpus", conf.get("spark.task.cpus", "1"), float),
        fixed_threads=(
            positive("spark.executorEnv.OMP_NUM_THREADS", threads.split(",")[0], int)
            if threads
            else None
        ),
        python_cap=Settings(conf).python_cap(),
        cap_shares=max(1, not_negative("spark.executor.cores", cores)),
    )
    if cluster.is_local:
        return cluster
    dynamic = conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true"
    settings, in_container = Settings(conf), master.startswith(("yarn", "k8s"))
    cluster = replace(
        cluster,
        task_devices={
            kind: positive(f"spark.task.resource.{kind}.amount", text, float)
            for kind, text in amounts.items()
            if text and text.strip("0.")
        },
        dynamic_allocation=dynamic,
        most_executors=_most_executors(conf, master, dynamic),
        container_bytes=settings.python_bytes() if in_container else settings.declared_overhead(),
        heap_bytes=settings.heap_bytes(),
    )
    return _with_virtual_room(
        cluster, settings, lambda key, usual: conf.get(f"spark.hadoop.{key}", usual)
    )


def _with_virtual_room(
    cluster: Cluster, settings: Settings, hadoop: Callable[[str, str], str]
) -> Cluster:
    """The cluster under any limit on virtual memory that these settings of Hadoop's give it."""
    if not cluster.master.startswith("yarn"):
        return cluster
    jvm = settings.jvm_bytes(is_local=False)
    limit = virtual_limit(hadoop, jvm + settings.python_bytes())
    return replace(cluster, virtual_room=limit - jvm_address_space(jvm))


def _most_executors(conf: Any, master: str, dynamic: bool) -> float:
    """The most executors that the settings allow, or on a fixed cluster, promise."""

    def number(name: str) -> int:
        return not_negative(name, conf.get(name, "0"))

    cores, limits = number("spark.executor.cores"), []
    if shape := re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", master):
        limits.append(int(shape[1]) * (int(shape[2]) // cores if cores else 1))
    if cores and not master.startswith(("yarn", "k8s")):
        limits.append(number("spark.cores.max") // cores)
    name = "spark.dynamicAllocation.maxExecutors" if dynamic else "spark.executor.instances"
    return min(filter(None, [*limits, number(name)]), default=math.inf if dynamic else 0)


def discover_cluster(
    context: SparkContext, device: str = "cpu", ranks: int | None = None, *, settled: bool = False
) -> Cluster:
    """Returns the cluster with its live executors.

    Waits briefly for executors that are still starting, if fewer than `ranks` could run. With
    `settled`, first waits for Spark's listener bus to deliver recent executor events.
    """
    cluster = _described(context, context._conf)
    if cluster.is_local:
        return replace(cluster, executors=(_local_executor(context, device),))
    if settled:
        with contextlib.suppress(Py4JJavaError):  # it times out in a busy application
            context._jsc.sc().listenerBus().waitUntilEmpty(2000)  # milliseconds
    cluster = replace(cluster, executors=_executors(context))
    while not cluster.executors and ranks != 0:  # wait for one in the way that any job would
        context._jsc.parallelize([0], 1).count()
        cluster = replace(cluster, executors=_executors(context))

    def complete() -> bool:
        if cluster.dynamic_allocation:
            return True
        if ranks is None:
            return len(cluster.executors) >= cluster.most_executors
        return sum(capacity(cluster, cluster.device_kind(device)).values()) >= ranks

    deadline = min(context.startTime / 1000 + START_UP_SECONDS, time.time() + EXECUTOR_WAIT_SECONDS)
    while not complete() and time.time() < deadline:
        time.sleep(0.2)
        cluster = replace(cluster, executors=_executors(context))
    return cluster


def discover_training_cluster(
    context: SparkContext, etl: Cluster, shape: Shape, most: float
) -> Cluster:
    """Returns the live training executors of a shape, of which `most` are wanted."""
    live = executors_by_profile(context)[executor_profile(context, shape).id]
    return of_shape(describe_shape(context, shape), etl, shape, live, most)


def describe_shape(context: SparkContext, shape: Shape) -> Cluster:
    """As `describe`, for the application's training executors of a shape."""
    return _described(context, dict(context._conf.getAll()) | shape.as_settings())


def _described(context: SparkContext, conf: SparkConf | Mapping[str, str]) -> Cluster:
    return _with_virtual_room(  # its JVM has read yarn-site.xml too
        describe(conf, str(context.master), spark_version(context)),
        Settings(conf),
        lambda name, default: context._jsc.hadoopConfiguration().get(name, default),
    )


def await_drained(context: SparkContext) -> None:
    """Waits briefly for the tasks of a stage that has just failed, which would look like load."""
    while is_draining() and any(_running_tasks(context).values()):
        time.sleep(0.1)


def _executors(context: SparkContext) -> tuple[Executor, ...]:
    """Those of the default profile. No other would run a stage's tasks."""
    return tuple(executors_by_profile(context)[0])


def executors_by_profile(
    context: SparkContext, *, leaving_too: bool = False
) -> Mapping[int, list[Executor]]:
    """The executors that can be given tasks, or all that there are, by resource profile's id."""
    jvm = java_names()
    # As JSON: one call to the JVM instead of several for each executor.
    mapper = jvm.com.fasterxml.jackson.databind.ObjectMapper()
    mapper.registerModule(jvm.com.fasterxml.jackson.module.scala.DefaultScalaModule())
    active = context._jsc.sc().statusStore().executorList(True)  # activeOnly
    listed = mapper.writeValueAsString(active)
    running = _running_tasks(context)
    leaving = context._jsc.sc().taskScheduler().executorsPendingDecommission().keys()
    gone, found = set(leaving.mkString("\n").splitlines()), collections.defaultdict(list)
    for entry in json.loads(listed):
        name, devices = entry["id"], entry["resources"].items()
        is_usable = name not in gone and not entry.get("isExcluded")
        if name != "driver" and entry["totalCores"] and (is_usable or leaving_too):
            found[entry["resourceProfileId"]].append(
                Executor(
                    name,
                    entry["hostPort"].rpartition(":")[0],
                    entry["totalCores"],
                    {kind: tuple(info["addresses"]) for kind, info in devices},
                    running.get(name, 0),
                )
            )
    return found


def _running_tasks(context: SparkContext) -> dict[str, int]:
    """Running tasks by executor, from the scheduler: the status tracker lags by seconds."""
    counts = context._jsc.sc().taskScheduler().runningTasksByExecutors().mkString("\n")
    pairs = (line.rpartition(" -> ") for line in counts.splitlines())
    return {executor: int(count) for executor, _, count in pairs}


def _local_executor(context: SparkContext, device: str) -> Executor:
    cores = context._jsc.sc().schedulerBackend().totalCores()
    # pyspark reads even an empty map in some eighty calls to the JVM.
    resources = {} if context._jsc.resources().isEmpty() else context.resources
    declared = {kind: tuple(info.addresses) for kind, info in resources.items()}
    active = _running_tasks(context).get("driver", 0)
    return Executor("driver", "localhost", cores, local_devices(declared, device), active)


def declared_devices(conf: Mapping[str, str], role: str) -> dict[str, tuple[str, ...]]:
    """As many addresses as the settings give a driver or an executor, numbered from 0."""
    names = {kind: f"spark.{role}.resource.{kind}.amount" for kind in DEVICE_KINDS}
    amounts = {kind: not_negative(name, conf.get(name, "0")) for kind, name in names.items()}
    return {kind: tuple(map(str, range(count))) for kind, count in amounts.items() if count}


def local_devices(declared: dict[str, tuple[str, ...]], device: str) -> dict[str, tuple[str, ...]]:
    """Local mode schedules no devices: use those declared for the driver, else ask PyTorch."""
    if device not in DEVICE_KINDS or declared.get(device):
        return declared
    try:
        return {**declared, device: Device(device).visible_addresses()}
    except DeviceError as error:
        raise SettingError(str(error)) from None
