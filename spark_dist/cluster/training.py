"""One fit, from a DataFrame to the algorithm's result."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame

from spark_dist.cluster import wire
from spark_dist.cluster.channel import Outbox
from spark_dist.cluster.checks import Columns, check_header, checked_blocks
from spark_dist.cluster.columns import select_for_packing
from spark_dist.cluster.jvm import helpers_for
from spark_dist.cluster.launch import launch, named_jobs
from spark_dist.cluster.one_pass import OnePass, summarise_partitions
from spark_dist.cluster.packing import pack_features
from spark_dist.cluster.plan import Cluster, make_plan
from spark_dist.cluster.progress import ProgressDisplay
from spark_dist.cluster.rank import Seat, Work
from spark_dist.cluster.report import FitReport, Stopwatch
from spark_dist.cluster.settings import Settings
from spark_dist.cluster.store import BlockStore
from spark_dist.cluster.survey import context_of, survey
from spark_dist.engines import DEVICE_KINDS, Device, Rows, create_engine
from spark_dist.errors import DataError, UnsupportedError


@dataclass(frozen=True)
class Job:
    """`fit(rows, group, progress=...)` runs on every rank, and rank 0's value is the result."""

    name: str
    columns: Columns
    fit: Callable[..., Any]
    one_pass: OnePass | None = None
    num_workers: int | None = None
    device: str = "auto"
    engine: str = "auto"
    block_bytes: int | None = None
    storage: StorageLevel | None = None
    merge_depth: int = 2


@dataclass(frozen=True)
class _Fit(Work):
    fit: Callable[..., Any]
    columns: Columns
    engine: str
    width: int

    def load(self, device: Device, blocks: Iterable[Any], cleanup: contextlib.ExitStack) -> Rows:
        engine = cleanup.enter_context(contextlib.closing(create_engine(self.engine, device)))
        rows = Rows.load(engine, self.width, checked_blocks(blocks, self.width, self.columns))
        cleanup.callback(rows.blocks.clear)  # before the engine gives device memory back
        return rows

    def run(self, seat: Seat, loaded: Rows, outbox: Outbox) -> Any:
        def progress(*state: Any) -> None:
            if seat.rank == 0:
                outbox.post(progress=state)

        loaded.engine.use_threads(seat.threads)
        result = self.fit(loaded, seat.group, progress=progress)
        return result if seat.rank == 0 else None


def train(frame: DataFrame, job: Job) -> tuple[Any, FitReport]:
    if frame.isStreaming:
        raise DataError("fit takes a batch DataFrame, not a stream")
    shown = Settings(frame.sparkSession).choice("progress") == "true"
    with ProgressDisplay(job.name, shown) as display:
        return _Training(frame, job, display).run()


class _Training:
    def __init__(self, frame: DataFrame, job: Job, display: ProgressDisplay) -> None:
        self._frame, self._job, self._display = frame, job, display
        self._context = context_of(frame.sparkSession)
        self._settings = Settings(frame.sparkSession)
        self._watch = Stopwatch()

    def run(self) -> tuple[Any, FitReport]:
        job = self._job
        with contextlib.ExitStack() as cleanup:
            with self._phase("plan"):
                selected = select_for_packing(self._frame, job.columns)
                cluster = survey(self._context, job.device, job.num_workers)
                device, engine = self._hardware(cluster)
                make_plan(cluster, device, job.num_workers, 0)  # refuse before the ETL, not after
                helpers = helpers_for(self._context, self._settings.choice("packer"))
            with self._phase("pack"):
                on_host = (device, engine, job.num_workers) == ("cpu", "numpy", None)
                one_pass = job.one_pass if on_host else None
                size = wire.STREAMED_BLOCKS if one_pass else wire.KEPT_BLOCKS
                if job.block_bytes:
                    size = wire.BlockSize(job.block_bytes, job.block_bytes)
                blocks = pack_features(selected, helpers, size)
                store = cleanup.enter_context(
                    BlockStore(self._context, blocks, helpers, job.storage)
                )
                if store.size < cluster.slots and not cluster.dynamic_allocation:
                    one_pass = None  # ranks use the cores that so few ETL tasks would leave idle
                while one_pass and not store.headers and len(store.stored) < store.size:
                    store.store(max(cluster.slots, len(store.stored)))  # enough to learn the width
                if not (one_pass and one_pass.applies(self._width(store))):
                    one_pass = None
                    store.store()
            if one_pass:
                result, route, backend, ranks = self._in_one_pass(store, cluster, one_pass)
            else:
                result, route, backend, ranks = self._on_ranks(store, device, engine)
        packer = "jvm" if helpers else "arrow"
        return result, FitReport(route, engine, backend, packer, self._watch.seconds, ranks)

    def _hardware(self, cluster: Cluster) -> tuple[str, str]:
        job = self._job
        wants_host = job.device == "auto" and job.engine == "numpy"
        device = "cpu" if wants_host else cluster.device_kind(job.device)
        engine = job.engine if job.engine != "auto" else "numpy" if device == "cpu" else "torch"
        if (device, engine) == ("npu", "torch"):
            raise UnsupportedError(
                "the estimators need float64, which the torch engine lacks on npu"
            )
        return device, engine

    def _width(self, store: BlockStore) -> int:
        headers = store.headers
        if not headers:
            raise DataError("the DataFrame is empty: there are no rows to train on")
        for header in headers:
            check_header(header, headers[0].width, self._job.columns)
        return headers[0].width

    def _in_one_pass(self, store: BlockStore, cluster: Cluster, algorithm: OnePass) -> tuple:
        job, threads = self._job, cluster.fixed_threads or math.ceil(cluster.task_cpus)
        with self._phase("sum"):
            summary, tasks = summarise_partitions(
                store.stream(), algorithm, self._width(store), job.columns, threads, job.merge_depth
            )
        with self._phase("solve"):
            return algorithm.finish(summary), "one-pass", "none", tasks

    def _on_ranks(self, store: BlockStore, device: str, engine: str) -> tuple:
        job = self._job
        with self._phase("train"):
            work = _Fit(job.fit, job.columns, engine, self._width(store))
            cluster = survey(self._context, device, job.num_workers)  # it may have changed
            data_bytes = sum(header.nbytes for header in store.headers)
            plan = make_plan(cluster, device, job.num_workers, data_bytes)
            on_device = device != "cpu" and engine == "torch"
            backend = DEVICE_KINDS[device].backend if on_device else "tcp"
            values, ranks = launch(
                self._context,
                plan,
                work,
                store,
                backend=backend,
                timeout=self._settings.timeout(),
                display=self._display,
            )
        route = "single-task" if cluster.dynamic_allocation else "barrier"
        return values[0], route, backend if plan.ranks > 1 else "none", ranks

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        self._display.update(name)
        with self._watch.phase(name), named_jobs(self._context, f"{self._job.name}: {name}"):
            yield
