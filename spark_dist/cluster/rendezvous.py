"""How the ranks of a barrier stage find each other, their devices and their cores."""

import json
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import astuple, dataclass

from pyspark import BarrierTaskContext, TaskContext

from spark_dist.cluster.plan import Executor, Plan
from spark_dist.cluster.threads import share_of, usable_cores
from spark_dist.collective import CollectiveError, Endpoint, PeerLost
from spark_dist.engines import Device
from spark_dist.errors import SettingError


@dataclass(frozen=True)
class Card:
    """What a rank tells the others. `executor` is that process's host:port."""

    hostname: str
    executor: str
    device_address: str | None
    core_set: str
    core_count: int
    ip: str = ""
    port: int = 0


class Rendezvous:
    """Spark's `allGather` takes a second, so it runs in the background while the rank loads."""

    def __init__(self, plan: Plan, rank: int) -> None:
        self._plan, self._rank = plan, rank
        self._executors = [socket.gethostname()]
        if plan.ranks > 1:
            self._executors = [info.address for info in BarrierTaskContext.get().getTaskInfos()]
        self._cards: Future[list[Card]] | None = None
        self.endpoint: Endpoint | None = None

    def start(self, secret: bytes, driver_host: str) -> Device:
        if len(self._executors) != self._plan.ranks:
            raise CollectiveError(f"Spark started {len(self._executors)} of the planned tasks")
        device = self._device()
        address: tuple = ()
        if self._plan.ranks > 1:
            self.endpoint = self._listen(secret, driver_host)
            address = self.endpoint.address
        own = self._executors[self._rank]
        self._announce(Card(socket.gethostname(), own, device.address, *usable_cores(), *address))
        return device

    def cards(self) -> list[Card]:
        assert self._cards
        cards = self._cards.result()
        check_devices_differ(cards, self._plan.device)
        return cards

    def close(self) -> None:
        """Peers wait in `allGather` for this rank whatever became of it, and so must its task."""
        if self._cards is None:
            self._announce(None)
        assert self._cards
        self._cards.exception()
        if self.endpoint:
            self.endpoint.close()

    def _announce(self, card: Card | None) -> None:
        cards: Future[list[Card]] = Future()
        self._cards = cards
        if len(self._executors) == 1:
            cards.set_result([card] if card else [])
            return
        context = BarrierTaskContext.get()

        def gather() -> None:
            try:
                texts = context.allGather(json.dumps(astuple(card)) if card else "")
                if "" in texts:
                    raise PeerLost(f"rank {texts.index('')} failed before the ranks met")
                cards.set_result([Card(*json.loads(text)) for text in texts])
            except BaseException as error:
                cards.set_exception(error)

        threading.Thread(target=gather, name="spark-dist-rendezvous", daemon=True).start()

    def _device(self) -> Device:
        kind = self._plan.device
        if kind == "cpu":
            return Device()
        task = TaskContext.get()
        assert task
        handed = task.resources()[kind].addresses if kind in task.resources() else []
        if self._plan.deals_devices:
            own = self._executors[self._rank]
            executor = executor_of(self._plan, own, handed[0] if handed else None)
            return Device(kind, executor.devices[kind][self._executors[: self._rank].count(own)])
        if not handed:
            raise SettingError(
                f"Spark handed rank {self._rank} no {kind}. Set spark.task.resource.{kind}.amount."
            )
        return Device(kind, handed[0])

    def _listen(self, secret: bytes, driver_host: str) -> Endpoint:
        if self._plan.cluster.is_local:
            return Endpoint("127.0.0.1", secret)
        advertised = self._executors[self._rank].rpartition(":")[0].strip("[]")
        try:
            return Endpoint(advertised, secret)
        except OSError as first:
            try:
                return Endpoint(_address_towards(driver_host), secret)
            except OSError as second:
                raise CollectiveError(
                    f"cannot listen on {advertised} ({first}), nor on the address that leads to "
                    f"the driver at {driver_host} ({second})"
                ) from None


def _address_towards(host: str) -> str:
    family, kind, _, _, address = socket.getaddrinfo(host.strip("[]"), 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # chooses a route and sends nothing
        return probe.getsockname()[0]


def executor_of(plan: Plan, address: str, device_address: str | None) -> Executor:
    """The best match: a Python task is told neither its executor's id nor its size."""
    host = address.rpartition(":")[0]
    return max(
        plan.cluster.executors,
        key=lambda e: (e.host == host, device_address in e.devices.get(plan.device, ()), -e.cores),
    )


def check_devices_differ(cards: Sequence[Card], kind: str) -> None:
    owners: dict[tuple[str, str | None], int] = {}
    for rank, card in enumerate(cards):
        owner = owners.setdefault((card.executor, card.device_address), rank)
        if kind != "cpu" and owner != rank:
            raise SettingError(
                f"ranks {owner} and {rank} were both given {kind} {card.device_address} on "
                f"{card.hostname}. Set spark.task.resource.{kind}.amount=1."
            )


def threads_for(plan: Plan, cards: Sequence[Card], rank: int, rivals: int = 1) -> int:
    """The rank's share of its executor's cores, within its share of what the host really gives.

    `rivals` counts the fits, this one included, that use the same cores without reserving them.
    """
    own = cards[rank]

    def share(cores: int, sharing: list[bool]) -> int:
        return share_of(cores // rivals, sum(sharing[:rank]), sum(sharing))

    if plan.cluster.fixed_threads:
        return min(plan.cluster.fixed_threads, own.core_count)
    executor = executor_of(plan, own.executor, own.device_address)
    granted = share(executor.cores, [card.executor == own.executor for card in cards])
    if plan.device != "cpu" and plan.profile_cpus:
        granted = plan.profile_cpus
    neighbours = [(c.hostname, c.core_set) == (own.hostname, own.core_set) for c in cards]
    return min(granted, share(own.core_count, neighbours))
