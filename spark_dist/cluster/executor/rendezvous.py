"""The rendezvous: ranks find their places, exchange addresses, and settle devices and threads."""

import json
import math
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from pyspark import BarrierTaskContext, TaskContext

from spark_dist.cluster.control.elastic_tracker import Registration
from spark_dist.cluster.control.tracker import PeerInfo, exchange_peer_info
from spark_dist.cluster.executor.cgroups import read
from spark_dist.cluster.executor.network import Network, own_names
from spark_dist.cluster.executor.threads import share_of, usable_cores
from spark_dist.cluster.planning.assignment import Share
from spark_dist.cluster.planning.plan import Executor, Plan
from spark_dist.collective import CollectiveError, Credentials, Endpoint, PeerLost
from spark_dist.collective.backends.topology import by_host
from spark_dist.collective.transport.handshake import Address
from spark_dist.engines import Device
from spark_dist.errors import RankLost, SettingError

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class RendezvousOptions:
    """What the driver tells every task about the rendezvous.

    `driver` is the address of the tracker. `shares` are by task, where they are known beforehand.
    """

    plan: Plan
    driver: Address | None
    credentials: Credentials
    network: Network
    shares: list[Share]


def order_by_host(executors: Sequence[str]) -> list[int]:
    """The tasks in rank order. Spark spreads tasks across hosts; ranks of a host are adjacent."""
    groups = by_host([_host_of(executor) for executor in executors])
    return [task for group in groups for task in group]


def _host_of(executor: str) -> str:
    return executor.rpartition(":")[0]


class Rendezvous(ABC):
    """One task's side of the rendezvous.

    `rank` is the task's index until it has a rank. `local_ranks` are the ranks on this host, and
    `ranks_on_executor` counts those on this executor. Both include this one.
    """

    share: Share

    def __init__(self, options: RendezvousOptions, task: int) -> None:
        self._options, self._plan, self._task = options, options.plan, task
        self._executors: list[str] = []
        self.rank = task
        self.endpoint: Endpoint | None = None

    @abstractmethod
    def enter(self) -> bool:
        """Finds this task's rank and share. Returns False if it is not in the group."""

    @abstractmethod
    def start(self) -> Device:
        """Returns this rank's device. The rendezvous may go on while the rank loads."""

    @abstractmethod
    def peers(self) -> list[PeerInfo]:
        """Waits for every rank's peer info."""

    def close(self) -> None:
        if self.endpoint:
            self.endpoint.close()

    @property
    def local_ranks(self) -> list[int]:
        hosts = list(map(_host_of, self._executors))
        return [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]

    @property
    def ranks_on_executor(self) -> int:
        return self._executors.count(self._executors[self.rank])

    def _listening(self, executor: str, device: Device) -> PeerInfo:
        """Opens this task's endpoint, if it may have peers, and returns its peer info."""
        peer = PeerInfo(
            socket.gethostname(), executor, device.address, *usable_cores(), _hardware(device)
        )
        if self._plan.ranks == 1:
            return peer
        network, host = self._options.network, _host_of(executor)
        if self._plan.cluster.is_local:
            network, host = replace(network, driver_host=_LOOPBACK), _LOOPBACK
        self.endpoint = network.listen(host, self._options.credentials)
        ip, port = self.endpoint.address
        return replace(peer, ip=ip, port=port, device_uuid=device.uuid)

    def _device(self, rank: int | None) -> Device:
        """The device of this task, or where the plan assigns devices, of any `rank`."""
        kind = self._plan.device
        if kind == "cpu":
            return Device()
        task = TaskContext.get()
        assert task
        handed = task.resources()[kind].addresses if kind in task.resources() else []
        if self._plan.assigns_devices:
            if rank is None:
                return Device(kind)
            own = self._executors[rank]
            executor = executor_of(self._plan, own, handed[0] if handed else None)
            address = executor.devices[kind][self._executors[:rank].count(own)]
            return Device(kind, address, self._host_addresses()).resolved()
        if not handed:
            raise SettingError(
                f"Spark handed rank {self.rank} no {kind}. Set spark.task.resource.{kind}.amount."
            )
        return Device(kind, handed[0], self._host_addresses()).resolved()

    def _host_addresses(self) -> tuple[str, ...]:
        """Spark's addresses for this host's devices. Over Spark Connect, they are not known."""
        names, plan = own_names() | set(map(_host_of, self._executors[self.rank :][:1])), self._plan
        here = (e for e in plan.cluster.executors if e.host in names or plan.cluster.is_local)
        return tuple(address for e in here for address in e.devices.get(plan.device, ()))


class ElasticRendezvous(Rendezvous):
    """The rendezvous of an ordinary task, which the tracker admits to the group or sends home."""

    def __init__(self, options: RendezvousOptions, task: int, executor_id: str) -> None:
        super().__init__(options, task)
        self._executor_id = executor_id
        self._registration: Registration | None = None
        self._peers: list[PeerInfo] = []

    def enter(self) -> bool:
        options = self._options
        # An executor's Python workers are forked from one process.
        peer = self._listening(f"{socket.gethostname()}:{os.getppid()}", self._device(None))
        peer = replace(peer, executor=f"{peer.ip}:{os.getppid()}", executor_id=self._executor_id)
        self._registration = Registration(options.driver, options.credentials, self._task, peer)
        if not (membership := self._registration.membership):
            return False
        self.rank, self.share, self._peers = membership.rank, membership.share, membership.peers
        self._executors = [one.executor for one in self._peers]
        if self._plan.assigns_devices:
            self._peers = [
                replace(one, device_address=self._device(rank).address)
                for rank, one in enumerate(self._peers)
            ]
        return True

    def start(self) -> Device:
        return self._device(self.rank)

    def peers(self) -> list[PeerInfo]:
        check_devices_differ(self._peers, self._plan.device)
        return self._peers

    def close(self) -> None:
        super().close()
        if self._registration:
            self._registration.close()


class BarrierRendezvous(Rendezvous):
    """The rendezvous of a barrier task or a lone one. It runs in the background during the load."""

    def __init__(self, options: RendezvousOptions, task: int) -> None:
        super().__init__(options, task)
        executors = [f"{socket.gethostname()}:"]
        if options.plan.ranks > 1:
            executors = [info.address for info in BarrierTaskContext.get().getTaskInfos()]
        self._tasks = order_by_host(executors)
        self._executors = [executors[one] for one in self._tasks]
        self.rank, self.share = self._tasks.index(task), options.shares[task]
        self._peers: Future[list[PeerInfo]] | None = None

    def enter(self) -> bool:
        return True

    def start(self) -> Device:
        if (context := TaskContext.get()) and context.attemptNumber():
            # Only the driver has the last snapshot, so it must retry, not Spark.
            raise RankLost("its first task ended without a result")
        if len(self._executors) != self._plan.ranks:
            raise CollectiveError(f"Spark started {len(self._executors)} of the planned tasks")
        device = self._device(self.rank)
        self._announce(self._listening(self._executors[self.rank], device))
        return device

    def peers(self) -> list[PeerInfo]:
        assert self._peers
        peers = self._peers.result()
        check_devices_differ(peers, self._plan.device)
        return peers

    def close(self) -> None:
        """Completes the rendezvous even if this rank has failed, since its peers wait for it."""
        if self._peers is None:
            self._announce(None)
        assert self._peers
        self._peers.exception()
        super().close()

    def _announce(self, peer: PeerInfo | None) -> None:
        peers: Future[list[PeerInfo]] = Future()
        self._peers = peers
        if len(self._executors) == 1:
            peers.set_result([peer] if peer else [])
            return
        context, options = BarrierTaskContext.get(), self._options

        def gather() -> None:
            try:
                own = json.dumps(astuple(peer)) if peer else ""
                texts = exchange_peer_info(
                    options.driver, options.credentials, self._task, len(self._tasks), own
                ) or context.allGather(own)
                texts = [texts[task] for task in self._tasks]
                if "" in texts:
                    gone = texts.index("")
                    raise PeerLost(f"rank {gone} failed before the ranks met", gone)
                peers.set_result([PeerInfo(*json.loads(text)) for text in texts])
            except (EOFError, ConnectionError) as error:  # from Spark's allGather
                peers.set_exception(PeerLost(f"its executor stopped answering ({error!r})"))
            except BaseException as error:
                peers.set_exception(error)

        threading.Thread(target=gather, name="spark-dist-rendezvous", daemon=True).start()


def _hardware(device: Device) -> str:
    nodes = () if device.kind == "cpu" else device.nodes()
    return f"{read(Path('/proc/sys/kernel/random/boot_id')).strip()} {nodes}" if nodes else ""


def executor_of(
    plan: Plan, address: str, device_address: str | None, executor_id: str = ""
) -> Executor:
    """The executor that best matches: Spark tells a Python task neither its id nor its size."""
    host = _host_of(address)
    return max(
        plan.cluster.executors,
        key=lambda e: (
            e.id == executor_id,
            e.host == host,
            device_address in e.devices.get(plan.device, ()),
            -e.cores,
        ),
    )


def check_devices_differ(peers: Sequence[PeerInfo], kind: str) -> None:
    owners: dict[tuple[str, str | None], int] = {}
    for rank, peer in enumerate(peers):
        place = peer.hardware or peer.executor, peer.device_address
        owner = owners.setdefault((peer.device_uuid, None) if peer.device_uuid else place, rank)
        if kind != "cpu" and owner != rank:
            raise SettingError(
                f"ranks {owner} and {rank} were both given {kind} {peer.device_address} on "
                f"{peer.hostname}. Set spark.task.resource.{kind}.amount=1, and give executors "
                "that share a host different devices."
            )


def threads_for(plan: Plan, peers: Sequence[PeerInfo], rank: int, concurrent_fits: int = 1) -> int:
    """The rank's share of its executor's cores, within its share of what the host really gives.

    `concurrent_fits` counts the fits, this one included, that use the same cores without reserving
    them.
    """
    own = peers[rank]

    def share(cores: int, sharing: list[bool]) -> int:
        return share_of(cores // concurrent_fits, sum(sharing[:rank]), sum(sharing))

    if plan.cluster.fixed_threads:
        return min(plan.cluster.fixed_threads, own.core_count)
    executor = executor_of(plan, own.executor, own.device_address, own.executor_id)
    cores = plan.cluster.idle_cores(executor) if plan.quorum else executor.cores
    granted = share(cores, [peer.executor == own.executor for peer in peers])
    if plan.quorum:
        granted = max(granted, math.floor(plan.cluster.task_cpus))
    elif plan.device != "cpu" and plan.profile_cpus:
        granted = plan.profile_cpus
    same_cores = [(c.hostname, c.core_set) == (own.hostname, own.core_set) for c in peers]
    return min(granted, share(own.core_count, same_cores))
