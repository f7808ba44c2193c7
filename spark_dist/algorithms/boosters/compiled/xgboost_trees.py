"""Reads the trees of XGBoost's saved format."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from spark_dist.algorithms.boosters.compiled import ubjson
from spark_dist.algorithms.boosters.compiled.tables import (
    BoostedTrees,
    Splits,
    counted_within,
    starts_of,
)
from spark_dist.stages.java import NotCompilable
from spark_dist.utils.extras import import_extra

if TYPE_CHECKING:
    import xgboost

_UNLINKED = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "binary:logitraw", "rank:ndcg", "rank:map", "rank:pairwise"),
)
_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_LINKS = {
    **dict.fromkeys(_UNLINKED, "{}"),
    **dict.fromkeys(_EXPONENTIAL, "(double) FloatLinks.exp({})"),
    **dict.fromkeys(("reg:logistic", "binary:logistic"), "(double) FloatLinks.sigmoid({})"),
    "binary:hinge": "({} > 0 ? 1.0 : 0.0)",
}
_INFINITE = 1e300  # what `Booster.java` makes of an infinity
_CHECKED_ROWS, _CHECKED_FEATURES = 32, 256


class XGBoostTrees:
    """A booster's trees. Raises `NotCompilable` unless their sums are XGBoost's to the last bit."""

    def __init__(self, booster: "xgboost.Booster") -> None:
        learner = ubjson.decoded(bytes(booster.save_raw("ubj")))["learner"]
        outer = learner["gradient_booster"]
        model = outer.get("gbtree", outer)["model"]
        trees = model["trees"]
        if not trees or any(int(one["tree_param"]["size_leaf_vector"]) > 1 for one in trees):
            raise NotCompilable("it has no trees, or leaves of several values")

        def joined(key: str, dtype: type = np.int64) -> np.ndarray:
            return np.concatenate([one[key] for one in trees]).astype(dtype)

        def lengths(key: str) -> np.ndarray:
            return np.array([len(one[key]) for one in trees])

        sizes = lengths("left_children")
        roots, left = starts_of(sizes), joined("left_children")
        offsets, conditions = roots.repeat(sizes), joined("split_conditions", np.float32)
        owners = joined("categories_nodes") + roots.repeat(lengths("categories_nodes"))
        self._splits = Splits(
            roots=roots,
            left=np.where(left < 0, -1, left + offsets),
            right=joined("right_children") + offsets,
            feature=joined("split_indices"),
            threshold=_just_below(conditions),
            nan_goes_left=joined("default_left", bool),
            zero_as_nan=np.zeros(len(left), bool),
            is_categorical=joined("split_type", bool),
            members=np.stack([owners.repeat(joined("categories_sizes")), joined("categories")]),
            members_side=1,
        )
        self._latest: tuple[str, BoostedTrees] | None = None
        self._objective: str = learner["objective"]["name"]
        self._classes, self._round_starts = np.array(model["tree_info"]), model["iteration_indptr"]
        self._leaf_numbers, self._values = counted_within(sizes), conditions

        rows = self._sample(booster.num_features())
        matrix = import_extra("xgboost").DMatrix(rows, nthread=1)
        # The margins of no rounds, since releases differ in how they derive them from `base_score`.
        self._intercepts = booster.predict(
            matrix, output_margin=True, iteration_range=(1, 1), validate_features=False
        ).reshape(_CHECKED_ROWS, -1)[0]
        weights = np.array(outer.get("weight_drop", model.get("weight_drop", ())), np.float32)
        self._is_dart = len(weights) > 0
        if self._is_dart:
            # Before 3.3 it adds the intercept to each leaf, and takes it away again.
            own = self._intercepts[self._classes].repeat(sizes) * (outer["name"] == "dart")
            with np.errstate(all="ignore"):  # an inner node's value is its threshold
                self._values = (conditions + own - own) * weights.repeat(sizes)
        reached = booster.predict(matrix, pred_leaf=True, validate_features=False)
        margins = booster.inplace_predict(rows, predict_type="margin", validate_features=False)
        self._check(roots + reached.reshape(_CHECKED_ROWS, -1).astype(int), margins)

    def chosen(self, rounds: tuple[int, int], missing: float, *, has_base: bool) -> BoostedTrees:
        """The trees of these rounds. An end of 0 means the last."""
        count = len(self._round_starts) - 1
        first, end = rounds[0], rounds[1] or count
        if not 0 <= first < end <= count:
            raise NotCompilable("iteration_range has rounds that the model lacks, or none")
        if has_base and (self._is_dart or len(self._intercepts) > 1):
            raise NotCompilable("a base margin needs one class, and no dart")
        own = slice(self._round_starts[first], self._round_starts[end])
        key, latest = repr((first, end, missing)), self._latest
        if not latest or latest[0] != key:
            latest = self._latest = key, self._laid_out(own, missing)
        return latest[1]

    def java_link(self, margin: str) -> str:
        if self._objective not in _LINKS:
            raise NotCompilable(f"only XGBoost has the link of {self._objective}")
        return _LINKS[self._objective].format(margin)

    def _laid_out(self, own: slice, missing: float) -> BoostedTrees:
        with np.errstate(over="ignore"):
            missing = float(np.float32(missing))
        zero_as_nan = np.full(len(self._values), missing == 0)
        nodes, order, categories = replace(
            self._splits, roots=self._splits.roots[own], zero_as_nan=zero_as_nan
        ).laid_out()
        return BoostedTrees(
            nodes,
            values=self._values[order],
            leaf_numbers=self._leaf_numbers[order],
            categories=categories,
            classes=self._classes[own],
            intercepts=self._intercepts,
            in_floats=True,
            missing=missing or np.nan,
        )

    def _sample(self, width: int) -> sparse.csr_matrix:
        """Rows that reach various leaves, since their values are some splits' thresholds."""
        splits, draws = self._splits, np.random.default_rng(0)
        usable = (splits.left >= 0) & ~splits.is_categorical & (abs(splits.threshold) < 1e38)
        nodes = np.flatnonzero(usable)
        count = _CHECKED_ROWS * _CHECKED_FEATURES if len(nodes) else 0
        drawn = draws.choice(nodes, count)
        cells = np.arange(count) % _CHECKED_ROWS * width + splits.feature[drawn]
        cells, firsts = np.unique(cells, return_index=True)
        values = splits.threshold[drawn[firsts]].astype(np.float32)
        return sparse.csr_matrix((values, np.divmod(cells, width)), (_CHECKED_ROWS, width))

    def _check(self, leaves: np.ndarray, expected: np.ndarray) -> None:
        """Guards against a release or a processor that adds the leaves in another way."""
        expected = expected.reshape(_CHECKED_ROWS, -1)
        for at, intercept in enumerate(self._intercepts):
            values = self._values[leaves[:, self._classes == at]]
            sums = np.insert(values, 0, intercept, axis=1).cumsum(axis=1)[:, -1]
            if not np.array_equal(sums, expected[:, at]):
                raise NotCompilable("this XGBoost rounds its sums in another way")


def _just_below(conditions: np.ndarray) -> np.ndarray:
    """Doubles that no float lies between. XGBoost sends a value that equals its own right."""
    exact = conditions.astype(float).clip(-_INFINITE, _INFINITE)
    return exact - np.maximum(abs(exact) * 2.0**-30, 1e-60)
