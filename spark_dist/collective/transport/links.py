"""One rank's connection pool. Each connection is opened on first use, for one channel."""

import contextlib
import fcntl
import socket
import termios
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from spark_dist.collective.errors import (
    CollectiveError,
    CollectiveMismatch,
    PeerLost,
    PeerSilent,
)
from spark_dist.collective.transport.endpoint import Endpoint
from spark_dist.collective.transport.handshake import Address, Unreachable, interrupt
from spark_dist.collective.waiting import (
    POLL_SECONDS,
    Activity,
    Deadlines,
    StallDetector,
    Status,
    poll_milliseconds,
)


class Links:
    """One rank's connections to all others, and the propagation of failures over them.

    Ranks here are global. A world of one has no endpoint.
    """

    def __init__(
        self,
        endpoint: Endpoint | None,
        rank: int,
        addresses: Sequence[Address],
        deadlines: Deadlines,
    ) -> None:
        self.rank, self.addresses, self.deadlines = rank, addresses, deadlines
        self.ports = endpoint.ports if endpoint else ()
        self.activity = Activity()
        self.failure: BaseException | None = None
        self.opened: dict[tuple[int, int], socket.socket] = {}
        self._endpoint = endpoint
        self._mismatch = ""
        self._mismatch_announced = False
        if endpoint:
            endpoint.answer = self._answer

    def connect(self, channel: int, peer: int, call: str, *, initiates: bool) -> socket.socket:
        connection = (
            self._connect_to(channel, peer, call) if initiates else self._await(channel, peer, call)
        )
        connection.setblocking(False)
        self.opened[channel, peer] = connection
        return connection

    def check_stall(self, call: str, peers: Sequence[int], reads: tuple[int, int] | None) -> None:
        """Record that this thread is still blocked. Raises if it should stop waiting."""
        stalls, thread = self.activity.stalls, threading.get_ident()
        if thread not in stalls:
            stalls[thread] = StallDetector(
                self.rank, call, peers, reads, self.deadlines, self._status_of
            )
        if self.failure:
            raise self.lost(peers[0], call, "")
        stalls[thread].check()

    def clear_stall(self) -> None:
        """Record that this thread is no longer blocked."""
        self.activity.stalls.pop(threading.get_ident(), None)

    def lost(self, peer: int, call: str, why: object) -> CollectiveError:
        """The error to raise for a broken connection to `peer`."""
        if self._mismatch:
            self._mismatch_announced = True  # a rank disconnects only after telling all
            return CollectiveMismatch(self._mismatch)
        if isinstance(self.failure, CollectiveError):
            return type(self.failure)(str(self.failure), self.failure.peer)
        if self.failure:
            return CollectiveError(f"rank {self.rank} gave up {call} after {self.failure!r}")
        if isinstance(why, OSError) and not isinstance(why, ConnectionError):
            return PeerSilent(
                f"rank {self.rank} lost contact with rank {peer} in {call}: {why}", peer
            )
        return PeerLost(
            f"rank {peer} went away while rank {self.rank} waited for it in {call} ({why})", peer
        )

    def fail(self, error: BaseException, members: Iterable[int] = ()) -> None:
        """Abort every wait, here and on the peers. A mismatch's message is sent to `members`."""
        if self.failure:
            return
        self.failure = error
        if (
            isinstance(error, CollectiveMismatch)
            and self._endpoint
            and not self._mismatch_announced
        ):
            for rank in sorted({*members, *(peer for _, peer in self.opened.copy())} - {self.rank}):
                with contextlib.suppress(OSError):
                    self._endpoint.ask(self.addresses[rank], {"mismatch": str(error)}, POLL_SECONDS)
        self._interrupt()

    def release(self, channel: int) -> None:
        for key in [key for key in self.opened.copy() if key[0] == channel]:
            self.opened.pop(key).close()

    def close(self) -> None:
        self._interrupt()
        while self.opened:
            self.opened.popitem()[1].close()

    def _interrupt(self) -> None:
        if self._endpoint:
            self._endpoint.close()
        for connection in self.opened.copy().values():
            interrupt(connection)

    def _connect_to(self, channel: int, peer: int, call: str) -> socket.socket:
        assert self._endpoint
        host, port = address = self.addresses[peer]
        try:
            return self._endpoint.call(address, channel, self.rank, self.deadlines.silence)
        except (Unreachable, TimeoutError) as error:
            raise PeerSilent(
                f"rank {self.rank} got no response from rank {peer} at {host} port {port}: {error}",
                peer,
            ) from None
        except ConnectionError as error:
            raise self.lost(peer, call, error) from None

    def _await(self, channel: int, peer: int, call: str) -> socket.socket:
        assert self._endpoint
        seconds = poll_milliseconds(self.deadlines) / 1000
        try:
            while not (connection := self._endpoint.caller(channel, peer, seconds)):
                self.check_stall(call, [peer], (channel, peer))
        except ConnectionError as error:
            # The peer may have connected, sent its data and exited since the last check.
            if not (connection := self._endpoint.caller(channel, peer, 0.2)):
                raise self.lost(peer, call, ConnectionError(error.strerror)) from None
        finally:
            self.clear_stall()
        return connection

    def _status_of(self, rank: int) -> Status:
        if rank == self.rank or not self._endpoint:
            return self._answer({})
        return self._endpoint.ask(self.addresses[rank], {}, POLL_SECONDS)

    def _answer(self, question: dict[str, Any]) -> Status:
        if "mismatch" in question:
            # Only recorded, to explain the disconnections that follow. If this rank disconnected
            # now, others could see that before they are told of the mismatch.
            self._mismatch = question["mismatch"]
            return {}
        unsent = [list(key) for key, link in self.opened.copy().items() if _has_unsent(link)]
        return {**self.activity.status(), "unsent": unsent}


def _has_unsent(connection: socket.socket) -> bool:
    try:
        return any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))
    except (OSError, ValueError):
        return False
