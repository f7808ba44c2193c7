"""`VarianceThresholdSelector`."""

from collections.abc import Sequence

import numpy as np

from spark_dist.algorithms.features.reductions import reduce_over_ranks
from spark_dist.algorithms.features.selectors.base import Selector
from spark_dist.algorithms.statistics.f_tests import Spread
from spark_dist.collective import Group
from spark_dist.stages import Input, Params, register
from spark_dist.stages.steps import matrix_of


@register("VarianceThresholdSelectorModel", estimator="VarianceThresholdSelector")
class VarianceThresholdSelectorModel(Selector):
    """The features whose sample variance exceeds the threshold. One with a NaN is dropped."""

    @classmethod
    def check(cls, params: Params) -> None:
        params.number("varianceThreshold", 0)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> Selector:
        spread = reduce_over_ranks(
            inputs[0], group, lambda column: Spread.of(matrix_of(column)), Spread.merge
        )
        return cls.of_spread(params, spread)

    @classmethod
    def of_spread(cls, params: Params, spread: Spread) -> Selector:
        return cls(np.flatnonzero(spread.variances > params.number("varianceThreshold")))
