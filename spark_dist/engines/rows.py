"""One rank's partition of the training data, as a list of blocks."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from spark_dist.engines.base import Engine, T
from spark_dist.engines.blocks import Block, HostBlock, always, joined_columns, sorted_by_kind
from spark_dist.engines.matrix import Array, Matrix
from spark_dist.engines.spill import SpillManager
from spark_dist.engines.working_memory import free_memory

if TYPE_CHECKING:
    import pyarrow as pa

NARROW_GRAM_WIDTH = 512
"""Up to this width, each thread sums its own Gram matrix; above it, BLAS threads share one."""

_THREAD_TOTALS_BYTES = 128 << 20
_SMALL_BYTES = 8 << 20


class Rows:
    """One rank's partition of the data. It may be empty, and still knows the width.

    Rows of weight 0 are kept separately, in `weightless`. `memo` caches what one fit has derived
    from these rows, without collectives, for the next fit of the same rows. `tables` are Arrow
    record batches that were sent to the rank along with the rows.
    """

    def __init__(self, engine: Engine, width: int, blocks: Iterable[Block]) -> None:
        self.engine = engine
        self.width = width
        self.blocks: list[Block] = []
        self.weightless: list[Block] = []
        self.memo: dict[str, Any] = {}
        self.tables: list[pa.RecordBatch] = []
        for block in blocks:
            kept = self.weightless if block.weightless else self.blocks
            kept.append(replace(block, index=len(kept)))

    @staticmethod
    def load(
        engine: Engine,
        width: int,
        blocks: Iterable[HostBlock],
        spill_manager: SpillManager | None = None,
    ) -> "Rows":
        return Rows(engine, width, _place(engine, blocks, spill_manager))

    def view(self, change: Callable[[Block], Block] = lambda block: block) -> "Rows":
        """The same features, with other labels or weights if `change` gives them."""
        return Rows(self.engine, self.width, map(change, self.blocks + self.weightless))

    def of_folds(self, folds: Container[int]) -> "Rows":
        chosen = (block for block in self.blocks + self.weightless if block.fold in folds)
        return Rows(self.engine, self.width, chosen)

    def clear(self) -> None:
        self.blocks.clear()
        self.weightless.clear()

    @property
    def count(self) -> int:
        return sum(block.features.height for block in self.blocks)

    @property
    def stored_values(self) -> int:
        return sum(block.features.stored_values for block in self.blocks)

    @property
    def resident_values(self) -> int:
        """The stored values that are in the engine's memory, and not spilled."""
        return sum(b.features.stored_values for b in self.blocks if not b.features.is_spilled)

    def split(self, limit: float, size_of: Callable[[Block], float]) -> list["Rows"]:
        """Runs of whole blocks whose sizes add up to at most `limit`, or of one larger block."""
        runs: list[list[Block]] = []
        held = 0.0
        for block in self.blocks:
            held += (size := size_of(block))
            if not runs or held > limit:
                runs.append([])
                held = size
            runs[-1].append(block)
        return [Rows(self.engine, self.width, run) for run in runs]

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

        def run_thread(blocks: Iterable[Block]) -> list[T]:
            return [visit(block) for block in blocks]

        jobs = [partial(run_thread, share) for share in self._shares(self.engine.num_threads)]
        return list(itertools.chain.from_iterable(self.engine.run_threads(jobs)))

    def accumulate(
        self, size: int, add: Callable[[Block, Array], None], *, parallel: bool = True
    ) -> Array:
        """A float64 vector into which `add(block, total)` has added every block's part.

        Each thread has a fixed range of blocks and its own total, so the result is reproducible bit
        for bit. If memory is too short for all the totals, the ranges are summed in turn.
        """

        def run_thread(blocks: Iterable[Block]) -> Array:
            total = self.engine.zeros(size)
            for block in blocks:
                add(block, total)
            return total

        num_threads = (
            min(self.engine.num_threads, _THREAD_TOTALS_BYTES // (8 * size)) if parallel else 1
        )
        jobs = [partial(run_thread, share) for share in self._shares(num_threads)]
        needed = 2 * 8 * size * len(jobs)  # a block's part may be as large as the total
        if len(jobs) > 1 and needed > _SMALL_BYTES and needed > free_memory(self.engine.budget):
            total = jobs[0]()
            for job in jobs[1:]:
                total += job()
            return total
        total, *others = self.engine.run_threads(jobs)
        for other in others:
            total += other
        return total

    def _shares(self, num_threads: int) -> list[Iterable[Block]]:
        count = len(self.blocks)
        num_threads = max(1, min(num_threads, count))
        return [
            self.blocks[i * count // num_threads : (i + 1) * count // num_threads]
            for i in range(num_threads)
        ]


class StreamedRows(Rows):
    """Rows that are streamed once, for one `map` or `accumulate`.

    `blocks` holds only the first block.
    """

    def __init__(self, engine: Engine, width: int, blocks: Iterable[HostBlock]) -> None:
        super().__init__(engine, width, ())
        self._rest = self._weighted_blocks(_place(engine, blocks))
        self.blocks += itertools.islice(self._rest, 1)

    def _weighted_blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if block.weightless:  # only their labels can matter, so the features go
                nothing = self.engine.matrix(np.empty((0, self.width)))
                self.weightless.append(replace(block, features=nothing))
            else:
                yield block

    def _shares(self, num_threads: int) -> list[Iterable[Block]]:
        return [itertools.chain(self.blocks, self._rest)]


def _place(
    engine: Engine, blocks: Iterable[HostBlock], spill_manager: SpillManager | None = None
) -> Iterator[Block]:
    batch_bytes = min(max(8 * engine.scratch_values, 4 << 20), 128 << 20)
    ones = engine.zeros(0)  # unweighted blocks share their weights

    def place_target(values: np.ndarray) -> Callable[[], Array]:
        return spill_manager.place_target(values) if spill_manager else always(engine.array(values))

    for (fold, weightless), run in itertools.groupby(
        sorted_by_kind(blocks, batch_bytes), lambda block: block.kind
    ):
        for parts in engine.resize(run):
            # Copies, since a view would keep alive features that have moved elsewhere.
            columns, features = joined_columns(parts), [part.features for part in parts]
            columns.pop("fold", None)
            label, weight = columns.pop("label", None), columns.pop("weight", None)
            matrix = spill_manager.place(*features) if spill_manager else engine.stacked(features)
            if weight is None and len(ones) < matrix.height:
                ones = engine.zeros(matrix.height) + 1
            yield Block(
                index=0,
                features=matrix,
                read_label=always(None) if label is None else place_target(label),
                read_weight=(
                    always(ones[: matrix.height]) if weight is None else place_target(weight)
                ),
                weighted=weight is not None,
                fold=fold,
                weightless=weightless,
                columns=(
                    spill_manager.place_columns(columns)
                    if spill_manager
                    else {name: engine.array(one) for name, one in columns.items()}
                ),
            )
