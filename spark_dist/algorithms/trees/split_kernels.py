"""Numba kernels for growing trees: the split search, and draws of features."""

from typing import NamedTuple

import numpy as np

from spark_dist.algorithms.trees.binned.sampling import mixed_bits
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import LANES, load, splat, store, totals, where_less
from spark_dist.engines.cpu.jit.types import F64, F64_2D, F64_4D, I32, I32_2D, I64, U64, Bool2D

CONTINUOUS, ORDERED, UNORDERED = range(3)
_SLACK = 1e-6
TIE = 1e-9
MIN_CLASS_GAIN = 1e-14
TINY = 1e-300


class Rules(NamedTuple):
    """The split criterion and its limits.

    `classes` is 0 for regression, where sums may have a rounding error of up to `noise`.
    """

    classes: int
    entropy: bool
    counted: bool
    min_instances: float
    min_weight: float
    min_gain: float
    noise: float


@compiled()
def search_splits(
    sums: F64_4D,
    features: I32_2D,
    turns: I32_2D,
    counts: I64,
    kinds: I64,
    rules: Rules,
    feature: I32,
    cut: I32,
    goes_left: Bool2D,
    gain: F64,
    left: F64_2D,
    total: F64_2D,
    side: F64,
    nothing: F64,
    lanes: F64_2D,
    order: I64,
    keys: F64,
) -> None:
    """Fills in the fields of `Splits`. `nothing` and `lanes` are zeros, and the rest scratch."""
    plain, slack = rules.classes <= 2 and not rules.entropy, 1e-12 if rules.classes else 0.0
    for node in range(len(sums)):
        whole = total[node]
        weight = _weight(whole, rules)
        parent = _weighted_impurity(whole, nothing, 1 / weight, rules)
        for channel in range(rules.classes):
            lanes[0, channel], lanes[1, channel] = 1 / weight, whole[channel] / weight
        for turn in range(turns.shape[1]):
            place = turns[node % len(turns), turn]
            column = features[node % len(features), place]
            if column < 0:
                continue
            own, count, kind = sums[node, place], counts[column], kinds[column]
            least = gain[node] * (1 - _SLACK) - slack
            is_many = kind == CONTINUOUS and 2 * rules.classes >= LANES and not rules.entropy
            if is_many and parent - _least_gini(own, count, lanes) < least:
                continue
            filled = _filled_bins(own, count, rules, order)
            if kind == ORDERED:
                _sort_categories(own, filled, rules, nothing, keys, order)
            if plain and _gain_upper_bound(own, filled, order, whole, rules.classes) < least:
                continue
            best = -1
            for trial in range((1 << (count - 1)) - 1 if kind == UNORDERED else filled - 1):
                if kind == UNORDERED:
                    _sum_subset(own, count, trial + 1, side)
                else:
                    for channel in range(len(side)):
                        side[channel] = own[order[trial], channel] + (
                            side[channel] if trial else 0.0
                        )
                found = _gain(side, whole, nothing, weight, parent, rules)
                if found > gain[node] * (1 + TIE):
                    gain[node], best = found, trial
                    for channel in range(len(side)):
                        left[node, channel] = side[channel]
            if best < 0:
                continue
            feature[node], cut[node] = column, order[best] if kind == CONTINUOUS else -1
            for value in range(goes_left.shape[1] if kind != CONTINUOUS else 0):
                goes_left[node, value] = kind == UNORDERED and (best + 1) >> min(value, 63) & 1
            for trial in range(best + 1 if kind == ORDERED else 0):
                goes_left[node, order[trial]] = True


@subroutine
def _filled_bins(own: np.ndarray, count: int, rules: Rules, order: np.ndarray) -> int:
    """Lists in `order` the bins that hold rows, and returns how many they are."""
    filled = 0
    for value in range(count):
        order[filled] = value
        filled += rows_in(own[value], rules) != 0
    return filled


@subroutine
def _sum_subset(own: np.ndarray, count: int, members: int, side: np.ndarray) -> None:
    for channel in range(len(side)):
        side[channel] = 0
        for value in range(count):
            side[channel] += own[value, channel] * (members >> value & 1)


@subroutine
def _sort_categories(
    own: np.ndarray,
    filled: int,
    rules: Rules,
    nothing: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
) -> None:
    """Sorts `order` by mean, weight of class 1, or impurity. Near ties keep their order.

    It is Shell's sort, which for few categories is a plain insertion sort.
    """
    for turn in range(filled):
        sums = own[order[turn]]
        if rules.classes > 2:
            keys[turn] = _weighted_impurity(sums, nothing, 1 / _weight(sums, rules), rules)
        else:
            keys[turn] = sums[1] if rules.classes else sums[1] / sums[0]
    gap = np.uintp(1)
    while 12 * gap < filled:
        gap = np.uintp(4 * gap + 1)
    while gap:
        for first in range(gap, np.uintp(filled)):
            key, value, place = keys[first], order[first], np.uintp(first)
            margin = 1e-12 * abs(key)
            while place >= gap:
                apart = keys[place - gap] - key
                if not (apart > margin or (apart >= -margin and order[place - gap] > value)):
                    break
                keys[place], order[place] = keys[place - gap], order[place - gap]
                place -= gap
            keys[place], order[place] = key, value
        gap //= np.uintp(4)


@subroutine
def _gain_upper_bound(
    own: np.ndarray, filled: int, order: np.ndarray, whole: np.ndarray, classes: int
) -> float:
    """An upper bound on the gain of any cut, allowed or not, to skip most features quickly.

    The Gini impurity of two classes is twice the variance of the label.
    """
    mix = 1.0 if classes else 0.0
    weight = whole[0] + mix * whole[1]
    left, moment, most, mean = 0.0, 0.0, 0.0, whole[1] / weight
    unit = 1 / weight  # squares of the weights themselves might overflow or vanish
    for turn in range(filled - 1):
        value = np.uintp(order[turn])
        left += own[value, 0] + mix * own[value, 1]
        moment += own[value, 1]
        # A margin for the rounding of the exact search, which takes the means' difference.
        apart = (abs(moment - mean * left) + 1e-12 * (abs(moment) + abs(whole[1]))) * unit
        sides = (left * unit) * ((weight - left) * unit)
        bound = apart * apart / sides
        most = bound if (bound > most) & (sides > 0) else most
    return (1 + mix) * most


@subroutine
def _least_gini(own: np.ndarray, count: int, lanes: np.ndarray) -> float:
    """The least Gini impurity after any cut, allowed or not.

    For each class, `lanes` has the unit of weight, its total and its sum so far, padded with zeros
    to whole vectors. The classes must fill half a vector, since one reads on into the next bin.
    """
    most, size, zero = 0.0, lanes.shape[1], splat(0.0)
    for at in range(0, size, LANES):
        store(lanes, 2 * size + at, zero)
    for value in range(count - 1):
        left = left_squares = right = right_squares = zero
        for at in range(0, size, LANES):
            one = load(lanes, 2 * size + at) + load(own, value * own.shape[1] + at) * load(
                lanes, at
            )
            store(lanes, 2 * size + at, one)
            one, other = where_less(one, zero, zero, one), load(lanes, size + at) - one
            other = where_less(other, zero, zero, other)
            left, left_squares = left + one, left_squares + one * one
            right, right_squares = right + other, right_squares + other * other
        a, squares_a, b, squares_b = totals(left, left_squares, right, right_squares)
        most = max(most, squares_a / (a + TINY) + squares_b / (b + TINY))
    return 1 - most


@subroutine
def rows_in(sums: np.ndarray, rules: Rules) -> float:
    return sums[-1] if rules.counted else _weight(sums, rules)


@subroutine
def _weight(sums: np.ndarray, rules: Rules) -> float:
    weight = sums[0]
    for channel in range(np.uintp(1), np.uintp(rules.classes)):
        weight += sums[channel]
    return weight


@subroutine
def _weighted_impurity(sums: np.ndarray, less: np.ndarray, unit: float, rules: Rules) -> float:
    """The impurity of the classes in `sums - less`, times their weight and `unit`."""
    weight, terms = 0.0, 0.0
    for channel in range(np.uintp(rules.classes)):
        part = max(sums[channel] - less[channel], 0.0) * unit
        weight += part
        terms += part * (np.log2(part + TINY) if rules.entropy else part)
    if rules.entropy:
        return weight * np.log2(weight + TINY) - terms
    return (weight * weight - terms) / (weight + TINY)


@subroutine
def _gain(
    side: np.ndarray,
    whole: np.ndarray,
    nothing: np.ndarray,
    weight: float,
    parent: float,
    rules: Rules,
) -> float:
    """A split's impurity decrease, or 0 if the split is not allowed."""
    left, unit = _weight(side, rules), 1 / weight
    right = weight - left
    lighter = min(left, right)
    rows = min(side[-1], whole[-1] - side[-1]) if rules.counted else lighter
    if rows < rules.min_instances or lighter < rules.min_weight or lighter <= 0:
        return 0.0
    if rules.classes:
        gain = parent - _weighted_impurity(side, nothing, unit, rules)
        gain -= _weighted_impurity(whole, side, unit, rules)
        real = gain > MIN_CLASS_GAIN
    else:
        first, second = side[1] / left, (whole[1] - side[1]) / right
        apart = abs(first - second)
        gain = (left * unit) * (right * unit) * (apart * apart)
        real = apart > 1e-12 * (abs(first) + abs(second)) + rules.noise / lighter
    return gain if real and gain >= rules.min_gain else 0.0


@compiled()
def shuffle_features(keys: U64, places: I32, found: I32_2D, swaps: I64) -> None:
    """The first steps of a Fisher-Yates shuffle, undone afterwards. `swaps` is scratch space."""
    for node in range(len(keys)):
        state = keys[node]
        for step in range(len(swaps)):
            state += np.uint64(0x9E3779B97F4A7C15)
            mixed = mixed_bits(state) >> np.uint64(11)
            other = step + np.int64(mixed % np.uint64(len(places) - step))
            places[step], places[other], swaps[step] = places[other], places[step], other
            found[node, step] = places[step]
        for step in range(len(swaps) - 1, -1, -1):
            places[step], places[swaps[step]] = places[swaps[step]], places[step]


@compiled()
def add_totals(sums: F64_4D, total: F64_2D) -> None:
    """Sums each node's first feature. The order is fixed, as that of BLAS is not."""
    for node in range(len(sums)):
        for channel in range(sums.shape[3]):
            found = 0.0
            for value in range(sums.shape[2]):
                found += sums[node, 0, value, channel]
            total[node, channel] = found


@compiled()
def subtract_siblings(
    before: F64_4D, parents: I64, found: F64_4D, smaller: I64, sums: F64_4D
) -> None:
    """Fills in the histograms of pairs of siblings, from their parents' and the smaller ones'."""
    for pair in range(len(found)):
        parent, own = before[parents[pair]].flat, found[pair].flat
        small, large = sums[smaller[pair]].flat, sums[smaller[pair] ^ 1].flat
        for cell in range(found[pair].size):
            small[cell], large[cell] = own[cell], parent[cell] - own[cell]
