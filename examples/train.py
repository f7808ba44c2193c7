"""Trains a pipeline on a table, prints its held-out quality and its report, and saves it.

It is an ordinary pyspark.ml job: only the imports from spark_dist differ.
"""

import argparse
import re
import sys

from pyspark.errors import PySparkException
from pyspark.ml import feature
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.clustering import KMeans
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.regression import LinearRegression
from pyspark.sql import SparkSession
from pyspark.sql import types as T
from sources import InputError, hadoop_path, read

from spark_dist import Pipeline, evaluation
from spark_dist.cli import csv_options
from spark_dist.errors import SparkDistError
from spark_dist.utils.column_names import as_sql, quote


def parse_arguments(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", nargs="?", help="a Parquet, LIBSVM or CSV path (default: New York's flights)")
    add("--format", choices=["parquet", "libsvm", "csv"], help="default: by its name and its start")
    add("--task", choices=["classify", "regress", "cluster"], default="classify")
    add("--label", default="label", help="the label column")
    add("--features", nargs="+", help="default: 'features', or all other numbers and strings")
    add("--components", type=int, help="reduce the features to this many with PCA first")
    add("--clusters", type=int, default=10)
    add("--output", default="output/model", help="where to save the model")
    add("--overwrite", action="store_true", help="replace what is at a given --output")
    add = csv_options.add_options(parser).add_argument
    add("--text", nargs="+", default=[], metavar="NAME", help="columns that hold categories")
    add("--case-sensitive", action="store_true", help="labels such as a and A are two classes")
    options = parser.parse_args(arguments)
    options.overwrite |= options.output == parser.get_default("output")
    return options


def resolve(frame, name):
    """The column's path and its type. A name that is no column's may be a nested field."""
    matches = [own for own in frame.columns if own.lower() == name.lower()]
    if not matches and name.partition(".")[0] not in frame.columns:
        raise InputError(f"there is no column '{name}'. There are: {', '.join(frame.columns)}")
    path = quote(matches[0]) if matches else name
    return path, frame.selectExpr(as_sql(path)).schema[0].dataType


def plain(name):
    """A name without dots and backticks, which stays apart from one that has underscores."""
    return name.replace("`", "").replace(".", "__")


def feature_columns(frame, options):
    if options.features or "features" in frame.columns:
        return options.features or ["features"]
    names = []
    for field in frame.schema:
        if field.name.lower() == options.label.lower():
            continue
        if isinstance(field.dataType, T.NumericType | T.StringType | T.BooleanType):
            names.append(field.name)
        else:
            print(f"left out column '{field.name}', of type {field.dataType.simpleString()}")
    if not names:
        raise InputError("there are no columns of numbers or strings to use as features")
    return names


def feature_stages(frame, names):
    """The stages that make one vector of these columns, and that vector's name."""
    spellings = {own.lower(): own for own in frame.columns}
    names = [spellings.get(name.lower(), name) for name in names]
    columns = {name: resolve(frame, name) for name in names}
    if len(names) == 1 and isinstance(columns[names[0]][1], VectorUDT | T.ArrayType):
        return [], names[0]
    copies, numbers, strings, vectors = [], [], [], []
    for position, (name, (path, kind)) in enumerate(columns.items()):
        is_boolean, is_odd = kind == T.BooleanType(), name != plain(name)
        # Feature stages take no booleans, and before Spark 4 not every name.
        if is_boolean or (is_odd and frame.sparkSession.version.startswith("3.")):
            name, sql = (
                re.sub(r"\W", "_", f"{plain(name)}_{position}", flags=re.ASCII),
                as_sql(path),
            )
            copies.append(f"{f'double({sql})' if is_boolean else sql} AS {quote(name)}")
        elif is_odd:
            name = path
        by_kind = {T.StringType: strings, VectorUDT: vectors}
        by_kind.get(type(kind), numbers).append(name)
    filled, indices, encoded = (
        [f"{plain(name)}_{suffix}" for name in some]
        for some, suffix in ((numbers, "filled"), (strings, "index"), (strings, "one_hot"))
    )
    stages = []
    if copies:
        statement = f"SELECT *, {', '.join(copies)} FROM __THIS__"
        stages.append(feature.SQLTransformer(statement=statement))
    if numbers:
        stages.append(feature.Imputer(inputCols=numbers, outputCols=filled, strategy="median"))
    if strings:
        keep = {"handleInvalid": "keep"}
        stages.append(feature.StringIndexer(inputCols=strings, outputCols=indices, **keep))
        stages.append(feature.OneHotEncoder(inputCols=indices, outputCols=encoded))
    parts = filled + encoded + vectors
    return [*stages, feature.VectorAssembler(inputCols=parts, outputCol="assembled")], "assembled"


def make_stages(frame, options):
    stages, features = feature_stages(frame, feature_columns(frame, options))
    if options.components:
        stages.append(feature.PCA(k=options.components, inputCol=features, outputCol="components"))
        features = "components"
    if options.task == "cluster":
        return [*stages, KMeans(k=options.clusters, seed=1, featuresCol=features)]
    label = options.label
    path, kind = resolve(frame, label)
    if options.task == "classify" and kind == T.StringType():
        source = label if label == plain(label) else path
        stages.append(feature.StringIndexer(inputCol=source, outputCol="label_index"))
        label = "label_index"
    linear = LogisticRegression if options.task == "classify" else LinearRegression
    return [*stages, linear(featuresCol=features, labelCol=label, regParam=1e-3)]


def describe_quality(model, held_out, options):
    last = model.stages[-1]
    if options.task == "cluster":
        return f"cost {last.summary.trainingCost:.6g}, cluster sizes {last.summary.clusterSizes}"
    if options.task == "regress":
        name, evaluator = "R2", evaluation.RegressionEvaluator(metricName="r2")
    else:
        name = "accuracy"
        evaluator = evaluation.MulticlassClassificationEvaluator(metricName=name)
    score = evaluator.setLabelCol(last.getLabelCol()).evaluate(model.transform(held_out))
    return f"held-out {name} {score:.4f}"


def main(options):
    spark = SparkSession.builder.appName("spark_dist example").getOrCreate()
    files, output = hadoop_path(spark, options.output)
    if files.exists(output) and not options.overwrite:
        sys.exit(f"{options.output} exists. Add --overwrite to replace it.")
    frame = read(spark, options)
    training, held_out = frame, None
    if options.task != "cluster":
        label = as_sql(resolve(frame, options.label)[0])
        if unlabeled := frame.where(f"{label} IS NULL").count():
            print(f"left out {unlabeled:,} rows without a label")
        training, held_out = frame.where(f"{label} IS NOT NULL").randomSplit([0.8, 0.2], seed=1)
    model = Pipeline(stages=make_stages(frame, options)).fit(training)
    print(f"\n{model.fitReport}\n\n{describe_quality(model, held_out, options)}")
    model.write().overwrite().save(options.output)
    print(f"saved to {options.output}: PipelineModel.load opens it on any Spark")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (InputError, SparkDistError, PySparkException) as error:
        sys.exit(f"error: {error}")
