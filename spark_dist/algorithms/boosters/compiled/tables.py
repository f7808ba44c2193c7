"""Boosted trees as the tables of `Trees.java` and `Booster.java`."""

import math
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.trees.java_tables import Nodes
from spark_dist.stages.java import Code, NotCompilable

# A categorical split takes a byte for each category of its feature.
MOST_SIDES = 1 << 28
# A split has sides for an exact 0, for each category, for any other number, and for NaN.
_OTHER_SIDES = 3


@dataclass(frozen=True)
class Splits:
    """A library's trees as arrays by node, in any order.

    Attributes:
        roots: Each tree's first node.
        left: Negative for a leaf.
        threshold: A greater value goes right.
        zero_as_nan: Whether 0 goes where NaN does.
        members: Two rows: a categorical node, and a category that it sends the `members_side`.
        members_side: 1 for right, and 0 for left.
    """

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    nan_goes_left: np.ndarray
    zero_as_nan: np.ndarray
    is_categorical: np.ndarray
    members: np.ndarray
    members_side: int

    def laid_out(self) -> tuple[Nodes, np.ndarray, np.ndarray]:
        """The nodes, the former place of each, and each feature's number of categories."""
        inner = np.flatnonzero(self.left >= 0)
        order = np.append(self.roots, np.column_stack([self.left[inner], self.right[inner]]))
        child, arity, first_side = np.zeros((3, len(self.left)), np.int64)
        child[inner] = len(self.roots) + 2 * np.arange(len(inner))

        own = inner[self.is_categorical[inner]]
        node, category = self.members[:, self.left[self.members[0]] >= 0]
        counts = np.zeros(self.feature[own].max(initial=-1) + 1, np.int64)
        counts[self.feature[own]] = 1
        np.maximum.at(counts, self.feature[node], category + 1)
        lengths = counts[self.feature[own]] + _OTHER_SIDES
        require_room(int(lengths.sum()))
        arity[own], first_side[own] = lengths - 1, 1 + lengths.cumsum() - lengths
        sides = np.full(1 + lengths.sum(), 1 - self.members_side, np.uint8)
        sides[0] = 0
        sides[first_side[node] + 1 + category] = self.members_side
        first, for_nan = first_side[own], ~self.nan_goes_left[own]
        sides[first + arity[own]] = for_nan
        sides[first] = np.where(self.zero_as_nan[own], for_nan, sides[first + 1])

        nodes = Nodes(
            roots=np.arange(len(self.roots)),
            child=child[order],
            feature=self.feature[order],
            threshold=self.threshold[order],
            arity=arity[order],
            first_side=first_side[order],
            sides=sides,
            nan_goes_left=self.nan_goes_left[order],
            zero_as_nan=self.zero_as_nan[order],
        )
        return nodes, order, counts


def require_room(sides: int) -> None:
    if sides > MOST_SIDES:
        raise NotCompilable("its categorical splits are too large")


@dataclass(frozen=True)
class BoostedTrees:
    """Trees whose leaves add up to margins.

    Attributes:
        values: Each node's, if it is a leaf.
        leaf_numbers: Each node's, as the library counts them within a tree.
        categories: Each feature's number of them, which is 0 for a numeric one.
        classes: The margin to which each tree adds.
        intercepts: Where the margins start.
        in_floats: Whether features and sums follow XGBoost's rules, and not LightGBM's.
        missing: A number other than 0 that is read as NaN.
    """

    nodes: Nodes
    values: np.ndarray
    leaf_numbers: np.ndarray
    categories: np.ndarray
    classes: np.ndarray
    intercepts: np.ndarray
    in_floats: bool
    missing: float = math.nan

    def java_margins(self, code: Code, features: str) -> str:
        booster, leaves = self._java(code, features, self.values)
        return f"{booster}.margins({leaves}, {code.buffer()})"

    def java_margin(self, code: Code, features: str, base: str | None = None) -> str:
        """The only margin, as a number. Any `base` replaces the intercept."""
        booster, leaves = self._java(code, features, self.values)
        return f"{booster}.margin({leaves}, {base or code.number(self.intercepts[0])})"

    def java_leaves(self, code: Code, features: str) -> str:
        return self._java(code, features, self.leaf_numbers)[1]

    def _java(self, code: Code, features: str, values: np.ndarray) -> tuple[str, str]:
        """The `Booster`, and a vector with the value of the row's leaf in each tree."""
        counts = (one.astype(np.int32) for one in (self.categories, self.classes))
        intercepts = self.intercepts.astype(float)
        booster = code.kernel("Booster", *counts, intercepts, self.in_floats, self.missing)
        trees, read = (
            self.nodes.kernel(code, values),
            f"{booster}.read({features}, {code.buffer()})",
        )
        return booster, f"{trees}.list({read}, {code.buffer('Trees.Walk')}, {code.buffer()})"


def starts_of(lengths: np.ndarray) -> np.ndarray:
    return lengths.cumsum() - lengths


def counted_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on, anew for each of these runs."""
    return np.arange(lengths.sum()) - starts_of(lengths).repeat(lengths)
