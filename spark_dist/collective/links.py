"""Point-to-point transfers between ranks, over connections opened on first use."""

import hashlib
import select
import socket
import threading
import time
from collections.abc import Sequence

from spark_dist.collective.errors import (
    CollectiveError,
    CollectiveMismatch,
    CollectiveTimeout,
    PeerLost,
)
from spark_dist.collective.handshake import HANDSHAKE_SECONDS, Address, Listener, dial, hang_up

_TAG_BYTES = 96
_PROBE_SECONDS = 1.0
# A host that vanishes sends no reset. These notice it after about 20 s of idleness.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5}


def make_tag(call: str) -> bytes:
    """The header of every message of one call: readable, so that a mismatch can be named."""
    text = call.encode()
    if len(text) > _TAG_BYTES:
        text = text[: _TAG_BYTES - 19] + b"..." + hashlib.sha256(text).hexdigest()[:16].encode()
    return text.ljust(_TAG_BYTES)


class Endpoint:
    """Where a rank can be reached. It exists before the ranks know each other's addresses."""

    def __init__(self, host: str, secret: bytes) -> None:
        self.secret = secret
        self._callers: dict[int, socket.socket] = {}
        self._arrived = threading.Condition()
        self._closed = False
        self._listener = Listener(host, secret, self._admit)
        self.address = self._listener.address

    def caller(self, rank: int, timeout: float) -> socket.socket | None:
        """The connection that `rank` opened, once it has."""
        with self._arrived:
            self._arrived.wait_for(lambda: rank in self._callers, timeout)
            return self._callers.get(rank)

    def close(self) -> None:
        self._listener.close()
        with self._arrived:
            self._closed = True
            for connection in self._callers.values():
                hang_up(connection)

    def _admit(self, rank: int, connection: socket.socket) -> None:
        with self._arrived:
            if self._closed or rank in self._callers:
                hang_up(connection)
            else:
                self._callers[rank] = connection
                self._arrived.notify_all()


class Links:
    """One rank's connections. Of each pair of ranks, the higher dials the lower."""

    def __init__(
        self, endpoint: Endpoint, rank: int, addresses: Sequence[Address], timeout: float
    ) -> None:
        self.rank = rank
        self.size = len(addresses)
        self.host = endpoint.address[0]
        self.timeout = timeout
        self._endpoint = endpoint
        self._addresses = addresses
        self._open: dict[int, socket.socket] = {}

    def exchange(
        self,
        peer: int,
        tag: bytes,
        send: memoryview | None = None,
        receive: memoryview | None = None,
    ) -> None:
        """Send to and receive from `peer` at once, so that full buffers cannot deadlock."""
        connection = self._open.get(peer) or self._connect(peer, tag)
        their_tag = bytearray(_TAG_BYTES)
        outgoing = [] if send is None else [memoryview(tag), send]
        incoming = [] if receive is None else [memoryview(their_tag), receive]
        tag_bytes_due = _TAG_BYTES
        try:
            while outgoing or incoming:
                moved = _send_some(connection, outgoing) if outgoing else 0
                received = _receive_some(connection, incoming) if incoming else 0
                if 0 < tag_bytes_due <= received and their_tag != tag:
                    raise CollectiveMismatch(
                        f"rank {self.rank} called {_name(tag)} "
                        f"while rank {peer} called {_name(their_tag)}"
                    )
                tag_bytes_due -= received
                if not (moved or received) and not self._wait(connection, outgoing, incoming):
                    raise self._timed_out(peer, tag)
        except OSError as error:
            raise self._lost(peer, tag, error) from None

    def close(self) -> None:
        for connection in self._open.values():
            hang_up(connection)
        self._endpoint.close()

    def _wait(self, connection: socket.socket, outgoing: list, incoming: list) -> bool:
        poller = select.poll()
        poller.register(
            connection, (select.POLLOUT if outgoing else 0) | (select.POLLIN if incoming else 0)
        )
        return bool(poller.poll(min(self.timeout * 1000, 2**31 - 1)))

    def _connect(self, peer: int, tag: bytes) -> socket.socket:
        try:
            connection = self._dial(peer) if peer < self.rank else self._await_call(peer, tag)
        except ConnectionError as error:
            raise self._lost(peer, tag, error) from None
        except OSError as error:
            host, port = self._addresses[peer]
            raise CollectiveError(
                f"rank {self.rank} cannot reach rank {peer} at {host} port {port}: {error}"
            ) from None
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        self._open[peer] = connection
        return connection

    def _dial(self, peer: int) -> socket.socket:
        timeout = min(self.timeout, HANDSHAKE_SECONDS)
        return dial(self._addresses[peer], self._endpoint.secret, self.rank, timeout)

    def _await_call(self, peer: int, tag: bytes) -> socket.socket:
        deadline = time.monotonic() + self.timeout
        while (left := deadline - time.monotonic()) > 0:
            if connection := self._endpoint.caller(peer, min(left, _PROBE_SECONDS)):
                return connection
            try:  # A slow peer still listens; one that has gone refuses.
                socket.create_connection(self._addresses[peer], _PROBE_SECONDS).close()
            except TimeoutError:
                continue
            except ConnectionError:
                # It may have called, sent its part and left since the last look.
                if connection := self._endpoint.caller(peer, _PROBE_SECONDS):
                    return connection
                raise
        raise self._timed_out(peer, tag)

    def _lost(self, peer: int, tag: bytes, error: OSError) -> PeerLost:
        return PeerLost(
            f"rank {peer} went away while rank {self.rank} waited for it in {_name(tag)} ({error})"
        )

    def _timed_out(self, peer: int, tag: bytes) -> CollectiveTimeout:
        return CollectiveTimeout(
            f"rank {self.rank} waited {self.timeout:g} s for rank {peer} in {_name(tag)}"
        )


def _name(tag: bytes | bytearray) -> str:
    return tag.decode(errors="replace").rstrip()


def _send_some(connection: socket.socket, parts: list[memoryview]) -> int:
    try:
        count = connection.sendmsg(parts)
    except BlockingIOError:
        return 0
    _advance(parts, count)
    return count


def _receive_some(connection: socket.socket, parts: list[memoryview]) -> int:
    try:
        count = connection.recvmsg_into(parts)[0]
    except BlockingIOError:
        return 0
    if count == 0:
        raise ConnectionError("connection closed")
    _advance(parts, count)
    return count


def _advance(parts: list[memoryview], count: int) -> None:
    while parts and count >= len(parts[0]):
        count -= len(parts.pop(0))
    if count:
        parts[0] = parts[0][count:]
