"""The backend interface, and checks for which backends are available in this process."""

import importlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from spark_dist.collective.buffers import ArraySpec, Buffer


class Backend(Protocol):
    """The collective operations that a backend implements.

    Ranks are numbered within the group, which has at least two. `op` is never avg. `call` is a
    description of the call: ranks whose descriptions differ get `CollectiveMismatch`. A `target`
    may be the same buffer as its `source`.
    """

    def all_reduce(self, call: str, source: Buffer, target: Buffer, op: str) -> None: ...

    def reduce(self, call: str, source: Buffer, target: Buffer, op: str, dst: int) -> None:
        """On other ranks than `dst`, `target` is scratch space."""

    def reduce_scatter(
        self, call: str, parts: Sequence[Buffer], target: Buffer, op: str
    ) -> None: ...

    def broadcast(self, call: str, data: Buffer, src: int) -> None: ...

    def all_gather(self, call: str, parts: Sequence[Buffer]) -> None:
        """Fill the other ranks' parts."""

    def exchange(
        self, call: str, sends: Mapping[int, Buffer], receives: Mapping[int, Buffer]
    ) -> None:
        """All-to-all with buffers of any sizes. Every rank sends or receives at least one."""

    def close(self, failed: bool) -> None: ...


class TorchBackendInfo(NamedTuple):
    """A torch.distributed backend's device type, dtypes and the package that registers it."""

    device_type: str
    dtypes: frozenset[str]
    plugin: str | None = None


_COMMON_DTYPES = frozenset({"float16", "bfloat16", "float32", "int8", "int32", "int64"})
STAND_IN = "spark_dist"
"""torch's name for the backend whose process groups run over a `Group`."""
TORCH_BACKENDS = {
    "gloo": TorchBackendInfo("cpu", _COMMON_DTYPES | {"float64", "uint8"}),
    "nccl": TorchBackendInfo("cuda", _COMMON_DTYPES | {"float64", "uint8"}),
    "hccl": TorchBackendInfo("npu", _COMMON_DTYPES, "torch_npu"),
}
BACKENDS = ("tcp", *TORCH_BACKENDS)


def supports(backend: str, spec: ArraySpec) -> bool:
    """Whether a torch backend takes such data. Other data goes over TCP, through host memory."""
    kind = TORCH_BACKENDS.get(backend)
    return kind is not None and kind.device_type == spec.device_type and spec.dtype in kind.dtypes


def is_available(backend: str | None = None) -> bool:
    """Whether this process has the software for a backend; with no name, for any (always)."""
    if backend is None or backend.lower() == "tcp":
        return True
    if (kind := TORCH_BACKENDS.get(backend.lower())) is None:
        return False
    try:
        distributed = importlib.import_module("torch.distributed")
        if kind.plugin:
            importlib.import_module(kind.plugin)
    except (ImportError, OSError):
        return False
    return distributed.is_available() and distributed.is_backend_available(backend.lower())
