"""Reads the trees of LightGBM's text format."""

import re
from collections.abc import Callable

import numpy as np

from spark_dist.algorithms.boosters.compiled.tables import (
    BoostedTrees,
    Splits,
    counted_within,
    require_room,
    starts_of,
)
from spark_dist.stages.java import NotCompilable

# A `decision_type` has two flags, and above them what counts as missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING, _ZERO = 0, 1
_WORD_BITS = 32


def parsed(model: bytes, margin_count: int) -> BoostedTrees:
    """All the inner nodes are numbered first, and then all the leaves."""
    text = model.partition(b"\nend of trees")[0]  # a feature's name may start a later line

    def numbers(key: str, dtype: type = np.int64) -> np.ndarray:
        lines = re.findall(rf"\n{key}=(.+)".encode(), text)
        return np.fromstring(b" ".join(lines), dtype, sep=" ")

    leaves = numbers("num_leaves")
    if not len(leaves) or numbers("is_linear").any():
        raise NotCompilable("it has no trees, or linear ones")
    inner = leaves - 1
    first_inner, first_leaf = starts_of(inner), inner.sum() + starts_of(leaves)
    tree = np.arange(len(leaves)).repeat(inner)

    def padded(of_inner: np.ndarray, of_leaf: int = 0) -> np.ndarray:
        return np.pad(of_inner, (0, leaves.sum()), constant_values=of_leaf)

    def children(key: str) -> np.ndarray:
        own = numbers(key)
        return padded(np.where(own < 0, first_leaf[tree] + ~own, first_inner[tree] + own), -1)

    decision, threshold = numbers("decision_type"), numbers("threshold", float)
    is_categorical, missing = decision & _CATEGORICAL > 0, decision >> 2 & 3
    # Where nothing counts as missing, NaN is read as 0.
    nan_goes_left = np.where(missing == _NOTHING, threshold >= 0, decision & _DEFAULT_LEFT > 0)
    own = np.flatnonzero(is_categorical)
    nodes, order, categories = Splits(
        roots=np.where(inner > 0, first_inner, first_leaf),
        left=children("left_child"),
        right=children("right_child"),
        feature=padded(numbers("split_feature")),
        threshold=padded(threshold),
        nan_goes_left=padded(nan_goes_left & ~is_categorical),
        zero_as_nan=padded((missing == _ZERO) & ~is_categorical),
        is_categorical=padded(is_categorical),
        members=_members(numbers, own[np.lexsort((threshold[own], tree[own]))]),
        members_side=0,
    ).laid_out()
    leaf = (order - inner.sum()).clip(min=0)
    return BoostedTrees(
        nodes,
        values=numbers("leaf_value", float)[leaf],
        leaf_numbers=counted_within(leaves)[leaf],
        categories=categories,
        classes=np.arange(len(leaves)) % margin_count,
        intercepts=np.zeros(margin_count),
        in_floats=False,
    )


def _members(numbers: Callable[[str], np.ndarray], owners: np.ndarray) -> np.ndarray:
    """Each category that goes left, with its node. The `owners` are those of the bit sets."""
    lengths = np.diff(numbers("cat_boundaries"))
    lengths = lengths[lengths >= 0]  # each tree's boundaries start at 0 again
    require_room(_WORD_BITS * int(lengths.sum()))
    words = numbers("cat_threshold").astype("<u4")
    word, bit = np.divmod(
        np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")), _WORD_BITS
    )
    return np.stack(
        [owners.repeat(lengths)[word], _WORD_BITS * counted_within(lengths)[word] + bit]
    )
