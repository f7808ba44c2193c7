"""Connections on which both ends have proved that they know the job's secret.

    listener -> caller    nonce
    caller -> listener    caller's id, nonce, HMAC(secret, "caller", id, both nonces)
    listener -> caller    HMAC(secret, "listener", id, both nonces)

Every message has a fixed size, and the secret itself never travels.
"""

import contextlib
import hmac
import secrets
import socket
import threading
import time
from collections.abc import Callable

Address = tuple[str, int]

HANDSHAKE_SECONDS = 30.0
_NONCE_BYTES = 16
_ID_BYTES = 4
_PROOF_BYTES = 32


def new_secret() -> bytes:
    return secrets.token_bytes(32)


def dial(address: Address, secret: bytes, caller: int, timeout: float) -> socket.socket:
    """Connect to a `Listener`. Raises OSError if that fails or its secret differs."""
    deadline = time.monotonic() + timeout
    connection = socket.create_connection(address, timeout)
    try:
        theirs = _read(connection, _NONCE_BYTES, deadline)
        greeting = caller.to_bytes(_ID_BYTES, "big") + secrets.token_bytes(_NONCE_BYTES)
        connection.sendall(greeting + _proof(secret, b"caller", greeting + theirs))
        answer = _read(connection, _PROOF_BYTES, deadline)
        if not hmac.compare_digest(answer, _proof(secret, b"listener", greeting + theirs)):
            raise ConnectionError("the listener does not know this job's secret")
    except BaseException:
        connection.close()
        raise
    return connection


class Listener:
    """Hands each caller that proves the secret to `admit(id, connection)`, in its own thread."""

    def __init__(
        self, host: str, secret: bytes, admit: Callable[[int, socket.socket], None]
    ) -> None:
        self._secret = secret
        self._admit = admit
        self._server = listen(host)
        self._closed = False
        self.address: Address = self._server.getsockname()[:2]
        threading.Thread(target=self._accept, name="spark-dist-listener", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        hang_up(self._server)

    def _accept(self) -> None:
        # Not every system wakes a blocked accept() when its socket is shut down.
        with contextlib.suppress(OSError):
            self._server.settimeout(1.0)
        while not self._closed:
            try:
                connection, _ = self._server.accept()
            except OSError:
                time.sleep(0.01)
                continue
            # A thread each, so that a silent stranger holds up nobody.
            threading.Thread(target=self._examine, args=(connection,), daemon=True).start()

    def _examine(self, connection: socket.socket) -> None:
        deadline = time.monotonic() + HANDSHAKE_SECONDS
        try:
            ours = secrets.token_bytes(_NONCE_BYTES)
            connection.sendall(ours)
            greeting = _read(connection, _ID_BYTES + _NONCE_BYTES, deadline)
            claim = _read(connection, _PROOF_BYTES, deadline)
            if not hmac.compare_digest(claim, _proof(self._secret, b"caller", greeting + ours)):
                raise ConnectionError("the caller does not know this job's secret")
            connection.sendall(_proof(self._secret, b"listener", greeting + ours))
        except OSError:
            connection.close()
            return
        self._admit(int.from_bytes(greeting[:_ID_BYTES], "big"), connection)


def listen(host: str) -> socket.socket:
    """A listening socket on a free port of that one address."""
    family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
    return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)


def hang_up(connection: socket.socket) -> None:
    """Close a socket and wake any thread that waits on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


def _proof(secret: bytes, role: bytes, transcript: bytes) -> bytes:
    return hmac.digest(secret, role + transcript, "sha256")


def _read(connection: socket.socket, count: int, deadline: float) -> bytes:
    data = b""
    while len(data) < count:
        connection.settimeout(max(deadline - time.monotonic(), 1e-3))
        part = connection.recv(count - len(data))
        if not part:
            raise ConnectionError("the connection closed during the handshake")
        data += part
    return data
