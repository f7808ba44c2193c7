"""The same seed gives pyspark's folds, on frames that Spark runs differently for fewer columns."""

import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, tuning
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import MaxAbsScaler, VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.sql import functions as F

from spark_dist import regression
from spark_dist.bridge.tuning.row_order import ColumnDependence
from spark_dist.cluster.reuse.cache import CACHE
from spark_dist.tuning import CrossValidator, TrainValidationSplit
from tests.support.pipelines import counted


def numbers(spark):
    values = "sha1(string(id)) AS unread", "id", "sin(id) AS x", "sin(id) + cos(id * id) AS label"
    return spark.range(200, numPartitions=2).selectExpr(*values)


def text(spark, folder, mode):
    lines = (f"{'?' if n % 7 == 0 else n},{n % 11},{n * n % 13}\n" for n in range(200))
    (folder / "rows.csv").write_text("".join(lines))
    return spark.read.csv(str(folder / "rows.csv"), "unread int, x double, label double", mode=mode)


def assert_tunes_as_pyspark(frame, cls, *, scales=False):
    def tuned(tuner, last):
        stages = [VectorAssembler(inputCols=["x"], outputCol="features"), last(regParam=0.1)]
        stages[1:1] = [MaxAbsScaler(inputCol="features", outputCol="scaled")] * scales
        settings = {"estimatorParamMaps": [{}], "evaluator": RegressionEvaluator(), "seed": 7}
        model = tuner(estimator=Pipeline(stages=stages), **settings).fit(frame)
        scores = model.avgMetrics if cls is CrossValidator else model.validationMetrics
        return [*scores, *model.bestModel.stages[-1].coefficients]

    cached = frame.sparkSession._jsc.getPersistentRDDs
    before = set(cached())
    found = tuned(cls, regression.LinearRegression)
    CACHE.clear()  # the packed blocks
    assert set(cached()) <= before
    assert_allclose(found, tuned(getattr(tuning, cls.__name__), LinearRegression))


@pytest.fixture
def adaptive(spark):
    before = spark.conf.get("spark.sql.adaptive.enabled")
    spark.conf.set("spark.sql.adaptive.enabled", "true")
    yield spark
    spark.conf.set("spark.sql.adaptive.enabled", before)


@pytest.mark.parametrize(("cls", "scales"), [(CrossValidator, False), (TrainValidationSplit, True)])
def test_after_a_repartition(spark, cls, scales):
    assert_tunes_as_pyspark(numbers(spark).repartition(3), cls, scales=scales)


@pytest.mark.slow
def test_after_a_shuffle_whose_partitions_are_merged(adaptive):
    joined = numbers(adaptive).join(adaptive.range(200).hint("merge"), "id")
    assert_tunes_as_pyspark(joined, TrainValidationSplit)


@pytest.mark.parametrize(
    "pick", [lambda rows: rows.sample(0.5, 1), lambda rows: rows.where(F.rand(1) < 0.5)]
)
@pytest.mark.slow
def test_the_best_model_has_the_rows_of_a_plain_fit(spark, pick):
    assert_tunes_as_pyspark(pick(numbers(spark).repartition(3)), TrainValidationSplit)


@pytest.mark.slow
def test_lines_that_are_malformed_in_an_unread_column(spark, tmp_path):
    assert_tunes_as_pyspark(text(spark, tmp_path, "DROPMALFORMED"), TrainValidationSplit)


def test_only_such_frames_are_cached(adaptive, tmp_path):
    def depends(frame):
        found = ColumnDependence(frame)
        return found.order, found.rows

    plain = numbers(adaptive)
    parts = plain.randomSplit([0.5, 0.5], 1)
    for frame in (plain, *parts, plain.union(plain), text(adaptive, tmp_path, "PERMISSIVE")):
        assert depends(frame) == (False, False)
    shuffled = plain.repartition(3)
    assert depends(shuffled) == depends(plain.distinct()) == (True, False)
    try:
        shuffled.cache().count()
        assert depends(shuffled.where("id > 0")) == (False, False)
        assert depends(shuffled.union(plain.repartition(2))) == (True, False)
        plain.write.bucketBy(2, "id").option("path", str(tmp_path / "b")).saveAsTable("bucketed")
        assert depends(adaptive.table("bucketed")) == (True, False)
    finally:
        shuffled.unpersist()
        adaptive.sql("DROP TABLE IF EXISTS bucketed")


def test_a_shuffled_frame_is_evaluated_once(spark):
    rows, read = counted(numbers(spark))
    last = regression.LinearRegression(featuresCols=["x"])
    tuner = CrossValidator(estimator=last, estimatorParamMaps=[{}], evaluator=RegressionEvaluator())
    tuner.fit(rows.repartition(3))
    assert read.value == 200
