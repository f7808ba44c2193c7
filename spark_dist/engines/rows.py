"""One rank's rows, as blocks."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from spark_dist.engines.base import Array, Engine, Matrix, T
from spark_dist.engines.parking import Parking, bytes_of

NARROW_GRAM_WIDTH = 512
"""Up to this width, threads form a Gram matrix each; past it they share one, through BLAS."""

_LANE_TOTALS_BYTES = 128 << 20


@dataclass(frozen=True)
class HostBlock:
    """Rows as they arrive: a float array or a CSR matrix, with float64 labels and weights."""

    features: Any
    label: np.ndarray | None = None
    weight: np.ndarray | None = None

    @property
    def height(self) -> int:
        return self.features.shape[0]

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.features)

    @property
    def nbytes(self) -> int:
        columns = (self.label, self.weight)
        return bytes_of(self.features) + sum(part.nbytes for part in columns if part is not None)

    def select(self, rows: slice | np.ndarray) -> "HostBlock":
        label, weight = (None if part is None else part[rows] for part in (self.label, self.weight))
        return HostBlock(self.features[rows], label, weight)

    def split(self, most_rows: int) -> Iterator["HostBlock"]:
        """Pieces of about equal height."""
        step = -(-self.height // -(-self.height // most_rows))
        return (self.select(slice(at, at + step)) for at in range(0, self.height, step))


def merge_blocks(
    blocks: Iterable[HostBlock], wanted_bytes: Callable[[HostBlock], int]
) -> Iterator[HostBlock]:
    """Join neighbours of the same layout until they reach the wanted size."""
    for _, alike in itertools.groupby(blocks, lambda block: block.is_sparse):
        pending: list[HostBlock] = []
        held = 0
        for block in alike:
            pending.append(block)
            held += block.nbytes
            if held >= wanted_bytes(block):
                yield _concatenate(pending)
                pending, held = [], 0
        if pending:
            yield _concatenate(pending)


def _concatenate(blocks: list[HostBlock]) -> HostBlock:
    if len(blocks) == 1:
        return blocks[0]

    def join(parts: list[Any]) -> Any:
        if parts[0] is None:
            return None
        return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)

    return HostBlock(
        join([block.features for block in blocks]),
        join([block.label for block in blocks]),
        join([block.weight for block in blocks]),
    )


@dataclass(frozen=True)
class Block:
    """Rows in an engine's memory. Weights are positive; they are all 1 unless `weighted`."""

    index: int
    features: Matrix
    label: Array
    weight: Array
    weighted: bool


class Rows:
    """A rank's share of the data. It may be empty, and still knows the width."""

    def __init__(self, engine: Engine, width: int, blocks: list[Block]) -> None:
        self.engine = engine
        self.width = width
        self.blocks = blocks

    @staticmethod
    def load(
        engine: Engine, width: int, blocks: Iterable[HostBlock], parking: Parking | None = None
    ) -> "Rows":
        return Rows(engine, width, list(_place(engine, blocks, parking)))

    @property
    def count(self) -> int:
        return sum(block.features.height for block in self.blocks)

    def with_features(self, change: Callable[[Block], Matrix]) -> "Rows":
        changed = self.map(lambda block: replace(block, features=change(block)))
        return Rows(self.engine, self.width, changed)

    def shifted(self, origin: np.ndarray) -> "Rows":
        if not origin.any():
            return self
        placed = self.engine.array(origin)
        return self.with_features(lambda block: block.features.shifted(placed))

    def map(self, visit: Callable[[Block], T]) -> list[T]:
        """`visit` of every block, in order. Blocks may be visited by several threads at once."""

        def lane(blocks: Iterable[Block]) -> list[T]:
            return [visit(block) for block in blocks]

        jobs = [partial(lane, share) for share in self._shares(self.engine.lanes)]
        return list(itertools.chain.from_iterable(self.engine.run_lanes(jobs)))

    def accumulate(
        self, size: int, add: Callable[[Block, Array], None], *, parallel: bool = True
    ) -> Array:
        """A float64 vector into which `add(block, total)` has added every block's part.

        Each thread owns a fixed run of blocks and its own total, so the bits repeat.
        """

        def lane(blocks: Iterable[Block]) -> Array:
            total = self.engine.zeros(size)
            for block in blocks:
                add(block, total)
            return total

        lanes = min(self.engine.lanes, _LANE_TOTALS_BYTES // (8 * size)) if parallel else 1
        total, *others = self.engine.run_lanes(
            [partial(lane, share) for share in self._shares(lanes)]
        )
        for other in others:
            total += other
        return total

    def _shares(self, lanes: int) -> list[Iterable[Block]]:
        count = len(self.blocks)
        lanes = max(1, min(lanes, count))
        return [self.blocks[i * count // lanes : (i + 1) * count // lanes] for i in range(lanes)]


class StreamedRows(Rows):
    """Rows that pass by once, for one `accumulate`. `blocks` holds only the first of them."""

    def __init__(self, engine: Engine, width: int, blocks: Iterable[HostBlock]) -> None:
        self._rest = _place(engine, blocks)
        super().__init__(engine, width, list(itertools.islice(self._rest, 1)))

    def _shares(self, lanes: int) -> list[Iterable[Block]]:
        return [itertools.chain(self.blocks, self._rest)]


def _place(
    engine: Engine, blocks: Iterable[HostBlock], parking: Parking | None = None
) -> Iterator[Block]:
    counted = (block for block in map(_without_zero_weights, blocks) if block.height)
    for index, block in enumerate(engine.resize(counted)):
        # Copies, since a view would hold on to the memory of features that have moved elsewhere.
        yield Block(
            index,
            parking.place(block.features) if parking else engine.matrix(block.features),
            None if block.label is None else engine.array(block.label.copy()),
            engine.array(np.ones(block.height) if block.weight is None else block.weight.copy()),
            weighted=block.weight is not None,
        )


def _without_zero_weights(block: HostBlock) -> HostBlock:
    if block.weight is None or block.weight.all():
        return block
    return block.select(np.flatnonzero(block.weight))
