"""`spark_dist.inspection` on LightGBM's and XGBoost's models, against the libraries' own."""

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

from spark_dist import inspection
from spark_dist.errors import SettingError
from spark_dist.lightgbm import LightGBMClassifier, LightGBMRegressor
from spark_dist.xgboost import SparkXGBClassifier, SparkXGBRegressor
from tests.support.boosters import column_of

NAMES = ["x", "code"]
pytestmark = pytest.mark.usefixtures("on_driver")


def with_lightgbm(frame, label, x):
    cls = LightGBMRegressor if label == "target" else LightGBMClassifier
    model = cls(featuresCols=NAMES, labelCol=label, numIterations=3).fit(frame)
    booster = model.getLightGBMBooster()
    return model, booster.feature_importance("gain"), booster.predict(x, pred_contrib=True)


def with_xgboost(frame, label, x):
    cls = SparkXGBRegressor if label == "target" else SparkXGBClassifier
    model = cls(features_col=NAMES, label_col=label, n_estimators=3).fit(frame)
    booster, rows = model.get_booster(), xgboost.DMatrix(x, feature_names=NAMES)
    gains = booster.get_score(importance_type="total_gain")
    return model, [gains[name] for name in NAMES], booster.predict(rows, pred_contribs=True)


@pytest.mark.slow
@pytest.mark.parametrize("fit", [with_lightgbm, with_xgboost])
@pytest.mark.parametrize(("label", "wanted"), [("target", 1), ("label", 0), ("grade", 2)])
def test_importances_and_contributions(table, frame, fit, label, wanted):
    model, gains, values = fit(frame, label, table[NAMES].to_numpy())
    assert_allclose(inspection.importances(model, frame)[NAMES], np.divide(gains, sum(gains)))
    explained = inspection.contributions(model, frame.coalesce(1), "why.not", wanted)
    explained = explained.withColumnRenamed("why.not", "why")
    keys = [*NAMES, inspection.EXPECTED_VALUE]
    found = np.array([[row[key] for key in keys] for row in column_of(explained, "why")])
    by_class = values.reshape(len(table), -1, len(keys))
    expected = {"target": by_class[:, 0], "label": -by_class[:, 0], "grade": by_class[:, -1]}
    assert_allclose(found, expected[label], atol=1e-6)
    if label != "target":
        assert_allclose(found.sum(1), column_of(explained, "rawPrediction")[:, wanted], atol=1e-5)
        with pytest.raises(SettingError, match="label must be a class"):
            inspection.contributions(model, frame, label=3)


def test_a_vectors_features_are_named_and_an_unused_one_has_no_importance(frame):
    for estimator in (
        LightGBMRegressor(labelCol="code", numIterations=1),
        SparkXGBRegressor(label_col="code", n_estimators=1, max_depth=1),
    ):
        found = inspection.importances(estimator.fit(frame), frame)
        assert dict(found) == pytest.approx({"features_2": 1, "features_0": 0, "features_1": 0})


def test_a_forests_contributions_sum_to_its_prediction(frame):
    forest = {"boostingType": "rf", "baggingFraction": 0.5, "baggingFreq": 1, "numIterations": 3}
    model = LightGBMRegressor(featuresCols=NAMES, labelCol="target", **forest).fit(frame)
    rows = inspection.contributions(model, frame.coalesce(1)).head(20)
    sums = [sum(row.contributions.values()) for row in rows]
    assert_allclose(sums, [row.prediction for row in rows])


def test_contributions_of_only_some_rounds_are_refused(frame):
    model = SparkXGBRegressor(label_col="code", n_estimators=2, iteration_range=(0, 1)).fit(frame)
    with pytest.raises(SettingError, match="iteration_range is"):
        inspection.contributions(model, frame)
