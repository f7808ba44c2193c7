"""Expressions against Spark's own, with ANSI mode on and off."""

import random

import pytest

from spark_dist.serving.sql.compiler import FUNCTIONS
from tests.serving.sql.listed_expressions import LISTED
from tests.serving.sql.random_expressions import random_expression
from tests.serving.sql.table import Comparison
from tests.support.programs import ROOT

both_modes = pytest.mark.parametrize("is_ansi", [False, True])


def compare(spark, folder, is_ansi, texts):
    comparison, texts = Comparison(spark, folder, is_ansi), list(dict.fromkeys(texts))
    for text in texts:
        comparison.serve(text)
    for start in range(0, len(texts), 200):
        assert comparison.differences(texts[start : start + 200]) == []
    return comparison


def random_expressions(seed, count):
    draws = random.Random(seed)
    return [random_expression(draws, 3) for _ in range(count)]


@both_modes
def test_every_operator_and_function(spark, tmp_path, is_ansi):
    comparison = compare(spark, tmp_path, is_ansi, LISTED)
    errors = [words for some in comparison.errors.values() for words in some.values()]
    assert all("ANSI mode" in words for words in errors) and bool(errors) == is_ansi
    for text, row in list(comparison.refusals())[::12]:
        assert comparison.raises_in_spark(text, row), comparison.errors[text][row]


@both_modes
def test_random_expressions(spark, tmp_path, is_ansi):
    compare(spark, tmp_path, is_ansi, random_expressions(is_ansi, 150))


@pytest.mark.slow
@both_modes
def test_more_of_them_and_all_their_errors(spark, tmp_path, is_ansi):
    comparison = compare(spark, tmp_path, is_ansi, [*LISTED, *random_expressions(2 + is_ansi, 800)])
    assert [one for one in comparison.refusals() if not comparison.raises_in_spark(*one)] == []


def test_each_function_is_compared_and_documented():
    compared = " ".join([*LISTED, *random_expressions(0, 150)]).lower()
    manual = (ROOT / "docs" / "site" / "serving.md").read_text()
    assert [name for name in FUNCTIONS if f"{name}(" not in compared] == []
    assert [name for name in FUNCTIONS if f"`{name}`" not in manual] == []
