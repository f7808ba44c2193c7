"""Binned features and the histogram interface that tree growers use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spark_dist.engines.matrix import Array


class Bins(NamedTuple):
    """The bin index of every feature of every row.

    If dense, `values` is rows x features, and best column-major for a CPU. If sparse, it is flat,
    with CSR's `columns` and `starts`, and `zeros` gives the bin of each absent feature. `values`
    and `columns` may be on a device.
    """

    values: Array
    zeros: np.ndarray
    starts: np.ndarray = np.empty(0, np.int64)
    columns: Array = np.empty(0, np.int32)

    @property
    def is_sparse(self) -> bool:
        return self.values.ndim == 1

    @property
    def height(self) -> int:
        return len(self.starts) - 1 if self.is_sparse else len(self.values)

    def on_host(self, to_host: Callable[[Array], np.ndarray]) -> "Bins":
        return Bins(*(part if isinstance(part, np.ndarray) else to_host(part) for part in self))


class Routes(NamedTuple):
    """A tree's splits, as arrays indexed by node.

    A row goes to `child` if its bin of `feature` is at most `cut`, and otherwise to the next node.
    A negative `cut` means `sets[~cut, bin]` instead. Leaves have child 0.
    """

    feature: np.ndarray
    cut: np.ndarray
    child: np.ndarray
    sets: np.ndarray


class Targets(NamedTuple):
    """The labels and weights that histograms sum.

    For classification, a row adds its weight to the channel of its class. For regression, it adds
    its weight to channel 0 and weight x label to channel 1. If `counted`, it also adds 1 to the
    last channel.
    """

    weight: Array
    label: Array
    classes: int
    counted: bool

    @property
    def channels(self) -> int:
        return (self.classes or 2) + self.counted


@dataclass
class Walk:
    """The nodes that some rows have reached in one tree. Row i is counted `copies[i]` times.

    Each engine has its own form of `state`.
    """

    copies: Array
    state: Array


class HistogramRequest(NamedTuple):
    """A request for the histograms of some leaves of one tree.

    `features` has a row for each leaf, or one row of all the features. They ascend, and -1 is
    padding.
    """

    walk: Walk
    routes: Routes
    nodes: np.ndarray
    features: np.ndarray


class BinnedRows(ABC):
    """One rank's binned rows, with kernels that route them down trees and build histograms.

    Routes, nodes and features are host arrays. All else is in the engine's memory.
    """

    @abstractmethod
    def walk(self, copies: Array) -> Walk:
        """Start a walk with every row at the root."""

    @abstractmethod
    def leaves(self, walk: Walk, routes: Routes) -> Array:
        """Each row's leaf; -1 for rows with no copies."""

    @abstractmethod
    def squares(self, walk: Walk, routes: Routes, targets: Targets, means: np.ndarray) -> Array:
        """Each leaf's sum of squared deviations from its mean, by node. `means` are on the host."""

    @abstractmethod
    def histograms(self, wanted: Sequence[HistogramRequest], targets: Targets, bins: int) -> Array:
        """Sums by node, feature, bin and channel. Padding holds the node's total, in any bins."""

    def gini_gains(
        self, wanted: Sequence[HistogramRequest], targets: Targets, bins: int, min_rows: float
    ) -> np.ndarray | None:
        """By node and feature, the best gain of a cut with `min_rows` on each side, on the host.

        It is None unless the engine finds them far sooner than it would sum the histograms.
        """
        return None
