"""The driver's side of a training stage."""

import contextlib
import pickle
import re
import threading
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import RDD, SparkContext
from pyspark.resource import ResourceProfile, ResourceProfileBuilder, TaskResourceRequests

from spark_dist.cluster.channel import Inbox
from spark_dist.cluster.failures import Failure, first_cause
from spark_dist.cluster.plan import Plan
from spark_dist.cluster.progress import ProgressDisplay
from spark_dist.cluster.rank import RankTask, Work
from spark_dist.cluster.report import RankReport
from spark_dist.cluster.shares import divide
from spark_dist.cluster.store import BlockStore
from spark_dist.collective.handshake import new_secret
from spark_dist.errors import RankError

# After a failure, peers get this long to end by themselves before the job is cancelled.
_GRACE_SECONDS = 3.0

_running: set[str] = set()
_profiles: "weakref.WeakKeyDictionary[Any, dict[tuple, ResourceProfile]]" = (
    weakref.WeakKeyDictionary()
)


@contextlib.contextmanager
def named_jobs(context: SparkContext, name: str) -> Iterator[None]:
    """Names the jobs started inside in the Spark UI. The user's job group is left alone."""
    earlier = context.getLocalProperty("spark.job.description")
    context.setJobDescription(f"{earlier} | spark_dist {name}" if earlier else f"spark_dist {name}")
    try:
        yield
    finally:
        context.setLocalProperty("spark.job.description", earlier)  # type: ignore[arg-type]


def launch(
    context: SparkContext,
    plan: Plan,
    work: Work,
    store: BlockStore | None,
    *,
    backend: str,
    timeout: float,
    display: ProgressDisplay | None = None,
) -> tuple[list[Any], tuple[RankReport, ...]]:
    """Run `work` on every rank. Returns the ranks' values and reports, in rank order."""
    shares = divide(store.stored if store else [], plan.ranks, plan.seats)
    blocks: RDD = context.parallelize([], plan.ranks)
    if store:
        cluster = plan.cluster
        blocks = store.deal(
            shares, {} if cluster.is_local else {e.id: e.host for e in cluster.executors}
        )
    with _Watch(context, display) as watch:
        task = RankTask(
            work=work,
            plan=plan,
            backend=backend,
            timeout=timeout,
            rivals=1 if plan.profile_cpus else watch.rivals(plan),
            sizes=[(share.rows, share.nbytes) for share in shares],
            driver_host=watch.driver_host,
            inbox=watch.inbox.address,
            secret=watch.secret,
        )
        # Dynamic allocation refuses barrier stages; the plan then has a single rank.
        stage: RDD = (
            blocks if plan.cluster.dynamic_allocation else blocks.barrier()
        ).mapPartitionsWithIndex(task)
        if plan.profile_cpus:
            stage = stage.withResources(_profile(context, plan.profile_cpus, plan.device))
        try:
            results = stage.collect()
        except Py4JJavaError as error:
            raise _explain(error, watch.failures) from None
    if failures := [result for result in results if isinstance(result, Failure)]:
        raise first_cause(watch.failures + failures).as_error()
    if len(results) != plan.ranks:
        raise RankError(f"{len(results)} of {plan.ranks} ranks returned a result")
    return [pickle.loads(r.value) for r in results], tuple(r.report for r in results)


class _Watch:
    """Listens to the ranks of one job, and cancels it if one fails while others carry on."""

    def __init__(self, context: SparkContext, display: ProgressDisplay | None) -> None:
        self._context = context
        self._display = display
        self._tag = f"spark-dist-{uuid.uuid4().hex}"
        self._timer = threading.Timer(_GRACE_SECONDS, self._cancel)
        self._timer.daemon = True
        self._first_cause = threading.Lock()
        self.failures: list[Failure] = []
        self.secret = new_secret()
        self.driver_host = context._conf.get("spark.driver.host", "localhost")
        bind = context._conf.get("spark.driver.bindAddress", self.driver_host)
        self.inbox = Inbox(bind, self.driver_host, self.secret, self._hear)

    def __enter__(self) -> "_Watch":
        self._context.addJobTag(self._tag)
        _running.add(self._tag)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        _running.discard(self._tag)
        self._timer.cancel()
        self.inbox.close()
        self._context.removeJobTag(self._tag)
        if error_type is KeyboardInterrupt:
            self._cancel()

    def rivals(self, plan: Plan) -> int:
        """How many launches of this size can be running at once right now."""
        return max(1, min(len(_running), plan.cluster.slots // plan.ranks))

    def _hear(self, message: dict[str, Any]) -> None:
        if "progress" in message and self._display:
            self._display.update(*message["progress"])
        if "failure" in message:
            self.failures.append(Failure(**message["failure"]))
            if self._first_cause.acquire(blocking=False):
                self._timer.start()

    def _cancel(self) -> None:
        self._context.cancelJobsWithTag(self._tag)


def _profile(context: SparkContext, cpus: int, device: str) -> ResourceProfile:
    """Spark keeps every profile for the application's life, so each is built once."""
    known = _profiles.setdefault(context, {})
    if (cpus, device) not in known:
        requests = TaskResourceRequests().cpus(cpus)
        if device != "cpu":
            requests.resource(device, 1)
        known[cpus, device] = ResourceProfileBuilder().require(requests).build
    return known[cpus, device]


def _explain(error: Py4JJavaError, heard: list[Failure]) -> Exception:
    """Spark failed the job: a task died, or the job was cancelled, by us or by the user."""
    text = str(error.java_exception.getMessage())
    died = re.search(r"barrier task ResultTask\(\d+, (\d+)\)", text)
    if heard and not (died and first_cause(heard).is_symptom):
        return first_cause(heard).as_error()
    said = "\n".join(line for line in text.splitlines() if not line.startswith(("\tat ", "\t...")))
    if died:
        return RankError(f"rank {died[1]} ended without a result. Spark says: {said}", int(died[1]))
    return RankError(f"the training stage did not finish. Spark says: {said}")
