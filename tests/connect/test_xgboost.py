"""XGBoost's estimators over Spark Connect, beside `xgboost.spark` and XGBoost itself."""

import pytest
import xgboost
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import TrainValidationSplit
from xgboost import spark as stock

import spark_dist
from spark_dist.bridge.boosters import xgboost_release
from spark_dist.xgboost import SparkXGBClassifier, SparkXGBRanker
from tests.support import boosters
from tests.support.boosters import column_of, matrix_of
from tests.support.scoring import by_mllib, compiled, is_compiled

pytestmark = pytest.mark.skipif(not xgboost_release.supports_connect(), reason="needs XGBoost 3.3")
SERVER = {"spark.master": "local[2]"}
SMALL = {"n_estimators": 6, "max_depth": 3}
TABLE = boosters.records()


@pytest.fixture(scope="module")
def frame(server):
    return boosters.frame_of(server, TABLE).localCheckpoint()


def test_the_model_is_xgboost_sparks(spark, frame, tmp_path):
    params = {**SMALL, "validation_indicator_col": "held_out", "weight_col": "code"}
    SparkXGBClassifier(**params, num_workers=2).save(str(tmp_path / "estimator"))
    model = SparkXGBClassifier.load(str(tmp_path / "estimator")).fit(frame)
    theirs = stock.SparkXGBClassifier(**params).fit(frame)
    assert type(model) is type(theirs) and len(model.fitReport.ranks) == 2
    for _ in range(2):
        model.write().overwrite().save(str(tmp_path / "model"))
    loaded = stock.SparkXGBClassifierModel.load(str(tmp_path / "model"))
    spark.conf.set("spark.dist.scoring", "compiled")
    expected, scored = column_of(theirs.transform(frame), "probability"), compiled(model, frame)
    assert is_compiled(scored)
    for one in (scored, by_mllib(model, frame), loaded.transform(frame)):
        assert_allclose(column_of(one, "probability"), expected, atol=1e-5)


@pytest.mark.slow
def test_ranking(spark, frame):
    model = SparkXGBRanker(qid_col="query", label_col="grade", num_workers=1, **SMALL).fit(frame)
    table = TABLE.sort_values("query", kind="stable")
    own = xgboost.XGBRanker(n_jobs=1, **SMALL)
    own.fit(matrix_of(table), table["grade"], group=[20] * 60)
    found = column_of(model.transform(frame), "prediction")
    assert_allclose(found, own.predict(matrix_of(TABLE)), atol=1e-5)


@pytest.mark.slow
def test_install_takes_over_a_tuned_pipeline(spark, frame, tmp_path):
    booster = stock.SparkXGBRegressor(features_col="both", label_col="target", max_depth=3)
    assembler = VectorAssembler(inputCols=["x", "code"], outputCol="both", handleInvalid="keep")
    tuner = TrainValidationSplit(
        estimator=Pipeline(stages=[assembler, booster]),
        estimatorParamMaps=[{booster.n_estimators: rounds} for rounds in (1, 6)],
        evaluator=RegressionEvaluator(labelCol="target"),
    )
    spark_dist.install(summary=False)
    try:
        alone = booster.fit(assembler.transform(frame), {booster.n_estimators: 6})
        tuned = tuner.fit(frame)
        tuned.bestModel.save(str(tmp_path / "model"))
        scored = PipelineModel.load(str(tmp_path / "model")).transform(frame)
    finally:
        spark_dist.uninstall()
    assert alone.fitReport.rows == tuned.fitReport.rows == len(TABLE)
    x = TABLE[["x", "code"]].to_numpy()
    expected = xgboost.XGBRegressor(n_jobs=1, **SMALL).fit(x, TABLE["target"]).predict(x)
    for one in (scored, alone.transform(assembler.transform(frame))):
        assert_allclose(column_of(one, "prediction"), expected, atol=1e-5)
