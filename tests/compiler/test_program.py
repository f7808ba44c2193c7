"""Programs, without a JVM."""

import numpy as np
import pyarrow as pa
import pytest

from spark_dist.algorithms.features.buckets import Binarize
from spark_dist.algorithms.features.one_hot import OneHot
from spark_dist.algorithms.features.scalers import Scale
from spark_dist.algorithms.features.string_indexer import LabelAt
from spark_dist.compiler import Program, program
from spark_dist.stages import Field, Operation
from spark_dist.stages.concatenation import Concatenate
from spark_dist.stages.java import NotCompilable
from spark_dist.stages.operations import Affine

A, B = Field("a", number=0), Field("b", number=1)


def above(source, threshold=0.5):
    return Binarize(threshold, 1, (4, 3)).of(source)


def compiled(*outputs):
    whole = Program()
    whole.add(outputs)
    return whole.compiled(outputs)


def test_outputs_of_the_same_columns_share_a_scorer():
    first, second = above(A), above(B)
    again, both = above(first), Concatenate.columns([first, second], "error")
    found = compiled(first, second, again, both)
    assert found.inputs == [[A], [B], [A, B]]
    assert found.outputs == {first: (0, 0), again: (0, 1), second: (1, 0), both: (2, 0)}
    assert found.filter is None


def test_dropping_rows_takes_a_scorer_of_its_own():
    found = compiled(above(A), Concatenate.columns([B], "skip"))
    assert found.inputs[found.filter] == [B]


@pytest.mark.parametrize(
    ("scale", "is_sparse", "is_fused"),
    [
        (Scale(np.full(4, 2.0)), False, True),
        (Scale(np.full(4, 2.0)), True, False),
        (Scale(np.full(4, 2.0), np.ones(4)), False, False),
        (Scale(np.array([1, 1, np.inf, 1])), False, False),
    ],
)
def test_a_margin_builds_no_vector_where_zeros_add_nothing(scale, is_sparse, is_fused):
    assembled = Concatenate.columns([A, OneHot(4, 3, False).of(B)], "error")
    found = compiled(Affine(np.ones(4), 0.5, is_sparse).of(scale.of(assembled)))
    assert (b"Assembly.append" not in found.encoded) == is_fused
    assert found.inputs == [[A, B]] and found.refusing == [0]


def test_source_holds_none_of_a_models_numbers_or_strings():
    def source(name, label, threshold):
        step = LabelAt(pa.array([label], pa.large_string())).of(above(Field(name), threshold))
        encoded = compiled(step).encoded
        return encoded[encoded.index(b"import ") : encoded.index(b"}\n}\n}\n")]

    assert source("a", "b", 0.5) == source('"; exit();', "$1 */", 123.25)


def test_a_refused_stage_leaves_no_trace(monkeypatch):
    class Unknown(Operation):
        def apply(self, *columns):
            return columns[0]

    whole, first = Program(), Concatenate.columns([A], "skip")
    with pytest.raises(NotCompilable, match="Unknown has no Java"):
        whole.add([Unknown().of(first)])
    monkeypatch.setattr(program, "MOST_LINES", 4)
    with pytest.raises(NotCompilable, match="too large"):
        whole.add([Concatenate.columns([A, B] * 3, "skip")])
    whole.add([kept := above(B)])
    assert first not in whole and whole.compiled([kept]).filter is None
