"""xgboost.spark, set as nearly as it can be to one of MLlib's tree ensembles."""

import importlib.util
import math
from typing import Any

from pyspark.sql import SparkSession

from spark_dist.cluster.survey import survey


def xgboost_like(stock: Any, spark: SparkSession) -> Any:
    """None for other estimators, and where xgboost is not installed."""
    boosted, forest = stock.hasParam("lossType"), stock.hasParam("numTrees")
    if not (boosted or forest) or importlib.util.find_spec("xgboost") is None:
        return None
    from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

    classifies = stock.hasParam("probabilityCol")
    params = {
        "max_depth": stock.getMaxDepth(),
        "max_bin": stock.getMaxBins(),
        "tree_method": "hist",
    }
    if boosted:
        params |= {"n_estimators": stock.getMaxIter(), "learning_rate": stock.getStepSize()}
    else:
        params |= {
            "n_estimators": 1,
            "num_parallel_tree": stock.getNumTrees(),
            "learning_rate": 1.0,
        }
        # The share of rows in a bootstrap sample, and MLlib's share of 256 features.
        params |= {"subsample": 1 - 1 / math.e, "colsample_bynode": 1 / 16 if classifies else 1 / 3}
    return (SparkXGBClassifier if classifies else SparkXGBRegressor)(
        label_col=stock.getLabelCol(), num_workers=survey(spark.sparkContext).slots, **params
    )
