"""Draws the tuning guide's two timelines from the events of real runs, with made-up GPUs.

Its argument, `slots` or `executors`, says which.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import pyspark
from pyspark.sql import SparkSession

from spark_dist.benchmark.datasets.frames import make_frame
from spark_dist.benchmark.datasets.synthetic import Shape
from spark_dist.classification import LogisticRegression

ROOT = Path(__file__).parents[1]
COLORS = {"pack": "#e69f00", "train": "#0072b2", "score": "#009e73"}


def session(master: str, folder: Path, settings: dict[str, str]) -> SparkSession:
    os.environ.setdefault("SPARK_HOME", os.path.dirname(pyspark.__file__))
    common = {
        "spark.worker.resource.gpu.discoveryScript": str(ROOT / "tests" / "support" / "gpus.sh"),
        "spark.sql.files.maxPartitionBytes": "32m",
        "spark.dist.reuse": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": folder.as_uri(),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }
    return SparkSession.builder.master(master).config(map=common | settings).getOrCreate()


def record_shared_executor(folder: Path, rows: str) -> None:
    settings = {
        "spark.worker.resource.gpu.amount": "2",
        "spark.executor.resource.gpu.amount": "2",
        "spark.task.resource.gpu.amount": "0.5",
        "spark.executor.memory": "4g",
    }
    with session("local-cluster[1,4,4096]", folder, settings) as spark:
        make_frame(spark, Shape(200_000, 256), 16, range(200_000)).write.parquet(rows)
        estimator = LogisticRegression(regParam=1e-4, device="gpu", engine="numpy", numWorkers=2)
        for _ in range(3):  # the last is drawn
            estimator.fit(spark.read.parquet(rows).where("target > -5"))


def record_training_executor(folder: Path, rows: str) -> None:
    settings = {
        "spark.worker.resource.gpu.amount": "1",
        "spark.executor.cores": "1",
        "spark.executor.memory": "2g",
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.minExecutors": "1",
        "spark.dynamicAllocation.maxExecutors": "3",
        "spark.dynamicAllocation.executorIdleTimeout": "10s",
    }
    with session("local-cluster[3,1,2048]", folder, settings) as spark:
        make_frame(spark, Shape(200_000, 256), 16, range(200_000)).write.parquet(rows)
        spark.catalog.clearCache()
        frame = spark.read.parquet(rows).where("target > -5")
        model = LogisticRegression(regParam=1e-4, device="gpu", engine="numpy").fit(frame)
        spark.sparkContext.setJobDescription("score")
        until = time.monotonic() + 20
        while time.monotonic() < until:
            model.transform(frame).write.format("noop").mode("append").save()


def events_in(folder: Path) -> list[dict]:
    return list(map(json.loads, next(folder.glob("app-*")).read_text().splitlines()))


def tasks_of_last_fit(events: list[dict]) -> list[tuple[str, float, float, str]]:
    """The phase, start, end and executor of each task, from the last fit's first onwards."""
    phases, tasks = {}, []
    for event in events:
        if event["Event"] == "SparkListenerJobStart":
            phase = event["Properties"].get("spark.job.description", "").rpartition(": ")[2]
            phases.update(dict.fromkeys(event["Stage IDs"], phase))
            tasks = [] if phase == "pack" else tasks
        elif event["Event"] == "SparkListenerTaskEnd" and phases[event["Stage ID"]] in COLORS:
            task = event["Task Info"]
            times = (task[name] / 1000 for name in ("Launch Time", "Finish Time"))
            tasks.append((phases[event["Stage ID"]], *times, task["Executor ID"]))
    return sorted(tasks, key=lambda task: task[1])


def save(figure: plt.Figure, name: str) -> None:
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(ROOT / "docs" / "site" / "images" / name, metadata={"Date": None})


def draw_slots(events: list[dict]) -> None:
    figure, axes = plt.subplots(figsize=(8, 2.6), layout="constrained")
    tasks, free_at = tasks_of_last_fit(events), [0.0] * 4
    labels = {
        "pack": "ETL: half a GPU and one core each",
        "train": "training: one GPU and two cores each",
    }
    for phase, start, end, _ in tasks:
        cores = 2 if phase == "train" else 1
        core = min(range(0, 4, cores), key=free_at.__getitem__)
        free_at[core] = end
        look = {"color": COLORS[phase], "edgecolor": "white", "label": labels.pop(phase, None)}
        axes.barh(core, end - start, cores, start - tasks[0][1], align="edge", **look)
    axes.set(xlabel="seconds", ylabel="the executor's four slots", yticks=[])
    save(figure, "timeline.svg")


def draw_executors(events: list[dict]) -> None:
    figure, axes = plt.subplots(figsize=(8, 2.3), layout="constrained")
    tasks = tasks_of_last_fit(events)
    first, last = tasks[0][1], max(task[2] for task in tasks)
    came, left = (
        {one["Executor ID"]: one for one in events if one["Event"] == f"SparkListener{kind}"}
        for kind in ("ExecutorAdded", "ExecutorRemoved")
    )
    came = {
        n: one for n, one in came.items() if n not in left or left[n]["Timestamp"] > 1000 * first
    }
    labels = {"held": "held", "pack": "ETL", "train": "training", "score": "scoring"}
    for name, event in came.items():
        start = max(first, event["Timestamp"] / 1000)
        end = left[name]["Timestamp"] / 1000 if name in left else last
        look = {"color": "#dddddd", "label": labels.pop("held", None)}
        axes.barh(int(name), end - start, 0.8, start - first, **look)
    for phase, start, end, name in tasks:
        look = {"color": COLORS[phase], "edgecolor": "white", "label": labels.pop(phase, None)}
        axes.barh(int(name), end - start, 0.5, start - first, linewidth=0.3, **look)
    kinds = ["GPU" if one["Executor Info"]["Resources"] else "CPU" for one in came.values()]
    axes.set_yticks(list(map(int, came)), [f"{kind} executor" for kind in kinds])
    axes.set(xlabel="seconds")
    axes.invert_yaxis()
    save(figure, "executors.svg")


if __name__ == "__main__":
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    record, draw = {
        "slots": (record_shared_executor, draw_slots),
        "executors": (record_training_executor, draw_executors),
    }[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch), f"{scratch}/rows")
        draw(events_in(Path(scratch)))
