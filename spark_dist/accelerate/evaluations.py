"""pyspark's evaluators and statistics under `install`. Each takes pyspark's own function first."""

import time
from collections.abc import Callable
from typing import TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException, PythonException
from pyspark.ml import evaluation
from pyspark.sql import DataFrame

from spark_dist.accelerate.ledger import LEDGER
from spark_dist.errors import Cancelled, DataError, RankError, SettingError, UnsupportedError

T = TypeVar("T")

_EVALUATORS = (
    evaluation.BinaryClassificationEvaluator,
    evaluation.ClusteringEvaluator,
    evaluation.MulticlassClassificationEvaluator,
    evaluation.RegressionEvaluator,
)


def evaluate(
    original: Callable[..., float], evaluator: evaluation.JavaEvaluator, dataset: DataFrame
) -> float:
    """What the executors' JVMs cannot do goes to MLlib, which starts no Python worker either."""
    from spark_dist.bridge.evaluating import measure_in_jvm
    from spark_dist.bridge.params import set_only_in_jvm

    reason = None
    if type(evaluator) not in _EVALUATORS:
        reason = "spark_dist does not have this evaluator"
    elif names := set_only_in_jvm(evaluator):
        reason = f"{', '.join(names)} was set on its JVM object"

    def measure() -> float:
        try:
            return measure_in_jvm(evaluator, dataset)
        except SettingError as error:
            if isinstance(error.__cause__, PythonException):  # only the user's plan runs Python
                raise error.__cause__ from None
            raise

    name = type(evaluator).__name__
    return _recorded(name, dataset, reason, measure, lambda: original(evaluator, dataset))


def correlate(
    original: Callable[..., DataFrame], dataset: DataFrame, column: str, method: str = "pearson"
) -> DataFrame:
    from spark_dist.stat import _correlations

    arguments = dataset, column, method
    return _recorded(
        "Correlation",
        dataset,
        None,
        lambda: _correlations(*arguments),
        lambda: original(*arguments),
    )


def test_independence(
    original: Callable[..., DataFrame],
    dataset: DataFrame,
    featuresCol: str,
    labelCol: str,
    flatten: bool = False,
) -> DataFrame:
    from spark_dist.stat import _independence

    arguments = dataset, featuresCol, labelCol, flatten
    return _recorded(
        "ChiSquareTest",
        dataset,
        None,
        lambda: _independence(*arguments),
        lambda: original(*arguments),
    )


def _recorded(
    name: str,
    dataset: DataFrame,
    reason: str | None,
    accelerated: Callable[[], T],
    with_mllib: Callable[[], T],
) -> T:
    """MLlib gets whatever spark_dist refuses: it answers some such input, often with NaN.

    A job that fails raises Spark's own error, as it does in MLlib.
    """
    from spark_dist.cluster.settings import is_remote

    start = time.perf_counter()
    if not reason and is_remote(dataset.sparkSession):
        reason = "over Spark Connect, the server is as quick"
    if not reason:
        try:
            result = accelerated()
        except (DataError, SettingError, UnsupportedError) as refusal:
            reason = str(refusal)
        except (RankError, Cancelled) as error:
            if isinstance(error.__cause__, PySparkException | Py4JJavaError):
                raise error.__cause__ from None
            raise
    if reason:
        result = with_mllib()
    LEDGER.add(name, reason, time.perf_counter() - start, "evaluation")
    return result
