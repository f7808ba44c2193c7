"""`ChiSqSelector` and `UnivariateFeatureSelector`, which test each feature against the label."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.algorithms.features.selectors.base import Selector
from spark_dist.algorithms.statistics.chi_square import Contingency
from spark_dist.algorithms.statistics.f_tests import ClassSums, Spread
from spark_dist.collective import Group
from spark_dist.engines.matrix import HostMatrix, arrays_of
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.errors import UnsupportedError
from spark_dist.stages import Input, InvalidValue, Params, Schema, register
from spark_dist.stages.fitted import not_numeric
from spark_dist.stages.params import require
from spark_dist.stages.steps import matrix_of, refuse_nulls

T = TypeVar("T")

MODES = {"numTopFeatures": 50, "percentile": 0.1, "fpr": 0.05, "fdr": 0.05, "fwe": 0.05}
"""The ways to select, with their default thresholds."""


def select(p_values: np.ndarray, mode: str, threshold: float) -> np.ndarray:
    """The features to keep. Where the best few are, those come first: NaN last, and ties by index.

    MLlib takes a p-value as 1 − CDF, so all below 2⁻⁵⁴ tie at 0.
    """
    rounded, width = 1 - (1 - p_values), len(p_values)
    if mode in ("fpr", "fwe"):
        return np.flatnonzero(rounded < (threshold if mode == "fpr" else threshold / width))
    order = np.argsort(rounded, kind="stable")
    if mode == "fdr":  # the procedure of Benjamini and Hochberg
        passing = np.flatnonzero(rounded[order] <= threshold / width * np.arange(1, width + 1))
        return order[: passing.max(initial=-1) + 1]
    return order[: int(threshold if mode == "numTopFeatures" else width * threshold)]


class _Supervised(Selector):
    """A selector that reads the label too."""

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        super().declare(params, schema)
        label = params.text("labelCol")
        require(schema.storage(label) is not None, not_numeric(label))
        schema.read(label, "number", with_metadata=False)


@register("ChiSqSelectorModel", estimator="ChiSqSelector")
class ChiSqSelectorModel(_Supervised):
    """The categorical features that depend most on a categorical label, in ascending order."""

    @classmethod
    def check(cls, params: Params) -> None:
        params.choice("selectorType", list(MODES))
        for mode in MODES:
            _check_threshold(params, mode, mode)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> Selector:
        mode = params.text("selectorType")
        return cls(np.sort(select(_chi_square(params, inputs, group), mode, params.number(mode))))


@register("UnivariateFeatureSelectorModel", estimator="UnivariateFeatureSelector")
class UnivariateFeatureSelectorModel(_Supervised):
    """The features that depend most on the label, by the test that suits their types."""

    @classmethod
    def check(cls, params: Params) -> None:
        types = params.text("featureType"), params.text("labelType")
        require(types in _TESTS, "no test suits its featureType and labelType")
        mode = params.choice("selectionMode", list(MODES))
        if params.is_set("selectionThreshold"):
            _check_threshold(params, "selectionThreshold", mode)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> Selector:
        mode, is_set = params.text("selectionMode"), params.is_set("selectionThreshold")
        threshold = params.number("selectionThreshold") if is_set else MODES[mode]
        test = _TESTS[params.text("featureType"), params.text("labelType")]
        return cls(select(test(params, inputs, group), mode, threshold))


def _check_threshold(params: Params, name: str, mode: str) -> None:
    if mode == "numTopFeatures":
        require(params.number(name, 1, 2**31 - 1).is_integer(), f"{name} is not a whole number")
    else:
        params.number(name, 0, 1)


def _summary(
    inputs: Sequence[Input],
    group: Group,
    summarize: Callable[[HostMatrix, np.ndarray], T],
    merge: Callable[[T, T], T],
) -> T:
    def of_batch(features: Vectors, label: Numbers) -> T:
        refuse_nulls(label, 1)
        if not (matrix := matrix_of(features)).shape[1]:
            raise UnsupportedError("there is no feature to select")
        return summarize(matrix, label.values)

    return reduce_over_ranks(inputs[0], group, of_batch, merge, inputs[1])


def _require_categories(values: np.ndarray) -> np.ndarray:
    if np.isnan(values).any():
        raise UnsupportedError("a category is NaN")
    return values


def _chi_square(params: Params, inputs: Sequence[Input], group: Group) -> np.ndarray:
    names = params.text("featuresCol"), params.text("labelCol")

    def count(matrix: HostMatrix, label: np.ndarray) -> Contingency:
        _require_categories(arrays_of(matrix)[0])
        return Contingency.of(matrix, _require_categories(label), names)

    return _summary(inputs, group, count, Contingency.merge).test().p_values


def _anova(params: Params, inputs: Sequence[Input], group: Group) -> np.ndarray:
    def add_up(matrix: HostMatrix, label: np.ndarray) -> ClassSums:
        return ClassSums.of(matrix, _require_categories(label))

    sums = _summary(inputs, group, add_up, ClassSums.merge)
    if not 1 < len(sums.labels) < sums.spread.count:
        raise InvalidValue("must have at least two classes, and fewer classes than rows", 1)
    return sums.p_values()


def _regression(params: Params, inputs: Sequence[Input], group: Group) -> np.ndarray:
    spread = _summary(inputs, group, Spread.of, Spread.merge)
    if spread.count < 3:
        raise InvalidValue("must have at least three rows")
    return spread.p_values()


_TESTS = {
    ("categorical", "categorical"): _chi_square,
    ("continuous", "categorical"): _anova,
    ("continuous", "continuous"): _regression,
}
"""By the types of the features and of the label."""
