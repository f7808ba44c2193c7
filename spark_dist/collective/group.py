"""The communicator that algorithms and users' functions receive."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spark_dist.collective.errors import CollectiveError
from spark_dist.collective.handshake import Address
from spark_dist.collective.links import Endpoint, Links, make_tag
from spark_dist.collective.tcp import REDUCTIONS, TcpBackend

if TYPE_CHECKING:
    from spark_dist.collective.torch_backend import TorchBackend

BACKENDS = ("tcp", "gloo", "nccl")
DEFAULT_TIMEOUT = 1800.0


class Group:
    """A set of ranks that make the same collective calls in the same order.

    Collectives take a NumPy array, a number or a torch tensor, leave it unchanged, and return
    their result in the same form. `Group()` is a group of one. Use a group from one thread.
    """

    def __init__(self, links: Links | None = None, backend: str = "tcp") -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
        self.rank = links.rank if links else 0
        self.size = links.size if links else 1
        self.ranks = tuple(range(self.size))
        self.backend = backend
        self._links = links
        self._tcp = TcpBackend(links) if links else None
        self._torch: TorchBackend | None = None
        self._closed = False

    @classmethod
    def connect(
        cls,
        endpoint: Endpoint,
        rank: int,
        addresses: Sequence[Address],
        *,
        backend: str = "tcp",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> "Group":
        """Join the ranks that listen at `addresses`. No wait on a peer outlasts `timeout`."""
        return cls(Links(endpoint, rank, addresses, timeout), backend)

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.close(failed=error_type is not None)

    def all_reduce(self, data: Any, op: str = "sum") -> Any:
        """Combine every rank's `data` element by element. All ranks get the same bits."""
        if op not in REDUCTIONS:
            raise ValueError(f"op must be one of {', '.join(REDUCTIONS)}, not {op!r}")
        result = _copy_of(data)
        self._call(
            f"all_reduce[{op}]",
            result,
            lambda tcp, array, tag: tcp.all_reduce(array.reshape(-1), op, tag),
            lambda torch, tensor: torch.all_reduce(tensor, op),
        )
        return _like(data, result)

    def broadcast(self, data: Any, src: int = 0) -> Any:
        """Rank `src`'s `data`. The others pass any array of the same shape and dtype."""
        if not 0 <= src < self.size:
            raise ValueError(f"src is {src}, but the group's ranks are 0 to {self.size - 1}")
        result = _copy_of(data)
        self._call(
            f"broadcast[src={src}]",
            result,
            lambda tcp, array, tag: tcp.broadcast(array, src, tag),
            lambda torch, tensor: torch.broadcast(tensor, src),
        )
        return _like(data, result)

    def all_gather(self, data: Any) -> list[Any]:
        """Every rank's `data`, in rank order. Shapes and dtypes must match."""
        own = _copy_of(data)
        shape = (self.size, *own.shape)
        table = own.new_empty(shape) if _is_tensor(own) else np.empty(shape, own.dtype)
        table[self.rank] = own
        self._call(
            "all_gather",
            table,
            lambda tcp, array, tag: tcp.all_gather(array.reshape(self.size, -1), tag),
            lambda torch, tensor: torch.all_gather(tensor[self.rank].clone(), list(tensor)),
            shape=own.shape,
        )
        return [_like(data, table[rank, ...]) for rank in self.ranks]

    def close(self, failed: bool = False) -> None:
        """Release the connections. Peers that still wait for this rank get `PeerLost`."""
        self._closed = True
        if self._links:
            self._links.close()
        torch, self._torch = self._torch, None
        if torch:
            torch.close(failed)

    def _call(
        self,
        name: str,
        data: Any,
        over_tcp: Callable[[TcpBackend, np.ndarray, bytes], None],
        over_torch: Callable[["TorchBackend", Any], None],
        shape: Sequence[int] | None = None,
    ) -> None:
        if self._closed:
            raise CollectiveError(f"rank {self.rank} called {name} on a closed group")
        if self._tcp is None or self.size == 1:
            return
        on_device = _is_tensor(data) and data.device.type != "cpu"
        dtype = str(data.dtype).removeprefix("torch.")
        described = list(data.shape if shape is None else shape)
        tag = make_tag(f"{name} of {dtype}{described}{' on a device' if on_device else ''}")
        try:
            if self.backend == "gloo" or (self.backend == "nccl" and on_device):
                # torch's backends hang or return garbage when calls differ or a peer has left.
                self._tcp.agree(tag)
                over_torch(self._torch_backend(), _as_tensor(data))
            elif on_device:
                staged = data.cpu()
                over_tcp(self._tcp, staged.numpy(), tag)
                data.copy_(staged)
            else:
                over_tcp(self._tcp, data.numpy() if _is_tensor(data) else data, tag)
        except BaseException:
            self.close(failed=True)
            raise

    def _torch_backend(self) -> "TorchBackend":
        if self._torch is None:
            from spark_dist.collective.torch_backend import TorchBackend

            assert self._links and self._tcp
            self._torch = TorchBackend(self.backend, self._links, self._tcp)
        return self._torch


def _is_tensor(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def _as_tensor(data: Any) -> Any:
    return data if _is_tensor(data) else sys.modules["torch"].from_numpy(data)


def _copy_of(data: Any) -> Any:
    if _is_tensor(data):
        return data.detach().clone(memory_format=sys.modules["torch"].contiguous_format)
    array = np.array(data, order="C")
    if array.dtype.kind not in "biufc":
        raise TypeError(f"collectives take numbers, not {type(data).__name__} of {array.dtype}")
    return array


def _like(original: Any, result: Any) -> Any:
    return result[()] if np.isscalar(original) else result
