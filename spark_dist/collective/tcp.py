"""Collectives on flat NumPy arrays over sockets.

Ranks pair up along the edges of a hypercube, so each opens about log2(size) connections. Ranks
past the largest power of two work through a partner below it. Every collective begins with the
same pairs, which lets ranks that disagree about the call find out before anything else moves.
"""

import numpy as np

from spark_dist.collective.links import Links

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
# From here on, fewer bytes matter more than fewer hops.
_LARGE_BYTES = 128 * 1024


class TcpBackend:
    """Every method works in place."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._rank = links.rank
        self._size = links.size
        self._cube = 1 << (links.size.bit_length() - 1)
        self._edges = [1 << bit for bit in range(self._cube.bit_length() - 1)]

    def agree(self, tag: bytes) -> None:
        """Return once every rank has made the same call."""
        self.all_reduce(np.empty(0), "sum", tag)

    def all_reduce(self, data: np.ndarray, op: str, tag: bytes) -> None:
        combine = REDUCTIONS[op]
        if self._rank >= self._cube:
            self._swap(self._rank - self._cube, tag, send=data)
            self._swap(self._rank - self._cube, tag, receive=data)
            return
        extra = self._rank + self._cube
        theirs = np.empty_like(data)
        if extra < self._size:
            self._swap(extra, tag, receive=theirs)
            combine(data, theirs, out=data)
        if data.nbytes < _LARGE_BYTES:
            self._reduce_whole(data, theirs, combine, tag)
        else:
            self._reduce_by_halves(data, theirs, combine, tag)
        if extra < self._size:
            self._swap(extra, tag, send=data)

    def broadcast(self, data: np.ndarray, src: int, tag: bytes) -> None:
        self.agree(tag)
        if src >= self._cube and self._rank == src:
            self._swap(src - self._cube, tag, send=data)
        elif src >= self._cube and self._rank == src - self._cube:
            self._swap(src, tag, receive=data)
        if self._rank >= self._cube:
            if self._rank != src:
                self._swap(self._rank - self._cube, tag, receive=data)
            return
        distance = self._rank ^ (src % self._cube)
        for edge in self._edges:
            if distance < edge:
                self._swap(self._rank ^ edge, tag, send=data)
            elif distance < 2 * edge:
                self._swap(self._rank ^ edge, tag, receive=data)
        extra = self._rank + self._cube
        if extra < self._size and extra != src:
            self._swap(extra, tag, send=data)

    def all_gather(self, table: np.ndarray, tag: bytes) -> None:
        """Fill `table`, one row for each rank, from this rank's own row."""
        if self._rank >= self._cube:
            self._swap(self._rank - self._cube, tag, send=table[self._rank])
            self._swap(self._rank - self._cube, tag, receive=table)
            return
        extra = self._rank + self._cube
        if extra < self._size:
            self._swap(extra, tag, receive=table[extra])
        for edge in self._edges:
            mine = self._rank & -edge
            theirs = mine ^ edge
            for half in (table[: self._cube], table[self._cube :]):
                self._swap(
                    self._rank ^ edge, tag, half[mine : mine + edge], half[theirs : theirs + edge]
                )
        if extra < self._size:
            self._swap(extra, tag, send=table)

    def _reduce_whole(
        self, data: np.ndarray, theirs: np.ndarray, combine: np.ufunc, tag: bytes
    ) -> None:
        for edge in self._edges:
            self._swap(self._rank ^ edge, tag, data, theirs)
            # The same operand order on both sides, or min(0.0, -0.0) could differ between them.
            operands = (theirs, data) if self._rank & edge else (data, theirs)
            combine(*operands, out=data)

    def _reduce_by_halves(
        self, data: np.ndarray, scratch: np.ndarray, combine: np.ufunc, tag: bytes
    ) -> None:
        splits = []
        kept = data
        for edge in self._edges:
            low, high = kept[: len(kept) // 2], kept[len(kept) // 2 :]
            kept, given = (high, low) if self._rank & edge else (low, high)
            theirs = scratch[: len(kept)]
            self._swap(self._rank ^ edge, tag, given, theirs)
            combine(kept, theirs, out=kept)
            splits.append((edge, kept, given))
        for edge, kept, given in reversed(splits):
            self._swap(self._rank ^ edge, tag, kept, given)

    def _swap(
        self,
        peer: int,
        tag: bytes,
        send: np.ndarray | None = None,
        receive: np.ndarray | None = None,
    ) -> None:
        self._links.exchange(peer, tag, _bytes_of(send), _bytes_of(receive))


def _bytes_of(array: np.ndarray | None) -> memoryview | None:
    return None if array is None else array.reshape(-1).view(np.uint8).data
