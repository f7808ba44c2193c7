"""Collectives on tensors through torch.distributed: NCCL between GPUs, Gloo on CPUs.

The process group is private: torch's default group stays free for users' own code.
"""

from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from spark_dist.collective.errors import CollectiveError
from spark_dist.collective.handshake import listen
from spark_dist.collective.links import Links, make_tag
from spark_dist.collective.tcp import TcpBackend


class TorchBackend:
    """Every method works in place."""

    def __init__(self, name: str, links: Links, tcp: TcpBackend) -> None:
        if not dist.is_available() or not dist.is_backend_available(name):
            raise CollectiveError(f"this build of PyTorch has no {name} backend")
        self._name = name
        timeout = timedelta(seconds=links.timeout)
        self._store = _shared_store(links, tcp, timeout)
        native: Any = dist  # the stubs leave out the backends' options
        if name == "nccl":
            options = native.ProcessGroupNCCL.Options()
            options._timeout = timeout
            self._group = native.ProcessGroupNCCL(self._store, links.rank, links.size, options)
        else:
            options = native.ProcessGroupGloo._Options()
            options._timeout = timeout
            options._devices = [native.ProcessGroupGloo.create_device(hostname=links.host)]
            self._group = native.ProcessGroupGloo(self._store, links.rank, links.size, options)

    def all_reduce(self, data: torch.Tensor, op: str) -> None:
        options = dist.AllreduceOptions()
        options.reduceOp = getattr(dist.ReduceOp, "PRODUCT" if op == "prod" else op.upper())
        self._group.allreduce([data], options).wait()

    def broadcast(self, data: torch.Tensor, src: int) -> None:
        options = dist.BroadcastOptions()
        options.rootRank = src
        self._group.broadcast([data], options).wait()

    def all_gather(self, data: torch.Tensor, parts: list[torch.Tensor]) -> None:
        self._group.allgather([parts], [data]).wait()

    def close(self, failed: bool) -> None:
        if self._name == "nccl":
            # shutdown() flushes queued work, which never ends once a peer has gone.
            (self._group.abort if failed else self._group.shutdown)()
        del self._group, self._store


def _shared_store(links: Links, tcp: TcpBackend, timeout: timedelta) -> dist.TCPStore:
    """A store served by rank 0, on that rank's address alone rather than on every interface."""
    address = np.zeros(128, np.uint8)
    store = None
    if links.rank == 0:
        server = listen(links.host)
        port = server.getsockname()[1]
        store = dist.TCPStore(
            links.host,
            port,
            is_master=True,
            timeout=timeout,
            wait_for_workers=False,
            master_listen_fd=server.detach(),
        )
        address[:] = np.frombuffer(f"{links.host} {port}".encode().ljust(len(address)), np.uint8)
    tcp.broadcast(address, 0, make_tag("torch backend set-up"))
    host, port_text = address.tobytes().decode().split()
    return store or dist.TCPStore(host, int(port_text), is_master=False, timeout=timeout)
