"""What runs in each training task."""

import contextlib
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from pyspark import cloudpickle

from spark_dist.cluster.channel import Outbox
from spark_dist.cluster.failures import Failure
from spark_dist.cluster.plan import Plan
from spark_dist.cluster.rendezvous import Rendezvous, threads_for
from spark_dist.cluster.report import RankReport, Stopwatch
from spark_dist.cluster.threads import thread_limit
from spark_dist.cluster.worker import begin_task, peak_memory
from spark_dist.collective import Group
from spark_dist.collective.handshake import Address
from spark_dist.engines import Device


@dataclass(frozen=True)
class Seat:
    """A rank's place among the others. `local_rank` counts the ranks on its host."""

    rank: int
    world_size: int
    local_rank: int
    device: Device
    devices: tuple[Device, ...]
    threads: int
    group: Group


class Work(ABC):
    """What a launch does on each rank. Loading overlaps the rendezvous."""

    @abstractmethod
    def load(self, device: Device, blocks: Iterable[Any], cleanup: contextlib.ExitStack) -> Any: ...

    @abstractmethod
    def run(self, seat: Seat, loaded: Any, outbox: Outbox) -> Any: ...


@dataclass(frozen=True)
class Outcome:
    """`value` is pickled in the task, so that an unpicklable one is that rank's failure."""

    value: bytes
    report: RankReport


@dataclass(frozen=True)
class RankTask:
    work: Work
    plan: Plan
    backend: str
    timeout: float
    rivals: int
    sizes: list[tuple[int, int]]
    driver_host: str
    inbox: Address | None
    secret: bytes = field(repr=False)

    def __call__(self, rank: int, blocks: Iterable[Any]) -> Iterator[Outcome | Failure]:
        begin_task()
        outbox = Outbox(self.inbox, self.secret, rank)
        result: Outcome | Failure
        with contextlib.ExitStack() as cleanup:
            try:
                result = self._attempt(rank, blocks, outbox, cleanup)
            except BaseException as error:  # sys.exit() in users' code too
                result = Failure.of(error, rank)
                outbox.post(failure=asdict(result))
            outbox.close(flush=isinstance(result, Failure))
        yield result

    def _attempt(
        self, rank: int, blocks: Iterable[Any], outbox: Outbox, cleanup: contextlib.ExitStack
    ) -> Outcome:
        watch = Stopwatch()
        rendezvous = cleanup.enter_context(contextlib.closing(Rendezvous(self.plan, rank)))
        with watch.phase("load"):
            device = rendezvous.start(self.secret, self.driver_host)
            loaded = self.work.load(device, blocks, cleanup)
        with watch.phase("meet"):
            cards = rendezvous.cards()
        group = Group(backend=self.backend)
        if rendezvous.endpoint:
            addresses = [(card.ip, card.port) for card in cards]
            group = Group.connect(
                rendezvous.endpoint, rank, addresses, backend=self.backend, timeout=self.timeout
            )
        seat = Seat(
            rank=rank,
            world_size=len(cards),
            local_rank=sum(card.hostname == cards[rank].hostname for card in cards[:rank]),
            device=device,
            devices=tuple(Device(device.kind, card.device_address) for card in cards),
            threads=threads_for(self.plan, cards, rank, self.rivals),
            group=group,
        )
        with watch.phase("compute"), group, thread_limit(seat.threads):
            value = cloudpickle.dumps(self.work.run(seat, loaded, outbox))
        rows, data_bytes = self.sizes[rank]
        host = socket.gethostname()
        return Outcome(
            value,
            RankReport(
                rank, host, device, seat.threads, rows, data_bytes, peak_memory(), watch.seconds
            ),
        )
