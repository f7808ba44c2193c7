"""`spark_dist.run`: users' own functions on the launcher that the estimators use."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark.sql import DataFrame, SparkSession

from spark_dist.cluster.channel import Outbox
from spark_dist.cluster.jvm import helpers_for
from spark_dist.cluster.launch import launch, named_jobs
from spark_dist.cluster.packing import pack_frame
from spark_dist.cluster.plan import make_plan
from spark_dist.cluster.rank import Seat, Work
from spark_dist.cluster.settings import CHOICES, Settings, one_of, positive
from spark_dist.cluster.store import BlockStore
from spark_dist.cluster.survey import context_of, survey
from spark_dist.collective import BACKENDS
from spark_dist.engines import DEVICE_KINDS, Device
from spark_dist.errors import DataError, SettingError

if TYPE_CHECKING:
    import pyarrow

T = TypeVar("T")


@dataclass(frozen=True)
class Context(Seat):
    """What a function under `run` receives."""

    _blocks: list[Any] = field(repr=False)

    def batches(self) -> Iterator["pyarrow.RecordBatch"]:
        """This rank's share of the frame. It is held in memory, and may be read many times."""
        from spark_dist.cluster.arrow_packer import unpack_whole

        return map(unpack_whole, self._blocks)


@dataclass(frozen=True)
class _UserWork(Work):
    function: Callable[[Context], Any]

    def load(self, device: Device, blocks: Iterable[Any], cleanup: contextlib.ExitStack) -> Any:
        # Numba ignores OMP_NUM_THREADS, so it can be limited only if it is loaded beforehand.
        with contextlib.suppress(ImportError):
            importlib.import_module("numba")
        return list(blocks)

    def run(self, seat: Seat, loaded: Any, outbox: Outbox) -> Any:
        return self.function(Context(**vars(seat), _blocks=loaded))


def run(
    fn: Callable[[Context], T],
    df: DataFrame | None = None,
    *,
    num_workers: int | None = None,
    device: str = "auto",
    backend: str = "auto",
    timeout: float | None = None,
) -> list[T]:
    """Call `fn(ctx)` on every rank of a barrier stage, and return the results in rank order.

    Args:
        df: Divided among the ranks by size; each reads its share from `ctx.batches()`.
        num_workers: By default one for each device or, on CPUs, for each task slot.
        device: The Spark resource that each rank owns: auto, cpu, gpu or npu.
        backend: tcp, gloo or nccl. With auto, tensors on GPUs use NCCL and all else sockets.
        timeout: Seconds that a collective waits for a live peer; `spark.dist.timeout` by default.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of one argument, not {type(fn).__name__}")
    spark = SparkSession.active() if df is None else df.sparkSession
    context, settings = context_of(spark), Settings(spark)
    if df is not None and df.isStreaming:
        raise DataError("run takes a batch DataFrame, not a stream")
    device = one_of("device", device, CHOICES["device"])
    backend = one_of("backend", backend, ("auto", *BACKENDS))
    timeout = settings.timeout() if timeout is None else positive("timeout", timeout, float)
    if num_workers is not None:
        num_workers = positive("num_workers", num_workers, int)

    cluster = survey(context, device, num_workers)
    plan = make_plan(cluster, cluster.device_kind(device), num_workers)
    if backend == "auto":
        backend = "tcp" if plan.device == "cpu" else DEVICE_KINDS[plan.device].backend
    elif backend == "nccl" and plan.device != "gpu":
        raise SettingError(f"backend='nccl' needs device='gpu', but the device is {plan.device}")
    name = f"run({getattr(fn, '__name__', type(fn).__name__)})"
    with contextlib.ExitStack() as cleanup:
        store = None
        if df is not None:
            with named_jobs(context, f"{name}: pack"):
                helpers = helpers_for(context, settings.choice("packer"))
                store = cleanup.enter_context(BlockStore(context, pack_frame(df), helpers))
                store.store()
        with named_jobs(context, f"{name}: {plan.ranks} ranks"):
            return launch(context, plan, _UserWork(fn), store, backend=backend, timeout=timeout)[0]
