"""Ordinary `pyspark.ml` programs, which know nothing of spark_dist. Spark runs this file.

Its arguments are a program's name, its Parquet folder, and a folder for its output.
"""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pyspark.ml import Estimator, Model, Pipeline, feature
from pyspark.ml.classification import GBTClassifier, LogisticRegression, RandomForestClassifier
from pyspark.ml.clustering import LDA, KMeans
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    ClusteringEvaluator,
    Evaluator,
    MulticlassClassificationEvaluator,
    RegressionEvaluator,
)
from pyspark.ml.regression import GBTRegressor
from pyspark.ml.stat import Correlation
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

NUMBERS = [
    *("month", "day", "sched_dep_time", "sched_arr_time", "dep_delay", "distance"),
    *("temp", "humid", "wind_speed", "precip", "pressure", "visib", "built", "seats"),
]
CATEGORIES = ["carrier", "origin", "dest", "manufacturer"]
FILLED = [f"{name}_filled" for name in NUMBERS]
INDICES = [f"{name}_index" for name in CATEGORIES]
PRODUCTS = {
    f"{a}_{b}": (a, b) for a, b in [*itertools.combinations_with_replacement(NUMBERS, 2)][:100]
}
# The click log's numbers, and its strings with how many values each can take.
COUNTS = [f"count_{number}" for number in range(8)]
KEYS = {"device": 10, "country": 30, "site": 1000, "ad": 30_000, "page": 300_000, "user": 3_000_000}


class Job:
    """A program's rows, with the seconds of its steps and the metrics that it found."""

    def __init__(self, rows: DataFrame, output: Path) -> None:
        self.training, self.held_out = rows.where("NOT held_out"), rows.where("held_out")
        self.output = output
        self.seconds: dict[str, float] = {}
        self.quality: dict[str, float] = {}
        self.route, self.spilled_bytes = "", 0

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start

    def fit(self, estimator: Estimator) -> Model:
        with self.step("fit"):
            model = estimator.fit(self.training)
        if report := getattr(model, "fitReport", None):  # stock models have none
            self.route = report.route
            self.spilled_bytes = sum(rank.spilled_bytes for rank in report.ranks)
        return model

    def finish(self, model: Model, evaluators: dict[str, Evaluator]) -> None:
        """Evaluates the model on the held-out rows, writes its predictions, and saves it."""
        with self.step("evaluate"):
            scored = model.transform(self.held_out)
            self.quality |= {name: one.evaluate(scored) for name, one in evaluators.items()}
        with self.step("write"):
            scored.select("id", "prediction").write.parquet(f"file://{self.output}/predictions")
        self.save(model)

    def save(self, model: Model) -> None:
        with self.step("save"):
            model.save(f"file://{self.output}/model")  # type: ignore[attr-defined]


def cleaning_stages() -> list:
    return [
        feature.Imputer(inputCols=NUMBERS, outputCols=FILLED, strategy="median"),
        feature.StringIndexer(inputCols=CATEGORIES, outputCols=INDICES, handleInvalid="keep"),
    ]


def churn_pipeline() -> Pipeline:
    categories = [*INDICES, "hour_bucket"]
    encoded = [f"{name}_one_hot" for name in categories]
    return Pipeline(
        stages=[
            *cleaning_stages(),
            feature.QuantileDiscretizer(
                numBuckets=10, inputCol="sched_dep_time_filled", outputCol="hour_bucket"
            ),
            feature.OneHotEncoder(inputCols=categories, outputCols=encoded),
            feature.VectorAssembler(inputCols=FILLED + encoded, outputCol="assembled"),
            feature.StandardScaler(inputCol="assembled", outputCol="features"),
            LogisticRegression(labelCol="late", regParam=1e-3),
        ]
    )


def churn_evaluators() -> dict[str, Evaluator]:
    return {
        "AUC": BinaryClassificationEvaluator(labelCol="late"),
        "F1": MulticlassClassificationEvaluator(labelCol="late"),
    }


def churn(job: Job) -> None:
    model = job.fit(churn_pipeline())
    with job.step("summary"):
        job.quality["training AUC"] = model.stages[-1].summary.areaUnderROC  # type: ignore[attr-defined]
    job.finish(model, churn_evaluators())


def tree_pipeline(trees: Estimator) -> Pipeline:
    assembler = feature.VectorAssembler(inputCols=FILLED + INDICES, outputCol="features")
    return Pipeline(stages=[*cleaning_stages(), assembler, trees])


def boosting_pipeline() -> Pipeline:
    trees = GBTRegressor(labelCol="arr_delay", maxIter=50, maxDepth=6, maxBins=128, seed=1)
    return tree_pipeline(trees)


def boosting(job: Job) -> None:
    model = job.fit(boosting_pipeline())
    job.finish(model, {"RMSE": RegressionEvaluator(labelCol="arr_delay")})


def tuned(job: Job) -> None:
    pipeline, evaluators = churn_pipeline(), churn_evaluators()
    last = pipeline.getStages()[-1]
    grid = ParamGridBuilder().addGrid(last.getParam("regParam"), [1e-2, 1e-3])
    grid.addGrid(last.getParam("elasticNetParam"), [0.0, 0.5])
    tuner = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=grid.build(),
        evaluator=evaluators["AUC"],
        numFolds=3,
        parallelism=2,
        seed=1,
    )
    job.finish(job.fit(tuner), evaluators)


def segments(job: Job) -> None:
    with job.step("correlation"):
        (matrix,) = Correlation.corr(job.training, "pixels").collect()[0]
        job.quality["a correlation"] = float(matrix[400, 401])
    stages: list = [
        feature.StandardScaler(inputCol="pixels", outputCol="scaled", withMean=True),
        feature.PCA(k=50, inputCol="scaled", outputCol="features"),
        KMeans(k=30, seed=1),
    ]
    job.finish(job.fit(Pipeline(stages=stages)), {"silhouette": ClusteringEvaluator()})


def forest(job: Job) -> None:
    model = job.fit(RandomForestClassifier(featuresCol="pixels", numTrees=50, maxDepth=10, seed=1))
    job.finish(model, {"accuracy": MulticlassClassificationEvaluator(metricName="accuracy")})


def text_pipeline() -> Pipeline:
    stages: list = [
        feature.RegexTokenizer(inputCol="text", outputCol="tokens", pattern="[^a-z]+"),
        feature.StopWordsRemover(inputCol="tokens", outputCol="terms"),
        feature.CountVectorizer(inputCol="terms", outputCol="counts", minDF=2),
        feature.IDF(inputCol="counts", outputCol="features"),
        feature.StringIndexer(inputCol="part", outputCol="label"),
        LogisticRegression(regParam=0.05),
    ]
    return Pipeline(stages=stages)


def text(job: Job) -> None:
    job.finish(job.fit(text_pipeline()), {"F1": MulticlassClassificationEvaluator()})


def topics(job: Job) -> None:
    """Its steps are separate fits, so that each has a time."""
    stages: list = [
        feature.RegexTokenizer(inputCol="text", outputCol="tokens", pattern="[^a-z]+"),
        feature.StopWordsRemover(inputCol="tokens", outputCol="terms"),
        feature.CountVectorizer(inputCol="terms", outputCol="features", vocabSize=20_000),
    ]
    with job.step("vocabulary"):
        counter = Pipeline(stages=stages).fit(job.training)
    training, held_out = map(counter.transform, (job.training, job.held_out))
    with job.step("LDA"):
        model = LDA(k=30, maxIter=40, seed=1).fit(training)
    with job.step("perplexity"):
        job.quality["log perplexity"] = model.logPerplexity(held_out)
    with job.step("Word2Vec"):
        words = feature.Word2Vec(inputCol="tokens", outputCol="embedded", seed=1).fit(training)
        job.quality["similarity of the nearest word"] = words.findSynonymsArray("water", 1)[0][1]


def products_pipeline() -> Pipeline:
    """A hundred products of two numbers, each with an imputer and a discretizer of its own."""
    stages: list = []
    for name in PRODUCTS:
        stages.append(feature.Imputer(inputCol=name, outputCol=f"{name}_filled"))
        stages.append(
            feature.QuantileDiscretizer(
                numBuckets=8, inputCol=f"{name}_filled", outputCol=f"{name}_bucket"
            )
        )
    buckets = [f"{name}_bucket" for name in PRODUCTS]
    stages.append(feature.VectorAssembler(inputCols=buckets, outputCol="features"))
    stages.append(LogisticRegression(labelCol="late", regParam=1e-3))
    return Pipeline(stages=stages)


def many_stages(job: Job) -> None:
    products = {name: F.col(a).cast("double") * F.col(b) for name, (a, b) in PRODUCTS.items()}
    job.training, job.held_out = (one.withColumns(products) for one in (job.training, job.held_out))
    job.finish(job.fit(products_pipeline()), churn_evaluators())


def click_stages(keys: list[str], *, encodes: bool) -> list:
    filled, indices = [f"{name}_filled" for name in COUNTS], [f"{name}_index" for name in keys]
    stages: list = [
        feature.Imputer(inputCols=COUNTS, outputCols=filled),
        feature.StringIndexer(inputCols=keys, outputCols=indices, handleInvalid="keep"),
    ]
    encoded = [f"{name}_one_hot" for name in keys] if encodes else indices
    stages += [feature.OneHotEncoder(inputCols=indices, outputCols=encoded)] * encodes
    return [*stages, feature.VectorAssembler(inputCols=filled + encoded, outputCol="features")]


def fit_clicks(job: Job, stages: list) -> None:
    model = job.fit(Pipeline(stages=stages))
    with job.step("evaluate"):
        evaluator = BinaryClassificationEvaluator(labelCol="clicked")
        job.quality["AUC"] = evaluator.evaluate(model.transform(job.held_out))


def clicks(job: Job) -> None:
    last = LogisticRegression(labelCol="clicked", regParam=0.1)
    fit_clicks(job, [*click_stages([*KEYS], encodes=True), last])


def clicks_boosting(job: Job) -> None:
    narrow = [name for name, values in KEYS.items() if values < 32]
    fit_clicks(
        job, [*click_stages(narrow, encodes=False), GBTClassifier(labelCol="clicked", seed=1)]
    )


# These only fit and save, for the jobs that score.
def save_churn(job: Job) -> None:
    job.save(job.fit(churn_pipeline()))


def save_boosting(job: Job) -> None:
    trees = GBTClassifier(labelCol="late", maxIter=50, maxDepth=6, maxBins=128, seed=1)
    job.save(job.fit(tree_pipeline(trees)))


def save_forest(job: Job) -> None:
    trees = RandomForestClassifier(labelCol="late", numTrees=100, maxDepth=12, maxBins=128, seed=1)
    job.save(job.fit(tree_pipeline(trees)))


def save_text(job: Job) -> None:
    job.save(job.fit(text_pipeline()))


def save_products(job: Job) -> None:
    job.save(job.fit(products_pipeline()))


PROGRAMS = {
    one.__name__: one
    for one in (
        *(churn, boosting, tuned, segments, forest, text, topics, many_stages),
        *(clicks, clicks_boosting),
        *(save_churn, save_boosting, save_forest, save_text, save_products),
    )
}


def main(program: str, data: str, output: str) -> None:
    rows = SparkSession.builder.getOrCreate().read.parquet(f"file://{data}")
    rows.count()
    job, start = Job(rows, Path(output)), time.perf_counter()
    PROGRAMS[program](job)
    found = {"seconds": time.perf_counter() - start, "steps": job.seconds, "quality": job.quality}
    found |= {"route": job.route, "spilled_bytes": job.spilled_bytes}
    Path(output, "result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
