"""The boosters' metrics on several ranks whose rows are sorted by label, against all rows'."""

import json

import numpy as np
import pytest
import xgboost
from scipy import special
from sklearn import metrics

from spark_dist.algorithms.boosters import lightgbm_fit, xgboost_fit
from spark_dist.errors import SettingError
from tests.algorithms.boosters.test_boosters import booster_of, by_label, predictions, table, train

COUNT = 900
HELD_OUT = np.arange(COUNT) % 4 == 0
WEIGHTS = 1.0 + np.arange(COUNT) % 3
PARTS = {"training": ~HELD_OUT, "validation": HELD_OUT}


def classes(count):
    x, target = by_label(*table(COUNT))
    return x, np.digitize(target, [0.5, 1.5][: count - 1]) * 1.0


def fitted(library, x, y, w=None, task="classification", columns=(), **options):
    columns = {"validation": HELD_OUT, **dict(columns)}
    return train(
        library, x, y, w, task=task, columns=columns, **{"rounds": 3, "ranks": 3} | options
    )


def last(result, rows_name):
    return {name: values[-1] for name, values in result.history[rows_name].items()}


def in_one_process(result, names, x, y, **data):
    booster = booster_of(xgboost_fit, result)
    booster.set_param([("eval_metric", name) for name in names])
    pairs = booster.eval(xgboost.DMatrix(x, y, **data), "all").split("\tall-")[1:]
    return {name: float(value) for name, value in (pair.split(":") for pair in pairs)}


@pytest.mark.parametrize("library", [xgboost_fit, lightgbm_fit], ids=["xgboost", "lightgbm"])
def test_auc_is_scikit_learns(library):
    x, y = classes(2)
    params = (
        {"eval_metric": "auc"} if library is xgboost_fit else {"metric": "auc,average_precision"}
    )
    result = fitted(library, x, y, WEIGHTS, params=params)
    given = y[HELD_OUT], predictions(library, result, x[HELD_OUT])
    scorers = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    assert "auc" in last(result, "validation")
    for name, value in last(result, "validation").items():
        assert value == pytest.approx(scorers[name](*given, sample_weight=WEIGHTS[HELD_OUT]))


def test_xgboosts_multiclass_auc_is_scikit_learns():
    x, y = classes(3)
    result = fitted(xgboost_fit, x, y, params={"eval_metric": "auc"})
    chances = predictions(xgboost_fit, result, x[HELD_OUT])
    expected = metrics.roc_auc_score(y[HELD_OUT], chances, multi_class="ovr", average="weighted")
    assert last(result, "validation") == {"auc": pytest.approx(expected)}
    assert [one["name"] for one in json.loads(result.config)["learner"]["metrics"]] == ["auc"]


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("two", ["aucpr", "logloss", "auc", "error@0.7"]),
        ("three", ["mlogloss", "aucpr", "auc"]),
        ("shares", ["auc", "aucpr"]),
        ("one list", ["ndcg@150", "map", "pre@100", "logloss"]),
        ("queries", ["ndcg@5", "map", "pre@3", "auc", "aucpr"]),
    ],
)
def test_xgboosts_metrics_are_those_of_one_process(kind, names):
    x, y = classes(3 if kind == "three" else 2)
    weights, queries = WEIGHTS, np.arange(COUNT) % 60.0
    options = {"params": {"eval_metric": names, "max_depth": 3}}
    if kind == "shares":
        y, options["task"] = special.expit(np.nan_to_num(x[:, 0]) + x[:, 3]), "regression"
    elif kind == "one list":
        x, weights = x + np.random.default_rng(0).normal(size=x.shape) / 50, None
        margins = np.linspace(0, 0.01, COUNT)  # ties would be broken by the order of the rows
        options["columns"] = {"margin": margins}
    elif kind == "queries":
        margins, weights = np.random.default_rng(0).random(COUNT), None
        options |= {"task": "ranking", "columns": {"query": queries, "margin": margins}}
        options["params"]["objective"] = "rank:ndcg"
    result = fitted(xgboost_fit, x, y, weights, **options)
    for rows_name, chosen in PARTS.items():
        rows = np.flatnonzero(chosen)
        if kind == "queries":
            rows = rows[np.argsort(queries[rows], kind="stable")]
        data = {"base_margin": margins[rows]} if weights is None else {"weight": weights[rows]}
        data |= {"qid": queries[rows]} if kind == "queries" else {}
        expected = in_one_process(result, names, x[rows], y[rows], **data)
        assert list(last(result, rows_name)) == list(expected)
        assert last(result, rows_name) == pytest.approx(expected, rel=1e-5)


def test_xgboost_stops_by_the_auc_of_all_rows():
    x, y = classes(2)
    params = {"eval_metric": ["logloss", "auc"], "eta": 0.6}
    one, several = (
        fitted(
            xgboost_fit, x, y, rounds=50, ranks=n, params=params, train={"early_stopping_rounds": 3}
        )
        for n in (1, 3)
    )
    areas = several.history["validation"]["auc"]
    assert areas == pytest.approx(one.history["validation"]["auc"])
    assert booster_of(xgboost_fit, several).best_iteration == np.argmax(areas) == len(areas) - 4


def test_a_custom_metric_sees_all_rows():
    def precision(chances, rows):
        given = rows.get_label(), chances
        return "ap", metrics.average_precision_score(*given, sample_weight=rows.get_weight())

    x, y = classes(2)
    options = {"params": {"eval_metric": "auc"}, "train": {"custom_metric": precision}}
    result = fitted(xgboost_fit, x, y, WEIGHTS, **options)
    for rows_name, rows in PARTS.items():
        given = y[rows], predictions(xgboost_fit, result, x[rows])
        expected = metrics.average_precision_score(*given, sample_weight=WEIGHTS[rows])
        assert list(result.history[rows_name]) == ["auc", "ap"]
        assert last(result, rows_name)["ap"] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(SettingError, match="reads the features"):
        fitted(xgboost_fit, x, y, train={"custom_metric": lambda _, rows: rows.get_data()})


def test_xgboosts_auc_with_fewer_validation_rows_than_ranks():
    x, y = classes(2)
    for places, expected in (([0, COUNT - 1], 1.0), ([0, 1], np.nan)):
        columns = {"validation": np.isin(np.arange(COUNT), places)}
        result = fitted(xgboost_fit, x, y, columns=columns, params={"eval_metric": "auc"})
        assert last(result, "validation")["auc"] == pytest.approx(expected, nan_ok=True)
