"""Compares compiled scoring with MLlib's own."""

import contextlib

import numpy as np
from numpy.testing import assert_allclose
from pyspark.ml.linalg import SparseVector, Vector

from spark_dist.bridge.compiling.compiled import transform_stages
from spark_dist.cluster.settings import is_remote

GENERATED = {
    "spark.sql.codegen.wholeStage": "true",
    "spark.sql.codegen.factoryMode": "CODEGEN_ONLY",
}


@contextlib.contextmanager
def settings(spark, values):
    earlier = {name: spark.conf.get(name, None) for name in values}
    for name, value in values.items():
        spark.conf.set(name, value)
    try:
        yield
    finally:
        for name, value in earlier.items():
            spark.conf.unset(name) if value is None else spark.conf.set(name, value)


def by_mllib(model, frame):
    with settings(frame.sparkSession, {"spark.dist.scoring": "mllib"}):
        return model.transform(frame)


def compiled(model, frame):
    """As under `install`."""
    return transform_stages([model], frame)


def plan_of(frame):
    if is_remote(frame.sparkSession):
        return frame._explain_string(mode="cost").partition("== Physical Plan ==")[0]
    return frame._jdf.queryExecution().optimizedPlan().toString()


def is_compiled(frame):
    """Whether it has our expressions, and no UDF."""
    if is_remote(frame.sparkSession):
        return "spark_dist_score" in (text := plan_of(frame)) and "UDF(" not in text
    plan = frame._jdf.queryExecution().optimizedPlan()
    patterns = frame.sparkSession._jvm.org.apache.spark.sql.catalyst.trees.TreePattern
    has_udf = any(plan.containsPattern(patterns.withName(n)) for n in ("SCALA_UDF", "PYTHON_UDF"))
    return "spark_dist_score" in plan.toString() and not has_udf


def assert_same_rows(found, expected):
    """The same schema, and the same rows in the same order, sparse where those are."""
    assert found.schema.jsonValue() == expected.schema.jsonValue()
    rows, references = found.collect(), expected.collect()
    assert len(rows) == len(references)
    for at, name in enumerate(expected.columns):
        forms, numbers = zip(
            *(_parts([row[at] for row in one]) for one in (rows, references)), strict=True
        )
        assert forms[0] == forms[1], name
        assert_allclose(*numbers, rtol=1e-9, atol=1e-9, err_msg=name)


def assert_compiles_as_mllib(model, frame, *, wholly=False):
    """Returns MLlib's frame."""
    expected, found = by_mllib(model, frame), compiled(model, frame)
    assert not wholly or is_compiled(found), plan_of(found)
    is_joined = "Join" in plan_of(expected)  # as by ALS, which leaves the rows in no order
    assert_same_rows(*(one.sort("id") if is_joined else one for one in (found, expected)))
    return expected


def _parts(values):
    """What must be equal, and the numbers that must be close."""
    numbers = []

    def form(value):
        if isinstance(value, Vector):
            numbers.extend(value.values)
            return len(value), isinstance(value, SparseVector) and value.indices.tolist()
        if isinstance(value, float):
            numbers.append(value)
            return float
        return list(map(form, value)) if isinstance(value, list) else value

    return list(map(form, values)), np.array(numbers)
