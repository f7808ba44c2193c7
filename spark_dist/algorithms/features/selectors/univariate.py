"""`ChiSqSelector` and `UnivariateFeatureSelector`, which test each feature against the label."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.algorithms.features.selectors.base import Selector
from spark_dist.algorithms.statistics.chi_square import Contingency
from spark_dist.algorithms.statistics.f_tests import ClassSums, Spread
from spark_dist.collective import Group
from spark_dist.engines.matrix import arrays_of
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.errors import UnsupportedError
from spark_dist.stages import Input, InvalidValue, Params, Schema, register
from spark_dist.stages.fitted import not_numeric
from spark_dist.stages.params import require
from spark_dist.stages.steps import matrix_of, refuse_nulls

Summary: TypeAlias = Contingency | ClassSums | Spread

MODES = {"numTopFeatures": 50, "percentile": 0.1, "fpr": 0.05, "fdr": 0.05, "fwe": 0.05}
"""The ways to select, with their default thresholds."""
MAX_CELLS = 1 << 23
"""The most classes times features of a chi-square test, which counts each pair's zeros."""
_SUMMARIES: dict[tuple[str, str], type[Summary]] = {
    ("categorical", "categorical"): Contingency,
    ("continuous", "categorical"): ClassSums,
    ("continuous", "continuous"): Spread,
}


def summary_class(params: Params) -> type[Summary]:
    """What the test needs of the rows, by the types of the features and of the label."""
    if params.class_name == "ChiSqSelector":
        return Contingency
    types = params.text("featureType"), params.text("labelType")
    require(types in _SUMMARIES, "no test suits its featureType and labelType")
    return _SUMMARIES[types]


def require_few_cells(classes: int, width: int) -> None:
    if classes * width > MAX_CELLS:
        raise UnsupportedError(f"the classes times the features exceed {MAX_CELLS:,}")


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

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> Selector:
        kind, names = summary_class(params), (params.text("featuresCol"), params.text("labelCol"))

        def summarize(features: Vectors, label: Numbers) -> Summary:
            refuse_nulls(label, 1)
            if not (matrix := matrix_of(features)).shape[1]:
                raise UnsupportedError("there is no feature to select")
            if kind is Spread:
                return Spread.of(matrix, label.values)
            _require_categories(label.values)
            if kind is ClassSums:
                return ClassSums.of(matrix, label.values)
            _require_categories(arrays_of(matrix)[0])
            require_few_cells(len(np.unique(label.values)), matrix.shape[1])
            return Contingency.of(matrix, label.values, names)

        merge: Callable[..., Summary] = _merge_counts if kind is Contingency else kind.merge
        return cls.of_summary(
            params, reduce_over_ranks(inputs[0], group, summarize, merge, inputs[1])
        )

    @classmethod
    def of_summary(cls, params: Params, summary: Summary) -> Selector:
        raise NotImplementedError


@register("ChiSqSelectorModel", estimator="ChiSqSelector")
class ChiSqSelectorModel(_Supervised):
    """The categorical features that depend most on a categorical label, in ascending order."""

    @classmethod
    def check(cls, params: Params) -> None:
        params.choice("selectorType", list(MODES))
        for mode in MODES:
            _check_threshold(params, mode, mode)

    @classmethod
    def of_summary(cls, params: Params, summary: Summary) -> Selector:
        mode = params.text("selectorType")
        return cls(np.sort(select(_p_values(summary), mode, params.number(mode))))


@register("UnivariateFeatureSelectorModel", estimator="UnivariateFeatureSelector")
class UnivariateFeatureSelectorModel(_Supervised):
    """The features that depend most on the label, by the test that suits their types."""

    @classmethod
    def check(cls, params: Params) -> None:
        summary_class(params)
        mode = params.choice("selectionMode", list(MODES))
        if params.is_set("selectionThreshold"):
            _check_threshold(params, "selectionThreshold", mode)

    @classmethod
    def of_summary(cls, params: Params, summary: Summary) -> Selector:
        mode, is_set = params.text("selectionMode"), params.is_set("selectionThreshold")
        threshold = params.number("selectionThreshold") if is_set else MODES[mode]
        return cls(select(_p_values(summary), mode, threshold))


def _check_threshold(params: Params, name: str, mode: str) -> None:
    if mode == "numTopFeatures":
        require(params.number(name, 1, 2**31 - 1).is_integer(), f"{name} is not a whole number")
    else:
        params.number(name, 0, 1)


def _merge_counts(one: Contingency, other: Contingency) -> Contingency:
    require_few_cells(len(one.by_label.keys() | other.by_label.keys()), one.width)
    return one.merge(other)


def _require_categories(values: np.ndarray) -> None:
    if np.isnan(values).any():
        raise UnsupportedError("a category is NaN")


def _p_values(summary: Summary) -> np.ndarray:
    if isinstance(summary, Contingency):
        return summary.test().p_values
    if isinstance(summary, Spread) and summary.count < 3:
        raise InvalidValue("must have at least three rows")
    if isinstance(summary, ClassSums) and not 1 < len(summary.labels) < summary.spread.count:
        raise InvalidValue("must have at least two classes, and fewer classes than rows", 1)
    return summary.p_values()
