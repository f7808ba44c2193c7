"""Programs as tutorials write them: stages fitted one by one, several models, and no cache.

They know nothing of spark_dist. Spark runs this file. Its arguments are a program's name, the
flights' Parquet folder, and a folder for its output.
"""

import contextlib
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pyspark.ml import Pipeline, feature
from pyspark.ml.classification import GBTClassifier, LogisticRegression, RandomForestClassifier
from pyspark.ml.clustering import BisectingKMeans, KMeans
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    ClusteringEvaluator,
    RegressionEvaluator,
)
from pyspark.ml.regression import GeneralizedLinearRegression
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

_NOT_FEATURES = ("id", "held_out", "arr_delay", "late")


class Job:
    """A program's rows, with the seconds of its steps and the metrics that it found."""

    def __init__(self, rows: DataFrame, output: Path) -> None:
        self.rows, self.output = rows, output
        types = {name: kind for name, kind in rows.dtypes if name not in _NOT_FEATURES}
        self.categories = [name for name, kind in types.items() if kind == "string"]
        self.numbers = [name for name, kind in types.items() if kind != "string"]
        self.seconds: Counter[str] = Counter()
        self.quality: dict[str, float] = {}

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds.update({name: time.perf_counter() - start})


def scaled(rows: DataFrame, columns: list[str]) -> DataFrame:
    rows = feature.VectorAssembler(inputCols=columns, outputCol="assembled").transform(rows)
    scaler = feature.StandardScaler(inputCol="assembled", outputCol="features")
    return scaler.fit(rows).transform(rows)


def stepwise(job: Job) -> None:
    with job.step("encode"):
        rows = job.rows.fillna(0).fillna("unknown")
        for name in job.categories:
            indexer = feature.StringIndexer(inputCol=name, outputCol=f"{name}_index")
            rows = indexer.fit(rows).transform(rows)
            encoder = feature.OneHotEncoder(inputCol=f"{name}_index", outputCol=f"{name}_one_hot")
            rows = encoder.fit(rows).transform(rows)
    with job.step("scale and split"):
        rows = scaled(rows, job.numbers + [f"{name}_one_hot" for name in job.categories])
        train, test = rows.randomSplit([0.8, 0.2], seed=1)
    classifiers: dict = {
        "logistic": LogisticRegression(labelCol="late"),
        "forest": RandomForestClassifier(labelCol="late", seed=1),
        "boosting": GBTClassifier(labelCol="late", seed=1),
    }
    for name, classifier in classifiers.items():
        with job.step(name):
            model = classifier.fit(train)
        with job.step("evaluate"):
            scored = model.transform(test)
            area = BinaryClassificationEvaluator(labelCol="late").evaluate(scored)
        with job.step("confusion matrices"):
            cells = scored.groupBy("late", "prediction").count().collect()
        right = sum(count for late, prediction, count in cells if late == prediction)
        total = sum(count for _, _, count in cells)
        job.quality |= {f"{name} AUC": area, f"{name} accuracy": right / total, "test rows": total}


def elbow(job: Job) -> None:
    with job.step("scale"):
        rows = scaled(job.rows.fillna(0), job.numbers)
    for k in range(2, 9):
        with job.step("k-means"):
            model = KMeans(k=k, seed=1).fit(rows)
        with job.step("silhouettes"):
            silhouette = ClusteringEvaluator().evaluate(model.transform(rows))
        job.quality[f"silhouette, k={k}"] = silhouette
        job.quality[f"cost, k={k}"] = model.summary.trainingCost
    with job.step("bisecting"):
        tree = BisectingKMeans(seed=1).fit(rows)
    with job.step("sizes"):
        sizes = tree.summary.clusterSizes
    job.quality["share of the largest cluster"] = max(sizes) / sum(sizes)


def formula(job: Job) -> None:
    rows = job.rows.withColumn("delay", F.greatest("dep_delay", F.lit(0.0))).fillna(0)
    train, test = rows.randomSplit([0.8, 0.2], seed=1)
    plain = "delay ~ sched_dep_time + distance + humid + wind_speed + visib + carrier + origin"
    terms = feature.RFormula(handleInvalid="skip")
    poisson = GeneralizedLinearRegression(family="poisson")
    grid = ParamGridBuilder().addGrid(poisson.regParam, [0.001, 0.1, 1.0])
    grid.addGrid(terms.formula, [plain, f"{plain} + carrier:sched_dep_time + origin:visib"])
    evaluator = RegressionEvaluator()
    tuner = TrainValidationSplit(
        estimator=Pipeline(stages=[terms, poisson]),
        estimatorParamMaps=grid.build(),
        evaluator=evaluator,
        seed=1,
    )
    with job.step("fit"):
        model = tuner.fit(train)
    with job.step("evaluate"):
        scored = model.transform(test)
        job.quality["RMSE"] = evaluator.evaluate(scored)
    with job.step("write"):
        scored.select("id", "prediction").write.parquet(f"file://{job.output}/predictions")
    with job.step("save"):
        model.save(f"file://{job.output}/model")


PROGRAMS = {one.__name__: one for one in (stepwise, elbow, formula)}


def main(program: str, data: str, output: str) -> None:
    rows = SparkSession.builder.getOrCreate().read.parquet(f"file://{data}")
    rows.count()
    job, start = Job(rows, Path(output)), time.perf_counter()
    PROGRAMS[program](job)
    found = {"seconds": time.perf_counter() - start, "steps": job.seconds, "quality": job.quality}
    Path(output, "result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
