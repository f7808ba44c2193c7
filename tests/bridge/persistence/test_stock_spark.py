"""Saved models open in a new process that cannot import spark_dist."""

import subprocess
import sys

import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import StandardScaler
from pyspark.ml.functions import array_to_vector, vector_to_array

from spark_dist.bridge.persistence.conversions import SQL_MAKES_VECTORS
from spark_dist.bridge.registry import estimators
from spark_dist.bridge.stock_type import stock_class
from spark_dist.classification import OneVsRest
from tests.support.cases import CASES, ours
from tests.support.frames import dataset, with_words
from tests.support.scoring import by_mllib

LOADER = """
import importlib, sys
sys.modules["spark_dist"] = None
from pyspark.sql import DataFrame, SparkSession

settings = {"spark.ui.enabled": "false", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
settings["spark.sql.codegen.wholeStage"] = "false"
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
folder = sys.argv[1]
rows = spark.read.parquet(f"{folder}/rows")
for saved in sys.argv[2:]:
    name, module, cls = saved.split(":")
    in_python = getattr(importlib.import_module(f"pyspark.{module}"), cls).load(f"{folder}/{name}")
    in_python.transform(rows).write.parquet(f"{folder}/{name}-python")
    if name == "classes":  # pyspark saves any pipeline with a OneVsRestModel for Python alone
        continue
    in_jvm = getattr(spark._jvm, f"org.apache.spark.{module}.{cls}").load(f"{folder}/{name}")
    DataFrame(in_jvm.transform(rows._jdf), spark).write.parquet(f"{folder}/{name}-jvm")
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_models_and_pipelines_load_without_the_package(spark, tmp_path):
    values = vector_to_array("features")
    frame = dataset(spark, "breast_cancer").withColumns({"a": values[0], "b": values[1]})
    frame = frame.withColumns({"user": frame.id % 7, "item": frame.id % 5})
    frame = with_words(frame).withColumn("floats", values.cast("array<float>"))
    vectors = frame.withColumn("floats", array_to_vector("floats"))
    (frame if SQL_MAKES_VECTORS else vectors).coalesce(1).write.parquet(str(tmp_path / "rows"))
    models = {name: (ours(name).fit(frame), CASES[name].output) for name in estimators()}
    stages = [
        StandardScaler(inputCol="features", outputCol="scaled"),
        ours("PCA", inputCol="scaled"),
        ours("KMeans", featuresCols=["a", "b"], predictionCol="cluster", distanceCol="gap"),
        ours(
            "GaussianMixture",
            featuresCol="projected",
            predictionCol="part",
            probabilityCol="shares",
            logDensityCol="density",
        ),
        ours("LogisticRegression", featuresCol="projected"),
    ]
    models["pipeline"] = Pipeline(stages=stages).fit(frame), "cluster, part, probability"
    of_arrays = ours("GBTClassifier", featuresCol="floats")
    models["arrays"] = Pipeline(stages=[of_arrays]).fit(frame), "probability"
    each_class = OneVsRest(classifier=ours("LinearSVC"), featuresCol="floats")
    models["classes"] = Pipeline(stages=[each_class]).fit(frame), "prediction"
    models["distances"] = ours("KMeans", distanceCol="gap").fit(frame), "prediction"
    listed = []
    for name, (model, _) in models.items():
        model.save(str(tmp_path / name))
        module = stock_class(type(model)).__module__.removeprefix("pyspark.")
        module = module.removesuffix(".pipeline")
        listed.append(f"{name}:{module}:{type(model).__name__}")
    subprocess.run([sys.executable, "-c", LOADER, tmp_path, *listed], check=True, cwd=tmp_path)
    for name, (model, columns) in models.items():
        wanted = ["id", *columns.split(", ")]
        expected = sorted(by_mllib(model, frame).select(wanted).collect())
        for side in ("python",) if name == "classes" else ("python", "jvm"):
            scored = spark.read.parquet(str(tmp_path / f"{name}-{side}"))
            assert sorted(scored.select(wanted).collect()) == expected
