"""Programs that cache the flights, and time an application's first fit and the same fit again.

Spark runs this file. Its arguments are an estimator's name, the flights' Parquet folder, and a
folder for its output.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyspark.ml import Estimator, classification, clustering, feature, recommendation, regression
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

_RATINGS = 100_000

PROGRAMS: dict[str, Callable[[], Estimator]] = {
    "LinearRegression": regression.LinearRegression,
    "GeneralizedLinearRegression": partial(
        regression.GeneralizedLinearRegression, family="binomial"
    ),
    "AFTSurvivalRegression": partial(
        regression.AFTSurvivalRegression, labelCol="rating", censorCol="label"
    ),
    "DecisionTreeRegressor": regression.DecisionTreeRegressor,
    "RandomForestRegressor": regression.RandomForestRegressor,
    "GBTRegressor": regression.GBTRegressor,
    "LogisticRegression": classification.LogisticRegression,
    "LinearSVC": classification.LinearSVC,
    "NaiveBayes": classification.NaiveBayes,
    "MultilayerPerceptronClassifier": partial(
        classification.MultilayerPerceptronClassifier, layers=[4, 8, 2], maxIter=20, seed=1
    ),
    "DecisionTreeClassifier": classification.DecisionTreeClassifier,
    "RandomForestClassifier": classification.RandomForestClassifier,
    "GBTClassifier": classification.GBTClassifier,
    "KMeans": partial(clustering.KMeans, k=8, seed=1),
    "BisectingKMeans": partial(clustering.BisectingKMeans, seed=1),
    "GaussianMixture": partial(clustering.GaussianMixture, maxIter=10, seed=1),
    "LDA": partial(clustering.LDA, k=3, maxIter=5, seed=1),
    "PCA": partial(feature.PCA, k=2, inputCol="features"),
    "Word2Vec": partial(feature.Word2Vec, inputCol="words", seed=1),
    "ALS": partial(recommendation.ALS, seed=1),
}


def prepared(flights: DataFrame, name: str) -> DataFrame:
    """Four numbers and a label. ALS and Word2Vec get columns of their own kinds."""
    rating = (F.col("distance") / 1000).alias("rating")
    if name == "ALS":
        user, item = (F.col("id") % 5000).alias("user"), F.col("sched_dep_time").cast("int")
        return flights.where(F.col("id") < _RATINGS).select(user, item.alias("item"), rating)
    if name == "Word2Vec":
        return flights.select(F.array("carrier", "origin", "dest").alias("words"))
    numbers = F.array("month", "day", F.col("sched_dep_time") / 100, F.abs("dep_delay") / 10)
    features = array_to_vector(numbers.cast("array<double>")).alias("features")
    return flights.select(features, F.col("late").alias("label"), rating)


def main(name: str, data: str, output: str) -> None:
    flights = SparkSession.builder.getOrCreate().read.parquet(f"file://{data}")
    rows, steps = prepared(flights, name).cache(), {}
    rows.count()
    for step in ("first fit", "second fit"):
        start = time.perf_counter()
        PROGRAMS[name]().fit(rows)
        steps[step] = time.perf_counter() - start
    found = {"seconds": sum(steps.values()), "steps": steps, "quality": {}}
    Path(output, "result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
