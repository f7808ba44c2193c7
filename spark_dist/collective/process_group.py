"""A torch.distributed process group whose calls travel over a `Group`.

It stands in for Gloo, NCCL and HCCL where their own sockets may not be opened.
"""

# torch overloads these methods, but calls only one form of each on a subclass.
# mypy: disable-error-code="override, assignment"

from collections.abc import Sequence
from datetime import timedelta
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import (
    AllreduceOptions,
    BroadcastOptions,
    GatherOptions,
    ReduceOptions,
    ReduceScatterOptions,
    ScatterOptions,
    _create_work_from_future,
)

from spark_dist.collective.backends.base import STAND_IN
from spark_dist.collective.group import Group
from spark_dist.collective.world import Work

Tensors = list[Tensor]
_OPS = {"sum": "SUM", "avg": "AVG", "prod": "PRODUCT", "min": "MIN", "max": "MAX"}


def register() -> None:
    """Makes `STAND_IN` a backend whose options are a ready `GroupAdapter`."""
    if STAND_IN not in dist.Backend.backend_list:
        devices = [kind for kind in ("cpu", "cuda", "npu") if hasattr(torch, kind)]
        dist.Backend.register_backend(STAND_IN, lambda _, ready: ready, True, devices)


class GroupAdapter(dist.ProcessGroup):
    """A `Group` with torch's interface. A collective has finished when it returns."""

    def __init__(self, group: Group, name: str) -> None:
        super().__init__(group.rank, group.size)
        self._group, self._name = group, name

    def getBackendName(self) -> str:
        return STAND_IN

    def getGroupName(self) -> str:
        return self._name

    group_name = property(getGroupName)  # torch 2.4 would ask a native backend, and it has none

    def _get_backend(self, device: torch.device) -> SimpleNamespace:
        """What torch asks a native backend, as in `batch_isend_irecv`."""
        return SimpleNamespace(supports_coalescing=False, supports_splitting=False)

    def barrier(self, opts: object = None) -> dist.Work:
        self._group.barrier()
        return _done([])

    def allreduce(self, tensors: Tensors, opts: AllreduceOptions | None = None) -> dist.Work:
        for tensor in tensors:
            self._group.all_reduce(tensor, _op(opts), inplace=True)
        return _done(tensors)

    def reduce(self, tensors: Tensors, opts: ReduceOptions) -> dist.Work:
        self._group.reduce(tensors[0], opts.rootRank, _op(opts), inplace=True)
        return _done(tensors)

    def broadcast(self, tensors: Tensors, opts: BroadcastOptions) -> dist.Work:
        self._group.broadcast(tensors[0], opts.rootRank, inplace=True)
        return _done(tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: object = None) -> dist.Work:
        # Unlike all_gather, this lets the ranks' shapes differ, as NCCL does.
        self._group.all_to_all([inputs[0]] * self._group.size, out=outputs[0])
        return _done(outputs[0])

    def all_gather_single(self, output: Tensor, own: Tensor, opts: object = None) -> dist.Work:
        self._group.all_gather(own.reshape(-1), out=output.view(-1))
        return _done([output])

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: GatherOptions) -> dist.Work:
        self._group.gather(inputs[0], opts.rootRank, out=outputs[0] if outputs else None)
        return _done(outputs[0] if outputs else [])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: ScatterOptions) -> dist.Work:
        self._group.scatter(inputs[0] if inputs else None, opts.rootRank, out=outputs[0])
        return _done(outputs)

    def reduce_scatter(
        self, outputs: Tensors, inputs: list[Tensors], opts: ReduceScatterOptions | None = None
    ) -> dist.Work:
        self._group.reduce_scatter(inputs[0], _op(opts), out=outputs[0])
        return _done(outputs)

    def reduce_scatter_single(
        self, output: Tensor, whole: Tensor, opts: ReduceScatterOptions | None = None
    ) -> dist.Work:
        parts = list(whole.reshape(self._group.size, *output.shape))
        return self.reduce_scatter([output], [parts], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: object = None) -> dist.Work:
        self._group.all_to_all(inputs, out=outputs)
        return _done(outputs)

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        output_sizes: Sequence[int],
        sizes: Sequence[int],
        opts: object = None,
    ) -> dist.Work:
        return self.alltoall(self._split(output, output_sizes), self._split(whole, sizes))

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> dist.Work:
        for output, own in zip(outputs, inputs, strict=True):
            self.all_gather_single(output, own)
        return _done(outputs)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: ReduceScatterOptions | None = None
    ) -> dist.Work:
        for output, whole in zip(outputs, inputs, strict=True):
            self.reduce_scatter_single(output, whole, opts)
        return _done(outputs)

    def send(self, tensors: Tensors, dst: int, tag: int) -> dist.Work:
        return _Pending(self._group.isend(tensors[0], dst, tag))

    def recv(self, tensors: Tensors, src: int, tag: int) -> dist.Work:
        return _Pending(self._group.irecv(tensors[0], src, tag))

    allreduce_coalesced = allreduce
    # The names of older releases.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def _split(self, whole: Tensor, sizes: Sequence[int]) -> Tensors:
        return list(whole.split(list(sizes)) if sizes else whole.tensor_split(self._group.size))


class _Pending(dist.Work):
    """A send or a receive that is under way."""

    def __init__(self, work: Work[None] | Work[Tensor]) -> None:
        super().__init__()
        self._work = work

    def is_completed(self) -> bool:
        return self._work.is_completed()

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._work.wait(timeout.total_seconds() if timeout else None)
        return True


def _done(results: Tensors) -> dist.Work:
    future: torch.futures.Future[Tensors] = torch.futures.Future()
    future.set_result(results)
    return _create_work_from_future(future)


def _op(options: AllreduceOptions | ReduceOptions | ReduceScatterOptions | None) -> str:
    for ours, torchs in _OPS.items():
        if options is None or options.reduceOp == getattr(dist.ReduceOp, torchs):
            return ours
    raise ValueError(f"the {STAND_IN} backend reduces only by {', '.join(_OPS.values())}")
