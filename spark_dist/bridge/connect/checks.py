"""Validation of Params over Spark Connect.

The server checks single values. A client cannot run MLlib's checks across Params, so they are
repeated here.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from pyspark.errors import IllegalArgumentException, PySparkException
from pyspark.ml import Estimator
from pyspark.sql import DataFrame, SparkSession

from spark_dist.bridge.connect.building import has_constructor, is_built
from spark_dist.bridge.connect.scratch import scratch_folder
from spark_dist.bridge.params import value_of
from spark_dist.bridge.persistence.files import require_part
from spark_dist.cluster.backends.connect.jars import service
from spark_dist.cluster.backends.connect.preparation import runs_our_java
from spark_dist.cluster.backends.connect.session import activated
from spark_dist.errors import SettingError, SparkDistError, UnsupportedError
from spark_dist.stages import Fitted

_USUAL_OUTPUTS = ("predictionCol", "rawPredictionCol", "probabilityCol", "outputCol")
_LINKS = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "identity", "log"),
}


def check_params(estimator: Any, dataset: DataFrame) -> None:
    stock, spark = estimator._stock(), dataset.sparkSession
    if has_constructor(estimator) and runs_our_java(spark):
        check = service("ParamCheck", f"{stock._java_obj} {stock.uid}")
        check._paramMap = stock._paramMap
        _ = check._transform(spark.range(0)).schema
    else:
        _check_by_saving(stock, spark)
    for problem in _problems(estimator, dataset):
        raise SettingError(problem)


def check_feature_models(
    first: Estimator, classes: Iterable[type[Fitted]], spark: SparkSession
) -> None:
    """Tries the scratch folder, by saving the `first` estimator, if a model may need it."""
    learned = [one for one in classes if one.estimator]
    if learned and not (all(is_built(one, spark) for one in learned) and runs_our_java(spark)):
        _check_by_saving(first, spark)


def _check_by_saving(stock: Any, spark: SparkSession) -> None:
    """Saving makes the server check each value, and shows that the model will get there too."""
    with activated(spark), scratch_folder(spark) as folder:
        try:
            stock.write().save(folder)
            require_part(spark, folder, "metadata")
        except IllegalArgumentException:
            raise
        except (PySparkException, SparkDistError) as error:
            said = str(error).partition("\n")[0]
            if "given invalid value" in said:
                raise
            raise UnsupportedError(
                f"models go to the server through {folder}, which does not work ({said}). Set "
                "spark.dist.scratchDir to a folder that the server and its executors share."
            ) from error


def _problems(estimator: Any, dataset: DataFrame) -> Iterator[str]:
    def value(name: str) -> Any:
        return value_of(estimator, name)

    outputs = [name for name in map(value, _USUAL_OUTPUTS + estimator.spec.outputs) if name]
    for name in outputs:
        if name in dataset.columns or outputs.count(name) > 1:
            yield f"the output column '{name}' already exists"
    if value("contributionsCol"):
        yield "contributionsCol is not available over Spark Connect"
    if value("loss") == "huber" and (value("solver") == "normal" or value("elasticNetParam")):
        yield "loss='huber' takes neither solver='normal' nor an elasticNetParam above 0"
    on_intercepts = any(value(f"{end}BoundsOnIntercepts") is not None for end in ("lower", "upper"))
    bounded = any(value(f"{end}BoundsOnCoefficients") is not None for end in ("lower", "upper"))
    if (bounded or on_intercepts) and value("elasticNetParam"):
        yield "bounds take only an L2 penalty, so elasticNetParam must be 0"
    if on_intercepts and not value("fitIntercept"):
        yield "bounds on intercepts need fitIntercept=True"
    alpha = value("docConcentration")
    if alpha is not None and (len(alpha) not in (1, value("k")) or min(alpha) < 0):
        yield "docConcentration must have one value or k, and none below 0"
    if (value("topicConcentration") or 0) < 0:
        yield "topicConcentration must not be below 0"
    links = _LINKS.get((value("family") or "").lower())
    if links and value("link") and value("link").lower() not in links:
        yield f"the {value('family')} family takes the links {', '.join(links)}"
