"""Each feature stage against MLlib's: the models, and the columns that the ranks compute."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.sql import functions as F

import spark_dist
from spark_dist import feature
from spark_dist.bridge.pipeline.feature_estimator import fit_alone
from spark_dist.errors import DataError, FallbackWarning, UnsupportedError
from tests.support.pipelines import assert_same_values, messy, values_in_ranks, values_of

INF = float("inf")


def one(cls, source, output, **params):
    return cls(inputCol=source, outputCol=output, **params)


def several(cls, sources, suffix, **params):
    return cls(inputCols=sources, outputCols=[f"{name}_{suffix}" for name in sources], **params)


def strings():
    sources = ["word", "blank", "count", "small"]
    orders = ("frequencyDesc", "frequencyAsc", "alphabetDesc", "alphabetAsc")
    keep = {"handleInvalid": "keep"}
    return [
        *(several(f.StringIndexer, sources, one, stringOrderType=one, **keep) for one in orders),
        one(f.StringIndexer, "kind", "k"),
        one(f.IndexToString, "word_alphabetAsc", "word again"),
        one(f.IndexToString, "k", "renamed", labels=["p", "q", "p"]),
        one(f.StringIndexer, "renamed", "r"),
        several(f.OneHotEncoder, ["k", "word_frequencyDesc", "label"], "dropped"),
        several(f.OneHotEncoder, ["k", "label"], "all", dropLast=False),
        several(f.OneHotEncoder, ["k", "label"], "kept", **keep),
        one(f.OneHotEncoder, "k", "widest", dropLast=False, **keep),
    ]


def numbers():
    sources, exact = ["holes", "small", "count", "price", "constant"], {"relativeError": 0.0}
    keep = {"handleInvalid": "keep"}
    return [
        several(f.Imputer, sources, "mean"),
        several(f.Imputer, sources, "median", strategy="median", **exact),
        several(f.Imputer, sources, "mode", strategy="mode"),
        one(f.Imputer, "holes", "without ones", missingValue=1.0),
        several(f.QuantileDiscretizer, sources, "q", numBuckets=5, **keep, **exact),
        several(f.QuantileDiscretizer, ["x", "count_mean"], "qs", numBucketsArray=[7, 3], **exact),
        one(f.Bucketizer, "holes", "bucket", splits=[-2.0, 0.0, 0.5, 2.0], **keep),
        several(f.Bucketizer, ["x", "count"], "b", splitsArray=[[-INF, 0, INF], [-3, 1, 8]]),
        one(f.OneHotEncoder, "bucket", "bucket_hot", **keep),
        one(f.Binarizer, "holes", "positive"),
        several(f.Binarizer, ["x", "vector", "with nan"], "above", thresholds=[0.5, 0.1, -0.5]),
        f.VectorAssembler(
            inputCols=["holes", "flag", "bucket_hot", "price", "positive"], outputCol="v", **keep
        ),
        f.Imputer(inputCols=["holes", "count"], outputCols=["holes", "count"], strategy="median"),
    ]


def vectors():
    exact = {"relativeError": 0.0}
    stages = [
        one(f.StringIndexer, "word", "w", handleInvalid="keep"),
        one(f.OneHotEncoder, "w", "hot"),
        one(f.OneHotEncoder, "w", "hot too"),
        f.VectorAssembler(inputCols=["x", "hot", "hot too"], outputCol="sparse"),
        f.VectorAssembler(inputCols=["w", "vector"], outputCol="dense"),
    ]
    for name in ("sparse", "dense"):
        stages += [
            one(f.StandardScaler, name, f"{name} std"),
            one(f.StandardScaler, name, f"{name} centered", withMean=True, withStd=name == "dense"),
            one(f.MinMaxScaler, name, f"{name} range", min=-1.0, max=3.0),
            one(f.MaxAbsScaler, name, f"{name} abs"),
            one(f.RobustScaler, name, f"{name} robust", withCentering=True, upper=0.95, **exact),
            one(f.VectorIndexer, name, f"{name} indexed", maxCategories=3),
            *(one(f.Normalizer, name, f"{name} {at}", p=p) for at, p in enumerate([1.0, 2.5, INF])),
        ]
    return [
        *stages,
        one(f.MinMaxScaler, "with nan", "nan range"),
        one(f.MaxAbsScaler, "with nan", "nan abs"),
        one(f.RobustScaler, "with nan", "nan robust", lower=0.1, **exact),
        one(f.StandardScaler, "with nan", "nan std", withMean=True),
    ]


def text():
    return [
        one(f.CountVectorizer, "terms", "counts"),
        one(f.CountVectorizer, "terms", "common", minDF=0.19, minTF=0.3, binary=True),
        one(f.CountVectorizer, "terms", "rare", maxDF=50.0, minTF=2.0),
        one(f.HashingTF, "terms", "hashed", numFeatures=101),
        one(f.HashingTF, "terms", "present", numFeatures=8, binary=True),
        one(f.IDF, "hashed", "weighted", minDocFreq=48),
        one(f.IDF, "vector", "weighted too"),
    ]


def dropped_rows():
    """Each stage learns from the rows that the earlier ones leave. Unused output is no error."""
    skip = {"handleInvalid": "skip"}
    return [
        one(f.StringIndexer, "word", "unused"),
        several(f.StringIndexer, ["word", "small"], "index", **skip),
        one(f.QuantileDiscretizer, "holes", "q", numBuckets=3, relativeError=0.0, **skip),
        one(f.Bucketizer, "price", "b", splits=[0.0, 5.0, 10.0], **skip),
        f.VectorAssembler(inputCols=["count", "q", "flag", "vector"], outputCol="v", **skip),
        one(f.VectorIndexer, "v", "indexed", maxCategories=3, **skip),
        one(f.StandardScaler, "indexed", "scaled", withMean=True),
    ]


def outputs_of(stages):
    lists = (
        s.getOutputCols()
        if s.hasParam("outputCols") and s.isSet("outputCols")
        else [s.getOutputCol()]
        for s in stages
    )
    return list(dict.fromkeys(name for names in lists for name in names if name != "unused"))


def in_vocabulary_order(values, model):
    """Before 4.2, MLlib leaves the order of equally frequent terms to chance."""
    for stage in model.stages:
        if isinstance(stage, f.CountVectorizerModel):
            name, order = stage.getOutputCol(), np.argsort(stage.vocabulary)
            values[name] = np.array(values[name])[:, order].tolist()
    return values


@pytest.mark.parametrize(
    ("make", "seed", "packer"),
    [
        (strings, 0, "jvm"),
        (numbers, 0, "jvm"),
        (vectors, 0, "jvm"),
        (text, 0, "jvm"),
        (dropped_rows, 0, "jvm"),
        *(
            pytest.param(make, seed, packer, marks=pytest.mark.slow)
            for make in (strings, numbers, vectors, text, dropped_rows)
            for seed, packer in ((1, "arrow"),)
        ),
    ],
)
def test_stages_equal_mllibs(spark, make, seed, packer, tmp_path):
    frame, stages = messy(spark, seed), make()
    names = outputs_of(stages)
    stock = Pipeline(stages=stages).fit(frame)
    expected = values_of(stock.transform(frame), names)
    model = spark_dist.Pipeline(stages=stages).fit(frame)
    assert {one.place for one in model.fitReport.stages if one.is_estimator} == {"ranks"}
    assert [type(one) for one in model.stages] == [type(one) for one in stock.stages]
    assert model.transform(frame).schema == stock.transform(frame).schema
    found = values_of(model.transform(frame), names)
    assert_same_values(
        in_vocabulary_order(dict(found), model), in_vocabulary_order(expected, stock)
    )

    spark.conf.set("spark.dist.packer", packer)
    spark.conf.set("spark.dist.numWorkers", "3")
    assert_same_values(values_in_ranks(stages, frame, names), found)

    if seed:
        model.save(str(tmp_path / "model"))
        loaded = PipelineModel.load(str(tmp_path / "model"))
        assert loaded.transform(frame).schema == model.transform(frame).schema
        assert_same_values(values_of(loaded.transform(frame), names), found)


def test_ties_in_a_vocabulary(spark):
    frame = messy(spark).where("id < 96").select(F.array("word").alias("terms"))
    params = {"inputCol": "terms", "outputCol": "counts", "vocabSize": 11}
    words = {row.terms[0] for row in frame.collect()}
    in_java_order = sorted(words, key=lambda word: word.encode("utf-16-be"))[:11]
    assert feature.CountVectorizer(**params).fit(frame).vocabulary == in_java_order
    if spark.version >= "4.3":
        assert f.CountVectorizer(**params).fit(frame).vocabulary == in_java_order


def test_principal_components_between_stages(spark):
    frame = messy(spark)
    stages = [one(f.PCA, "vector", "projected", k=2), one(f.StandardScaler, "projected", "scaled")]
    found, expected = (cls(stages=stages).fit(frame) for cls in (spark_dist.Pipeline, Pipeline))
    assert_allclose(*(abs(model.stages[0].pc.toArray()) for model in (found, expected)), atol=1e-9)
    assert_allclose(found.stages[1].std, expected.stages[1].std)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda: one(f.StringIndexer, "word", "out"), "StringIndexer: column 'word' holds a null"),
        (lambda: one(f.QuantileDiscretizer, "holes", "out"), "column 'holes' holds NaN"),
        (
            lambda: one(f.Bucketizer, "x", "out", splits=[0, 1, 2]),
            "'x' holds .* outside the splits",
        ),
        (lambda: one(f.OneHotEncoder, "x", "out"), "column 'x' holds .* must be indices"),
        (
            lambda: f.VectorAssembler(inputCols=["x", "count"], outputCol="out"),
            "'count' holds a null",
        ),
        (lambda: one(f.Imputer, "constant", "out", missingValue=0.1), "'constant' has no mean"),
        (lambda: one(f.VectorIndexer, "with nan", "out", maxCategories=999), "unseen value nan"),
    ],
)
def test_what_mllib_refuses_is_refused_by_name(spark, stage, message):
    stages = [stage(), f.VectorAssembler(inputCols=["out"], outputCol="v", handleInvalid="skip")]
    stages.append(one(f.MaxAbsScaler, "v", "scaled"))
    with pytest.raises(DataError, match=message):
        values_in_ranks(stages, messy(spark), ["scaled"])
    spark.sparkContext.setLogLevel("OFF")
    with pytest.raises(Exception, match=r"SparkException|FAILED_EXECUTE_UDF|AssertionError"):
        Pipeline(stages=stages).fit(messy(spark))
    spark.sparkContext.setLogLevel("WARN")


def test_a_lone_estimator_is_saved_and_falls_back_as_mllibs(spark, tmp_path):
    frame, indexer = messy(spark), feature.StringIndexer(inputCol="kind", outputCol="k")
    indexer.save(str(tmp_path / "indexer"))
    loaded = feature.StringIndexer.load(str(tmp_path / "indexer"))
    stock = f.StringIndexer.load(str(tmp_path / "indexer"))
    assert (type(loaded), loaded.uid) == (feature.StringIndexer, indexer.uid)
    model = loaded.fit(frame)
    assert model.labels == stock.fit(frame).labels and model.fitReport.route == "one-pass"
    assert feature.VectorAssembler is f.VectorAssembler

    indexer.setInputCol("KIND")
    with pytest.raises(UnsupportedError, match="exact name 'KIND'"):
        indexer.fit(frame)
    spark.conf.set("spark.dist.fallback", "warn")
    with pytest.warns(FallbackWarning):
        assert indexer.setInputCol("kind").setOutputCol("a.b").fit(frame).fitReport.route == "mllib"


@pytest.mark.slow
def test_a_million_distinct_strings(spark):
    frame = spark.range(1_200_000, numPartitions=4).selectExpr("concat('é', id % 1000000) AS word")
    spark.conf.set("spark.dist.numWorkers", "2")
    spark.conf.set("spark.dist.hostMemory", "4m")
    model = fit_alone(f.StringIndexer(inputCol="word", outputCol="index"), frame)
    assert all(rank.spilled_bytes for rank in model.fitReport.ranks)
    expected = f.StringIndexer(inputCol="word", outputCol="index").fit(frame)
    objects = spark._jvm.java.util.Objects
    assert objects.deepEquals(model._java_obj.labelsArray(), expected._java_obj.labelsArray())


def test_imputers_of_means_alone_pack_no_rows(spark):
    frame = messy(spark)
    stages = [
        several(f.Imputer, ["holes", "small", "count", "price"], "mean"),
        one(f.Imputer, "holes", "without ones", missingValue=1.0),
    ]
    model, stock = (cls(stages=stages).fit(frame) for cls in (spark_dist.Pipeline, Pipeline))
    assert (model.fitReport.route, model.fitReport.packer) == ("one-pass", "none")
    names = outputs_of(stages)
    assert_same_values(*(values_of(some.transform(frame), names) for some in (model, stock)))
    with pytest.raises(DataError, match="'constant' has no mean"):
        stages.append(one(f.Imputer, "constant", "out", missingValue=0.1))
        spark_dist.Pipeline(stages=stages).fit(frame)
