"""A rank's listening socket, for data connections and one-line JSON control requests."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from spark_dist.collective.transport.credentials import Credentials
from spark_dist.collective.transport.handshake import Address, Listener, disconnect, open_connection

_CONTROL_CHANNEL = 0
_RANK_BITS = 32


class Endpoint:
    """A rank's server, created before the ranks know each other's addresses.

    `answer` handles control requests. It runs in the listener's threads, so it replies even while
    the rank is busy.
    """

    def __init__(self, host: str, credentials: Credentials, ports: Sequence[int] = ()) -> None:
        self.answer: Callable[[dict[str, Any]], dict[str, Any]] = lambda question: {}
        self._credentials = credentials
        self._callers: dict[tuple[int, int], socket.socket] = {}
        self._arrived = threading.Condition()
        self._closed = False
        self._listener = Listener(host, credentials, self._admit, ports)
        self.address, self.ports = self._listener.address, ports

    def call(self, address: Address, channel: int, rank: int, timeout: float) -> socket.socket:
        """Open a data connection, as `rank`."""
        return open_connection(address, self._credentials, channel << _RANK_BITS | rank, timeout)

    def caller(self, channel: int, rank: int, timeout: float) -> socket.socket | None:
        """Wait for the connection that `rank` opens; None on timeout. The receiver closes it."""
        with self._arrived:
            self._arrived.wait_for(
                lambda: self._closed or (channel, rank) in self._callers, timeout
            )
            return self._callers.pop((channel, rank), None)

    def ask(self, address: Address, question: dict[str, Any], timeout: float) -> dict[str, Any]:
        """Send a control request and return the reply. Fails as `open_connection` does."""
        with self.call(address, _CONTROL_CHANNEL, 0, timeout) as connection:
            connection.sendall(json.dumps(question).encode() + b"\n")
            return _read_line(connection)

    def close(self) -> None:
        self._listener.close()
        with self._arrived:
            self._closed = True
            while self._callers:
                disconnect(self._callers.popitem()[1])
            self._arrived.notify_all()

    def _admit(self, caller: int, connection: socket.socket) -> None:
        channel, rank = divmod(caller, 1 << _RANK_BITS)
        if channel == _CONTROL_CHANNEL:
            with contextlib.suppress(OSError), connection:
                connection.sendall(json.dumps(self.answer(_read_line(connection))).encode() + b"\n")
            return
        with self._arrived:
            if self._closed:
                disconnect(connection)
            else:
                self._callers[channel, rank] = connection
                self._arrived.notify_all()


def _read_line(connection: socket.socket) -> dict[str, Any]:
    with connection.makefile("rb") as lines:
        line = lines.readline()
    if not line.endswith(b"\n"):
        raise ConnectionError("connection closed")
    return json.loads(line)
