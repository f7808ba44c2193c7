"""What the linear estimators share."""

from typing import Any

from pyspark.ml.param import Params

HONOURED = (
    *("featuresCol", "labelCol", "weightCol", "predictionCol"),
    *("regParam", "elasticNetParam", "fitIntercept", "standardization", "maxIter", "tol"),
)
BLOCK_SIZE = {
    "maxBlockSizeInMB": "the size of packed blocks (0: chosen for the route; at most 256)"
}
REINTERPRETED = {
    **BLOCK_SIZE,
    "aggregationDepth": "the depth of the tree that merges large one-pass sums",
}


def linear_options(estimator: Params) -> dict[str, Any]:
    """The fields of `LinearOptions`."""
    params = {
        "reg_param": "regParam",
        "elastic_net": "elasticNetParam",
        "fit_intercept": "fitIntercept",
        "standardization": "standardization",
        "max_iter": "maxIter",
        "tol": "tol",
    }
    return {field: estimator.getOrDefault(name) for field, name in params.items()}
