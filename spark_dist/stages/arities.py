"""The numbers of values of a vector's categorical features."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping


class _Binary(int):
    """The type of `BINARY`."""


BINARY = _Binary(2)
"""The arity of what MLlib calls a binary feature. Only `nominal` tells it from two categories."""


def nominal(arities: Mapping[int, int]) -> dict[int, int]:
    """Those of the features that are not binary."""
    runs = (run for run in Arities._runs_of(arities) if not isinstance(run[1], _Binary))
    return {position: arity for positions, arity in runs for position in positions}


class Arities(Mapping[int, int]):
    """Each categorical feature's number of values, by position, held as runs of equal numbers.

    A one-hot vector is one run, however wide it is. `runs` ascend, and do not overlap.
    """

    def __init__(self, runs: Iterable[tuple[range, int]]) -> None:
        self._runs = [(positions, arity) for positions, arity in runs if positions]
        self._starts = [positions.start for positions, _ in self._runs]

    @classmethod
    def joined(cls, parts: Iterable[tuple[int, Mapping[int, int]]]) -> "Arities":
        """Those of vectors that are laid end to end, given each one's start and its own."""
        return cls(
            (range(start + positions.start, start + positions.stop), arity)
            for start, own in parts
            for positions, arity in cls._runs_of(own)
        )

    @staticmethod
    def _runs_of(arities: Mapping[int, int]) -> list[tuple[range, int]]:
        if isinstance(arities, Arities):
            return arities._runs
        return [(range(at, at + 1), arities[at]) for at in sorted(arities)]

    def __getitem__(self, position: int) -> int:
        if before := bisect.bisect_right(self._starts, position):
            positions, arity = self._runs[before - 1]
            if position < positions.stop:
                return arity
        raise KeyError(position)

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(positions for positions, _ in self._runs)

    def __len__(self) -> int:
        return sum(len(positions) for positions, _ in self._runs)

    def __repr__(self) -> str:
        return f"Arities({self._runs})"
