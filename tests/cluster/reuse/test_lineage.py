"""Which frames have a key, and which have the same one. Few of these tests run a job."""

import os
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import StorageLevel
from pyspark.ml import feature
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.sql import Window
from pyspark.sql import functions as F

from spark_dist.bridge.compiling.compiled import transform_stock
from spark_dist.bridge.models import java
from spark_dist.cluster.backends.classic import jvm
from spark_dist.cluster.reuse.lineage import key_of


def numbers(spark):
    return spark.range(0, 40, 1, 2).selectExpr("id", "double(id % 7) AS x", "id % 3 AS g")


def write(path, values):
    """Files of as many values have the same size."""
    pq.write_table(pa.table({"x": values}), path, compression="none", use_dictionary=False)


def test_each_change_of_the_rows_gives_another_key_and_a_rebuilt_frame_the_same(spark):
    def frames():
        rows = numbers(spark)
        one, other = rows.alias("a"), rows.alias("b")
        joined = one.join(other, F.expr("a.id = b.id + 1"))
        expressions = ["x + 1", "x + 2", "x - 1", "1 - x", "x + 0d", "x + -0d", "float(x)", "g"]
        expressions += ["if(g > 0, x, null)", "if(g > 1, x, null)", "rand(1)", "rand(2)"]
        expressions += ["nvl(x, 1)", "x >= 1 AND x <= 2", "g IN (1, 2)", "g IN (1, 3)", "log(x)"]
        drawn = rows.selectExpr("*", "rand(1) AS r")
        return [
            rows,
            rows.selectExpr("if(g > 0, rand(1), 0) AS x"),
            drawn.selectExpr("if(g > 0, r, 0) AS x"),
            rows.where("g > 0 AND rand(1) < 0.5"),
            drawn.where("g > 0 AND r < 0.5"),
            *(rows.selectExpr(f"{text} AS x") for text in expressions),
            *(rows.where(text) for text in ("g = 1", "g = 2", "id = 1")),
            *rows.randomSplit([1.0, 2.0], 1),
            *rows.randomSplit([1.0, 2.0], 2),
            rows.sample(0.5, 1),
            spark.range(0, 40, 1, 3).selectExpr("double(id % 7) AS x"),
            rows.union(rows),
            rows.union(rows.select("id", "g", "x")),
            rows.select("x").distinct(),
            rows.select("x", "g").distinct(),
            rows.groupBy("g").agg(F.min("x").alias("x")),
            rows.groupBy("g").agg(F.max("x").alias("x")),
            rows.groupBy("id").agg(F.max("x").alias("x")),
            joined.select("a.x"),
            joined.select("b.x"),
            one.join(other, F.expr("a.id = b.id + 1"), "left").select("a.x"),
            rows.selectExpr("explode(array(x, g)) AS x"),
            rows.na.drop().na.fill(0.0),
            rows.repartition(3),
            rows.orderBy("x"),
        ]

    keys, again = ([key_of(frame, ["x"]) for frame in frames()] for _ in range(2))
    assert [at for at, key in enumerate(keys) if not key] == []
    assert len(set(keys)) == len(keys) and keys == again


def test_names_and_unread_columns_are_no_part_of_a_key(spark):
    rows = numbers(spark)
    more = rows.withColumns({"now": F.current_timestamp(), "own": F.udf(abs, "long")("g")})
    renamed = more.withColumnRenamed("x", "a.b").alias("other")
    assert key_of(renamed, ["a.b"]) == key_of(rows, ["X"]) is not None
    assert key_of(more) is None
    nested = rows.selectExpr("struct(x, g) AS s")
    assert len({None, key_of(nested, ["s.x"]), key_of(nested, ["s.g"])}) == 3


def test_what_may_change_has_no_key(spark):
    rows = numbers(spark)
    shuffled, window = rows.repartition(3, "g"), Window.orderBy("g")
    expressions = [
        "rand()",
        "uuid()",
        "current_timestamp()",
        "current_date()",
        "unix_timestamp()",
        "timestamp(concat('n', 'ow'))",
        "to_timestamp('now')",
        "reflect('java.lang.System', 'nanoTime')",
        "input_file_name()",
        "(SELECT 1)",
    ]
    local = spark.sparkContext.parallelize([(1.0,), (2.0,)])
    frames = [
        *(rows.selectExpr(f"{text} AS x") for text in expressions),
        rows.where("current_date() > date'2000-01-01'"),
        rows.withColumn("x", F.udf(abs, "double")("x")),
        rows.withColumn("x", F.pandas_udf(lambda x: x, "double")("x")),
        rows.withColumn("own", F.udf(abs, "long")("g")).randomSplit([1.0, 1.0], 1)[0],
        rows.mapInArrow(lambda batches: batches, rows.schema),
        shuffled.sample(0.5, 1),
        shuffled.randomSplit([1.0, 1.0], 1)[0],
        shuffled.withColumn("x", F.rand(1)),
        shuffled.withColumn("x", F.monotonically_increasing_id()),
        rows.sortWithinPartitions("g").sample(0.5, 1),
        rows.limit(5),
        rows.dropDuplicates(["g"]),
        rows.groupBy("g").agg(F.first("x").alias("x")),
        rows.withColumn("x", F.row_number().over(window)),
        rows.observe("seen", F.count("x")),
        spark.createDataFrame(local.map(lambda row: row), "x double"),
    ]
    assert [at for at, frame in enumerate(frames) if key_of(frame, ["x"])] == []


def test_a_users_function_in_the_jvm_has_no_key(spark, monkeypatch):
    source = """package users;
    public class Clock implements org.apache.spark.sql.api.java.UDF1<Object, Object> {
      public Object call(Object x) { return Double.valueOf((double) System.nanoTime()); }
    }"""
    monkeypatch.setattr(
        jvm, "java_sources", lambda *some: {"users/Clock.java": source} if some else {}
    )
    double = java.spark_package().sql.types.DataTypes.DoubleType
    clock = jvm.Helpers(["users"]).new("Clock")
    jvm.java_session(spark).udf().register("users_clock", clock, double)
    frame = numbers(spark).selectExpr("users_clock(x) AS x")
    assert jvm.java_frame(frame).queryExecution().analyzed().deterministic()
    assert key_of(frame) is None


def test_local_rows_have_a_key(spark):
    rows = [(1.0, Vectors.dense(1, 2)), (2.0, Vectors.dense(3, 4))]
    frames = [spark.createDataFrame(rows, ["x", "v"]) for _ in range(2)]
    frames += [spark.createDataFrame(pd.DataFrame({"x": [1.0, x]})) for x in (2.0, 3.0)]
    keys = [key_of(frame) for frame in frames]
    assert len({None, *keys}) == 5 and keys == [key_of(frame.select("*")) for frame in frames]


def test_a_cache_fixes_whatever_is_under_it_until_it_is_dropped(spark):
    rows = numbers(spark).withColumn("x", F.udf(abs, "double")("x"))
    first = key_of(rows.cache())
    assert first and key_of(rows) == first
    assert key_of(rows.unpersist()) is None
    assert key_of(rows.cache()) not in (None, first)
    assert key_of(rows.unpersist().persist(StorageLevel.MEMORY_ONLY)) is None
    rows.unpersist()


def test_a_replaced_view_and_changed_settings(spark):
    keys = []
    for factor in (1, 2):
        numbers(spark).selectExpr(f"x * {factor} AS x").createOrReplaceTempView("reused")
        keys.append(key_of(spark.table("reused")))
    frame = spark.table("reused")
    spark.catalog.dropTempView("reused")
    spark.conf.set("spark.dist.progress", "false")
    assert key_of(frame) == keys[1]
    spark.conf.set("spark.sql.legacy.timeParserPolicy", "LEGACY")
    keys.append(key_of(frame))
    spark.conf.unset("spark.sql.legacy.timeParserPolicy")
    assert len({None, *keys}) == 4
    spark.conf.set("spark.dist.reuse", "false")
    assert key_of(frame) is None


def test_files(spark, tmp_path):
    folder = tmp_path / "rows"
    folder.mkdir()
    for name in "ab":
        write(folder / f"{name}.parquet", [1.0, 2.0])
        os.utime(folder / f"{name}.parquet", (1e9, 1e9))

    def read(**options):
        return spark.read.schema("x double").options(**options).parquet(str(folder))

    frame = read()
    keys = [key_of(frame), key_of(read(mergeSchema=True))]
    assert key_of(read()) == keys[0]
    size = (folder / "b.parquet").stat().st_size
    write(folder / "b.parquet", [3.0, 4.0])
    os.utime(folder / "b.parquet", (1e9, 1e9))
    assert (folder / "b.parquet").stat().st_size == size
    keys.append(key_of(frame))
    shutil.copy2(folder / "a.parquet", folder / "c.parquet")
    assert key_of(frame) == keys[-1]  # Spark reads the files that it listed
    keys.append(key_of(read()))
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("textinputformat.record.delimiter", ";")
    keys.append(key_of(frame))
    hadoop.unset("textinputformat.record.delimiter")
    assert len({None, *keys}) == 6
    assert key_of(spark.read.csv(str(folder), "x double", mode="DROPMALFORMED")) is None
    (folder / "a.parquet").unlink()
    assert key_of(frame) is None


def test_a_table_that_is_added_to(spark, tmp_path):
    spark.sql(f"CREATE TABLE reused_table (x bigint) USING parquet LOCATION '{tmp_path}'")
    try:
        keys = []
        for _ in range(2):
            spark.range(0, 2, 1, 1).write.insertInto("reused_table")
            for file in tmp_path.glob("*.parquet"):
                os.utime(file, (1e9, 1e9))
            keys += [key_of(spark.table("reused_table")) for _ in range(2)]
    finally:
        spark.sql("DROP TABLE reused_table")
    assert None is not keys[0] == keys[1] != keys[2] == keys[3]


@pytest.mark.parametrize("scoring", ["mllib", "compiled"])
def test_mllibs_stages_have_a_key_that_follows_their_params(spark, scoring):
    spark.conf.set("spark.dist.scoring", scoring)
    labels = feature.StringIndexerModel.from_labels(["0", "1", "2"], "g", "index")
    stages = [
        labels,
        feature.Bucketizer(splits=[-1, 3, 9], inputCol="x", outputCol="bucket"),
        feature.VectorAssembler(inputCols=["x", "index", "bucket"], outputCol="wide"),
        feature.Normalizer(inputCol="wide", outputCol="features"),
    ]
    rows = numbers(spark).repartition(2)
    for stage in stages:
        rows = transform_stock(stage, rows)
    assert key_of(rows.withColumn("again", array_to_vector(vector_to_array("features"))))

    def scored(intercept):
        numbers = java.vector([1, 2, 3]), intercept
        model = LogisticRegressionModel(java.new_model(LogisticRegressionModel, "uid", *numbers))
        return model, transform_stock(model, rows)

    (model, frame), (_, other) = scored(0.0), scored(1.0)
    before = key_of(frame, ["prediction"])
    assert before not in (None, key_of(other, ["prediction"]))
    assert key_of(frame, ["features"]) == key_of(other, ["features"]) == key_of(rows, ["features"])
    if scoring == "compiled":
        assert key_of(transform_stock(model, rows), ["prediction"]) == before
    else:  # MLlib's UDF reads the Param as it runs
        model._java_obj.setThreshold(0.9)
        assert key_of(frame, ["prediction"]) != before
