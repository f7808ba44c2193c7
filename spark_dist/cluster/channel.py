"""Messages from ranks to the driver while they run: progress, and early word of a failure.

Nothing depends on it. If the driver cannot be reached, the fit goes on.
"""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from typing import Any

from spark_dist.collective.handshake import Address, Listener, dial, hang_up

_CONNECT_SECONDS = 3.0


class Inbox:
    """The driver's end. `address` is None if it could not listen."""

    def __init__(
        self, bind: str, advertised: str, secret: bytes, hear: Callable[[dict[str, Any]], None]
    ) -> None:
        self._hear = hear
        self._connections: list[socket.socket] = []
        self._listener: Listener | None = None
        with contextlib.suppress(OSError):
            self._listener = Listener(bind.strip("[]"), secret, self._read)
        self.address = (
            (advertised.strip("[]"), self._listener.address[1]) if self._listener else None
        )

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in list(self._connections):
            hang_up(connection)

    def _read(self, rank: int, connection: socket.socket) -> None:
        self._connections.append(connection)
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile() as lines:
            connection.settimeout(None)
            for line in lines:
                self._hear(json.loads(line))


class Outbox:
    """A rank's end. `post` never waits: a message not yet sent gives way to a newer one."""

    def __init__(self, address: Address | None, secret: bytes, rank: int) -> None:
        self._dial = address and (lambda: dial(address, secret, rank, _CONNECT_SECONDS))
        self._changed = threading.Condition()
        self._waiting: dict[str, Any] | None = None
        self._closed = False
        self._sender: threading.Thread | None = None

    def post(self, **message: Any) -> None:
        with self._changed:
            self._waiting = message
            self._changed.notify()
            if self._dial and not self._sender:
                self._sender = threading.Thread(target=self._send, args=(self._dial,), daemon=True)
                self._sender.start()

    def close(self, *, flush: bool) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if flush and self._sender:
            self._sender.join(_CONNECT_SECONDS)

    def _send(self, connect: Callable[[], socket.socket]) -> None:
        with contextlib.suppress(OSError), connect() as connection:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._closed)
                    message, self._waiting = self._waiting, None
                if not message:
                    return
                connection.sendall(json.dumps(message).encode() + b"\n")
