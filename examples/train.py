"""Trains a pipeline, prints its held-out quality and fit reports, and saves it.

It is an ordinary pyspark.ml job: only the imports from spark_dist differ.
"""

import argparse
import sys

from pyspark.errors import PySparkException
from pyspark.ml import Pipeline, evaluation
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from pyspark.sql.types import NumericType

from spark_dist.classification import LogisticRegression
from spark_dist.clustering import KMeans
from spark_dist.errors import SparkDistError
from spark_dist.feature import PCA
from spark_dist.regression import LinearRegression


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", nargs="?", help="a Parquet or LIBSVM path (default: a set from scikit-learn)")
    add("--format", choices=["parquet", "libsvm"], help="default: Parquet, unless it is text")
    add("--task", choices=["classify", "regress", "cluster"], default="classify")
    add("--label", default="label", help="the label column")
    add("--features", nargs="+", help="default: 'features', or all other numeric columns")
    add("--components", type=int, help="reduce the features to this many with PCA first")
    add("--clusters", type=int, default=10)
    add("--output", default="output/model", help="where to save the model")
    add("--overwrite", action="store_true", help="replace what is at a given --output")
    options = parser.parse_args()
    options.overwrite |= options.output == parser.get_default("output")
    return options


def hadoop_path(spark, name):
    path = spark._jvm.org.apache.hadoop.fs.Path(name)
    return path.getFileSystem(spark._jsc.hadoopConfiguration()), path


def read(spark, options):
    if options.data is None:
        from sklearn import datasets

        load = datasets.load_diabetes if options.task == "regress" else datasets.load_digits
        features, labels = load(return_X_y=True)
        rows = zip(map(Vectors.dense, features), labels.astype(float).tolist(), strict=True)
        return spark.createDataFrame(list(rows), ["features", "label"])
    if options.format is None:
        start = spark.read.text(options.data).head()
        options.format = "parquet" if not start or start[0].startswith("PAR1") else "libsvm"
    frame = spark.read.format(options.format).load(options.data)
    if options.format == "libsvm" and options.task == "classify":
        frame = frame.replace(-1.0, 0.0, "label")  # LIBSVM's two classes are -1 and +1
    return frame


def make_stages(frame, options):
    numeric = [field.name for field in frame.schema if isinstance(field.dataType, NumericType)]
    names = options.features or ["features"] * ("features" in frame.columns)
    names = names or [name for name in numeric if name.lower() != options.label.lower()]
    one_column = len(names) == 1 and names[0] not in numeric
    inputs = {"featuresCol": names[0]} if one_column else {"featuresCols": names}
    stages = []
    if options.components:
        source = {"inputCol": names[0]} if one_column else inputs
        stages.append(PCA(k=options.components, outputCol="components", **source))
        inputs = {"featuresCol": "components"}
    if options.task == "cluster":
        return [*stages, KMeans(k=options.clusters, seed=1, **inputs)]
    linear = LogisticRegression if options.task == "classify" else LinearRegression
    return [*stages, linear(labelCol=options.label, regParam=1e-3, **inputs)]


def describe_quality(model, held_out, options):
    if options.task == "cluster":
        summary = model.stages[-1].summary
        return f"cost {summary.trainingCost:.6g}, cluster sizes {summary.clusterSizes}"
    label = held_out[options.label].cast("double").alias("label")
    scored = model.transform(held_out).select(label, "prediction")
    if options.task == "regress":
        return f"held-out R2 {evaluation.RegressionEvaluator(metricName='r2').evaluate(scored):.4f}"
    evaluator = evaluation.MulticlassClassificationEvaluator(metricName="accuracy")
    return f"held-out accuracy {evaluator.evaluate(scored):.4f}"


def main(options):
    spark = SparkSession.builder.appName("spark_dist example").getOrCreate()
    files, output = hadoop_path(spark, options.output)
    if files.exists(output) and not options.overwrite:
        sys.exit(f"{options.output} exists. Add --overwrite to replace it.")
    frame = read(spark, options)
    training, held_out = frame, None
    if options.task != "cluster":
        training, held_out = frame.randomSplit([0.8, 0.2], seed=1)
    model = Pipeline(stages=make_stages(frame, options)).fit(training)
    for stage in model.stages:
        print(f"\n{type(stage).__name__}\n{stage.fitReport}")
    print(f"\n{describe_quality(model, held_out, options)}")
    model.write().overwrite().save(options.output)
    print(f"saved to {options.output}: PipelineModel.load opens it on any Spark")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (SparkDistError, PySparkException) as error:
        sys.exit(f"error: {error}")
