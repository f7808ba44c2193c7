"""The assignment step of Lloyd's iteration, with distance bounds that skip most of the search."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.kmeans import kernels
from spark_dist.algorithms.kmeans.elkan import elkan_assign
from spark_dist.algorithms.kmeans.nearest_center import CenterSearch, Nearest, is_in_range
from spark_dist.engines import Array, Engine, Matrix
from spark_dist.engines.cpu.jit.simd import WIDE_LANES, padded
from spark_dist.engines.cpu.vectors import aligned_zeros

# A matrix product computes a distance about this many times faster than a loop.
_PRODUCT_GAIN = 4
_TRIAL_ROWS = 32


@dataclass(frozen=True)
class Step:
    """One iteration's centers, and how far they have moved.

    For each center, `own_move` is its last move, `other_move` the largest last move of any other
    center, and `travelled` the total of its moves so far.
    """

    search: CenterSearch
    centers: np.ndarray
    own_move: Array
    other_move: Array
    travelled: np.ndarray

    @classmethod
    def of(cls, engine: Engine, centers: np.ndarray, last: "Step | None") -> "Step":
        differences = centers - (last.centers if last else centers)
        moves = np.sqrt(np.einsum("ij,ij->i", differences, differences))
        runner_up, largest = np.sort(np.append(moves, 0))[-2:].tolist()
        others = np.where(moves == largest, runner_up, largest)
        placed = map(engine.array, (moves, others))
        search, travelled = CenterSearch(engine, centers), moves + (last.travelled if last else 0)
        return cls(search, centers, next(placed), next(placed), travelled)

    @functools.cached_property
    def behind(self) -> np.ndarray:
        """`travelled`, as `elkan_assign` takes it."""
        rounded = (self.travelled * kernels.ABOVE).clip(max=kernels.MOST).astype(np.float32)
        return np.pad(rounded, (0, -len(rounded) % WIDE_LANES))


class Bounds(ABC):
    """The cluster assignments of one block of rows, and the bounds that speed up their update."""

    center: Array

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @abstractmethod
    def reassign(self, features: Matrix, row_squares: Array, step: Step) -> None:
        """Brings `center` up to date."""


def uses_elkan(features: Matrix, k: int) -> bool:
    return 16 * padded(k, WIDE_LANES) <= features.numpy_row_bytes  # a quarter more memory at most


def bounds_for(engine: Engine, features: Matrix, row_squares: Array, k: int) -> Bounds:
    if uses_elkan(features, k):
        return ElkanBounds(engine, features.height, k)
    if engine.has_cuda_kernels and not features.has_gaps and is_in_range(row_squares):
        return NoBounds(engine, features.height)
    return HamerlyBounds(engine, features.height)


class NoBounds(Bounds):
    """A full search in every iteration: selecting rows by bounds would force a device sync."""

    def __init__(self, engine: Engine, height: int) -> None:
        super().__init__(engine)
        self.center = engine.zeros(height, "int64")

    def reassign(self, features: Matrix, row_squares: Array, step: Step) -> None:
        self.center = step.search.nearest(features, row_squares, in_range=True)


class HamerlyBounds(Bounds):
    """Hamerly's bounds: an upper bound for a row's own center, and one lower bound for the rest."""

    def __init__(self, engine: Engine, height: int) -> None:
        super().__init__(engine)
        self._known = Nearest.unknown(engine, height)
        self.center = self._known.center

    def reassign(self, features: Matrix, row_squares: Array, step: Step) -> None:
        engine, known = self._engine, self._known
        if engine.kernels:
            moves = step.own_move, step.other_move
            kernels.loosen(known.center, known.at_most, known.others_at_least, *moves)
        else:
            known.at_most = (engine.xp.sqrt(known.at_most) + step.own_move[known.center]) ** 2
            margin = engine.xp.sqrt(known.others_at_least) - step.other_move[known.center]
            known.others_at_least = margin.clip(min=0) ** 2
        stale = engine.positions(known.at_most >= known.others_at_least)
        if step.search.has_kernel_for(features, row_squares):
            step.search.by_kernel(features, row_squares, stale, known)
        elif len(stale) > 0.7 * features.height:  # cheaper than gathering them
            known.update(slice(None), step.search.find(features, row_squares))
        elif len(stale):
            known.update(stale, step.search.find(features.take(stale), row_squares[stale]))


class ElkanBounds(Bounds):
    """Elkan's bounds: a lower bound for each center, which still prunes in high dimensions.

    A lower bound is stored plus its center's total movement, so that a step need not rewrite it.
    """

    def __init__(self, engine: Engine, height: int, k: int) -> None:
        super().__init__(engine)
        self.center, self._upper = np.zeros(height, np.int64), np.full(height, np.inf)
        self._lower = aligned_zeros((height, padded(k, WIDE_LANES)), np.float32)
        self._lower[:, k:] = np.inf
        self._is_tight = False

    def reassign(self, features: Matrix, row_squares: Array, step: Step) -> None:
        search, height, k = step.search, features.height, len(step.centers)
        if not search.has_kernel_for(features, row_squares):
            self.center[:], self._upper[0] = search.find(features, row_squares).center, np.inf
            return
        values, centers = features.as_numpy(), search.for_elkan
        given = values, row_squares, *centers, step.travelled, step.behind, step.own_move
        state = self.center, self._upper, self._lower
        scratch = np.empty(height + 1, np.int64), np.empty(k + 4, np.int64), np.empty(k + 4)
        narrow = aligned_zeros(centers[1].shape[1:], np.float32)

        def assign(first: int, end: int) -> bool:
            """Whether the bounds have saved time."""
            measured = elkan_assign(*given, *state, first, end, *scratch, narrow)
            return _PRODUCT_GAIN * measured <= (end - first) * k

        is_new = np.isinf(self._upper[0])
        tried = 0 if is_new or self._is_tight else min(_TRIAL_ROWS, height)
        if not is_new and (self._is_tight or assign(0, tried)):
            self._is_tight = assign(tried, height)
        else:
            found, rest = Nearest(*state[:2], np.empty(height)), np.arange(tried, height)
            search.by_kernel(features, row_squares, rest, found, (step.travelled, self._lower))
