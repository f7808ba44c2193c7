"""The stages that slice, expand and hash, against MLlib's: in the ranks, compiled and served."""

from decimal import Decimal

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors
from pyspark.ml.regression import DecisionTreeRegressor, LinearRegression
from pyspark.sql import functions as F

import spark_dist
from spark_dist import serving
from spark_dist.clustering import KMeans
from spark_dist.errors import DataError, FallbackWarning, UnsupportedError
from tests.bridge.pipeline.test_stages import one
from tests.support.pipelines import (
    assert_same_values,
    counted,
    messy,
    values_in_ranks,
    values_of,
)
from tests.support.scoring import assert_compiles_as_mllib, by_mllib, compiled, is_compiled
from tests.support.serving import assert_serves_as_spark, saved

INF, NAN = float("inf"), float("nan")
DOCUMENTS = ("pairs", "longer")
HASHED = ["holes", "small", "count", "price", "flag", "word", "blank", "id"]


def sized(frame, name, size):
    return frame.withMetadata(name, {"ml_attr": {"num_attrs": size}})


def stages():
    keep = {"handleInvalid": "keep"}
    return [
        one(f.StringIndexer, "kind", "k"),
        one(f.OneHotEncoder, "k", "hot", dropLast=False, **keep),
        f.VectorAssembler(inputCols=["x", "hot", "holes", "k", "label"], outputCol="v", **keep),
        one(f.VectorSlicer, "v", "named", indices=[6], names=["hot_mid", "x", "hot_invalidValues"]),
        one(f.VectorSlicer, "vector", "sliced", indices=[4, 0, 3]),
        f.VectorSizeHint(inputCol="sliced", size=3, handleInvalid="skip"),
        f.VectorSizeHint(inputCol="with nan", size=3),
        f.VectorSizeHint(inputCol="named", size=4, handleInvalid="optimistic"),
        one(f.ElementwiseProduct, "vector", "times", scalingVec=Vectors.sparse(6, [0, 4], [2, -1])),
        one(f.ElementwiseProduct, "named", "same", scalingVec=Vectors.dense([1] * 4)),
        one(f.VectorSlicer, "times", "without zeros", indices=[1, 4, 5]),
        one(f.PolynomialExpansion, "v", "squares"),
        one(f.PolynomialExpansion, "times", "cubes", degree=3),
        one(f.PolynomialExpansion, "hot", "wide", degree=11),
        one(f.PolynomialExpansion, "with nan", "linear", degree=1),
        f.FeatureHasher(inputCols=[*HASHED, "k"], outputCol="hashed", numFeatures=7),
        f.FeatureHasher(
            inputCols=[*HASHED, "k"],
            categoricalCols=[*HASHED[:5], "k", "other"],
            outputCol="categories",
            numFeatures=97,
        ),
        one(f.NGram, "terms", "pairs"),
        one(f.NGram, "pairs", "longer", n=3),
        one(f.HashingTF, "longer", "counts", numFeatures=31),
    ]


def test_they_are_mllibs_in_the_ranks_compiled_and_served(spark, tmp_path):
    frame = sized(messy(spark, count=100), "vector", 6)
    model = spark_dist.Pipeline(stages=stages()).fit(frame)
    expected = by_mllib(model, frame)
    assert is_compiled(compiled(model, frame))
    names = [name for name in expected.columns[len(frame.columns) :] if name not in DOCUMENTS]
    found = values_in_ranks(stages(), frame, names, absent=-9.0)
    assert_same_values(found, values_of(expected, names, absent=-9.0))
    assert_serves_as_spark(model, frame, tmp_path, ["with nan"], single_rows=6)


def test_awkward_rows(spark, tmp_path):
    values = [0.0, -0.0, 1.5, INF, NAN, 1e-200, 1e200, -1e7]
    draws, rows = np.random.default_rng(0), []
    for at in range(60):
        dense, stored = draws.choice(values, 4), np.flatnonzero(draws.random(4) < 0.5)[:3]
        vector = Vectors.sparse(4, stored, dense[stored]) if at % 2 else Vectors.dense(dense)
        terms = [["a", None, "é", ""][code] for code in draws.integers(4, size=at % 5)]
        rows.append((at, vector, terms, values[at % 5], Decimal(at % 3) / 10**6))
    schema = spark.createDataFrame(rows[4:], ["id", "v", "terms", "x", "d"]).schema
    frame = spark.createDataFrame(rows, schema).selectExpr("*", "CAST(d AS decimal(9, 6)) AS e")
    hashed = {"inputCols": ["x", "e"], "categoricalCols": ["x", "e"], "numFeatures": 1000}
    model = PipelineModel(
        [
            one(f.PolynomialExpansion, "v", "cubes", degree=3),
            one(f.VectorSlicer, "v", "sliced", indices=[3, 1]),
            one(f.NGram, "terms", "pairs"),
            f.FeatureHasher(outputCol="hashed", **hashed),
        ]
    )
    expected, names = assert_compiles_as_mllib(model, frame, wholly=True), ["cubes", "sliced"]
    fused = [*model.stages, one(f.StringIndexer, "id", "index")]
    found = values_in_ranks(fused, sized(frame, "v", 4), [*names, "hashed"], absent=-9.0)
    assert_same_values(found, values_of(expected, [*names, "hashed"], absent=-9.0))
    path, given = saved(model, tmp_path), [row.asDict() for row in frame.collect()]
    with pytest.raises(DataError, match="'x' holds categories whose hashes depend on its type"):
        serving.load(path).predict(given)
    served = serving.load(path, column_types={"x": "double", "e": "decimal(9,6)"}).predict(given)
    assert list(map(list, served["pairs"])) == values_of(expected, ["pairs"])["pairs"]
    assert_same_values(
        {"id": found["id"], "hashed": list(served["hashed"])}, values_of(expected, ["hashed"])
    )


def test_a_size_hint_skips_or_refuses_other_sizes(spark):
    rows = [(0, Vectors.dense(1, 2), 1.0), (1, None, 0.0), (2, Vectors.sparse(3, [], []), 0.0)]
    frame = spark.createDataFrame([*rows, (3, Vectors.dense(0, 5), 2.0)], ["id", "v", "label"])
    for handling in ("optimistic", "skip"):
        hint = f.VectorSizeHint(inputCol="v", size=2, handleInvalid=handling)
        assert_compiles_as_mllib(hint, frame, wholly=True)
    later = [one(f.StandardScaler, "v", "features"), LinearRegression(regParam=0.1)]
    model = spark_dist.Pipeline(stages=[hint, *later]).fit(frame)
    assert [stage.place for stage in model.fitReport.stages] == ["scan", "ranks", "ranks"]
    with pytest.raises(Exception, match="VectorSizeHint: column 'v' has 3 features"):
        compiled(hint.setHandleInvalid("error"), frame.where("id > 1")).collect()


def test_vectors_of_different_sizes_are_sliced_in_the_scan(spark):
    ragged = array_to_vector(F.expr("array_repeat(double(id), int(2 + id % 3))"))
    frame = spark.range(9, numPartitions=1).select(ragged.alias("v"))
    own = [
        one(f.VectorSlicer, "v", "some", indices=[0, 1]),
        one(f.MaxAbsScaler, "some", "scaled"),
        one(f.MinMaxScaler, "scaled", "ranged"),
    ]
    model = spark_dist.Pipeline(stages=own).fit(frame)
    assert [stage.place for stage in model.fitReport.stages] == ["scan", "ranks", "ranks"]
    assert model.stages[1].maxAbs == Vectors.dense(8, 8)


def test_a_cluster_is_hashed_as_an_integer(spark, tmp_path):
    frame, columns = messy(spark).select("id", "vector"), ["prediction"]
    clusters = KMeans(featuresCol="vector", maxIter=1).fit(frame)
    hasher = f.FeatureHasher(inputCols=columns, categoricalCols=columns, outputCol="hashed")
    model = PipelineModel([clusters, hasher])
    assert compiled(model, frame).collect() == by_mllib(model, frame).collect()
    assert_serves_as_spark(model, frame.where("id < 20"), tmp_path)


def first_stages():
    return [
        one(f.StringIndexer, "kind", "k"),
        one(f.Bucketizer, "x", "b", splits=[-INF, 0, INF]),
        one(f.OneHotEncoder, "b", "hot"),
        f.VectorAssembler(inputCols=["weight", "x", "k", "hot"], outputCol="v"),
    ]


@pytest.mark.slow
def test_a_tree_gets_the_categories_of_sliced_features_from_one_load(spark):
    frame = messy(spark)
    rows, read = counted(frame)
    own = [
        *first_stages(),
        one(f.VectorSlicer, "v", "some", indices=[1], names=["k"]),
        one(f.PolynomialExpansion, "some", "squares"),
        f.VectorAssembler(inputCols=["some", "squares"], outputCol="features"),
        DecisionTreeRegressor(maxDepth=3, maxBins=256),
    ]
    found, expected = spark_dist.Pipeline(stages=own).fit(rows), Pipeline(stages=own).fit(frame)
    assert {stage.place for stage in found.fitReport.stages} == {"ranks"} and read.value == 240
    assert_same_values(*(values_of(m.transform(frame), ["prediction"]) for m in (found, expected)))


def test_a_name_that_only_spark_knows(spark, tmp_path):
    spark.conf.set("spark.dist.fallback", "warn")
    frame, slicer = messy(spark), one(f.VectorSlicer, "v", "some", names=["hot_-Infinity, 0.0"])
    with pytest.warns(FallbackWarning, match="no feature of column 'v' is named 'hot_-Inf"):
        own = [*first_stages(), slicer, one(f.MaxAbsScaler, "some", "scaled")]
        model = spark_dist.Pipeline(stages=own).fit(frame)
    assert_compiles_as_mllib(model, frame, wholly=True)
    with pytest.raises(UnsupportedError, match=r"VectorSlicer .* is named"):
        serving.load(saved(model, tmp_path))
    with pytest.raises(UnsupportedError, match="features of column 'v' are not known"):
        serving.load(saved(slicer, tmp_path))
