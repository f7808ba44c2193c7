"""Rows whose features are bin numbers, and what a tree grower may ask of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Bins(NamedTuple):
    """Dense: `values` is rows x features. Sparse: it is flat, beside CSR's `columns` and
    `starts`, and a feature that is absent is in its bin of `zeros`.
    """

    values: np.ndarray
    zeros: np.ndarray
    starts: np.ndarray = np.empty(0, np.int64)
    columns: np.ndarray = np.empty(0, np.int32)

    @property
    def is_sparse(self) -> bool:
        return self.values.ndim == 1

    @property
    def height(self) -> int:
        return len(self.starts) - 1 if self.is_sparse else len(self.values)


class Routes(NamedTuple):
    """A tree, by node. A row goes to `child` if its bin of `feature` is at most `cut`, and
    otherwise to the next node. A negative `cut` means `sets[~cut, bin]` instead.
    Leaves have child 0.
    """

    feature: np.ndarray
    cut: np.ndarray
    child: np.ndarray
    sets: np.ndarray


class Targets(NamedTuple):
    """What a row adds to its bins: its weight, in the channel of its class; or its weight in
    channel 0 and weight x label in channel 1. `counted` rows also add 1 in the last channel.
    """

    weight: np.ndarray
    label: np.ndarray
    classes: int
    counted: bool

    @property
    def channels(self) -> int:
        return (self.classes or 2) + self.counted


class Wanted(NamedTuple):
    """Some leaves of one tree. `features` has a row for each, or one for all; -1 is padding."""

    walk: Any
    routes: Routes
    nodes: np.ndarray
    features: np.ndarray


class BinnedRows(ABC):
    """Arrays in and out are the host's. A walk remembers how far down one tree each row has got."""

    @abstractmethod
    def walk(self, copies: np.ndarray) -> Any:
        """Each row at the root, to be counted that many times."""

    @abstractmethod
    def leaves(self, walk: Any, routes: Routes) -> np.ndarray:
        """Each row's leaf; -1 for rows with no copies."""

    @abstractmethod
    def histograms(self, wanted: Sequence[Wanted], targets: Targets, bins: int) -> np.ndarray:
        """Sums by node, feature, bin and channel. Padding holds the node's total, in any bins."""
