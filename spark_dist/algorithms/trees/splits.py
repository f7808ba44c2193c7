"""The best split of each node, from its histograms, by MLlib's rules.

    gain = impurity − Σ over both sides of (its share of the weight) × (its impurity)

Of splits whose gains differ only by rounding, the first tried wins. Drawn features are tried in
a random order: small nodes tie often, and a forest suffers if its trees all favour the same ones.
"""

import math
from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.trees.split_kernels import (
    CONTINUOUS,
    ORDERED,
    TIE,
    UNORDERED,
    Rules,
    add_totals,
    search_splits,
    shuffle_features,
)
from spark_dist.engines.cpu.jit.simd import padded


class FeatureSubset(NamedTuple):
    """The candidate features of some nodes, with a row for each node or one for all.

    `features` ascend, with -1 as padding. `turns` is the order in which to try their indices.
    """

    features: np.ndarray
    turns: np.ndarray


class Splits(NamedTuple):
    """The best split of each node.

    `feature` is -1 where there is no valid split; `cut` is -1 where the categories in `goes_left`
    decide.
    """

    feature: np.ndarray
    cut: np.ndarray
    goes_left: np.ndarray
    gain: np.ndarray
    left: np.ndarray
    total: np.ndarray


def kinds_of(arities: np.ndarray, classes: int, max_bins: int) -> np.ndarray:
    """Each feature's kind of split. For multiclass, all subsets of a few categories are tried."""
    few = math.floor(math.log2(max_bins // 2 + 1) + 1) if classes > 2 else 0
    return np.where(arities == 0, CONTINUOUS, np.where(arities <= few, UNORDERED, ORDERED))


def best_splits(
    sums: np.ndarray,
    choice: FeatureSubset,
    counts: np.ndarray,
    kinds: np.ndarray,
    rules: Rules,
    totals: np.ndarray | None = None,
) -> Splits:
    """`totals` are the nodes' own sums, which are otherwise taken from their first feature."""
    nodes, _, bins, channels = sums.shape
    found = Splits(
        feature=np.full(nodes, -1, np.int32),
        cut=np.full(nodes, -1, np.int32),
        goes_left=np.zeros((nodes, bins if kinds.any() else 0), bool),
        gain=np.zeros(nodes),
        left=np.zeros((nodes, channels)),
        total=np.zeros((nodes, channels)) if totals is None else totals,
    )
    if totals is None:
        add_totals(sums, found.total)
    by_channel = np.empty(channels), np.zeros(channels), np.zeros((3, padded(channels)))
    by_bin = np.empty(bins, np.int64), np.empty(bins)
    search_splits(sums, *choice, counts, kinds, rules, *found, *by_channel, *by_bin)
    return found


def best_features(gains: np.ndarray, choice: FeatureSubset) -> np.ndarray:
    """Each node's first feature to be tried among those of the largest gain."""
    in_turn = np.take_along_axis(np.where(choice.features < 0, -1, gains), choice.turns, axis=1)
    turns = (in_turn * (1 + TIE) >= in_turn.max(axis=1, keepdims=True)).argmax(axis=1)
    nodes = np.arange(len(gains))
    return choice.features[nodes, choice.turns[nodes, turns]]


def draw_features(keys: np.ndarray, places: np.ndarray, count: int) -> FeatureSubset:
    """For each key, `count` of all features, as their `places` among those that can be split."""
    found = np.empty((len(keys), count), np.int32)
    shuffle_features(keys, places.copy(), found, np.empty(count, np.int64))
    ascending = np.argsort(found.view(np.uint32), axis=1)[:, : int(places.max()) + 1]  # -1 last
    turns = np.argsort(ascending, axis=1).astype(np.int32)
    return FeatureSubset(np.take_along_axis(found, ascending, axis=1), turns)
