"""The plan of a fit on one cluster, described for the doctor's report."""

import collections
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from spark_dist.cluster.control.tracker import PeerInfo
from spark_dist.cluster.executor.rendezvous import threads_for
from spark_dist.cluster.planning.assignment import assign_blocks
from spark_dist.cluster.planning.hardware import device_and_engine
from spark_dist.cluster.planning.plan import Cluster, Plan, default_capacity, ranks_worth_having
from spark_dist.cluster.planning.route import DataSize, Requirements, choose_route
from spark_dist.cluster.settings import UNAUTHENTICATED, Settings
from spark_dist.errors import DeviceUnavailable, SettingError, UnsupportedError

MOST_EXECUTORS = 10_000
_LARGE = 1 << 60


class FitPlan:
    """The route, ranks and threads that the planner would choose for a cluster and its settings.

    Under dynamic allocation, `cluster` has the executors that the fit would ask for. `plan` is None
    where the planner refuses, and `refusal` then says why.
    """

    def __init__(self, cluster: Cluster, conf: Mapping[str, str], data_bytes: int | None) -> None:
        self.conf, self.data_bytes = conf, data_bytes
        self.settings = settings = Settings(conf)
        settings.check()
        self.device, self.engine = device_and_engine(
            cluster, settings.choice("device"), settings.choice("engine")
        )
        cluster = cluster.for_engine(self.engine)
        self.executor = max(cluster.executors, key=lambda executor: executor.cores)
        self.cluster = self._grown(cluster) if cluster.dynamic_allocation else cluster
        self.has_container = cluster.container_bytes is not None
        self.deals_late = settings.choice("packer") != "arrow"
        self.plan: Plan | None = None
        self.refusal: SettingError | UnsupportedError | None = None
        self.route, self.reason, self.ranks_here, self.threads = "", "", 1, [1]
        fit = Requirements(
            self.device,
            self.engine,
            settings.num_workers(),
            deals_late=self.deals_late,
            driver_bytes=settings.driver_bytes(0),
            checks_container=settings.size("hostMemory") is None,
        )
        try:
            choice = choose_route(self.cluster, fit, DataSize(nbytes=data_bytes))
        except (SettingError, UnsupportedError) as error:
            self.refusal = error
        else:
            self.route, self.reason, self.plan = choice.route, choice.reason, choice.plan
            self._count_threads(self.plan)

    def _grown(self, cluster: Cluster) -> Cluster:
        """The cluster once dynamic allocation has added the executors that the ranks ask for."""
        if not (each := max(default_capacity(cluster, self.device).values())):
            return cluster  # more of them would give no rank
        ranks = self.settings.num_workers()
        if not ranks and self.data_bytes is not None:
            ranks = ranks_worth_having(self.device, self.data_bytes)
        wanted = math.inf if ranks is None else math.ceil(ranks / each)
        count = min(wanted, cluster.most_executors)
        count = 0 if count >= MOST_EXECUTORS and ranks is None else int(min(count, MOST_EXECUTORS))
        added = tuple(
            replace(self.executor, id=f"added {n}", host=f"added {n}", active_tasks=0)
            for n in range(len(cluster.executors), count)
        )
        own = (replace(one, id=one.id or "first") for one in cluster.executors)
        return replace(cluster, executors=(*own, *added))

    @property
    def moves_to_cpus(self) -> bool:
        """Whether `auto` has chosen a device that the fit cannot use."""
        if self.device == "cpu" or self.settings.choice("device") != "auto":
            return False
        is_setting = isinstance(self.refusal, SettingError) and not self.settings.num_workers()
        return is_setting or isinstance(self.refusal, DeviceUnavailable)

    def describe(self) -> dict[str, str]:
        cluster = self.cluster.etl or self.cluster
        executors, version = cluster.executors, ".".join(map(str, cluster.version))
        size = f"{len(executors)} executor(s) of {_span(e.cores for e in executors)} cores"
        slots = _span(map(cluster.slots_of, executors))
        for kind, addresses in max(executors, key=lambda e: e.cores).devices.items():
            size += f", {len(addresses)} {kind}"
        if cluster.dynamic_allocation:
            most = cluster.most_executors
            size += "; dynamic allocation allows " + (
                "any number" if most == math.inf else f"up to {most:,.0f}"
            )
        topics = {
            "Cluster": f"Spark {version} on {cluster.master}: {size}",
            "Scheduling": self._scheduling(),
            "ETL": f"{slots} task(s) per executor, {cluster.slots} in all",
        }
        if self.route == "driver":
            topics["Training"] = f"on the driver (since {self.reason})"
        elif self.plan:
            topics |= {"Training": self._training(self.plan), "Memory": self._memory(self.plan)}
        if security := self._security():
            topics["Security"] = security
        return topics

    def _security(self) -> str:
        settings = self.settings
        barred = [name for name in UNAUTHENTICATED if not settings.may_open_sockets(name)]
        effects = []
        if settings.encrypted():
            effects.append("ranks talk over TLS, and never by " + ", ".join(UNAUTHENTICATED))
        elif barred:
            effects.append(
                f"spark.authenticate bars the sockets of {', '.join(barred)} "
                "(see spark.dist.allowUnauthenticated)"
            )
        if settings.encrypts_files():
            effects.append("spilled rows are encrypted, and the checkpoint folder is not used")
        return "; ".join(effects)

    def _count_threads(self, plan: Plan) -> None:
        """On the executor with most ranks."""
        placed = collections.Counter(
            one.executor for one in assign_blocks([], plan.ranks, plan.rank_slots)
        )
        placed.pop("", None)  # ranks that wait for executors still to come
        ((busiest, self.ranks_here),) = placed.most_common(1)
        executor = next(e for e in self.cluster.executors if e.id == busiest)
        peer = PeerInfo(executor.host, f"{executor.host}:0", None, "", _LARGE, executor_id=busiest)
        peers = [peer] * self.ranks_here
        self.threads = [threads_for(plan, peers, rank) for rank in range(self.ranks_here)]

    def _scheduling(self) -> str:
        if shape := self.cluster.shape:
            count = len(self.cluster.executors)
            return f"a fit asks for {count} training executor(s), each with {shape}"
        if self.cluster.has_task_profiles:
            return "stage-level scheduling applies: training tasks ask for their own resources"
        why = "it needs Spark 3.5.1 on this master"
        if self.cluster.is_local:
            why = "local mode has none"
        elif self.cluster.dynamic_allocation:
            why = "dynamic allocation is on, and the fit asks for no training executors"
        return f"stage-level scheduling does not apply: {why}"

    def _training(self, plan: Plan) -> str:
        each = f"{_span(self.threads)} thread(s)" + (
            f" and 1 {self.device}" * (self.device != "cpu")
        )
        tasks = f"{plan.ranks} task(s), up to {self.ranks_here} per executor"
        if self.route == "barrier":
            what = f"a barrier stage of {tasks}"
        elif self.route == "single-task":
            what = f"a single ordinary task (since {self.reason})"
        else:
            what = f"an ordinary stage (since {self.reason}) whose ranks are {tasks}"
        return f"{what}, each with {each}; the {self.engine} engine"

    def _memory(self, plan: Plan) -> str:
        room = "60% of its share of the host's free memory"
        if (given := self.settings.size("hostMemory")) is not None:
            room = f"{_megabytes(given)} (spark.dist.hostMemory)"
        elif self.has_container:
            left = _megabytes(max(0, plan.cluster.python_room))
            room = f"60% of its share of the {left} that the container leaves for Python"
        share = ""
        if self.data_bytes is not None:
            share = f"a rank has {_megabytes(self.data_bytes / plan.ranks)} of rows; "
        return f"{share}each task keeps rows in up to {room}, and spills the rest to disk"


def _span(values: Iterable[int]) -> str:
    least, most = min(found := list(values)), max(found)
    return str(least) if least == most else f"{least} to {most}"


def _megabytes(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB"
