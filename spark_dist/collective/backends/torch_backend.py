"""Collectives through torch.distributed: Gloo on CPUs, NCCL between GPUs, HCCL between NPUs.

The process groups are private: torch's default group stays free for users' own code.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from spark_dist.collective.backends.base import TORCH_BACKENDS, is_available
from spark_dist.collective.backends.tcp import TcpBackend
from spark_dist.collective.buffers import Buffer, as_tensor, copy
from spark_dist.collective.errors import CollectiveError
from spark_dist.collective.transport.handshake import listen

T = TypeVar("T")

SET_UP_SECONDS = 60.0
"""How long a process group may take to connect. Behind a firewall, NCCL would take far longer."""
_POLL_SECONDS = 0.25
_FAULT_BYTES = 500
_READY, _PENDING, _FAILED = range(3)

_native: Any = torch._C._distributed_c10d  # the stubs leave out the backends' options


class TorchBackend:
    """A backend that wraps a torch.distributed process group.

    torch's backends hang or return garbage when ranks make different calls, so each call is first
    checked over `tcp`.
    """

    def __init__(self, name: str, tcp: TcpBackend) -> None:
        if missing := missing_software(name):
            raise CollectiveError(missing)
        self._name, self._tcp, self._channel = name, tcp, tcp.channel
        self._group: Any = None
        self._store: dist.TCPStore | None = None

    def all_reduce(self, call: str, source: Buffer, target: Buffer, op: str) -> None:
        tensor, options = _filled(target, source), _options("Allreduce", op)
        self._run(call, tensor, lambda group: group.allreduce([tensor], options))

    def reduce(self, call: str, source: Buffer, target: Buffer, op: str, dst: int) -> None:
        tensor, options = _filled(target, source), _options("Reduce", op, dst)
        self._run(call, tensor, lambda group: group.reduce([tensor], options))

    def reduce_scatter(self, call: str, parts: Sequence[Buffer], target: Buffer, op: str) -> None:
        whole, tensor = torch.cat([_flat(part) for part in parts]), _flat(target)
        options = _options("ReduceScatter", op)
        self._run(call, tensor, lambda group: group._reduce_scatter_base(tensor, whole, options))

    def broadcast(self, call: str, data: Buffer, src: int) -> None:
        tensor, options = _flat(data), _options("Broadcast", root=src)
        self._run(call, tensor, lambda group: group.broadcast([tensor], options))

    def all_gather(self, call: str, parts: Sequence[Buffer]) -> None:
        tensors = [_flat(part) for part in parts]
        own, options = tensors[self._channel.rank].clone(), _options("Allgather")
        self._run(call, own, lambda group: group.allgather([tensors], [own], options))

    def exchange(
        self, call: str, sends: Mapping[int, Buffer], receives: Mapping[int, Buffer]
    ) -> None:
        nothing = _flat(next(iter({**sends, **receives}.values())))[:0]
        outgoing, incoming = (
            [_flat(buffers.get(rank, nothing)) for rank in range(self._channel.size)]
            for buffers in (sends, receives)
        )
        counts = [len(part) for part in incoming]
        whole = nothing.new_empty(sum(counts))
        arguments = whole, torch.cat(outgoing), counts, [len(part) for part in outgoing]
        self._run(call, whole, lambda g: g.alltoall_base(*arguments, _options("AllToAll")), True)
        for part, arrived in zip(incoming, whole.split(counts), strict=True):
            part.copy_(arrived)

    def close(self, failed: bool) -> None:
        group, self._group = self._group, None
        if group and self._name != "gloo":
            # shutdown() flushes queued work, which never ends once a peer has gone.
            getattr(group, "abort" if failed else "shutdown", lambda: None)()
        del group
        self._store = None

    def connect(self, device: torch.device) -> str:
        """Sets up the process group on all ranks. Returns "", or on all ranks why that failed.

        Set-up can block in native code, so a thread does it, and is abandoned at the deadline.
        """
        channel, call = self._channel, f"{self._name} set-up"
        seconds = min(SET_UP_SECONDS, channel.links.deadlines.timeout)
        port = np.zeros(1, np.int64)
        if channel.rank == 0:
            with contextlib.suppress(OSError):
                server = listen(channel.hosts[0], channel.links.ports)
                self._store = serve_store(server, timedelta(seconds=seconds))
                port[0] = self._store.port
        self._tcp.broadcast(call, port, 0)
        if not port[0]:
            return f"{call} failed on rank {channel.members[0]}: none of spark.dist.ports is free"
        trial: Future[None] = Future()
        abandoned, deadline = threading.Event(), time.monotonic() + seconds
        arguments = int(port[0]), seconds, device, trial, abandoned
        threading.Thread(target=self._try, args=arguments, daemon=True).start()
        states = np.full(channel.size, _PENDING)
        try:
            while states.max() == _PENDING:
                own = np.zeros_like(states)
                if wait([trial], _POLL_SECONDS).done:
                    own[channel.rank] = _FAILED if trial.exception() else _READY
                else:
                    own[channel.rank] = _FAILED if time.monotonic() > deadline else _PENDING
                self._tcp.all_reduce(call, own, states, "max")
        finally:
            if states.max() != _READY:
                abandoned.set()
                group, self._group = self._group, None
                threading.Thread(target=_abort, args=(group,), daemon=True).start()
        if states.max() == _READY:
            return ""
        first, text = int(states.argmax()), np.zeros(_FAULT_BYTES, np.uint8)
        if channel.rank == first:
            error = trial.exception() if trial.done() else None
            fault = str(error or f"it did not connect in {seconds:g} s").encode()[:_FAULT_BYTES]
            text[: len(fault)] = np.frombuffer(fault, np.uint8)
        self._tcp.broadcast(call, text, first)
        said = text.tobytes().rstrip(b"\0").decode(errors="ignore")
        return f"{call} failed on rank {channel.members[first]}: {said}"

    def _try(
        self,
        port: int,
        seconds: float,
        device: torch.device,
        trial: Future[None],
        abandoned: threading.Event,
    ) -> None:
        """Creates the group, and adds up a number: NCCL connects only on its first call."""
        try:
            if device.type != "cpu":
                getattr(torch, device.type).set_device(device)
            group, ones = self._create(port, seconds), torch.ones(1, device=device)
            if not abandoned.is_set():
                self._group = group
                work = group.allreduce([ones], _options("Allreduce", "sum"))
                # `wait` would make the device's own stream wait for a call that may never end.
                while not (work.is_completed() or abandoned.wait(0.002)):
                    pass
            if abandoned.is_set():
                self._group = None
                _abort(group)
                return
            work.wait()
            if ones.item() != self._channel.size:
                raise CollectiveError(f"a trial sum of {self._channel.size} gave {ones.item()}")
            trial.set_result(None)
        except Exception as error:
            trial.set_exception(error)

    def _run(
        self,
        call: str,
        tensor: torch.Tensor,
        start: Callable[[Any], "dist.Work"],
        sizes_differ: bool = False,
    ) -> None:
        self._tcp.agree(call)
        if tensor.numel() == 0 and not sizes_differ:
            return
        if self._group is None and (fault := self.connect(tensor.device)):
            raise CollectiveError(f"{fault}. Open the network between ranks, or use backend='tcp'.")
        try:
            start(self._group).wait()
        except RuntimeError as error:
            raise CollectiveError(f"{self._name} failed in {call}: {error}") from error

    def _create(self, port: int, store_seconds: float) -> Any:
        channel = self._channel
        timeout = timedelta(seconds=channel.links.deadlines.timeout)
        if channel.rank:
            patience = timedelta(seconds=store_seconds)
            self._store = dist.TCPStore(channel.hosts[0], port, timeout=patience)
        store_rank_size = self._store, channel.rank, channel.size
        if self._name == "gloo":
            options = _native.ProcessGroupGloo._Options()
            options._timeout = timeout
            host = channel.hosts[channel.rank]
            options._devices = [_native.ProcessGroupGloo.create_device(hostname=host)]
            return _native.ProcessGroupGloo(*store_rank_size, options)
        if self._name == "nccl":
            if not torch.cuda.is_available():  # torch would abort the process
                raise CollectiveError("PyTorch sees no GPU")
            options = _native.ProcessGroupNCCL.Options()
            options._timeout = timeout
            return _native.ProcessGroupNCCL(*store_rank_size, options)
        options = _native._DistributedBackendOptions()
        options.store, options.group_rank, options.group_size = store_rank_size
        options.timeout, options.group_id = timeout, f"spark_dist_{channel.id:x}"
        options.global_ranks_in_group = list(channel.members)
        return dist.Backend._plugins[self._name.upper()].creator_fn(options, None)


def missing_software(name: str) -> str:
    """What this process lacks for a backend, or "" if nothing."""
    if is_available(name):
        return ""
    plugin = TORCH_BACKENDS[name].plugin
    needs = f"the package {plugin}" if plugin else "a build of PyTorch that has it"
    return f"the {name} backend needs {needs}"


def _abort(group: Any) -> None:
    """Ends a process group's calls. This may block for as long as its set-up does."""
    with contextlib.suppress(AttributeError, RuntimeError):
        group.abort()


def serve_store(server: socket.socket, timeout: timedelta) -> dist.TCPStore:
    """A TCPStore bound to this socket's address only. torch would listen on every interface."""
    host, port = server.getsockname()[:2]
    return dist.TCPStore(
        host,
        port,
        is_master=True,
        timeout=timeout,
        wait_for_workers=False,
        master_listen_fd=server.detach(),
    )


def on_side_stream(job: Callable[[], T], place: str) -> Callable[[], T]:
    """Wrap a background thread's job so that it runs on its own device stream.

    The job sees what the caller has queued so far. The caller's stream never waits for the job:
    ranks start such jobs in different orders, and would deadlock.
    """
    device = torch.device(place)
    module = getattr(torch, device.type)
    callers = module.current_stream(device)
    queued = callers.record_event()

    def placed() -> T:
        side = module.Stream(device)
        with module.device(device), module.stream(side):
            side.wait_event(queued)
            result = job()
            side.synchronize()
        for part in result if isinstance(result, list) else [result]:
            if isinstance(part, torch.Tensor) and part.device == callers.device:
                part.record_stream(callers)
        return result

    return placed


def _flat(buffer: Buffer) -> torch.Tensor:
    return as_tensor(buffer).view(-1)


def _filled(target: Buffer, source: Buffer) -> torch.Tensor:
    tensor, own = _flat(target), _flat(source)
    if tensor.data_ptr() != own.data_ptr():
        copy(own, tensor)
    return tensor


def _options(kind: str, op: str | None = None, root: int | None = None) -> Any:
    options = getattr(_native, f"{kind}Options")()
    if op:
        options.reduceOp = getattr(dist.ReduceOp, "PRODUCT" if op == "prod" else op.upper())
    if root is not None:
        options.rootRank = root
    return options
