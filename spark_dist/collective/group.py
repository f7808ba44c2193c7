"""The communicator that algorithms and users' functions receive."""

import itertools
import operator
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from spark_dist.collective.backends.base import TORCH_BACKENDS
from spark_dist.collective.mesh import Mesh
from spark_dist.collective.messages import Messages
from spark_dist.collective.movements import Movements
from spark_dist.collective.objects import Objects
from spark_dist.collective.reductions import Reductions
from spark_dist.collective.transport.endpoint import Endpoint
from spark_dist.collective.transport.handshake import Address
from spark_dist.collective.transport.links import Links
from spark_dist.collective.waiting import Deadlines
from spark_dist.collective.world import World

if TYPE_CHECKING:
    import torch


class Group(Reductions, Movements, Objects, Messages):
    """A communicator: a set of ranks that make the same collective calls in the same order.

    Calls take a NumPy array, a number or a torch tensor, leave it unchanged, and return their
    result in the same form. `inplace` or `out` puts it in an array of the caller's instead, and
    `async_op` returns a `Work` at once. `src` and `dst` count within the group. Make a rank's calls
    from one thread. `Group()` is a group of one.
    """

    def __init__(
        self, world: World | None = None, ranks: Sequence[int] | None = None, name: object = None
    ) -> None:
        world = world or World(Links(None, 0, [("127.0.0.1", 0)], Deadlines()), "tcp", pickle.dumps)
        super().__init__(world, range(len(world.links.addresses)) if ranks is None else ranks, name)
        self._is_world = name is None
        self._subgroup_ids = itertools.count()

    @classmethod
    def connect(
        cls,
        endpoint: Endpoint | None,
        rank: int,
        addresses: Sequence[Address],
        *,
        backend: str = "tcp",
        timeout: float = Deadlines.timeout,
        silence: float = Deadlines.silence,
        dumps: Callable[[object], bytes] = pickle.dumps,
        device: "Callable[[], torch.device] | None" = None,
    ) -> "Group":
        """Join the ranks that listen at `addresses`. Those with one IP address share a host."""
        links = Links(endpoint, rank, addresses, Deadlines(timeout, silence))
        return cls(World(links, backend, dumps, device))

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.close(failed=error_type is not None)

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, ranks={list(self.ranks)}, backend={self.backend!r})"

    @property
    def host(self) -> str:
        """The IP address at which the other ranks reach this one."""
        return self._route.channel.hosts[self.rank]

    def connect_backend(self) -> str:
        """Connects the backend now, and makes it `tcp` on all ranks if that fails on any.

        Returns why it failed, or "". All ranks call it, before any call on a tensor.
        """
        if self.backend == "tcp" or self.size == 1:
            return ""
        import torch

        from spark_dist.collective.backends.torch_backend import missing_software

        fault = max(self.all_gather_object(missing_software(self.backend)))
        if not fault:
            on_host = TORCH_BACKENDS[self.backend].device_type == "cpu"
            device = self._world.device() if self._world.device and not on_host else "cpu"
            backend = self._route.torch_backend()
            fault = self._perform(lambda: backend.connect(torch.device(device)), False)
        if fault:
            self._world.backend = "tcp"
        return fault

    def new_group(self, ranks: Iterable[int] | None = None) -> "Group | None":
        """A group of these members, in ascending order; None on the others. All members call it."""
        chosen = sorted(
            self._member("a rank", r) for r in (range(self.size) if ranks is None else ranks)
        )
        if not chosen or len(set(chosen)) < len(chosen):
            raise ValueError(f"a group needs at least one rank, and each only once, not {chosen}")
        name = self._agree_on(f"new_group({chosen})")
        return self._subgroup(chosen, name) if self.rank in chosen else None

    def named_group(self, ranks: Sequence[int], name: str) -> "Group":
        """As `new_group`, but only those `ranks` call it, with a name that no other group has."""
        return self._subgroup(ranks, (self._route.channel.id, name))

    def split(self, color: object, key: int = 0) -> "Group | None":
        """The members that pass an equal `color`, ordered by `key`, then rank. None stays out."""
        own = color, operator.index(key)
        if pickle.loads(self._world.dumps(color)) != color:
            raise ValueError(f"color must equal its copies, as numbers and strings do: {color!r}")
        name = self._agree_on("split")
        everyone = self.all_gather_object(own)
        if color is None:
            return None
        alike = sorted(
            (key, rank) for rank, (theirs, key) in enumerate(everyone) if theirs == color
        )
        return self._subgroup([rank for _, rank in alike], name)

    def mesh(self, /, **degrees: int) -> "Mesh[Group]":
        """The members as a grid with these axes, the last one fastest. All members call it."""
        name = self._agree_on(f"mesh({', '.join(f'{a}={n}' for a, n in degrees.items())})")
        return Mesh(
            degrees, self.rank, self.size, lambda ranks, axes: self._subgroup(ranks, (name, axes))
        )

    def close(self, failed: bool = False) -> None:
        """Finish pending sends and release the connections. The world group closes all groups."""
        if self._is_world:
            self._world.close(failed)
        elif not self._closed:
            self._closed = True
            if not failed:
                self._world.drain(self)
                for route in (self._route, *self._pairs.values()):
                    route.close()

    def _agree_on(self, call: str) -> tuple[int, int]:
        """Check that all members made this call. Returns their common id for what it creates."""
        self._perform(lambda: self._route.tcp.agree(call + self._in_group), False)
        return self._route.channel.id, next(self._subgroup_ids)

    def _subgroup(self, members: Sequence[int], name: object) -> "Group":
        return Group(self._world, [self.ranks[member] for member in members], name)


def get_backend(group: Group) -> str:
    """The name of the group's backend: tcp, gloo, nccl or hccl."""
    return group.backend
