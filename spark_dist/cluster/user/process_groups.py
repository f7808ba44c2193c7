"""Takes part in a user's calls of `init_process_group` and `new_group`. Runs on executors.

torch has no public hook for either, so its rendezvous handlers and its function that makes a group
are wrapped while the user's function runs.
"""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from urllib.parse import parse_qsl, urlparse

from spark_dist import import_hook
from spark_dist.cluster.executor.work import RankInfo
from spark_dist.cluster.user.master_store import MasterStore
from spark_dist.collective import Group
from spark_dist.errors import PerformanceWarning, SettingError

_C10D = "torch.distributed.distributed_c10d"


class ProcessGroups:
    """Opens the `store` when torch needs it, and keeps torch off the sockets that are `barred`.

    `barred` has the reason for each such library. Their groups run over the rank's own connections
    instead, as all do if there is no `store`.
    """

    def __init__(
        self, rank_info: RankInfo, store: MasterStore | None, barred: Mapping[str, str]
    ) -> None:
        self._rank_info, self._store, self._barred = rank_info, store, barred
        self._groups: dict[tuple[str, tuple[int, ...]], Group] = {}

    @contextlib.contextmanager
    def wrapping_torch(self) -> Iterator[None]:
        """It does not import torch, since most functions need none."""
        with contextlib.ExitStack() as restore:
            import_hook.after_import(_C10D, partial(self._wrap, restore))
            restore.callback(import_hook.cancel, _C10D)
            yield

    def _wrap(self, restore: contextlib.ExitStack) -> None:
        handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
        for scheme in ("env", "tcp"):
            restore.callback(handlers.update, {scheme: handlers[scheme]})
            handlers[scheme] = partial(self._rendezvous, handlers[scheme])
        names, name = vars(sys.modules[_C10D]), "_new_process_group_helper"
        restore.callback(names.update, {name: names[name]})
        names[name] = partial(self._new_group, names[name])

    def _rendezvous(self, original: Callable[..., object], url: str, **options: object) -> object:
        """An iterator over a store, this process's rank, and the number of ranks."""
        parts = urlparse(url)
        given = dict(parse_qsl(parts.query))
        rank, size = (
            given.get(key) or os.environ.get(key.upper(), "") for key in ("rank", "world_size")
        )
        # A function may make each rank a group of its own, and those must not share a store.
        if not self._store or (size == "1" and self._rank_info.world_size > 1):
            return iter([(sys.modules["torch.distributed"].HashStore(), int(rank), int(size))])
        if parts.scheme == "env":
            self._store.open_if_meant()
        return original(url, **options)

    def _new_group(
        self,
        original: Callable[..., object],
        size: int,
        rank: int | None,
        members: list[int],
        backend: str,
        store: object,
        name: str,
        **options: object,
    ) -> object:
        """`members` is empty for the default group, and `rank` is None outside the group."""
        import torch

        from spark_dist.collective import process_group

        libraries = sys.modules[_C10D].BackendConfig(backend).get_device_backend_map().values()
        if "nccl" in libraries and not torch.cuda.is_available():  # torch would abort the process
            raise SettingError(
                f"the {backend} backend needs a GPU, and PyTorch sees none. Use gloo on CPUs."
            )
        reasons = [why for one, why in self._barred.items() if one in " ".join(libraries)]
        if self._store and not reasons and backend != process_group.BACKEND:
            return original(size, rank, members, backend, store, name, **options)
        if reasons and rank == 0 and size > 1:
            text = f"torch.distributed will use the tcp backend: {reasons[0]}"
            warnings.warn(text, PerformanceWarning, stacklevel=2)
        process_group.register()
        ready = None
        if rank is not None:
            ready = process_group.GroupAdapter(self._group(size, rank, members, name), name)
        kept = {key: options[key] for key in ("timeout", "pg_tag") if key in options}
        return original(size, rank, members, process_group.BACKEND, store, name, ready, **kept)

    def _group(self, size: int, rank: int, members: list[int], name: str) -> Group:
        if size == 1:
            return Group()
        world = self._rank_info.group
        if not members and (rank, size) != (world.rank, world.size):
            raise SettingError(
                f"rank {world.rank} of {world.size} may not join torch.distributed as rank {rank} "
                f"of {size}: {next(iter(self._barred.values()))}"
            )
        key = name, tuple(members or range(size))  # torch's names recur after a group is destroyed
        if key not in self._groups:
            self._groups[key] = world.named_group(key[1], f"torch {name}")
        return self._groups[key]
