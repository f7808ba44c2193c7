"""What the summary says that a program could gain."""

import re
from collections import OrderedDict

import pytest
from pyspark.ml.clustering import KMeans
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.sql import functions as F

import spark_dist
from spark_dist.accelerate import ledger
from spark_dist.cluster.backends.classic.jvm import java_names
from spark_dist.cluster.reuse.repeats import REPEATS, Repeat, Repeats, Work


class Frame:
    pass


@pytest.fixture
def rows(spark, monkeypatch):
    monkeypatch.setattr(REPEATS, "_tally", OrderedDict())
    monkeypatch.setattr(ledger, "_LEAST_SECONDS", 0.0)
    spark_dist.install(summary=False)
    yield spark.range(40, numPartitions=1).selectExpr("double(id % 7) x", "double(id) label")
    spark_dist.uninstall()


def advised():
    pattern = r"(\d+) loads .* took [\d.]+ s, and each ran (.*) again\. .* cache\(\)"
    found = (re.match(pattern, text) for text in spark_dist.summary().advice)
    return sorted((one[2], int(one[1])) for one in found)


def evaluate(frame):
    return RegressionEvaluator(predictionCol="x").evaluate(frame)


def test_a_python_udf_is_counted_as_often_as_it_ran_until_it_is_cached(spark, rows):
    calls = spark.sparkContext.accumulator(0)

    @F.udf("double")
    def clean(x):
        calls.add(1)
        return x

    def program(frame):
        frame = VectorAssembler(inputCols=["x"], outputCol="features").transform(frame)
        train, test = frame.randomSplit([0.7, 0.3], seed=1)
        KMeans(k=2, maxIter=1).fit(train)
        RegressionEvaluator().evaluate(LinearRegression().fit(train).transform(test))

    cleaned = rows.withColumn("x", clean("x"))
    program(cleaned)
    assert advised() == [("the Python UDF clean", 3)] and calls.value == 3 * 40
    summary = spark_dist.summary()
    assert str(summary).endswith(summary.advice[0]) and summary.advice[0] in summary._repr_html_()
    try:
        program(cleaned.cache())
    finally:
        cleaned.unpersist()
    assert advised() == [("the Python UDF clean", 3)] and calls.value == 4 * 40


def test_sources_and_python_operators_are_named(spark, rows, tmp_path):
    java_names().java.lang.System.setProperty("derby.stream.error.file", str(tmp_path / "log"))
    url = "jdbc:derby:memory:advice;create=true"
    rows.write.jdbc(url, "t", mode="overwrite")
    mapped = rows.mapInPandas(lambda batches: batches, rows.schema)
    for frame in (spark.read.jdbc(url, "t"), mapped, rows.rdd.map(tuple).toDF(rows.schema)):
        evaluate(frame)
        evaluate(frame.where("x > 0"))
    names = "a JDBC read", "the computation of an RDD", "the operator MapInPandas"
    assert advised() == [(name, 2) for name in names]


def test_no_advice_where_a_cache_would_save_nothing(rows):
    absolute = F.udf(abs, "double")
    unread = rows.withColumn("unread", absolute("x"))
    for offset in (1, 2):
        evaluate(rows.withColumn("x", absolute(F.col("x") - offset)))  # other work each time
        evaluate(unread)
        evaluate(rows.withColumn("x", F.rand()))
    assert advised() == []


def test_the_tally_lists_the_costliest_repeats_and_is_bounded():
    tally, frame = Repeats(), Frame()

    def load(name, *times):
        tally.note(frame, name and Work(name, "1"))
        for seconds in times:
            tally.add_load(frame, seconds)

    load("once", 9.0)
    load("quick again", 9.0, 0.5)
    load("slow", 1.0, 2.0)
    load("slower", 1.0, 2.0, 2.0)
    load(None, 5.0, 5.0)
    assert tally.costing(1.0) == [Repeat("slower", 3, 5.0, 1.0), Repeat("slow", 2, 3.0, 1.0)]
    for number in range(99):
        load(str(number), 1.0)
    assert [one.name for one in tally.costing(1.0)] == ["slower"]
