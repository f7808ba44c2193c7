"""The TCPStore at which a user's `init_process_group` finds the other ranks. Runs on executors.

Left to itself, torch would serve the store on every interface. It authenticates no peer.
"""

import contextlib
import os
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from spark_dist.cluster.executor.work import RankInfo
from spark_dist.collective.transport.handshake import listen
from spark_dist.errors import SettingError

if TYPE_CHECKING:
    from torch.distributed import Store

_STORE_TIMEOUT = timedelta(seconds=300)
# Rank 0 keeps the store up this long for ranks that may still be reading it.
_LINGER_SECONDS = 10.0
_DONE = "spark_dist/done"
# torch refuses it, so a child process cannot serve a store where this one may not.
_NO_PORT = -1


class MasterStore:
    """A store on rank 0's own address, and on one of `ports`. All ranks make each call."""

    def __init__(self, rank_info: RankInfo, ports: range) -> None:
        self._rank_info, self._ports = rank_info, ports
        self._port = _NO_PORT
        self._store: Store | None = None
        self._process, self._uses = os.getpid(), 0

    def variables(self) -> dict[str, str]:
        """The environment variables that lead torch to it."""
        return {
            "MASTER_PORT": str(self._port),
            "TORCHELASTIC_RUN_ID": f"spark_dist_{self._port}",
            "TORCHELASTIC_USE_AGENT_STORE": str(self._store is not None),
        }

    def open(self) -> None:
        from spark_dist.collective.backends.torch_backend import serve_store

        rank_info, port = self._rank_info, 0
        if rank_info.rank == 0:
            try:
                server = listen(rank_info.hosts[0], self._ports)
            except OSError as error:
                raise SettingError(
                    f"torch.distributed's store cannot listen ({error}). Widen spark.dist.ports."
                ) from None
            self._store = serve_store(server, _STORE_TIMEOUT)
            port = self._store.port
        self._port = int(rank_info.group.broadcast(port))
        if rank_info.rank:
            self._store = self._client()

    def choose_port(self) -> None:
        """Names a port that is free now, for a child process to serve its own store."""
        port = 0
        if self._rank_info.rank == 0:
            with contextlib.suppress(OSError), listen(self._rank_info.hosts[0], self._ports) as one:
                port = one.getsockname()[1]
        self._port = int(self._rank_info.group.broadcast(port))

    def is_at(self, host: str | None, port: str | None) -> bool:
        """Whether that is its address. A forked child may not use its parent's connections."""
        own = self._rank_info.hosts[0], str(self._port)
        return (host, port) == own and os.getpid() == self._process

    def fresh(self) -> "Store":
        """A connection that sees no earlier process group's keys. The first one opens the store."""
        if self._store is None:
            self.open()
            os.environ.update(self.variables())
        self._uses += 1
        return sys.modules["torch.distributed"].PrefixStore(f"use {self._uses}", self._client())

    def close(self) -> None:
        rank_info, store, self._store = self._rank_info, self._store, None
        if store is None:
            return
        deadline = time.monotonic() + _LINGER_SECONDS
        with contextlib.suppress(RuntimeError):  # rank 0 has gone already
            done = store.add(_DONE, 1)
            while (
                not rank_info.rank and done < rank_info.world_size and time.monotonic() < deadline
            ):
                time.sleep(0.005)
                done = store.add(_DONE, 0)

    def _client(self) -> "Store":
        connect = sys.modules["torch.distributed"].TCPStore
        return connect(self._rank_info.hosts[0], self._port, timeout=_STORE_TIMEOUT)
