"""Compiled stages beside MLlib's, on awkward and on random rows."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel, classification, clustering, regression
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as T

from tests.bridge.pipeline import test_stages as stages
from tests.bridge.pipeline.test_stages import one
from tests.support.pipelines import messy
from tests.support.scoring import assert_compiles_as_mllib, compiled
from tests.support.serving import assert_serves_as_spark

INF, NAN = float("inf"), float("nan")
VECTORS = T.StructType().add("features", VectorUDT()).add("label", "double")


@pytest.mark.parametrize("make", ["strings", "numbers", "vectors", "text", "dropped_rows"])
def test_feature_stages(spark, make):
    frame = messy(spark, count=240 if make != "dropped_rows" else 60)
    model = Pipeline(stages=getattr(stages, make)()).fit(frame)
    model = PipelineModel(model.stages[make == "dropped_rows" :])  # whose first fails on a null
    scored = messy(spark) if make in ("strings", "vectors") else messy(spark, seed=1)
    assert_compiles_as_mllib(model, scored, wholly=True)


def test_random_text_and_patterns(generated):
    draws, letters = np.random.default_rng(0), [*"aabIZ1_  \t,.-^]\\", "é", "İ", "Σ", "\U0001f600"]
    texts = [
        "".join(draws.choice(letters[: -4 if at % 3 else None], draws.integers(14)))
        for at in range(400)
    ]
    patterns = [
        r"\s",
        r"\s+",
        r"\W",
        r"\w+",
        "[^a-z]+",
        r"[\]\\,]",
        r"\p{Punct}+",
        r"\.",
        " ",
        ",+",
    ]
    patterns += [r"\b", "a*", r"\p{L}+", r"\W+?", "[a-z&&[^b]]+", "(?i)z|,"]
    tokenizers = [
        one(f.RegexTokenizer, "text", f"t{at}{gaps}", pattern=pattern, gaps=gaps)
        .setMinTokenLength(at % 3 if gaps else 0)
        .setToLowercase(at % 4 > 0)
        for at, pattern in enumerate(patterns)
        for gaps in (True, False)
    ]
    removers = [
        one(f.StopWordsRemover, "t0True", locale, stopWords=["I", "a", "É", "Σ"], locale=locale)
        for locale in ("en_US", "tr")
    ]
    counter = f.CountVectorizerModel.from_vocabulary(sorted(set(texts)), "t8True", "counts")
    hasher = one(f.HashingTF, "plain", "hashed")
    model = PipelineModel(
        [one(f.Tokenizer, "text", "plain"), *tokenizers, *removers, counter, hasher]
    )
    frame = generated.createDataFrame([(text,) for text in texts], "text string")
    assert_compiles_as_mllib(model, frame, wholly=True)


def test_null_and_malformed_terms(spark):
    malformed = "cast(x'61ff' as string)"
    frame = spark.range(2).selectExpr(
        f"array('a', null, {malformed}, 'A') AS terms", f"{malformed} AS word"
    )
    model = PipelineModel(
        [
            one(f.StopWordsRemover, "terms", "kept", stopWords=["a"]),
            one(f.HashingTF, "terms", "hashed"),
            f.CountVectorizerModel.from_vocabulary(["a", "a\ufffd"], "terms", "counts"),
            f.StringIndexerModel.from_labels(["b", "a\ufffd"], "word", "index"),
        ]
    )
    assert_compiles_as_mllib(model, frame, wholly=True)


def random_rows(spark, draws, values, width=6, count=300):
    """Sparse and dense rows of these values, some with explicit zeros."""
    rows = []
    for row in draws.choice(values, (count, width)):
        stored = np.flatnonzero((row != 0) | (draws.random(width) < 0.2))
        vector = (
            Vectors.sparse(width, stored, row[stored]) if draws.integers(2) else Vectors.dense(row)
        )
        rows.append((vector, float(np.nan_to_num(row[:3]).clip(-9, 9).sum() > draws.normal() + 2)))
    return spark.createDataFrame(rows, VECTORS).coalesce(1)


def test_trees_on_values_that_they_never_saw(generated):
    draws = np.random.default_rng(1)
    kinds = [{"idx": at, "num_vals": 4} for at in (0, 2)]
    described = {"ml_attr": {"num_attrs": 6, "attrs": {"nominal": kinds}}}
    rows = random_rows(generated, draws, [0.0, 0.0, 1.0, 2.0, 3.0]).withMetadata(
        "features", described
    )
    extreme = random_rows(generated, draws, [-INF, 0.0, 1.0, INF])
    models = [
        classification.RandomForestClassifier(numTrees=7, maxDepth=7, leafCol="leaves").fit(rows),
        classification.GBTClassifier(maxIter=2).fit(rows).setThresholds([0.3, 0.6]),
        regression.DecisionTreeRegressor(varianceCol="variance", leafCol="leaf").fit(rows),
        regression.DecisionTreeRegressor(maxDepth=0).fit(rows),
    ]
    values = [0.0, 0.0, -0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, -1.0, 1e300, NAN, INF, -INF]
    for model in models:
        for frame in (random_rows(generated, draws, values), extreme):
            assert_compiles_as_mllib(model, frame, wholly=True)
    wider = random_rows(generated, draws, values, width=9)  # which MLlib's trees accept
    assert_compiles_as_mllib(models[0], wider, wholly=True)


@pytest.mark.parametrize(("k", "offset"), [(3, 0.0), (20, 0.0), (20, 1e6)])
def test_rows_that_are_as_near_to_two_centers(spark, k, offset):
    draws = np.random.default_rng(k)
    points = random_rows(spark, draws, [offset, offset + 2], count=k)
    model = clustering.KMeans(k=k, maxIter=1, seed=0, initMode="random").fit(points)
    frame = random_rows(spark, draws, [offset, offset + 1, offset + 2])
    assert_compiles_as_mllib(model, frame, wholly=True)


def test_a_weight_of_zero_hides_nan_where_mllib_stores_none(spark, tmp_path):
    draws = np.random.default_rng(4)
    rows = random_rows(spark, draws, [0.0, 1.0, 2.0], width=12).localCheckpoint()
    lasso = {"regParam": 0.08, "elasticNetParam": 1.0, "maxIter": 5}
    frame = random_rows(spark, draws, [0.0, 1.0] * 9 + [NAN], width=12, count=60)
    infinite = random_rows(spark, draws, [0.0, 1.0] * 9 + [INF], width=12, count=60)
    frame = frame.withColumn("id", F.monotonically_increasing_id())
    for estimator in (
        regression.LinearRegression(**lasso),
        regression.LinearRegression(solver="l-bfgs", **lasso),
        classification.LogisticRegression(**lasso),
        classification.LogisticRegression(family="multinomial", **lasso),
    ):
        assert_serves_as_spark(model := estimator.fit(rows), frame, tmp_path / estimator.uid)
        assert_compiles_as_mllib(model, infinite, wholly=True)


def test_what_mllib_decides_by_more_than_its_params(spark, tmp_path):
    draws = np.random.default_rng(5)
    rows = (
        random_rows(spark, draws, [0.5, 1.0, 9.0])
        .withColumn("w", F.rand(0) + 0.1)
        .localCheckpoint()
    )
    huge = random_rows(spark, draws, [-1e3, -40.0, 1e3])
    logistic = classification.LogisticRegression(maxIter=3, threshold=0.0, rawPredictionCol="").fit(
        rows
    )
    for model in (logistic, logistic.copy().setProbabilityCol("")):
        assert_compiles_as_mllib(model, huge, wholly=True)
    tree = regression.DecisionTreeRegressor(varianceCol="v", weightCol="w", maxDepth=9).fit(rows)
    assert_compiles_as_mllib(tree, rows, wholly=True)
    for cls in (clustering.KMeans, clustering.BisectingKMeans):
        cosine = cls(k=4, maxIter=2, distanceMeasure="cosine", seed=0).fit(rows)
        cosine.save(path := str(tmp_path / cls.__name__))
        assert_compiles_as_mllib(cosine, rows, wholly=True)
        assert_compiles_as_mllib(type(cosine).load(path), rows)
        assert_compiles_as_mllib(cosine.copy({cosine.distanceMeasure: "euclidean"}), rows)
    indexer = f.StringIndexerModel.from_labels(["1.0", "NaN"], "x", "index", "skip")
    assert_compiles_as_mllib(indexer, spark.createDataFrame([(1.0,), (NAN,)], "x double"))


def test_every_link_of_a_glm(spark):
    frame = random_rows(spark, np.random.default_rng(2), [0.0, 0.1, 0.3]).withColumn("o", F.lit(1))
    frame = frame.withColumn("label", F.rand(0) * 0.5 + 0.2).localCheckpoint()
    families = {"binomial": ("logit", "probit", "cloglog"), "poisson": ("log", "identity", "sqrt")}
    options = [{"family": name, "link": link} for name, links in families.items() for link in links]
    options += [{"family": "gamma"}, {"family": "tweedie", "variancePower": 1.3, "offsetCol": "o"}]
    models = [
        regression.GeneralizedLinearRegression(
            maxIter=1, predictionCol=f"p{at}", linkPredictionCol=f"l{at}", **own
        ).fit(frame)
        for at, own in enumerate(options)
    ]
    others = random_rows(spark, np.random.default_rng(3), [0.0, 1.0, -30.0]).withColumn(
        "o", F.lit(2)
    )
    assert_compiles_as_mllib(PipelineModel(models), others, wholly=True)


def test_labels_and_names_stay_data(generated):
    texts = ['"); System.exit(1); //', "$0", "\\u000a", "*/ {0}", ""]
    frame = generated.createDataFrame([(text,) for text in texts], [texts[1]])
    indexer = f.StringIndexerModel.from_labels(texts, texts[1], texts[3])
    model = PipelineModel([indexer, one(f.IndexToString, texts[3], '\\u0022 "$1')])
    assert_compiles_as_mllib(model, frame, wholly=True)


@pytest.mark.slow
def test_thousands_of_columns(generated):
    names = [f"c{at}" for at in range(1500)]
    frame = generated.range(3).selectExpr(*(f"id * {at % 3} AS c{at}" for at in range(len(names))))
    outputs = [f"{name} bucket" for name in names]
    splits = [[-1.0, 1.0 + at % 3, 9.0] for at in range(len(names))]
    model = PipelineModel(
        [
            f.Bucketizer(inputCols=names, outputCols=outputs, splitsArray=splits),
            f.VectorAssembler(inputCols=outputs, outputCol="all"),
        ]
    )
    found = [row.all.toArray() for row in compiled(model, frame).select("all").collect()]
    residues = np.arange(len(names)) % 3
    assert np.array_equal(found, np.outer(range(3), residues) >= 1 + residues)


def test_arrays_and_decimals(generated):
    frame = generated.range(9).selectExpr(
        "array(float(id), float(id % 2) / 3) AS floats",
        "cast(nullif(id, 3) / 7 AS decimal(30, 12)) AS money",
        "cast(nullif(id, 4) AS smallint) AS short",
        "id % 2 = 0 AS flag",
    )
    frame = frame.withColumn("floats", F.transform("floats", lambda x: F.coalesce(x, F.lit(0.0))))
    pipeline = [
        stages.several(f.Imputer, ["money", "short"], "filled"),
        one(f.StringIndexer, "short_filled", "index"),
        f.VectorAssembler(inputCols=["money_filled", "short_filled", "flag"], outputCol="all"),
        clustering.KMeans(featuresCol="floats", k=2, seed=0),
    ]
    assert_compiles_as_mllib(Pipeline(stages=pipeline).fit(frame), frame, wholly=True)
