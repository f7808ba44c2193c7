"""The fitted models, beside those that MLlib fits."""

import inspect

import pytest
from numpy.testing import assert_array_equal

from spark_dist.bridge.registry import estimators
from spark_dist.bridge.stock_type import stock_class
from spark_dist.stages import registry
from tests.conformance.shared import (
    jvm_params,
)
from tests.support.cases import CASES, ours, storage_of
from tests.support.frames import arrays
from tests.support.scoring import assert_compiles_as_mllib


def test_it_agrees_with_mllib(name, model, references):
    case, data = CASES[name], arrays(CASES[name].data)
    found, *spread = (case.objective(one, *data) for one in (model, *references))
    if case.convex:
        assert [found] == pytest.approx(spread, rel=1e-6)
    else:
        assert found <= max(spread)


def test_the_model_is_mllibs(name, frame, model, references):
    mllib = references[0]
    assert type(model) is type(mllib) and isinstance(model, estimators()[name].model_class)
    assert not isinstance(mllib, estimators()[name].model_class)
    assert jvm_params(model).keys() == jvm_params(mllib).keys()
    assert model._java_obj.parent().uid() == model.uid == model._java_obj.uid()
    assert storage_of(model) == storage_of(mllib)
    if hasattr(mllib, "hasSummary"):
        summaries = (one._java_obj.summary().getClass().getName() for one in (model, mllib))
        assert len(set(summaries)) == 1
    assert model._java_obj.getClass().getName() == mllib._java_obj.getClass().getName()
    assert model.transform(frame).schema.json() == mllib.transform(frame).schema.json()
    for param, value in CASES[name].params.items():
        if mllib.hasParam(param):
            assert model.getOrDefault(param) == value
            in_jvm = model._java_obj.getOrDefault(model._java_obj.getParam(param))
            assert (list(in_jvm) if isinstance(value, list) else in_jvm) == value
    assert "peak MB" in str(model.fitReport)


def test_compiled_scoring_is_mllibs(frame, model, references):
    for one in (model, references[0]):
        assert_compiles_as_mllib(one, frame, wholly=registry.find(type(one).__name__).compiles)


def test_the_defaults_of_pysparks_signature_fit(name, frame, model):
    signature = inspect.signature(stock_class(estimators()[name])).parameters
    nones = {key: None for key, one in signature.items() if one.default is None}
    estimator = estimators()[name](**{**nones, **CASES[name].params})
    zeros = dict.fromkeys({"seed", "topicConcentration"} & nones.keys(), 0)
    estimator.setParams(**dict.fromkeys(zeros))
    expected = ours(name, **zeros).fit(frame) if zeros else model
    assert_array_equal(*map(CASES[name].numbers, (estimator.fit(frame), expected)))
