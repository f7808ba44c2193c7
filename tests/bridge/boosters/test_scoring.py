"""Compiled boosters, against the libraries' own predictors and the uncompiled `transform`."""

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp
from pyspark import cloudpickle
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as T
from scipy import special
from xgboost import spark as stock

import spark_dist
from spark_dist.algorithms.boosters.compiled import tables
from spark_dist.algorithms.boosters.lightgbm_model import LightGBMModel
from spark_dist.bridge.compiling.fitted import fitted_of
from spark_dist.bridge.params import plain_params
from spark_dist.lightgbm import (
    LightGBMClassificationModel,
    LightGBMClassifier,
    LightGBMRankerModel,
    LightGBMRegressionModel,
)
from spark_dist.xgboost import SparkXGBClassifier, SparkXGBRegressor
from tests.support.boosters import column_of
from tests.support.scoring import (
    GENERATED,
    assert_same_rows,
    by_mllib,
    compiled,
    is_compiled,
    plan_of,
    settings,
)

pytestmark = pytest.mark.usefixtures("on_driver")

WIDTH, CATEGORICAL = 5, [3, 4]
ODD = [np.nan, 0.0, -0.0, np.inf, -np.inf, 1e-40, -1e-40, 1e-60, 1e39, -1e308, -1, 0.1]
ODD_CATEGORIES = [-0.5, 0.5, 2.7, 39, 40, 41, 63, 64, 2**24, 2**31, 2**32 + 1]
slow = pytest.mark.slow


def training(classes=0):
    """Three numbers and two categories, with zeros and NaN, and a positive target or a class."""
    draws = np.random.default_rng(0)
    x = np.c_[draws.normal(size=(900, 3)).round(1), draws.integers([3, 40], size=(900, 2))]
    x[:, :2][draws.random((900, 2)) < 0.2] = 0
    x[:, 1::3][draws.random((900, 2)) < 0.15] = np.nan
    effects = np.where(np.isnan(x) | (x == 0), draws.normal(size=WIDTH), np.sin(2 * x))
    target = np.exp(effects.sum(axis=1) / 2 + 0.2 * draws.normal(size=900))
    return x, target.argsort().argsort() * classes // 900 if classes else target


def hard_rows(splits, seed):
    """Training rows, with odd values, and values on and beside the (feature, threshold) pairs."""
    draws = np.random.default_rng(seed)
    rows = draws.permutation(training()[0])[:400]
    for feature in range(WIDTH):
        own = np.array([one for at, one in splits if at == feature] or [0.0], float)
        with np.errstate(over="ignore"):
            floats = own.astype(np.float32)
        near = [np.nextafter(one, side) for one in (own, floats) for side in (-np.inf, np.inf)]
        edges = ODD_CATEGORIES if feature in CATEGORICAL else np.concatenate([own, floats, *near])
        for values, share in ((edges, 0.4), (ODD, 0.2)):
            chosen = draws.random(len(rows)) < share
            rows[chosen, feature] = draws.choice(values, chosen.sum())
    return rows


def vectors(spark, rows):
    """Runs of dense and of sparse rows, some of which store a zero."""

    def vector(at, row):
        stored = np.flatnonzero((row != 0) | (at % 5 == 0))
        return Vectors.dense(row) if at % 7 < 3 else Vectors.sparse(WIDTH, stored, row[stored])

    schema = T.StructType().add("id", "long").add("features", VectorUDT())
    listed = [(at, vector(at, row)) for at, row in enumerate(rows)]
    return spark.createDataFrame(listed, schema).coalesce(1).localCheckpoint()


def scores(model, frame, *names):
    scored = compiled(model, frame)
    assert is_compiled(scored), plan_of(scored)
    rows = sorted(scored.select("id", *names).collect(), key=lambda row: row[0])
    return [np.array([row[name] for row in rows]) for name in names]


def xgboost_model(classes=0, cls=None, fit=(), **params):
    """Trained by XGBoost alone."""
    cls = cls or (stock.SparkXGBClassifierModel if classes else stock.SparkXGBRegressorModel)
    types = ["c" if at in CATEGORICAL else "q" for at in range(WIDTH)]
    typed = {"feature_types": types, "enable_categorical": True}
    own = cls._xgb_cls()(**{"n_estimators": 8, "max_depth": 5, "n_jobs": 1, **typed, **params})
    x, y = training(classes)
    if "missing" in params:
        x = np.where(np.isnan(x), params["missing"], x)
    estimator = getattr(stock, cls.__name__.removesuffix("Model"))()
    return estimator._copyValues(cls(own.fit(x, y, **dict(fit)))), own


def xgboost_rows(own, seed):
    nodes = own.get_booster().trees_to_dataframe().dropna(subset="Split")
    return hard_rows(list(zip(nodes.Feature.str[1:].astype(int), nodes.Split, strict=True)), seed)


def as_floats(rows):
    with np.errstate(over="ignore"):
        return rows.astype(np.float32)


def lightgbm_model(cls, classes=0, **params):
    x, y = training(classes)
    data = lightgbm.Dataset(x, y, categorical_feature=CATEGORICAL, group=[30] * 30)
    small = {"num_leaves": 12, "min_data_in_leaf": 3, "min_data_per_group": 3, "cat_smooth": 1}
    booster = lightgbm.train({**small, "verbosity": -1, "num_threads": 1, **params}, data, 8)
    model = cls()
    task = "classification" if cls is LightGBMClassificationModel else "regression"
    model._fitted = LightGBMModel(task, booster.model_to_string().encode())
    return model, booster


def lightgbm_rows(booster, seed):
    nodes = booster.trees_to_dataframe().query("decision_type == '<='")
    splits = [(int(one.split_feature[-1]), one.threshold) for one in nodes.itertuples()]
    return hard_rows(splits, seed)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"missing": 0.0},
        {"missing": 0.1, "max_cat_to_onehot": 50},
        {"booster": "dart", "rate_drop": 0.4},
        {"num_parallel_tree": 3, "subsample": 0.6},
        pytest.param({"objective": "reg:absoluteerror"}, marks=slow),
        {"tree_method": "exact", "gamma": 3, "feature_types": None, "enable_categorical": False},
        pytest.param({"missing": -1.0, "grow_policy": "lossguide", "max_depth": 0}, marks=slow),
        pytest.param({"gamma": 1e9}, marks=slow),
        pytest.param({"objective": "reg:quantileerror", "quantile_alpha": 0.3}, marks=slow),
        pytest.param({"objective": "reg:squaredlogerror"}, marks=slow),
        pytest.param({"objective": "reg:pseudohubererror"}, marks=slow),
    ],
    ids=str,
)
def test_xgboosts_sums_are_its_own_to_the_bit(spark, params):
    model, own = xgboost_model(**params)
    rows = xgboost_rows(own, seed=len(str(params)))
    (found,) = scores(model, vectors(spark, rows), "prediction")
    assert_array_equal(found, own.predict(as_floats(rows)))


@pytest.mark.parametrize(
    "objective",
    [
        "reg:tweedie",
        "reg:logistic",
        "rank:ndcg",
        *(
            pytest.param(name, marks=slow)
            for name in (
                *("count:poisson", "reg:gamma", "survival:cox", "rank:map", "rank:pairwise"),
                *("binary:logistic", "binary:logitraw", "binary:hinge"),
            )
        ),
    ],
)
def test_xgboosts_links(spark, objective):
    ranks, classes = "rank" in objective, 0 if objective in ("reg:gamma", "survival:cox") else 2
    cls = stock.SparkXGBRankerModel if ranks else stock.SparkXGBRegressorModel
    model, own = xgboost_model(
        classes, cls, {"group": [30] * 30} if ranks else {}, objective=objective
    )
    rows = xgboost_rows(own, 1)
    (found,) = scores(model, vectors(spark, rows), "prediction")
    expected = own.predict(as_floats(rows))
    assert_array_max_ulp(as_floats(found), expected, 2)  # the C library's `expf` may be 1 off
    assert np.mean(found == expected) > 0.98


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (2, {}),
        (3, {"num_parallel_tree": 2, "subsample": 0.7}),
        pytest.param(19, {"booster": "dart", "rate_drop": 0.3}, marks=slow),
        pytest.param(150, {"n_estimators": 2}, marks=slow),
    ],
)
def test_xgboosts_classes(spark, classes, params):
    model, own = xgboost_model(classes, **params)
    rows = xgboost_rows(own, 2)
    names = "rawPrediction", "probability", "prediction"
    raw, chances, prediction = scores(model, vectors(spark, rows), *names)
    margins = own.predict(as_floats(rows), output_margin=True)
    if classes == 2:
        margins, expected = np.c_[-margins, margins], special.expit(margins)
        expected = np.c_[1 - expected, expected]
        assert np.mean(chances == expected) > 0.98
        assert_allclose(chances, expected, atol=2**-23, rtol=0)
    else:
        expected = special.softmax(margins, axis=1)
        assert_array_max_ulp(as_floats(chances), expected, 8)  # NumPy's `exp` may be 3 off
        powers = as_floats(np.exp((margins - margins.max(axis=1, keepdims=True)).astype(float)))
        assert_array_equal(chances, powers / powers.sum(axis=1, keepdims=True))
    assert_array_equal(raw, margins)
    assert_array_equal(prediction, expected.argmax(axis=1))


def test_xgboosts_rounds_follow_the_booster_and_the_params(spark):
    model, own = xgboost_model(num_parallel_tree=2)
    rows = training()[0][:50]
    frame = vectors(spark, rows)
    known = fitted_of(model, plain_params(model))
    assert fitted_of(model.copy(), plain_params(model)) is known
    earlier, whole = compiled(model, frame), own.predict(rows)
    model.get_booster().best_iteration = 2
    model.set(model.missing, 0.0)  # which xgboost.spark ignores
    assert_array_equal(
        *scores(model, frame, "prediction"), own.predict(rows, iteration_range=(0, 3))
    )
    model.set(model.iteration_range, (2, 6))
    assert_array_equal(
        *scores(model, frame, "prediction"), own.predict(rows, iteration_range=(2, 6))
    )
    assert_array_equal(column_of(earlier, "prediction"), whole)


def test_a_base_margin_and_arrays_with_nulls(spark):
    rows = [
        (at, [None if np.isnan(one) else float(one) for one in row], at / 7 if at else None)
        for at, row in enumerate(training()[0][:60])
    ]
    frame = spark.createDataFrame(rows, "id long, features array<float>, base double").coalesce(1)
    regressor, classifier = xgboost_model()[0], xgboost_model(2)[0]
    for model in (regressor, classifier):
        model.set(model.base_margin_col, "base")
    for model in (regressor, lightgbm_model(LightGBMRegressionModel)[0]):
        found = compiled(model, frame)
        assert is_compiled(found)
        assert_same_rows(found, by_mllib(model, frame))
    with pytest.raises(Exception, match="column 'base' holds a null"):
        compiled(classifier, frame).collect()
    for features, words in (("NULL", "holds a null"), ("array(1, 2)", "has 2 features")):
        wrong = frame.withColumn("features", F.expr(features).cast("array<double>"))
        with pytest.raises(Exception, match=f"column 'features' {words}"):
            compiled(regressor, wrong).collect()


def test_sparse_rows_that_stay_sparse(spark):
    model, own = xgboost_model(missing=0.0)
    model._set(enable_sparse_data_optim=True, missing=0.0)
    frame = vectors(spark, np.nan_to_num(xgboost_rows(own, 4)).clip(-1e30, 1e30))
    found = compiled(model, frame)
    assert is_compiled(found)
    assert_same_rows(found, by_mllib(model, frame))


RANDOM_FOREST = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"zero_as_missing": True, "objective": "tweedie"},
        {"use_missing": False, "boosting": "dart"},
        {"objective": "poisson", **RANDOM_FOREST},
        pytest.param({"min_gain_to_split": 1e9}, marks=slow),
        *(
            pytest.param({"objective": name}, marks=slow)
            for name in (
                *("l1", "huber", "fair", "quantile", "mape", "gamma", "cross_entropy"),
                *("lambdarank", "rank_xendcg"),
            )
        ),
    ],
    ids=str,
)
def test_lightgbms_values_and_leaves(spark, params):
    objective = params.get("objective", "")
    cls = LightGBMRankerModel if "rank" in objective else LightGBMRegressionModel
    model, booster = lightgbm_model(
        cls, 2 * ("rank" in objective or "cross" in objective), **params
    )
    rows = lightgbm_rows(booster, seed=len(str(params)))
    model.setParams(leafPredictionCol="leaves")
    found, leaves = scores(model, vectors(spark, rows), "prediction", "leaves")
    assert_array_equal(leaves, booster.predict(rows, pred_leaf=True).reshape(len(rows), -1))
    assert_allclose(found, booster.predict(rows), rtol=1e-12)


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (2, {"objective": "binary", "sigmoid": 0.7}),
        (3, {"objective": "multiclass", "num_class": 3, **RANDOM_FOREST}),
        (3, {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}),
    ],
    ids=str,
)
def test_lightgbms_classes(spark, classes, params):
    model, booster = lightgbm_model(LightGBMClassificationModel, classes, **params)
    rows, thresholds = lightgbm_rows(booster, 3), [0.3, 0.4, 0.35][:classes]
    names = "rawPrediction", "probability", "prediction"
    model.setParams(thresholds=thresholds)
    raw, chances, prediction = scores(model, vectors(spark, rows), *names)
    margins, expected = booster.predict(rows, raw_score=True), booster.predict(rows)
    if classes == 2:
        margins, expected = np.c_[-margins, margins], np.c_[1 - expected, expected]
    assert_array_equal(raw, margins)
    assert_allclose(chances, expected / expected.sum(axis=1, keepdims=True), rtol=1e-12)
    assert_array_equal(prediction, (expected / thresholds).argmax(axis=1))


def test_lightgbms_strings_after_saving(spark, frame, tmp_path):
    names = ["x", "code", "city"]
    model = LightGBMClassifier(featuresCols=names, numIterations=5).fit(
        frame.withColumn("code", F.lit(1))
    )
    model.save(str(tmp_path / "model"))
    loaded = LightGBMClassificationModel.load(str(tmp_path / "model"))
    rows = frame.limit(200).replace("Zürich", "unseen", "city").replace(float("nan"), None, "x")
    with settings(spark, GENERATED):
        found = loaded.transform(rows)
        assert is_compiled(found)
        assert_same_rows(found, by_mllib(model, rows))


def test_a_fitted_xgboost_model_keeps_its_type_and_is_fused(spark, frame):
    stages = [
        StringIndexer(inputCol="city", outputCol="index", handleInvalid="keep"),
        VectorAssembler(inputCols=["x", "index"], outputCol="both", handleInvalid="keep"),
        SparkXGBRegressor(features_col="both", label_col="target", n_estimators=5),
    ]
    pipeline = spark_dist.Pipeline(stages=stages).fit(frame)
    with settings(spark, GENERATED):
        found = pipeline.transform(frame)
        assert is_compiled(found)
        plans = [one._jdf.queryExecution().analyzed() for one in (found, frame)]
        assert plans[0].children().head().sameResult(plans[1])  # one projection for all stages
        assert_same_rows(found, by_mllib(pipeline, frame))
    model, rows = pipeline.stages[-1], found.drop("prediction").localCheckpoint()
    for one in (model, model.copy(), cloudpickle.loads(cloudpickle.dumps(model))):
        assert type(one) is stock.SparkXGBRegressorModel
        scored = one.transform(rows, {one.predictionCol: "other"})
        assert is_compiled(scored)
        assert scored.columns[-1] == "other"


def test_install_compiles_a_loaded_xgboost_model(frame, tmp_path, installed):
    estimator = SparkXGBClassifier(features_col=["x", "code", "query"], n_estimators=5)
    estimator.fit(frame).save(str(tmp_path / "model"))
    loaded = stock.SparkXGBClassifierModel.load(str(tmp_path / "model"))
    found = loaded.transform(frame)
    assert is_compiled(found)
    expected = by_mllib(loaded, frame)
    assert not is_compiled(expected)
    assert found.schema == expected.schema
    assert_same_rows(found.drop("probability"), expected.drop("probability"))
    chances = (column_of(one, "probability") for one in (found, expected))
    assert_allclose(*chances, atol=2**-23, rtol=0)


def test_what_has_no_java_stays_with_the_library(spark, monkeypatch):
    frame = vectors(spark, training()[0][:20])
    plain = {"feature_types": None, "enable_categorical": False, "max_depth": None}
    models = [
        xgboost_model(booster="gblinear", **plain)[0],
        xgboost_model()[0]._set(pred_contrib_col="shap"),
        xgboost_model()[0]._set(iteration_range=range(1, 3)),
        xgboost_model()[0]._set(iteration_range=(0, 99)),
        xgboost_model()[0]._set(enable_sparse_data_optim=True),
        xgboost_model(booster="dart", rate_drop=0.5)[0]._set(base_margin_col="id"),
        xgboost_model(3)[0]._set(base_margin_col="id"),
        xgboost_model(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8])[0],
        xgboost_model(3, multi_strategy="multi_output_tree", **plain)[0],
        xgboost_model(3, stock.SparkXGBRegressorModel, objective="multi:softmax", num_class=3)[0],
        lightgbm_model(LightGBMRegressionModel, linear_tree=True)[0],
        lightgbm_model(LightGBMRegressionModel, reg_sqrt=True)[0],
        lightgbm_model(LightGBMRegressionModel, 2, objective="cross_entropy_lambda")[0],
        lightgbm_model(LightGBMRegressionModel)[0].setParams(featuresShapCol="shap"),
    ]
    for model in models:
        assert "spark_dist_score" not in plan_of(compiled(model, frame)), models.index(model)
    monkeypatch.setattr(tables, "MOST_SIDES", 10)
    assert not is_compiled(compiled(lightgbm_model(LightGBMRegressionModel)[0], frame))


def test_a_release_that_adds_differently_is_not_compiled(spark, monkeypatch):
    predict = xgboost.Booster.inplace_predict
    model, frame = xgboost_model()[0], vectors(spark, training()[0][:5])
    monkeypatch.setattr(
        xgboost.Booster, "inplace_predict", lambda *a, **k: np.nextafter(predict(*a, **k), 9)
    )
    assert not is_compiled(compiled(model, frame))
